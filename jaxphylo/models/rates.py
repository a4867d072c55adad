"""Rate functions: how a rate of change depends on a continuous trait or on an ordered state."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxphylo.errors import InputError, require_choice, require_count
from jaxphylo.models.parameters import Basis, Parameter, Restriction, Scales


class Context(NamedTuple):
    span: Array  # (2,) the trait's range
    rate: Array  # a typical rate
    softness: Array  # rounds off cuts and steps during a search; 0 is the model itself


@dataclass(frozen=True)
class Rate:
    """Subclasses give `parameters` and `at`. Values arrive as a vector, in the order declared."""

    has_corners: ClassVar[bool] = False
    has_many_peaks: ClassVar[bool] = True
    has_step: ClassVar[bool] = False

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    def parameters(self, scales: Scales) -> list[Parameter]:
        raise NotImplementedError

    def at(self, values: Array, y: Array, context: Context) -> Array:
        raise NotImplementedError

    def mean(self, values: Array, low: Array, high: Array, context: Context) -> Array:
        """The mean rate within each bin."""
        points, weights = np.polynomial.legendre.leggauss(5)
        y = low[:, None] + (high - low)[:, None] * (points + 1) / 2
        return self.at(values, y.ravel(), context).reshape(y.shape) @ (weights / 2)

    def stepping(self, below: float, above: float, middle: float, width: float) -> list[float]:
        """With `has_step`: the values that take the rate from one level to another."""
        raise NotImplementedError

    def basis(self, scales: Scales) -> Basis | None:
        return None

    def simpler(self, scales: Scales) -> list[Restriction]:
        """The simpler shapes that this one contains, the constant first."""
        return []


@dataclass(frozen=True)
class Constant(Rate):
    """q"""

    has_many_peaks = False

    def parameters(self, scales: Scales) -> list[Parameter]:
        return [scales.parameter("q", "rate")]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        return jnp.broadcast_to(values[0], y.shape)


def _log_rate(name: str, scales: Scales) -> Parameter:
    rate = scales.parameter(name, "rate")
    return Parameter(name, "real", tuple(np.log(rate.bounds)), tuple(np.log(rate.plausible)), 1.0, np.log(scales.rate))


@dataclass(frozen=True)
class LogLinear(Rate):
    """exp(a + b·y)"""

    has_many_peaks = False

    def parameters(self, scales: Scales) -> list[Parameter]:
        size = 1 / scales.range
        slope = Parameter("b", "slope", (-40 * size, 40 * size), (-6 * size, 6 * size), 4 * size)
        level, leverage = _log_rate("a", scales), slope.bounds[1] * abs(scales.middle)
        return [replace(level, bounds=(level.bounds[0] - leverage, level.bounds[1] + leverage)), slope]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        return jnp.exp(jnp.minimum(values[0] + values[1] * y, 300.0))

    def basis(self, scales: Scales) -> Basis:
        """The log rate at the middle of the range, and the slope."""
        coordinates = (_log_rate("a", scales), self.parameters(scales)[1])
        return Basis(coordinates, np.array([[1, -scales.middle], [0, 1]]))

    def simpler(self, scales: Scales) -> list[Restriction]:
        return [Restriction(fixed={"b": 0.0})]


def _mean_logistic(start: Array, end: Array) -> Array:
    close = jnp.abs(end - start) < 0.02
    gap = jnp.where(close, 1.0, end - start)
    centre, offset = (start + end) / 2, (end - start) / 12**0.5
    gauss = (jax.nn.sigmoid(centre - offset) + jax.nn.sigmoid(centre + offset)) / 2
    return jnp.where(close, gauss, (jax.nn.softplus(end) - jax.nn.softplus(start)) / gap)


@dataclass(frozen=True)
class Sigmoid(Rate):
    """q0 + (q1 - q0) / (1 + exp(-B·(y - M))), summed as two positive terms so that neither rate is lost."""

    has_step = True

    def parameters(self, scales: Scales) -> list[Parameter]:
        slope = scales.parameter("B", "slope")
        # A negative slope only swaps q0 and q1.
        rising = replace(slope, bounds=(0.0, slope.bounds[1]), plausible=(slope.bounds[1] / 25, slope.bounds[1]))
        return [
            scales.parameter("q0", "rate"),
            scales.parameter("q1", "rate"),
            rising,
            scales.parameter("M", "location"),
        ]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        q0, q1, slope, middle = values
        return q0 * jax.nn.sigmoid(slope * (middle - y)) + q1 * jax.nn.sigmoid(slope * (y - middle))

    def mean(self, values: Array, low: Array, high: Array, context: Context) -> Array:
        q0, q1, slope, middle = values
        start, end = slope * (low - middle), slope * (high - middle)
        return q0 * _mean_logistic(-end, -start) + q1 * _mean_logistic(start, end)

    def stepping(self, below: float, above: float, middle: float, width: float) -> list[float]:
        return [below, above, 1 / width, middle]

    def simpler(self, scales: Scales) -> list[Restriction]:
        return [Restriction({"B": 8 / scales.range, "M": scales.middle}, {"q1": "q0"})]


@dataclass(frozen=True)
class Step(Rate):
    """q0 below M, and q1 from M up."""

    has_corners = has_step = True

    def parameters(self, scales: Scales) -> list[Parameter]:
        return [
            scales.parameter("q0", "rate"),
            scales.parameter("q1", "rate"),
            scales.parameter("M", "location"),
        ]

    def _rounded(self, values: Array, context: Context) -> Array:
        width = jnp.where(context.softness > 0, context.softness, 1.0) * jnp.ptp(context.span) / 4
        return jnp.stack([values[0], values[1], 1 / width, values[2]])

    def at(self, values: Array, y: Array, context: Context) -> Array:
        sharp = jnp.where(y < values[2], values[0], values[1])
        return jnp.where(context.softness > 0, Sigmoid().at(self._rounded(values, context), y, context), sharp)

    def mean(self, values: Array, low: Array, high: Array, context: Context) -> Array:
        below = jnp.clip((values[2] - low) / (high - low), 0.0, 1.0)
        rounded = Sigmoid().mean(self._rounded(values, context), low, high, context)
        return jnp.where(context.softness > 0, rounded, values[0] * below + values[1] * (1 - below))

    def stepping(self, below: float, above: float, middle: float, width: float) -> list[float]:
        return [below, above, middle]

    def simpler(self, scales: Scales) -> list[Restriction]:
        return [Restriction({"M": scales.middle}, {"q1": "q0"})]


def _cut_at_zero(rates: Array, context: Context) -> Array:
    width = jnp.where(context.softness > 0, context.softness * context.rate, 1.0)
    total = jnp.hypot(rates, width) + jnp.abs(rates)
    sharp = jnp.where(rates >= 0, rates, 0.0)
    return jnp.where(context.softness > 0, jnp.where(rates >= 0, total, width**2 / total) / 2, sharp)


@dataclass(frozen=True)
class Polynomial(Rate):
    """c0 + c1·y + c2·y² + ..., with negative values cut to 0."""

    degree: int = 2
    has_corners = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", require_count("degree", self.degree, 0, 20))

    @property
    def label(self) -> str:
        return f"degree-{self.degree} polynomial"

    def _coefficient(self, power: int, scales: Scales, unit: float) -> Parameter:
        size, most = scales.rate / unit, scales.parameter("q", "rate").bounds[1] / unit
        plausible = (size / 10, size * 4) if unit == 1 else (0.0, size / 3)
        return Parameter(f"c{power}", "real", (-most, most), plausible, size / 2, 0, "sinh")

    def parameters(self, scales: Scales) -> list[Parameter]:
        farthest = max(map(abs, scales.span))
        return [self._coefficient(power, scales, farthest**power) for power in range(self.degree + 1)]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        return _cut_at_zero(jnp.polyval(values[::-1], y), context)

    def basis(self, scales: Scales) -> Basis:
        """The polynomial's values at Chebyshev points."""
        points = scales.middle + scales.range / 2 * np.polynomial.chebyshev.chebpts1(self.degree + 1)
        coordinates = tuple(self._coefficient(power, scales, 1) for power in range(self.degree + 1))
        return Basis(coordinates, np.linalg.inv(np.vander(points, increasing=True)))

    def simpler(self, scales: Scales) -> list[Restriction]:
        powers = range(1, self.degree + 1)
        return [Restriction({f"c{power}": 0.0 for power in powers[degree:]}) for degree in range(self.degree)]


