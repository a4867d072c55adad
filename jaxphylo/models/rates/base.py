"""What a rate function declares."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxphylo.models.parameters import Basis, Parameter, Restriction, Scales

FEW_STARTS, MANY_STARTS = 8, 64  # for likelihoods with one peak and with several
# A climb stalls at a corner, so it begins with the corner rounded off and sharpens it tenfold at each stage.
CORNER_SOFTENING = (0.03, 3e-3, 3e-4, 3e-5, 0.0)


class Context(NamedTuple):
    """What a rate function may use beside its own parameters.

    Attributes:
        span: (2,) the trait's range.
        rate: a typical rate.
        softness: rounds off cuts and steps during a search; 0 is the model itself.
    """

    span: Any
    rate: Any
    softness: Any


class Fitted(NamedTuple):
    """One curve of a fit, for its notes."""

    names: Sequence[str]
    values: NDArray
    label: str
    axis: str | None
    tips: NDArray | None  # the continuous trait's values
    free: Collection[str]
    open_above: Collection[str]  # parameters whose highest value fits about as well


class Remark(NamedTuple):
    text: str = ""
    unidentified: Sequence[str] = ()  # parameters in which the peak has no usable curvature


@dataclass(frozen=True)
class Rate:
    """The base of rate functions. Subclasses give `parameters` and `at`.

    Values arrive as a vector, in the order declared. Make a subclass a frozen dataclass, whose fields are saved.
    """

    softening: ClassVar[tuple[float, ...]] = (0.0,)  # the context's softness at each stage of a search
    starts: ClassVar[int] = MANY_STARTS  # climbs that find the highest peak, without a prior
    method: ClassVar[str] = "the function $label"  # ends "The rate was ..." in a methods paragraph

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    def parameters(self, scales: Scales) -> list[Parameter]:
        raise NotImplementedError

    def at(self, values: Array, y: Array, context: Context) -> Array:
        raise NotImplementedError

    def mean(self, values: Array, low: Array, high: Array, context: Context) -> Array:
        """The mean rate within each bin of a fixed grid."""
        points, weights = np.polynomial.legendre.leggauss(5)
        y = low[:, None] + (high - low)[:, None] * (points + 1) / 2
        return self.at(values, y.ravel(), context).reshape(y.shape) @ (weights / 2)

    def near(self, values: Array, y: Array, spacing: Array, context: Context) -> Array:
        """The rate at points so far apart, without any detail that they would miss or hit by chance."""
        return self.at(values, y.ravel(), context).reshape(y.shape)

    def basis(self, scales: Scales) -> Basis | None:
        return None

    def simpler(self, scales: Scales) -> list[Restriction]:
        """The simpler shapes that this one contains, the constant first."""
        return []

    def restart(self, best: NDArray, fresh: NDArray, rng: np.random.Generator) -> NDArray:
        """The curve's coordinates for another climb, given those of the best peak so far and random ones."""
        return fresh

    def neighbours(self, best: NDArray) -> list[NDArray]:
        """Coordinates near the best peak's that often lie below another, and so are always tried."""
        return []

    def remarks(self, curve: Fitted) -> list[Remark]:
        return []

    def settings(self) -> dict[str, Any]:
        """The constructor's keywords, for saving."""
        return dict(vars(self))
