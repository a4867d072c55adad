"""The propagator of a model that gives each edge's transition matrix itself."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxphylo.engine.generator import Generator
from jaxphylo.engine.propagator import Edges
from jaxphylo.engine.series import sum_leading


class Matrices(NamedTuple):
    """It stands for a chain's generator, and is its own propagator."""

    by_row: Array  # (rows, state at the top, state at the bottom)
    mean: Generator  # over edges; only a stationary root reads it

    def dense(self) -> Array:
        return self.mean.dense()

    def effort(self) -> Array:
        """The rows' numbers, by which a batch finds its matrices."""
        return jnp.arange(len(self.by_row))

    def forward(self, vectors: Array, edges: Edges) -> Array:
        return sum_leading(self.by_row[edges.effort].transpose(2, 1, 0) * vectors[:, None])

    def backward(self, cotangents: Array, edges: Edges) -> Array:
        return sum_leading(self.by_row[edges.effort].transpose(1, 2, 0) * cotangents[:, None])

    def empty_tally(self) -> Array:
        return jnp.zeros_like(self.by_row)

    def pull(self, vectors: Array, cotangents: Array, edges: Edges, tally: Array) -> tuple[Array, Array]:
        outer = cotangents.T[:, :, None] * vectors.T[:, None]
        return self.backward(cotangents, edges), tally.at[edges.effort].add(outer)

    def gradient(self, tally: Array) -> "Matrices":
        return Matrices(tally, jax.tree.map(jnp.zeros_like, self.mean))
