"""Rate functions whose logarithm is smooth."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxphylo.errors import require_count
from jaxphylo.models.parameters import Basis, Parameter, Restriction, Scales
from jaxphylo.models.priors import Normal
from jaxphylo.models.rates.base import FEW_STARTS, Context, Rate

_SLOPE_SD = 1.5  # of the default prior, in log rate per standard deviation of the tips


@dataclass(frozen=True)
class Constant(Rate):
    """q"""

    starts = FEW_STARTS
    method = "constant"

    def parameters(self, scales: Scales) -> list[Parameter]:
        return [scales.parameter("q", "rate")]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        return jnp.broadcast_to(values[0], y.shape)


def _log_rate(name: str, scales: Scales) -> Parameter:
    rate, prior = scales.parameter(name, "rate"), scales.rate_prior
    prior = replace(prior, transform="linear", centre=float(np.log(prior.scale)), scale=1.0)
    bounds, plausible = tuple(np.log(rate.bounds)), tuple(np.log(rate.plausible))
    return Parameter(name, "real", bounds, plausible, 1.0, np.log(scales.rate), "linear", prior)


@dataclass(frozen=True)
class LogLinear(Rate):
    """exp(a + b·y)"""

    starts = FEW_STARTS
    method = "log-linear in y, exp(a + b·y)"

    def parameters(self, scales: Scales) -> list[Parameter]:
        size, prior = 1 / scales.range, Normal(0, _SLOPE_SD / scales.sd)
        slope = Parameter("b", "slope", (-40 * size, 40 * size), (-6 * size, 6 * size), 4 * size, prior=prior)
        level, leverage = _log_rate("a", scales), slope.bounds[1] * abs(scales.median)
        return [replace(level, bounds=(level.bounds[0] - leverage, level.bounds[1] + leverage)), slope]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        return jnp.exp(jnp.minimum(values[0] + values[1] * y, 300.0))

    def basis(self, scales: Scales) -> Basis:
        """The log rate at the tips' median, and the slope."""
        coordinates = (_log_rate("a", scales), self.parameters(scales)[1])
        return Basis(coordinates, np.array([[1, -scales.median], [0, 1]]))

    def simpler(self, scales: Scales) -> list[Restriction]:
        return [Restriction(fixed={"b": 0.0})]


@dataclass(frozen=True)
class Spline(Rate):
    """A cubic spline in the log rate through s0, s1, ... at evenly spaced knots, level outside the data.

    Args:
        knots: how many, from 2 to 20.
    """

    knots: int = 4
    method = "the exponential of a cubic $label in y"

    def __post_init__(self) -> None:
        object.__setattr__(self, "knots", require_count("knots", self.knots, 2, 20))

    @property
    def label(self) -> str:
        return f"{self.knots}-knot spline"

    def parameters(self, scales: Scales) -> list[Parameter]:
        return [_log_rate(f"s{knot}", scales) for knot in range(self.knots)]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        from scipy.interpolate import CubicSpline  # slow to import, and rarely needed

        pieces = CubicSpline(np.arange(self.knots), np.eye(self.knots), bc_type="clamped").c @ values
        position = jnp.clip((y - context.span[0]) / jnp.ptp(context.span), 0, 1) * (self.knots - 1)
        piece = jnp.minimum(position.astype(int), self.knots - 2)
        return jnp.exp(jnp.polyval(pieces[:, piece], position - piece))

    def simpler(self, scales: Scales) -> list[Restriction]:
        return [Restriction(tied={f"s{knot}": "s0" for knot in range(1, self.knots)})]
