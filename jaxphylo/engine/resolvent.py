"""Sums of resolvents, Re Σ w (z - tQ)⁻¹ v, by block elimination from both ends of the levels: for a CPU.

The levels are folded in two, so that each turn of a loop advances both ends. A lane is one node z on one edge.
XLA vectorises neither its complex type nor a kernel that stacks its results. So real and imaginary parts lie along a
leading axis of length two, and every step is one broadcast expression with the lanes innermost.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.generator import Generator
from jaxphylo.engine.series import put, take


class Quadrature(NamedTuple):
    nodes: NDArray
    weights: NDArray


def _parts(numbers: NDArray) -> NDArray:
    return np.stack([numbers.real, numbers.imag])


def _signs(first: float, second: float, like: Array) -> NDArray:
    return np.array([first, second]).reshape(2, *[1] * (like.ndim - 1))


def _times(one: Array, other: Array) -> Array:
    return one[:1] * other + _signs(-1, 1, one) * one[1:] * other[::-1]


def _reciprocal(number: Array) -> Array:
    return _signs(1, -1, number) * number * (1 / (number[0] ** 2 + number[1] ** 2))


def _invert(blocks: Array) -> Array:
    """Of (2, phases, phases, ends, nodes, width). The blocks are shifted M-matrices and need no pivoting."""
    phases = blocks.shape[1]
    if phases == 2:
        scale = _reciprocal(_times(blocks[:, 0, 0], blocks[:, 1, 1]) - _times(blocks[:, 0, 1], blocks[:, 1, 0]))
        cofactors = blocks[:, ::-1, ::-1].swapaxes(1, 2) * (2 * np.eye(2) - 1)[None, :, :, None, None, None]
        return _times(scale[:, None, None], cofactors)
    for pivot in range(phases):
        chosen = (np.arange(phases) == pivot)[:, None, None, None]
        row = jnp.where(chosen, _signs(1, 0, blocks[:, pivot]), blocks[:, pivot])
        lead = _times(_reciprocal(blocks[:, pivot, pivot])[:, None], row)[:, None]
        cleared = jnp.where(chosen, 0.0, blocks) - _times(blocks[:, :, pivot, None], lead)
        blocks = jnp.where(chosen[:, None], lead, cleared)
    return blocks


def _fold(lower: Array, upper: Array) -> Array:
    """(..., levels) to (rows, ..., ends): each end's levels from the outside in. The middle one is last in both."""
    rows = lower.shape[-1] // 2 + 1
    odd = jnp.pad(upper, [(0, 0)] * (upper.ndim - 1) + [(0, 2 * rows - 1 - upper.shape[-1])])
    return jnp.moveaxis(jnp.stack([lower[..., :rows], odd[..., ::-1][..., :rows]], -1), -2, 0)


def _unfold(lower: Array, upper: Array, levels: int) -> Array:
    """(rows, ..., ends) to (..., levels)."""
    return jnp.moveaxis(jnp.concatenate([lower[..., 0], upper[::-1, ..., 1]])[:levels], 0, -1)


def _entry(store: Array, row: Array, *index: int | None) -> Array:
    """store[row, *index], where None keeps an axis. XLA does not vectorise a kernel that slices a row again."""
    axes = [*index, *[None] * (store.ndim - 1 - len(index))]
    sizes = [size if at is None else 1 for size, at in zip(store.shape[1:], axes, strict=True)]
    starts = [row, *(jnp.array(at or 0, row.dtype) for at in axes)]
    found = lax.dynamic_slice(store, starts, [1, *sizes], allow_negative_indices=False)
    return found.reshape([size for size, at in zip(sizes, axes, strict=True) if at is None])


