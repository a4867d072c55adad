"""A log-concave function with sharp steps, as parabolas in its logarithm over cells that end at the steps.

Each cell's integral against a normal curve has a closed form, so an edge may have any length.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc

from jaxphylo.engine.bumps import log_sum
from jaxphylo.engine.node_order import LOG_ZERO

ASYMPTOTIC = 20.0  # erfc would underflow a little further out; here its series is exact to 1e-10
MOST_CONVEXITY = 0.5  # the share of the normal curve's curvature that a convex parabola may cancel
SAMPLES = 24  # Gauss points per cell, enough for a peak of a tenth of its width


def _scaled_tail(z: Array) -> Array:
    """exp(z²/2)·P(Z > z) for z ≥ 0."""
    x = z / np.sqrt(2)
    near, far = jnp.where(x < ASYMPTOTIC, x, ASYMPTOTIC), jnp.where(x < ASYMPTOTIC, ASYMPTOTIC, x)
    step = 1 / (2 * far**2)
    series = (1 - step * (1 - 3 * step * (1 - 5 * step))) / (far * np.sqrt(np.pi))
    return jnp.where(x < ASYMPTOTIC, jnp.exp(near**2) * erfc(near), series) / 2


def _interval(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The point of the interval nearest 0, the density at its ends relative to that point's, and its scaled mass."""
    nearest = jnp.clip(0.0, low, high)
    ends = jnp.stack([low, high])
    heights = jnp.exp((nearest - ends) * (nearest + ends) / 2)
    tails = jnp.where(ends < 0, -1.0, 1.0) * heights * _scaled_tail(jnp.abs(ends))
    return nearest, heights, ((low < 0) & (high >= 0)) + tails[0] - tails[1]


@jax.custom_jvp
def log_between(low: Array, high: Array) -> Array:
    """log P(low < Z < high) for a standard normal Z, however far out the interval lies."""
    nearest, _, mass = _interval(low, high)
    return jnp.log(mass) - nearest**2 / 2


@log_between.defjvp
def _log_between_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    nearest, heights, mass = _interval(*primals)
    slopes = heights / (mass * np.sqrt(2 * np.pi))
    return jnp.log(mass) - nearest**2 / 2, slopes[1] * tangents[1] - slopes[0] * tangents[0]


class Cells(NamedTuple):
    """In each cell, the log of the function is height + slope·d - bend·d²/2, at a distance d from the middle."""

    middle: Array
    half: Array  # of the width
    height: Array
    slope: Array
    bend: Array

    @classmethod
    def through(cls, points: Array, log_values: Array, log_factors: Array) -> "Cells":
        """Cells end at the even-numbered points, and the odd ones are their middles. Each has its own factor."""
        half = jnp.diff(points[::2]) / 2
        before, height, after = log_values[:-1:2], log_values[1::2], log_values[2::2]
        slope, bend = (after - before) / (2 * half), (2 * height - before - after) / half**2
        return cls(points[1::2], half, height + log_factors, slope, bend)

    def carried(self, variance: Array, to: Array) -> Array:
        """log E f(x + √variance·Z) at each x of `to`."""
        bend = jnp.maximum(self.bend, -MOST_CONVEXITY / variance)
        height = self.height + (bend - self.bend) * self.half**2 / 6  # keeps the cell's mean
        narrowing, offset = 1 + variance * bend, to[:, None] - self.middle
        peak, spread = (offset + self.slope * variance) / narrowing, jnp.sqrt(variance / narrowing)
        rise = (offset * (2 * self.slope - offset * bend) + self.slope**2 * variance) / (2 * narrowing)
        inside = log_between((-self.half - peak) / spread, (self.half - peak) / spread)
        return log_sum(height - jnp.log(narrowing) / 2 + rise + inside, 1)

    def sampled(self, limits: Array) -> tuple[Array, Array]:
        """Log values and weights of a quadrature between the limits, which includes each cell's highest point."""
        low, high = (jnp.clip(limit - self.middle, -self.half, self.half) for limit in limits)
        ticks, weights = (part[:, None] for part in np.polynomial.legendre.leggauss(SAMPLES))
        top = jnp.clip(self.slope / jnp.maximum(self.bend, 1e-9 / self.half**2), low, high)
        offset = jnp.vstack([low + (high - low) * (ticks + 1) / 2, top])
        log_values = jnp.where(high > low, self.height + offset * (self.slope - offset * self.bend / 2), LOG_ZERO)
        return log_values.ravel(), ((high - low) / 2 * np.vstack([weights, 0])).ravel()