@dataclass(frozen=True)
class Spline(Rate):
    """A cubic spline in the log rate through s0, s1, ... at evenly spaced knots, level outside the data."""

    knots: int = 4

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


@dataclass(frozen=True)
class Custom(Rate):
    """A user's function of y and named parameters, with negative values cut to 0."""

    function: Callable[..., Array]
    kinds: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if unknown := set(dict(self.kinds)) - set(self._arguments()):
            raise InputError(f"The rate function {self.label} has no parameter {', '.join(sorted(unknown))}.")

    @property
    def label(self) -> str:
        return getattr(self.function, "__name__", "custom")

    def _arguments(self) -> dict[str, float | None]:
        arguments = list(inspect.signature(self.function).parameters.values())[1:]
        if not arguments or any(item.kind in (item.VAR_KEYWORD, item.VAR_POSITIONAL) for item in arguments):
            raise InputError("A rate function takes the trait first, then each parameter by name: f(y, a, b).")
        return {item.name: None if item.default is item.empty else item.default for item in arguments}

    def parameters(self, scales: Scales) -> list[Parameter]:
        kinds = dict(self.kinds)
        return [scales.parameter(name, kinds.get(name, "real"), start) for name, start in self._arguments().items()]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        rates = self.function(y, **dict(zip(self._arguments(), values, strict=True)))
        return jnp.broadcast_to(jnp.where(rates < 0, 0.0, rates), y.shape)


def rate_function(**kinds: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Say what each parameter of your function is, so that it gets bounds and starts in the data's units.

    The kinds are "rate", "location", "width" and "slope" (the last three in the trait's units),
    "positive" and "real" (the default).
    """

    def declare(function: Any) -> Callable[..., Array]:
        function.parameter_kinds = tuple(kinds.items())
        return function

    return declare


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
