"""exp(Qt)·v as a contour integral of resolvents, at a cost linear in the number of levels.

The best rational approximation of exp on the negative axis (Cody, Meinardus & Varga 1969) acts as a quadrature:
exp(A) ≈ Re Σ wⱼ (zⱼ - A)⁻¹, and each resolvent is one block-tridiagonal solve. That is accurate for
moves of up to about four standard deviations. The adjoint uses other nodes, so the outside pass
measures each edge's error. Pruning raises the effort on edges that fail: they take the non-negative
series instead or, while that would cost more, the contour in several pieces.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxphylo.engine.generator import Generator
from jaxphylo.engine.passes import Inside, Outside
from jaxphylo.engine.propagator import Edges, Method, trip_count
from jaxphylo.engine.reduction import Reduction
from jaxphylo.engine.resolvent import Quadrature, Sweeps
from jaxphylo.engine.schedule import Schedule
from jaxphylo.engine.series import BandedSeries, put, take

_MOST_EFFORT = 64
_SLOTS = 80  # vectors kept at each of two levels of checkpoints, which allows its square in pieces

# The poles of degree 14 in the upper half-plane (Pusa 2011), and weights by least squares. The error is 3e-14, for
# which Talbot's contour needs nearly twice the nodes.
_RULE = [
    (-8.89777318646889 + 16.630982619902085j, 0.00014308569439075918 - 0.0002872207171689688j),
    (-3.703275049423448 + 13.656371871483268j, -0.01887805213102534 + 0.03436958342158043j),
    (-0.20875863825013014 + 10.99126056190126j, 0.7527200801023387 - 0.6703669473507877j),
    (2.2697838292311125 + 8.461737973040222j, -9.614224179006529 + 2.6419587764807426j),
    (3.9933697105785684 + 6.004831642235037j, 46.996464159964034 + 11.61671829549184j),
    (5.089345060580625 + 3.5888240290270064j, -93.86654903015884 - 91.28729957763053j),
    (5.623142572745977 + 1.194069046343967j, 55.75032393538316 + 204.29467992101175j),
]
INSIDE = Quadrature(*np.array(_RULE).T)
OUTSIDE = Quadrature(INSIDE.nodes + 1, INSIDE.weights * np.exp(1))  # exp(A) = e·exp(A - 1), with errors of its own


class Contour:
    def __init__(self, generator: Generator, schedule: Schedule, method: Method) -> None:
        self.generator, self.schedule = generator, schedule
        self.solver = Reduction if method.reduction else Sweeps
        self.rate = jnp.maximum(lax.stop_gradient(generator.fastest_exit()), 1e-3 / schedule.length.max())
        self.series = BandedSeries(generator.uniformized(self.rate))

    def effort(self) -> Array:
        """Raised from the start where the data force a move of many standard deviations."""
        reach, length = self.schedule.reach, self.schedule.length
        spread = lax.stop_gradient((self.generator.up + self.generator.down).max()) * length
        return jnp.where(reach**2 > 20 * (spread + 1), 4.0, 1.0)

    def harder(self, effort: Array) -> Array:
        return jnp.minimum(4 * effort, _MOST_EFFORT)

    def failures(self, inside: Inside, outside: Outside, effort: Array) -> Array:
        """Rounding sets a floor to the error on stiff edges."""
        return ~(outside.error <= 1e-8 + 1e-13 * self.rate * self.schedule.length)

    def _split(self, edges: Edges) -> tuple[Array, Array, Array, Array]:
        """The pieces and the time per piece under the contour, then the pieces and ticks under the series."""
        needed = jnp.ceil((self.rate * edges.length + edges.reach) / self.series.edge_jumps)
        by_series = (edges.effort > 1) & (needed <= jnp.minimum(100 * edges.effort, _SLOTS**2)) & (edges.length > 0)
        pieces = trip_count(jnp.where(by_series | (edges.length == 0), 0, edges.effort))
        steps = trip_count(jnp.where(by_series, needed, 0))
        time = jnp.where(by_series, 0.0, edges.length / jnp.maximum(pieces, 1))
        return (
            pieces,
            time,
            steps,
            jnp.where(by_series, self.rate * edges.length / jnp.maximum(steps, 1), 0.0),
        )

    def forward(self, vectors: Array, edges: Edges, transpose: bool = False) -> Array:
        generator = self.generator.transposed() if transpose else self.generator
        pieces, time, steps, ticks = self._split(edges)
        solver = self.solver(generator, OUTSIDE if transpose else INSIDE, time)

        def piece(_: Array, vectors: Array) -> Array:
            return jnp.where(time > 0, solver.apply(vectors), vectors)

        vectors = lax.fori_loop(0, pieces, piece, vectors)
        return lax.fori_loop(0, steps, lambda _, v: self.series.apply(v, ticks, transpose), vectors)

    def backward(self, cotangents: Array, edges: Edges) -> Array:
        return self.forward(cotangents, edges, transpose=True)

    def empty_tally(self) -> tuple[Generator, Generator, tuple[Array, ...]]:
        """The gradients by Q and by the series' jump matrix, and scratch space that is cleared only once.

        Each use has its own space. XLA would copy one that two of them shared.
        """
        scratch = jnp.zeros((_SLOTS, self.generator.size, self.schedule.width))
        return self.series.empty_tally(), self.series.empty_tally(), (scratch[:_MOST_EFFORT], scratch, scratch)

    def pull(self, vectors: Array, cotangents: Array, edges: Edges, tally: tuple) -> tuple[Array, tuple]:
        by_rates, by_jumps, (kept, outer, inner) = tally
        pieces, time, steps, ticks = self._split(edges)
        solver = self.solver(self.generator, OUTSIDE, time)

        def unpiece(_: Array, vectors: Array, state: tuple[Array, Generator]) -> tuple[Array, Generator]:
            pulled, bands = solver.pull(vectors, state[0])
            return jnp.where(time > 0, pulled, state[0]), jax.tree.map(jnp.add, state[1], bands)

        def step(vectors: Array) -> Array:
            return self.series.apply(vectors, ticks)

        def run(vectors: Array) -> Array:
            return lax.fori_loop(0, _SLOTS, lambda _, v: step(v), vectors)

        def unrun(index: Array, vectors: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
            count = jnp.minimum(steps - index * _SLOTS, _SLOTS)
            return _reversed(count, step, lambda _, v, s: self.series.pull(v, s[0], ticks, s[1]), vectors, *state)

        (cotangents, by_rates), kept = _reversed(pieces, solver.apply, unpiece, vectors, (cotangents, by_rates), kept)
        runs = (steps + _SLOTS - 1) // _SLOTS
        ((cotangents, by_jumps), inner), outer = _reversed(
            runs, run, unrun, vectors, ((cotangents, by_jumps), inner), outer
        )
        return cotangents, (by_rates, by_jumps, (kept, outer, inner))

    def gradient(self, tally: tuple) -> Generator:
        return jax.tree.map(lambda by_rates, by_jumps: by_rates + by_jumps / self.rate, *tally[:2])


def _reversed(
    count: Array,
    step: Callable[[Array], Array],
    undo: Callable[..., Any],
    vectors: Array,
    state: Any,
    scratch: Array,
) -> tuple[Any, Array]:
    """Record the input of each of `count` steps, then fold `undo(index, input, state)` from last to first."""
    inputs = lax.fori_loop(1, count, lambda i, kept: put(kept, i, step(take(kept, i - 1))), put(scratch, 0, vectors))
    return lax.fori_loop(1, count + 1, lambda i, s: undo(count - i, take(inputs, count - i), s), state), inputs
