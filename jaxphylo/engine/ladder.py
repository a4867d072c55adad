"""The squaring ladder: P(τ), P(2τ), P(4τ), ... built once, and shared by all edges.

An edge applies a short series for the remainder of its length, then the rungs that the binary digits
of the rest name. Nothing is subtracted, so far tails are as accurate as peaks. What can go wrong is
that the data force more jumps than the series has terms, or a tail underflows: `failures` measures both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxphylo.engine.generator import Generator
from jaxphylo.engine.passes import PEAK, Inside, Outside
from jaxphylo.engine.propagator import Edges, Method, trip_count
from jaxphylo.engine.schedule import Schedule
from jaxphylo.engine.series import BandedSeries, Count, PowerSeries, put, take

_TOLERANCE = 1e-8  # the share of the likelihood that an edge may lose
_PACKINGS = 8  # widths that a batch is packed to; each is compiled, and more save little


class Packing(NamedTuple):
    """Ones where a batch's lane takes a packed place. XLA's products with a transposed matrix are much slower."""

    tall: Array  # (lanes, places)
    wide: Array  # (places, lanes)


class Ladder:
    """With `fixed`, no loop's length depends on the data, so a GPU never waits for its host.

    Rungs are kept multiplied by `PEAK`, as the vectors are, so that their tails underflow no sooner. A product with a
    vector is divided by it afterwards. Cotangents can be huge, and are divided beforehand.
    """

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
        self.schedule, self.length = schedule, schedule.length
        finest = longest * 2.0**-self.most_rungs * 1.001
        self.unit = jnp.clip(self._longest_piece(self.series.base_jumps).min(), finest, 2 * longest)
        self.overflows = self.rate * self.unit > 1.01 * self.series.base_jumps
        self.count = self._rungs_for(longest)

        def square(rung: Array, rungs: Array) -> Array:
            below = take(rungs, rung - 1)
            squared = below @ below
            # Rows sum to one. Restoring that stops rounding errors from doubling with each rung.
            return put(rungs, rung, squared * lax.stop_gradient(PEAK / (squared @ jnp.ones(self.size)))[:, None])

        first = jnp.where(self.overflows, jnp.nan, PEAK * self.series.matrix((self.rate * self.unit)[None]))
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

    def harder(self, effort: Array) -> Array:
        return jnp.zeros_like(effort)

    def failures(self, inside: Inside, outside: Outside, effort: Array) -> Array:
        schedule, jumps, terms = self.schedule, self.series.jumps, self.series.terms
        above = (outside.cotangents[schedule.parent] * inside.messages[schedule.sibling]).T
        messages = inside.messages.T
        total = (above * messages).sum(0)
        jumped = (above * jumps.times(messages.reshape(*jumps.up.shape, -1)).reshape(messages.shape)).sum(0)
        # Given the data, the clock ticks jumped / total times faster, evenly along the edge.
        piece = jnp.minimum(self.length, self.unit * (1 if self.fixed else 2**effort))
        ticks = jnp.minimum(jnp.abs(self.rate * piece * jumped / total), terms)
        cut_off = jnp.exp((terms + 1) * jnp.log(ticks) - ticks - gammaln(terms + 2))
        underflow = (jnp.abs(above) * jnp.finfo(above.dtype).tiny).sum(0) * self.size / jnp.abs(total)
        return (self.length > 0) & ~(cut_off + underflow <= _TOLERANCE)

    def _split(self, edges: Edges) -> tuple[Array, Count, Count, Array]:
        """Digits, the range of rungs to apply, and the clock ticks expected in what is left."""
        lowest: Count = 0 if self.fixed else -trip_count(-edges.effort)
        digits = jnp.floor(edges.length / self.unit).astype(jnp.int64) >> lowest << lowest
        rest = jnp.maximum(edges.length - digits * self.unit, 0.0)
        return digits, lowest, self._rungs_for(edges.length.max()), self.rate * rest

    def _on_named(self, named: Array, product: Callable[[Packing | None], Any], idle: Any) -> Any:
        """`product` of the named lanes, packed into few (None for all lanes), or `idle` for none.

        A rung is named by half of a full batch at most, and a product's time grows with its lanes.
        """
        if self.fixed or self.size < 100:  # a small product is quicker than the decision to skip it
            return product(None)
        width = len(named)
        grain = max(width // _PACKINGS, 1) if self.size > 4 * width else width
        place = jnp.where(named, jnp.cumsum(named) - 1, -1)

        def packed(lanes: int) -> Any:
            slots = jnp.arange(lanes)
            return product(Packing(1.0 * (place[:, None] == slots), 1.0 * (slots[:, None] == place)))

        narrower = [partial(packed, lanes) for lanes in range(grain, width, grain)]
        return lax.switch(-(-trip_count(named.sum()) // grain), [lambda: idle, *narrower, lambda: product(None)])

    def _climb(self, rung: Array, digits: Array, vectors: Array) -> Array:
        named = (digits >> rung) & 1 == 1

        def product(packing: Packing | None) -> Array:
            matrix = take(self.rungs, rung)
            return matrix @ vectors if packing is None else matrix @ (vectors @ packing.tall) @ packing.wide

        return jnp.where(named, self._on_named(named, product, vectors) / PEAK, vectors)

    def _descend(self, rung: Array, digits: Array, rows: Array, inputs: Array | None = None) -> tuple[Array, Any]:
        """The adjoint of a climb and, given its `inputs`, the rung's transposed cotangent.

        With one row per edge, no matrix is transposed.
        """
        named = (digits >> rung) & 1 == 1
        by_product = jnp.where(named[:, None], rows / PEAK, 0.0)

        def product(packing: Packing | None) -> tuple[Array, Any]:
            matrix = take(self.rungs, rung)
            if packing is None:
                return by_product @ matrix, None if inputs is None else inputs @ by_product
            packed = packing.wide @ by_product
            return packing.tall @ (packed @ matrix), None if inputs is None else inputs @ packing.tall @ packed

        idle = rows, None if inputs is None else jnp.zeros((self.size, self.size))
        below, by_rung = self._on_named(named, product, idle)
        return jnp.where(named[:, None], below, rows), by_rung

    def forward(self, vectors: Array, edges: Edges) -> Array:
        digits, lowest, count, ticks = self._split(edges)
        # The factors commute. With the loop last, XLA cannot fuse the series into a transposed, scalar write.
        vectors = self.series.apply(vectors, ticks)
        return lax.fori_loop(lowest, count, lambda rung, v: self._climb(rung, digits, v), vectors)

    def backward(self, cotangents: Array, edges: Edges) -> Array:
        digits, lowest, count, ticks = self._split(edges)
        rows = _transposed(self.series.apply(cotangents, ticks, True))
        return lax.fori_loop(lowest, count, lambda rung, rows: self._descend(rung, digits, rows)[0], rows).T

    def empty_tally(self) -> tuple[Array, Any, Array]:
        """Transposed cotangents of the rungs, the series' cotangent, and scratch space that is cleared only once."""
        return self._stack(self.size), self.series.empty_tally(), self._stack(self.schedule.width)

    def pull(self, vectors: Array, cotangents: Array, edges: Edges, tally: Any) -> tuple[Array, Any]:
        digits, lowest, count, ticks = self._split(edges)

        def record(rung: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            return self._climb(rung, digits, state[0]), put(state[1], rung, state[0])

        vectors, inputs = lax.fori_loop(lowest, count, record, (vectors, tally[2]))
        cotangents, series_tally = self.series.pull(vectors, cotangents, ticks, tally[1])

        def unwind(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            rung, sums = count - 1 - done, state[1]
            rows, by_rung = self._descend(rung, digits, state[0], take(inputs, rung))
            return rows, put(sums, rung, take(sums, rung) + by_rung)

        rows, sums = lax.fori_loop(0, count - lowest, unwind, (_transposed(cotangents), tally[0]))
        return rows.T, (sums, series_tally, inputs)

    def gradient(self, tally: Any) -> Generator:
        sums, series_tally, _ = tally
        top = self.count - 1 if self.fixed else jnp.maximum(self.count - 1, 0)

        def unsquare(done: Array, cotangent: Array) -> Array:
            rung, by_square = top - 1 - done, cotangent / PEAK
            matrix = take(self.rungs, rung)
            return take(sums, rung) + matrix @ by_square + by_square @ matrix

        first = PEAK * lax.fori_loop(0, top, unsquare, take(sums, top)).T
        by_jumps = self.series.gradient((self.rate * self.unit)[None], first, series_tally)
        return jax.tree.map(lambda band: band / self.rate, by_jumps)


def _transposed(matrix: Array) -> Array:
    # The barrier keeps what computed the matrix out of the transposition's scalar loop.
    return lax.optimization_barrier(matrix).T