def _sweep(
    advance: Callable[[Array, Array], Array], keep: Callable[[Array, Array], Array], first: Array, rows: int, step: int
) -> tuple[Array, Array]:
    """The last row's state and each row's `keep(row, state)`, where `advance(row, state)` is the next row's state."""
    start = jnp.array(0 if step > 0 else rows - 1)

    def turn(done: Array, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        row, (state, kept) = start + step * done, carried
        return advance(row, state), put(kept, row, keep(row, state))

    blank = jnp.zeros((rows, *jax.eval_shape(keep, start, first).shape))
    return lax.fori_loop(0, rows - (step > 0), turn, (first, blank))


def _over_nodes(term: Callable[[int], Array], count: int) -> Array:
    return sum(map(term, range(1, count)), term(0))


class Sweeps:
    """The factors of z - tQ for each node and each edge's time. Vectors have shape (states, width)."""

    def __init__(self, generator: Generator, rule: Quadrature, time: Array) -> None:
        self.generator, self.rule, self.time = generator, rule, time
        self.phases, self.levels = generator.up.shape
        self.rows = self.levels // 2 + 1
        self.pivots = self._factor()

    def _rates(self, transpose: bool) -> tuple[Array, Array]:
        """Towards the ends and towards the middle: (rows, phases, ends, 1, 1) each."""
        up, down, _ = self.generator.transposed() if transpose else self.generator
        return _fold(down, up)[..., None, None], _fold(up, down)[..., None, None]

    def _factor(self) -> Array:
        """The inverse pivots: (rows, 2, phases, phases, ends, nodes, width)."""
        outward, inward = self._rates(False)
        return_trip = outward[1:, :, None] * inward[:-1, None]
        switch = _fold(self.generator.switch, self.generator.switch)[..., None, None]
        shift = np.eye(self.phases)[:, :, None, None, None] * _parts(self.rule.nodes)[:, None, None, None, :, None]

        def own(row: Array | int) -> Array:
            return shift - self.time * _signs(1, 0, shift) * take(switch, row)

        def eliminate(row: Array, pivot: Array) -> Array:
            return own(row + 1) - self.time**2 * take(return_trip, row) * _invert(pivot)

        last, inverses = _sweep(eliminate, lambda _, pivot: _invert(pivot), own(0), self.rows, 1)
        return put(inverses, self.rows - 1, _invert(last + jnp.flip(last, -3) - own(self.rows - 1)))

    def _through(self, row: Array, inflow: Array, transpose: bool) -> Array:
        """A row's inverse pivot times (2, phases, ends, nodes, width)."""
        terms = []
        for phase in range(self.phases):
            column, flow = (phase, None) if transpose else (None, phase), inflow[:, phase, None]
            real, imaginary = (_entry(self.pivots, row, part, *column) for part in (0, 1))
            terms.append(real * flow + _signs(-1, 1, flow) * imaginary * flow[::-1])
        return sum(terms[1:], terms[0])

    def _solve(self, vectors: Array, weights: NDArray, transpose: bool, keep: Callable[[Array], Array]) -> Array:
        """What to `keep` of each row of w (z - tQ)⁻¹ v, or of its transpose."""
        outward, inward = self._rates(transpose)
        vectors = vectors.reshape(self.phases, self.levels, -1).swapaxes(1, 2)
        sides = _fold(vectors, vectors).swapaxes(2, 3)[:, :, :, None]

        def own(row: Array | int) -> Array:
            return _parts(weights)[:, None, None, :, None] * take(sides, row)

        def rise(row: Array, inflow: Array) -> Array:
            return own(row + 1) + self.time * take(outward, row + 1) * self._through(row, inflow, transpose)

        last, from_ends = _sweep(rise, lambda _, inflow: inflow, own(0), self.rows, 1)

        def fall(row: Array, inflow: Array) -> Array:
            outer = jnp.maximum(row - 1, 0)
            return take(from_ends, outer) + self.time * take(inward, outer) * self._through(row, inflow, transpose)

        middle = last + jnp.flip(last, -3) - own(self.rows - 1)
        return _sweep(fall, lambda row, inflow: keep(self._through(row, inflow, transpose)), middle, self.rows, -1)[1]

    def _total(self, real: Array) -> Array:
        total = _over_nodes(lambda node: real[..., node, :], len(self.rule.nodes)).swapaxes(2, 3)
        return _unfold(total, total[:-1], self.levels).swapaxes(1, 2).reshape(-1, len(self.time))

    def apply(self, vectors: Array) -> Array:
        """exp(tQ)·v."""
        return self._total(self._solve(vectors, self.rule.weights, False, lambda solution: solution[0]))

    def pull(self, vectors: Array, cotangents: Array) -> tuple[Array, Generator]:
        """exp(tQ)ᵀ·u, and the derivative of u·exp(tQ)·v by each entry of Q, summed over the edges."""
        count = len(self.rule.nodes)
        left = self._solve(cotangents, self.rule.weights, True, lambda solution: solution)
        right = self._solve(vectors, np.ones(count), False, lambda solution: solution)

        def band(left: Array, right: Array) -> Array:
            def product(part: int, node: int) -> Array:
                return left[:, part, ..., node, :] * right[:, part, ..., node, :]

            return _over_nodes(lambda node: product(0, node) - product(1, node), count) @ self.time

        inward, outward = band(left[:-1], right[1:]), jnp.pad(band(left[1:], right[:-1]), [(1, 0), (0, 0), (0, 0)])
        switch = band(left[:, :, :, None], right[:, :, None])
        halves = (inward, outward), (outward, inward), (switch, switch[:-1])
        return self._total(left[:, 0]), Generator(*(_unfold(*pair, self.levels) for pair in halves))
