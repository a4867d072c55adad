"""Solve (z - tQ)x = v by block elimination from one end of the levels, for many z and t at once.

Complex numbers are kept as pairs of real arrays and blocks as nested lists, because XLA vectorises
that on a CPU, and neither its complex type nor reductions over tiny axes.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.generator import Generator, band_of_outer
from jaxphylo.engine.resolvent import Quadrature
from jaxphylo.engine.series import sum_leading


@dataclass(frozen=True)
class Pair:
    real: Array
    imag: Array

    def __add__(self, other: "Pair") -> "Pair":
        return Pair(self.real + other.real, self.imag + other.imag)

    def __neg__(self) -> "Pair":
        return Pair(-self.real, -self.imag)

    def __mul__(self, other: "Pair") -> "Pair":
        return Pair(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def inverse(self) -> "Pair":
        scale = 1 / (self.real**2 + self.imag**2)
        return Pair(self.real * scale, -self.imag * scale)


def _pack(pairs: list[Pair]) -> Array:
    return jnp.stack([pair.real for pair in pairs] + [pair.imag for pair in pairs])


def _unpack(packed: Array) -> list[Pair]:
    half = len(packed) // 2
    return [Pair(packed[index], packed[half + index]) for index in range(half)]


def _invert(rows: list[list[Pair]]) -> list[Pair]:
    """The inverse's entries, row by row. The blocks are shifted M-matrices and need no pivoting."""
    if len(rows) == 2:
        (a, b), (c, d) = rows
        scale = (a * d + -(b * c)).inverse()
        return [scale * d, -(scale * b), -(scale * c), scale * a]
    for pivot in range(len(rows)):
        scale = rows[pivot][pivot].inverse()
        lead = [scale if column == pivot else scale * entry for column, entry in enumerate(rows[pivot])]
        rows = [
            lead
            if index == pivot
            else [-(row[pivot] * x) if j == pivot else row[j] + -(row[pivot] * x) for j, x in enumerate(lead)]
            for index, row in enumerate(rows)
        ]
    return [entry for row in rows for entry in row]


def factor(generator: Generator, nodes: NDArray, time: Array) -> Array:
    """Inverse pivots of z - tQ: (levels, 2·phases², nodes·width)."""
    phases = len(generator.up)
    coupling = generator.down[:, None] * jnp.roll(generator.up, 1, axis=1)[None]
    shift = np.repeat(nodes, len(time))
    time = jnp.tile(time, len(nodes))

    def eliminate(previous: Array, level: Array) -> tuple[Array, Array]:
        below = _unpack(previous)

        def entry(row: int, column: int) -> Pair:
            weight, last = -time * time * level[1, row, column], below[row * phases + column]
            value = Pair(weight * last.real - time * level[0, row, column], weight * last.imag)
            return Pair(value.real + shift.real, value.imag + shift.imag) if row == column else value

        inverse = _pack(_invert([[entry(row, column) for column in range(phases)] for row in range(phases)]))
        return inverse, inverse

    levels = jnp.moveaxis(jnp.stack([generator.switch, coupling]), -1, 0)
    return lax.scan(eliminate, jnp.zeros((2 * phases**2, len(time))), levels)[1]


def solve(generator: Generator, pivots: Array, time: Array, vectors: Array, transpose: bool = False) -> Array:
    """(z - tQ)⁻¹·v or its transpose, for v of shape (states, width): (levels, 2, phases, nodes, width)."""
    generator = generator.transposed() if transpose else generator
    phases, levels = generator.up.shape
    width = len(time)
    count = pivots.shape[-1] // width
    time = jnp.tile(time, count)

    def through(pivot: Array, rates: Array, neighbour: Array, side: Array | None) -> Array:
        block = _unpack(pivot)
        inflow = [
            Pair(time * rate * x.real, time * rate * x.imag) for rate, x in zip(rates, _unpack(neighbour), strict=True)
        ]
        if side is not None:
            inflow = [Pair(x.real + extra, x.imag) for x, extra in zip(inflow, jnp.tile(side, count), strict=True)]
        rows = [block[row::phases] if transpose else block[row * phases :][:phases] for row in range(phases)]
        terms = [[entry * x for entry, x in zip(row, inflow, strict=True)] for row in rows]
        return _pack([sum(row[1:], row[0]) for row in terms])

    def rise(previous: Array, level: tuple[Array, ...]) -> tuple[Array, Array]:
        partial = through(level[0], level[1], previous, level[2])
        return partial, partial

    def fall(following: Array, level: tuple[Array, ...]) -> tuple[Array, Array]:
        solution = level[2] + through(level[0], level[1], following, None)
        return solution, solution

    start = jnp.zeros((2 * phases, len(time)))
    sides = vectors.reshape(phases, levels, width).swapaxes(0, 1)
    partials = lax.scan(rise, start, (pivots, generator.down.T, sides))[1]
    solutions = lax.scan(fall, start, (pivots, generator.up.T, partials), reverse=True)[1]
    return solutions.reshape(levels, 2, phases, count, width)


def _integrate(weights: NDArray, solutions: Array) -> Array:
    parts = np.stack([weights.real, -weights.imag])[:, None, :, None] * solutions
    total = sum_leading(jnp.moveaxis(parts[:, 0] + parts[:, 1], 2, 0))
    return total.swapaxes(0, 1).reshape(-1, total.shape[-1])


def _bands(weights: NDArray, left: Array, right: Array, time: Array) -> Generator:
    """The generator's entries of Re Σ t·w·left·rightᵀ, summed over nodes and edges."""
    weights = weights[:, None]
    real, imaginary = left[:, 0], left[:, 1]
    weighted = (
        weights.real * real - weights.imag * imaginary,
        -weights.real * imaginary - weights.imag * real,
    )
    parts = [band_of_outer(weighted[part].swapaxes(0, 1), right[:, part].swapaxes(0, 1)) for part in (0, 1)]
    return jax.tree.map(lambda one, other: sum_leading(jnp.moveaxis(one + other, -2, 0)) @ time, *parts)


class OneWay:
    """As `Sweeps`."""

    def __init__(self, generator: Generator, rule: Quadrature, time: Array) -> None:
        self.generator, self.rule, self.time = generator, rule, time
        self.pivots = factor(generator, rule.nodes, time)

    def apply(self, vectors: Array) -> Array:
        return _integrate(self.rule.weights, solve(self.generator, self.pivots, self.time, vectors))

    def pull(self, vectors: Array, cotangents: Array) -> tuple[Array, Generator]:
        right = solve(self.generator, self.pivots, self.time, vectors)
        left = solve(self.generator, self.pivots, self.time, cotangents, transpose=True)
        return _integrate(self.rule.weights, left), _bands(self.rule.weights, left, right, self.time)
