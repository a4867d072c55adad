"""Rate functions: how a rate of change depends on a continuous trait or on an ordered state."""

from typing import Any

from jaxphylo.errors import require_choice
from jaxphylo.models.rates.base import Rate
from jaxphylo.models.rates.custom import Custom
from jaxphylo.models.rates.polynomial import Polynomial
from jaxphylo.models.rates.smooth import Constant, LogLinear, Spline
from jaxphylo.models.rates.steps import Sigmoid, Step

NAMED: dict[str, type[Rate]] = {
    kind.__name__.lower(): kind for kind in (Constant, LogLinear, Sigmoid, Step, Polynomial, Spline)
}


def as_rate(rate: Any, degree: int = 2) -> Rate:
    if isinstance(rate, Rate):
        return rate
    if callable(rate):
        return Custom(rate, getattr(rate, "parameter_kinds", ()))
    require_choice("rate", rate, NAMED)
    return Polynomial(degree) if rate == "polynomial" else NAMED[rate]()
