"""Parameters, declared once: domain, role, search bounds, natural scale, plausible values and prior."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.errors import require_choice
from jaxphylo.models.priors import LogNormal, Normal, Prior

# The default prior, chosen by its error in simulations (docs/validation.md).
_LOG_RATE_SD = 1.9  # around the rate that parsimony suggests
_SLOW_RATE_TAIL = 1.0  # degrees of freedom: real rates are often near zero, and seldom near infinity
_LEVELS_CORRELATION = 0.35  # between a step's two log rates, so that data on one side say something of the other
_LOG_SIZE_SD = 1.0  # of steepnesses and widths


@dataclass(frozen=True)
class Parameter:
    """Optimisers move z, where the value is centre + scale·g(z) and g is z, exp(z) or sinh(z).

    sinh is logarithmic for large rates, but unlike exp it reaches zero with a slope that is not flat.

    Args:
        name: as users see it.
        kind: its role, such as "rate", "location" or "real". `Scales.parameter` gives all the rest from a kind.
        bounds: of the search.
        plausible: random starts fall here, uniformly in z.
        scale: the size of one step in z.
        centre: the offset of the value.
        transform: g: "linear", "log" or "sinh".
        prior: its default prior, if any.
    """

    name: str
    kind: str
    bounds: tuple[float, float]
    plausible: tuple[float, float]
    scale: float
    centre: float = 0.0
    transform: str = "linear"
    prior: Prior | None = None

    @property
    def domain(self) -> str:
        if self.kind in ("rate", "error", "pull"):
            return "at least 0"
        return "above 0" if self.kind in ("positive", "width") else "finite"

    def allows(self, value: NDArray | float) -> bool:
        allowed = {"at least 0": np.greater_equal(value, 0), "above 0": np.greater(value, 0)}
        return bool(np.all(np.isfinite(value) & allowed.get(self.domain, True)))

    @property
    def least(self) -> float:
        """The lower end of an interval that the data leave open."""
        return 0.0 if self.bounds[0] >= 0 and self.kind not in ("location", "real") else -np.inf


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
    """The data's own sizes. All bounds and starts derive from them, so a fit does not depend on units.

    Attributes:
        total_length: of all branches.
        mean_length: of one branch.
        rate: a rough estimate of the switching rate.
        span: of the trait that the rates depend on.
        median: of that trait at the tips.
        sd: its standard deviation there.
        local_rates: pairs of that trait's value and a rough rate there, each from equally many tips. Often empty.
    """

    total_length: float
    mean_length: float
    rate: float
    span: tuple[float, float]
    median: float
    sd: float
    local_rates: tuple[tuple[float, float], ...] = ()

    @property
    def middle(self) -> float:
        return (self.span[0] + self.span[1]) / 2

    @property
    def range(self) -> float:
        return self.span[1] - self.span[0]

    @property
    def rate_prior(self) -> Prior:
        return Prior("log", 0.0, self.rate, _LOG_RATE_SD, _SLOW_RATE_TAIL)

    def two_levels(self, first: str, second: str) -> list[Parameter]:
        """The rates on either side of a step."""
        prior = replace(self.rate_prior, correlation=_LEVELS_CORRELATION)
        return [
            replace(self.parameter(name, "rate"), prior=replace(prior, partner=partner))
            for name, partner in ((first, 1), (second, -1))
        ]

    def size_prior(self, typical: float) -> Prior:
        return LogNormal(typical, _LOG_SIZE_SD)

    def parameter(self, name: str, kind: str, typical: float | None = None) -> Parameter:
        require_choice(f"The kind of {name}", kind, KINDS)
        stretched = 1.5 * self.range
        if kind == "rate":
            bounds, plausible = (1e-9 / self.total_length, 2e4 / self.mean_length), (self.rate / 30, self.rate * 30)
            return Parameter(name, kind, bounds, plausible, 0.5 / self.total_length, 0, "sinh", self.rate_prior)
        if kind == "location":
            bounds = (self.span[0] - stretched / 2, self.span[1] + stretched / 2)
            prior = Normal(self.median, self.sd)
            return Parameter(name, kind, bounds, self.span, self.range / 12, self.middle, "linear", prior)
        if kind == "slope":
            bounds, plausible = (-200 / stretched, 200 / stretched), (-10 / stretched, 10 / stretched)
            return Parameter(
                name, kind, bounds, plausible, 4 / stretched, 0, "sinh", Prior("sinh", 0, 1 / self.sd, 1.5)
            )
        if kind == "real":  # of unknown units, so without a prior
            centre = typical or 0.0
            size = abs(centre) or 1.0
            return Parameter(name, kind, (-1e6 * size, 1e6 * size), (centre - size, centre + size), size, 0, "sinh")
        size = typical or (self.range / 4 if kind == "width" else 1.0)
        return Parameter(
            name, kind, (size / 1e3, size * 1e3), (size / 3, size * 3), size, 0, "log", self.size_prior(size)
        )
