"""What pruning asks of a propagator: exp(Qt)·v on a batch of edges, and its adjoint."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array

from jaxphylo.engine.generator import Generator
from jaxphylo.engine.series import BandedSeries

_CONTOUR_WIDTH = 16  # on a CPU; wider batches run emptier, and narrower ones pay more for each step


@dataclass(frozen=True)
class Method:
    """How to run: the propagator, the widest batch, and whether all loops have fixed lengths."""

    propagator: str  # "powers", "ladder" or "contour"
    widest: int
    fixed: bool = False
    contour_gradient: bool = False  # the ladder is quicker for the value, and the contour for derivatives
    reduction: bool = False  # the contour solves all the levels at once
    wide: bool = False  # a schedule of few, wide batches, which fixed loops need
    far_moves: bool = False  # the data suggest a move of more levels than the series has terms

    @property
    def checked(self) -> bool:
        """Whether an outside pass measures each edge's error, even when only the value is wanted."""
        return self.propagator == "contour" or (self.propagator == "ladder" and (self.fixed or self.far_moves))


def choose_method(phases: int, levels: int, gpu: bool, reach: float = 0.0) -> Method:
    """`reach` is the most levels that the data suggest an edge crosses."""
    method = _quickest(phases, levels, gpu)
    return method if method.propagator == "powers" else replace(method, far_moves=bool(reach > BandedSeries.terms))


def _quickest(phases: int, levels: int, gpu: bool) -> Method:
    size = phases * levels
    if levels == 1 or size <= 16:
        # Fixed loops would climb all 60 rungs, which on a GPU takes four times as long as waiting for the host.
        return Method("powers", _power_of_two((2**22 if gpu else 2**13) / size**2, 8, 4096), wide=gpu)
    if gpu:
        # The ladder's squarings cost the cube of the size, and a reduction's kernels the cube of the phases.
        by_ladder = size <= (512 if phases <= 2 else 4096)
        return Method("ladder", 1024, fixed=True, wide=True) if by_ladder else Method("contour", 32, reduction=True)
    # Crossovers measured on a CPU. The contour's cost grows with the cube of the phases.
    ladder_value, ladder_gradient = {1: (400, 300), 2: (300, 130)}.get(phases, (900, 900))
    if size > ladder_value:
        return Method("contour", _CONTOUR_WIDTH)
    if size > ladder_gradient:  # fits spend their time on gradients, so the batches suit the contour
        return Method("ladder", _CONTOUR_WIDTH, contour_gradient=True)
    return Method("ladder", _power_of_two(2**13 / size, 32, 256))


def _power_of_two(target: float, least: int, most: int) -> int:
    return min(most, max(least, 1 << int(target).bit_length() >> 1))


class Edges(NamedTuple):
    length: Array  # (width,)
    reach: Array  # (width,) see Schedule
    effort: Array  # (width,) in the propagator's own units


class Propagator(Protocol):
    """Built inside a trace, for one generator. Vectors have shape (states, width)."""

    def effort(self) -> Array:
        """How hard to work on each row's edge, judged beforehand."""

    def failures(self, inside: Any, outside: Any, effort: Array) -> Array:
        """Which rows' edges were not accurate enough, judged from both passes."""

    def harder(self, effort: Array) -> Array:
        """The effort to try next on an edge that failed; the same if there is nothing left to try."""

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
