"""Parameters, declared once: domain, search bounds, natural scale and plausible values."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.errors import require_choice


@dataclass(frozen=True)
class Parameter:
    """Optimisers move z, where the value is centre + scale·g(z) and g is z, exp(z) or sinh(z).

    sinh is logarithmic for large rates, but unlike exp it reaches zero with a slope that is not flat.
    """

    name: str
    kind: str
    bounds: tuple[float, float]  # of the search
    plausible: tuple[float, float]  # random starts fall here, uniformly in z
    scale: float
    centre: float = 0.0
    transform: str = "linear"  # or "log", "sinh"

    @property
    def domain(self) -> str:
        return {"rate": "at least 0", "positive": "above 0", "width": "above 0"}.get(self.kind, "finite")

    def allows(self, value: NDArray | float) -> bool:
        allowed = {"at least 0": np.greater_equal(value, 0), "above 0": np.greater(value, 0)}
        return bool(np.all(np.isfinite(value) & allowed.get(self.domain, True)))


class Basis(NamedTuple):
    """Better coordinates for parameters that are all free: their values are `matrix` @ coordinates."""

    coordinates: tuple[Parameter, ...]  # each named after one of the parameters
    matrix: NDArray


@dataclass(frozen=True)
class Restriction:
    """A simpler model inside this one."""

    fixed: dict[str, float] = field(default_factory=dict)
    tied: dict[str, str] = field(default_factory=dict)

    def __or__(self, other: "Restriction") -> "Restriction":
        return Restriction(self.fixed | other.fixed, self.tied | other.tied)


KINDS = ("rate", "location", "width", "slope", "positive", "real")


@dataclass(frozen=True)
class Scales:
    """The data's own sizes. All bounds and starts derive from them, so a fit does not depend on units."""

    total_length: float
    mean_length: float
    rate: float  # a rough estimate of the switching rate
    span: tuple[float, float]  # of the trait that the rates depend on

    @property
    def middle(self) -> float:
        return (self.span[0] + self.span[1]) / 2

    @property
    def range(self) -> float:
        return self.span[1] - self.span[0]

    def parameter(self, name: str, kind: str, typical: float | None = None) -> Parameter:
        require_choice(f"The kind of {name}", kind, KINDS)
        stretched = 1.5 * self.range
        if kind == "rate":
            bounds = (1e-9 / self.total_length, 2e4 / self.mean_length)
            return Parameter(name, kind, bounds, (self.rate / 30, self.rate * 30), 0.5 / self.total_length, 0, "sinh")
        if kind == "location":
            bounds = (self.span[0] - stretched / 2, self.span[1] + stretched / 2)
            return Parameter(name, kind, bounds, self.span, self.range / 12, self.middle)
        if kind == "slope":
            bounds = (-200 / stretched, 200 / stretched)
            return Parameter(name, kind, bounds, (-10 / stretched, 10 / stretched), 4 / stretched, 0, "sinh")
        if kind == "real":
            centre = typical or 0.0
            size = abs(centre) or 1.0
            return Parameter(name, kind, (-1e6 * size, 1e6 * size), (centre - size, centre + size), size, 0, "sinh")
        size = typical or (self.range / 4 if kind == "width" else 1.0)
        return Parameter(name, kind, (size / 1e3, size * 1e3), (size / 3, size * 3), size, 0, "log")
