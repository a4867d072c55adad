"""exp(Qt)·v over short times, by uniformization: e^(-x) Σ xᵐ/m! Bᵐ v, with B = I + Q/Λ and x = Λt.

Every term is non-negative, so small entries keep their relative accuracy.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.generator import Generator

Count = Array | int
_COLUMNS = 32


class BandedSeries:
    """Horner's rule on the bands of B: for many levels."""

    # The most jumps expected in the first rung, whose error is multiplied, and in an edge's remainder.
    # With `terms` they leave Poisson tails of 1e-18 and 1e-12.
    base_jumps, edge_jumps, terms = 2.0, 4.0, 24

    def __init__(self, jumps: Generator) -> None:
        self.jumps = jumps
        self.transposed = jumps.transposed()

    def apply(self, vectors: Array, ticks: Array, transpose: bool = False) -> Array:
        jumps = self.transposed if transpose else self.jumps
        start = (vectors * jnp.exp(-ticks)).reshape(*self.jumps.up.shape, -1)

        def add_term(partial: Array, inverse: Array) -> tuple[Array, None]:
            return start + (ticks * inverse) * jumps.times(partial), None

        return lax.scan(add_term, start, jnp.asarray(1 / np.arange(self.terms, 0, -1)))[0].reshape(vectors.shape)

    def _along_edge(self, jumps: Generator, vectors: Array, ticks: Array, fractions: NDArray) -> Array:
        """Σ (f·x)ᵐ/m! Bᵐ v at each fraction f of the way: (fractions, phases, levels, width)."""

        def next_term(term: Array, inverse: Array) -> tuple[Array, Array]:
            return (ticks * inverse) * jumps.times(term), term

        terms = lax.scan(
            next_term, vectors.reshape(*self.jumps.up.shape, -1), jnp.asarray(1 / np.arange(1, self.terms + 2))
        )[1]
        return jnp.tensordot(np.vander(fractions, self.terms + 1, increasing=True), terms, 1)

    def empty_tally(self) -> Generator:
        return jax.tree.map(jnp.zeros_like, self.jumps)

    def pull(self, vectors: Array, cotangents: Array, ticks: Array, tally: Generator) -> tuple[Array, Generator]:
        """The derivative is an integral along the edge, which eight Gauss points give to 1e-9."""
        points, weights = np.polynomial.legendre.leggauss(8)
        fractions = (points + 1) / 2
        right = self._along_edge(self.jumps, vectors, ticks, 1 - fractions)
        left = self._along_edge(self.transposed, cotangents * jnp.exp(-ticks), ticks, np.append(fractions, 1))
        bands = jax.vmap(self.jumps.outer)(left[:-1] * weights.reshape(-1, 1, 1, 1) / 2, right)
        tally = jax.tree.map(lambda so_far, band: so_far + sum_leading(band) @ ticks, tally, bands)
        return left[-1].reshape(vectors.shape), tally

    @property
    def _farthest(self) -> int:
        """The levels that the series can cross."""
        return self.terms if self.jumps.banded else self.jumps.size

    def _probes(self) -> NDArray:
        """Columns of the identity, merged where they lie too far apart for the series to mix them."""
        phases, levels = self.jumps.up.shape
        period = min(levels, 2 * self._farthest + 2)
        return np.kron(np.eye(phases), np.arange(levels)[:, None] % period == np.arange(period))

    def _near(self) -> Array:
        level = jnp.arange(self.jumps.size) % self.jumps.up.shape[1]
        return jnp.abs(level[:, None] - level) <= self._farthest

    def matrix(self, ticks: Array) -> Array:
        probes = self._probes()
        return jnp.where(self._near(), self.apply(jnp.asarray(probes), ticks)[:, probes.argmax(1)], 0.0)

    def gradient(self, ticks: Array, matrix_cotangent: Array, tally: Generator) -> Generator:
        """With respect to B, from the tally and the cotangent of `matrix(ticks)`."""
        probes = jnp.asarray(self._probes())
        merged = jnp.where(self._near(), matrix_cotangent, 0.0) @ probes

        def add(tally: Generator, columns: Array) -> tuple[Generator, None]:
            return self.pull(columns[0], columns[1], jnp.broadcast_to(ticks, _COLUMNS), tally)[1], None

        # A few columns at a time stay in the cache.
        both = jnp.pad(jnp.stack([probes, merged]), [(0, 0), (0, 0), (0, -probes.shape[1] % _COLUMNS)])
        return lax.scan(add, tally, jnp.moveaxis(both.reshape(2, len(probes), -1, _COLUMNS), 2, 0))[0]


class PowerSeries:
    """Each edge's matrix as one product of Poisson weights with the powers of B: for few states."""

    base_jumps = edge_jumps = 1.0  # a rung costs less than the terms that it saves, down to about here

    def __init__(self, jumps: Generator) -> None:
        self.jumps = jumps
        self.size = jumps.size
        # Sixteen terms leave a Poisson tail of 1e-15. One more per state lets the series cross them all on any edge.
        self.terms = 16 + min(self.size, 16)
        self.powers = self._powers(jumps)

    def _powers(self, jumps: Generator) -> Array:
        matrix = jumps.dense()
        powers = lax.scan(lambda power, _: (matrix @ power, power), jnp.eye(self.size), length=self.terms)
        return powers[1].reshape(self.terms, -1).T

    def _weights(self, ticks: Array) -> Array:
        orders = np.arange(self.terms)[:, None]
        weights = jnp.exp(-ticks) * np.array([[1 / math.factorial(order)] for order in orders.flat])
        for bit in range(self.terms.bit_length()):
            weights = jnp.where((orders >> bit) & 1 == 1, weights * ticks, weights)
            ticks = ticks * ticks
        return weights

    def _matrices(self, ticks: Array) -> Array:
        return (self.powers @ self._weights(ticks)).reshape(self.size, self.size, -1)

    def apply(self, vectors: Array, ticks: Array, transpose: bool = False) -> Array:
        matrices = self._matrices(ticks)
        return sum_leading((matrices if transpose else matrices.swapaxes(0, 1)) * vectors[:, None])

    def empty_tally(self) -> Array:
        return jnp.zeros_like(self.powers)

    def pull(self, vectors: Array, cotangents: Array, ticks: Array, tally: Array) -> tuple[Array, Array]:
        outer = (cotangents[:, None] * vectors[None]).reshape(self.size**2, -1)
        return self.apply(cotangents, ticks, True), tally + outer @ self._weights(ticks).T

    def matrix(self, ticks: Array) -> Array:
        return self._matrices(ticks)[..., 0]

    def gradient(self, ticks: Array, matrix_cotangent: Array, tally: Array) -> Generator:
        tally += matrix_cotangent.reshape(-1, 1) * self._weights(ticks).T
        return jax.vjp(self._powers, self.jumps)[1](tally)[0]


def sum_leading(values: Array) -> Array:
    """The sum over a short first axis, written out so that it fuses with what produced it."""
    return sum(values[1:], values[0]) if len(values) <= 24 else values.sum(0)


def take(stack: Array, index: Count) -> Array:
    return lax.dynamic_index_in_dim(stack, index, keepdims=False, allow_negative_indices=False)


def put(stack: Array, index: Count, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(stack, value, index, 0, allow_negative_indices=False)
