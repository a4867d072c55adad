"""Rate functions that go from one level to another."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxphylo.engine.following import across
from jaxphylo.models.parameters import Parameter, Restriction, Scales
from jaxphylo.models.rates.base import CORNER_SOFTENING, Context, Fitted, Rate, Remark

_USUAL_STEEPNESS = 3.0  # the default prior's median of B, times the tips' standard deviation
_FINEST_RISE = 0.15  # of the points' spacing: a logistic curve of this width has the spread of one cell
_LEVEL = 0.05  # two rates within this share of each other count as equal
_FEW_TIPS, _FEW_SHARE = 5, 0.02
_SATURATED = 200.0  # beyond this, the logistic is 0 or 1 for any purpose, and its derivatives still fit a float


def _logistic(low: Array, high: Array, position: Array) -> Array:
    """Summed as two positive terms, so that neither rate is lost."""
    odds = jnp.exp(-jnp.clip(position, -_SATURATED, _SATURATED))
    return (low * odds + high) / (1 + odds)


def _mean_logistic(start: Array, end: Array) -> Array:
    close = jnp.abs(end - start) < 0.02
    gap = jnp.where(close, 1.0, end - start)
    centre, offset = (start + end) / 2, (end - start) / 12**0.5
    gauss = (jax.nn.sigmoid(centre - offset) + jax.nn.sigmoid(centre + offset)) / 2
    return jnp.where(close, gauss, (jax.nn.softplus(end) - jax.nn.softplus(start)) / gap)


def _step_remarks(curve: Fitted) -> list[Remark]:
    """For parameters that begin with the two rates and end with the place between them."""
    low, high, middle = curve.values[[0, 1, -1]]
    if abs(high - low) <= _LEVEL * max(high, low):
        shape = curve.names[2:]
        return [Remark(f"The rate {curve.label} is level, so {' and '.join(shape)} cannot be identified.", shape)]
    if curve.tips is None or curve.names[-1] not in curve.free:
        return []
    beyond = min((curve.tips < middle).sum(), (curve.tips > middle).sum())
    text = (
        f"The rate {curve.label} changes with only {beyond} of the tips beyond, so this peak rests on a few "
        "extreme tips. Do not interpret the rate on that side."
    )
    return [Remark(text)] if beyond <= max(_FEW_TIPS, _FEW_SHARE * len(curve.tips)) else []


@dataclass(frozen=True)
class Sigmoid(Rate):
    """q0 + (q1 - q0) / (1 + exp(-B·(y - M)))"""

    method = "a sigmoid in y, q0 + (q1 − q0) / (1 + exp(−B·(y − M)))"

    def parameters(self, scales: Scales) -> list[Parameter]:
        slope, prior = scales.parameter("B", "slope"), scales.size_prior(_USUAL_STEEPNESS / scales.sd)
        steepest = slope.bounds[1]
        # A negative slope only swaps q0 and q1.
        rising = replace(slope, bounds=(0.0, steepest), plausible=(steepest / 25, steepest), prior=prior)
        return [*scales.two_levels("q0", "q1"), rising, scales.parameter("M", "location")]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        q0, q1, slope, middle = values
        return _logistic(q0, q1, slope * (y - middle))

    def mean(self, values: Array, low: Array, high: Array, context: Context) -> Array:
        q0, q1, slope, middle = values
        start, end = slope * (low - middle), slope * (high - middle)
        return q0 * _mean_logistic(-end, -start) + q1 * _mean_logistic(start, end)

    def near(self, values: Array, y: Array, spacing: Array, context: Context) -> Array:
        q0, q1, slope, middle = values
        # The fourth power leaves alone a curve that the points resolve.
        slope *= lax.rsqrt(jnp.sqrt(1 + (_FINEST_RISE * spacing * slope) ** 4))
        parts = (across(jnp.broadcast_to(value, spacing.shape), y.shape[-1]) for value in (q0, q1, slope, middle))
        q0, q1, slope, middle = parts
        return _logistic(q0, q1, slope * (y - middle))

    def simpler(self, scales: Scales) -> list[Restriction]:
        return [Restriction({"B": 8 / scales.range, "M": scales.middle}, {"q1": "q0"})]

    def remarks(self, curve: Fitted) -> list[Remark]:
        remarks = _step_remarks(curve)
        if curve.names[2] not in curve.open_above or any(remark.unidentified for remark in remarks):
            return remarks
        text = (
            f"The steepness {curve.names[2]} is not identified: the data are consistent with a step in the rate "
            f"{curve.label} near {curve.axis} = {curve.values[3]:.4g}."
        )
        return [Remark(text), *remarks]


@dataclass(frozen=True)
class Step(Rate):
    """q0 below M, and q1 from M up."""

    softening = CORNER_SOFTENING
    method = "a step in y, from q0 below M to q1 above it"

    def parameters(self, scales: Scales) -> list[Parameter]:
        return [*scales.two_levels("q0", "q1"), scales.parameter("M", "location")]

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

    def near(self, values: Array, y: Array, spacing: Array, context: Context) -> Array:
        width = (context.softness / 4 + 1e-9) * jnp.ptp(context.span)
        return Sigmoid().near(jnp.stack([values[0], values[1], 1 / width, values[2]]), y, spacing, context)

    def remarks(self, curve: Fitted) -> list[Remark]:
        return [Remark(unidentified=curve.names[2:]), *_step_remarks(curve)]

    def simpler(self, scales: Scales) -> list[Restriction]:
        return [Restriction({"M": scales.middle}, {"q1": "q0"})]
