"""What pruning asks of a propagator: exp(Qt)·v on a batch of edges, and its adjoint."""

from typing import Any, NamedTuple, Protocol

import jax
from jax import Array

from jaxphylo.engine.generator import Generator


class Edges(NamedTuple):
    length: Array  # (width,)
    reach: Array  # (width,) see Schedule
    effort: Array  # (width,) in the propagator's own units


class Propagator(Protocol):
    """Built inside a trace, for one generator. Vectors have shape (states, width)."""

    def effort(self) -> Array:
        """How hard to work on each row's edge, judged beforehand."""

    def forward(self, vectors: Array, edges: Edges) -> Array:
        """exp(Qt)·v."""

    def backward(self, cotangents: Array, edges: Edges) -> Array:
        """exp(Qt)ᵀ·u."""

    def empty_tally(self) -> Any:
        """A running sum for `pull`."""

    def pull(self, vectors: Array, cotangents: Array, edges: Edges, tally: Any) -> tuple[Array, Any]:
        """As `backward`, and add the derivative of u·exp(Qt)·v to the tally."""

    def gradient(self, tally: Any) -> Generator:
        """The tallied derivative with respect to each entry of Q."""


@jax.custom_batching.custom_vmap
def _largest(counts: Array) -> Array:
    return counts.max()


@_largest.def_vmap
def _largest_over_batch(axis_size: int, in_batched: Any, counts: Array) -> tuple[Array, bool]:
    return _largest(counts), False


def trip_count(counts: Array) -> Array:
    """The largest count, also across a caller's `vmap`.

    A loop whose length differed within a batch would copy all of its state on every turn.
    """
    return _largest(jax.numpy.nan_to_num(jax.lax.stop_gradient(counts), posinf=0.0).astype("int32"))
