"""The squaring ladder: P(τ), P(2τ), P(4τ), ... built once, and shared by all edges.

An edge applies a short series for the remainder of its length, then the rungs that the binary digits
of the rest name. Nothing is subtracted, so far tails are as accurate as peaks.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxphylo.engine.generator import Generator
from jaxphylo.engine.propagator import Edges, Method, trip_count
from jaxphylo.engine.schedule import Schedule
from jaxphylo.engine.series import BandedSeries, Count, PowerSeries, put, take


class Ladder:
    """With `fixed`, no loop's length depends on the data, so a GPU never waits for its host."""

    def __init__(self, generator: Generator, schedule: Schedule, method: Method) -> None:
        self.fixed, self.size = method.fixed, generator.size
        powers = method.propagator == "powers"
        # Fresh memory is slow: between these sizes, fewer rungs let the allocator reuse a gradient's buffers.
        self.most_rungs = 60 if powers else 26 if 128 < self.size <= 220 else 32
        longest = schedule.length.max()
        # The result does not depend on the clock's rate, so neither does its derivative.
        self.rate = jnp.maximum(lax.stop_gradient(generator.fastest_exit()), 1e-3 / longest)
        jumps = generator.uniformized(self.rate)
        self.series: Any = PowerSeries(jumps) if powers else BandedSeries(jumps)
        self.reach = jnp.zeros_like(schedule.reach) if powers else schedule.reach
        self.length, self.width = schedule.length, schedule.width
        finest = longest * 2.0**-self.most_rungs * 1.001
        self.unit = jnp.clip(self._longest_piece(self.series.base_jumps).min(), finest, 2 * longest)
        self.overflows = self.rate * self.unit > 1.01 * self.series.base_jumps
        self.count = self._rungs_for(longest)

        def square(rung: Array, rungs: Array) -> Array:
            below = take(rungs, rung - 1)
            squared = below @ below
            # Rows sum to one. Restoring that stops rounding errors from doubling with each rung.
            return put(rungs, rung, squared / lax.stop_gradient(squared @ jnp.ones(self.size))[:, None])

        first = jnp.where(self.overflows, jnp.nan, self.series.matrix((self.rate * self.unit)[None]))
        self.rungs = lax.fori_loop(1, self.count, square, put(self._stack(self.size), 0, first))

    def _stack(self, width: int) -> Array:
        return jnp.zeros((self.most_rungs, self.size, width))

    def _longest_piece(self, jumps: float) -> Array:
        """For each edge, a time within which about `jumps` jumps fall, counting those the data force."""
        forced = (self.reach > jumps) & (self.length > 0)
        return jumps / (self.rate + jnp.where(forced, self.reach / self.length, 0.0))

    def _rungs_for(self, length: Array) -> Count:
        if self.fixed:
            return self.most_rungs
        return trip_count(jnp.clip(jnp.frexp(jnp.floor(length / self.unit))[1], 0, self.most_rungs))

    def effort(self) -> Array:
        """The lowest rung that each edge needs."""
        return jnp.maximum(jnp.floor(jnp.log2(self._longest_piece(self.series.edge_jumps) / self.unit) + 1e-9), 0)

    def _split(self, edges: Edges) -> tuple[Array, Count, Count, Array]:
        """Digits, the range of rungs to apply, and the clock ticks expected in what is left."""
        lowest: Count = 0 if self.fixed else -trip_count(-edges.effort)
        digits = jnp.floor(edges.length / self.unit).astype(jnp.int64) >> lowest << lowest
        rest = jnp.maximum(edges.length - digits * self.unit, 0.0)
        return digits, lowest, self._rungs_for(edges.length.max()), self.rate * rest

    def _climb(self, rung: Array, digits: Array, vectors: Array, transpose: bool = False) -> Array:
        named = (digits >> rung) & 1 == 1

        def climb(vectors: Array) -> Array:
            matrix, barrier = take(self.rungs, rung), lax.optimization_barrier
            # Transposing the vectors instead of the matrix keeps the product on XLA's fast path.
            return jnp.where(named, barrier(barrier(vectors.T) @ matrix).T if transpose else matrix @ vectors, vectors)

        if self.fixed or self.size < 100:  # a small product is quicker than the decision to skip it
            return climb(vectors)
        return lax.cond(trip_count(named) > 0, climb, lambda vectors: vectors, vectors)

    def forward(self, vectors: Array, edges: Edges, transpose: bool = False) -> Array:
        digits, lowest, count, ticks = self._split(edges)
        # The factors commute. With the loop last, XLA cannot fuse the series into a transposed, scalar write.
        vectors = self.series.apply(vectors, ticks, transpose)
        return lax.fori_loop(lowest, count, lambda rung, v: self._climb(rung, digits, v, transpose), vectors)

    def backward(self, cotangents: Array, edges: Edges) -> Array:
        return self.forward(cotangents, edges, transpose=True)

    def empty_tally(self) -> tuple[Array, Any, Array]:
        """Cotangents of the rungs and of the series, and scratch space that is cleared only once."""
        return self._stack(self.size), self.series.empty_tally(), self._stack(self.width)

    def pull(self, vectors: Array, cotangents: Array, edges: Edges, tally: Any) -> tuple[Array, Any]:
        digits, lowest, count, ticks = self._split(edges)

        def record(rung: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            return self._climb(rung, digits, state[0]), put(state[1], rung, state[0])

        vectors, inputs = lax.fori_loop(lowest, count, record, (vectors, tally[2]))
        cotangents, series_tally = self.series.pull(vectors, cotangents, ticks, tally[1])

        def unwind(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            cotangents, sums = state
            rung = count - 1 - done
            outer = jnp.where((digits >> rung) & 1 == 1, cotangents, 0.0) @ take(inputs, rung).T
            return self._climb(rung, digits, cotangents, True), put(sums, rung, take(sums, rung) + outer)

        cotangents, sums = lax.fori_loop(0, count - lowest, unwind, (cotangents, tally[0]))
        return cotangents, (sums, series_tally, inputs)

    def gradient(self, tally: Any) -> Generator:
        sums, series_tally, _ = tally
        top = self.count - 1 if self.fixed else jnp.maximum(self.count - 1, 0)

        def unsquare(done: Array, cotangent: Array) -> Array:
            rung = top - 1 - done
            transposed = take(self.rungs, rung).T
            return take(sums, rung) + cotangent @ transposed + transposed @ cotangent

        first = lax.fori_loop(0, top, unsquare, take(sums, top))
        by_jumps = self.series.gradient((self.rate * self.unit)[None], first, series_tally)
        return jax.tree.map(lambda band: band / self.rate, by_jumps)
