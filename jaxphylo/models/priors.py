"""Priors, each a bell curve in one transformed parameter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxphylo.data.cells import as_number
from jaxphylo.errors import InputError


@dataclass(frozen=True)
class Prior:
    """A density of z, where the value is centre + scale·g(z), and g is z, exp(z) or sinh(z).

    z has its peak at 0 and the width `sd`. The tails are normal, or below the peak Student's.

    Args:
        transform: g: "linear", "log" or "sinh".
        centre: the offset of the value.
        scale: the factor of g(z).
        sd: the width of the curve in z.
        lower_tail: Student's degrees of freedom below the peak.
        weights: by parameter, if the value is a weighted sum of parameters.
        partner: where among the model's parameters, counting from this one, is one whose prior points back.
        correlation: with that partner. The lower tail is then that of their mean.
    """

    transform: str
    centre: float
    scale: float
    sd: float
    lower_tail: float | None = None
    weights: Mapping[str, float] = field(default_factory=dict)
    partner: int = 0
    correlation: float = 0.0


def _positive(name: str, value: object) -> float:
    if (number := as_number(value)) is None or number <= 0:
        raise InputError(f"A prior's {name} must be a number above 0, not {value!r}.")
    return number


def Normal(mean: float, sd: float) -> Prior:
    """A normal prior for one parameter, as in `fit(model, prior={"M_f": Normal(12, 3)})`.

    Args:
        mean: its peak, in the parameter's own units.
        sd: its standard deviation.
    """
    if (centre := as_number(mean)) is None or not math.isfinite(centre):
        raise InputError(f"A prior's mean must be a number, not {mean!r}.")
    return Prior("linear", centre, _positive("sd", sd), 1.0)


def LogNormal(median: float, sd: float) -> Prior:
    """A normal prior for the logarithm of a positive parameter.

    Args:
        median: its peak, in the parameter's own units.
        sd: the standard deviation of the natural logarithm.
    """
    return Prior("log", 0.0, _positive("median", median), _positive("sd", sd))
