"""A positive function, known at a few points, as a sum of normal curves.

Each curve is the parabola through three neighbouring log values, times a window as wide as the spacing.
The windows sum to one, so a normal curve is reproduced however steep it is there, and the sum can be carried
along an edge of any length in closed form.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

WINDOW = 0.7  # its standard deviation in spacings: narrower ones ripple, and wider ones blur sharp peaks
MOST_CONVEXITY = 0.4  # the share of a window's curvature that a convex parabola may cancel
DOUBT = 2.0  # the share of a curve's rise in doubt, per relative change in the bend and per spacing extrapolated
FREE_RISE = 1.0  # in log units; functions that the points resolve stay below it
IMAGE_VARIANCE = 0.12  # in squared widths: below it four images are exact to 1e-7, and above it five cosines are
COSINES = 5

# log of the density at x of a normal curve (mean, variance), on the line or folded between walls
LogDensity = Callable[[Array, Array, Array], Array]


class Bumps(NamedTuple):
    log_mass: Array
    mean: Array
    variance: Array


def log_sum(terms: Array, axis: int | tuple[int, ...]) -> Array:
    """logsumexp for finite terms, which compiles to much less."""
    largest = lax.stop_gradient(terms).max(axis, keepdims=True)
    return jnp.log(jnp.exp(terms - largest).sum(axis)) + largest.squeeze(axis)


def log_normal(x: Array, mean: Array, variance: Array) -> Array:
    return (x - mean) ** 2 * (-0.5 / variance) - jnp.log(2 * np.pi * variance) / 2


def _cosines(angle: Array) -> list[Array]:
    """Of the angle's multiples, by Chebyshev's recurrence: XLA compiles each call of cos as a loop of its own."""
    found = [jnp.ones(()), jnp.cos(angle)]
    while len(found) <= COSINES:
        found.append(2 * found[1] * found[-1] - found[-2])
    return found[1:]


def log_reflected(walls: Array, x: Array, mean: Array, variance: Array) -> Array:
    """Between reflecting walls: a sum over mirror images for narrow curves, and over cosines for wide ones."""
    width = walls[1] - walls[0]
    x, mean, variance = (x - walls[0]) / width, (mean - walls[0]) / width, variance / width**2
    mean = jnp.abs(mean - 2 * jnp.round(mean / 2))
    gap = jnp.abs(x - mean)
    # Each image's squared distance exceeds the nearest one's by four times this.
    images = sum(jnp.exp(excess * (-2 / variance)) for excess in (x * mean, (1 - x) * (1 - mean), 1 - gap))
    first = jnp.exp(-(np.pi**2) * variance / 2)
    cosines = zip(range(1, COSINES + 1), _cosines(np.pi * mean), _cosines(np.pi * x), strict=True)
    waves = sum(2 * first ** (wave**2) * at_mean * at_x for wave, at_mean, at_x in cosines)
    narrow = variance < IMAGE_VARIANCE
    nearest = jnp.where(narrow, log_normal(x, mean, variance), 0.0)
    return nearest + jnp.log(1 + jnp.where(narrow, images, waves)) - jnp.log(width)


def fit_bumps(points: Array, spacing: Array, log_values: Array, log_density: LogDensity, corrections: int) -> Bumps:
    """One curve per point, for each row of `log_values` (phases, points).

    Each of the `corrections` to the weights cuts a smooth misfit about fivefold.
    """
    level = lax.stop_gradient(log_values).max(-1, keepdims=True)
    log_values = log_values - level
    gaps = jnp.diff(points)
    chords = jnp.diff(log_values) / gaps
    bend = jnp.pad(-2 * jnp.diff(chords) / (gaps[1:] + gaps[:-1]), [(0, 0), (1, 1)], mode="edge")
    slope = jnp.concatenate(
        [chords + bend[:, :-1] * gaps / 2, chords[:, -1:] - bend[:, -1:] * gaps[-1] / 2],
        axis=1,
    )
    window = (WINDOW * spacing) ** 2
    narrowing = bend * window
    variance = window / (1 + narrowing * lax.rsqrt(1 + (jnp.minimum(narrowing, 0) / MOST_CONVEXITY) ** 2))
    mean = points + slope * variance

    # Richardson-Lucy steps on each curve's share of each value. They keep the weights positive, and
    # suppress a curve whose parabola overshoots the function somewhere else.
    log_shares = log_density(points[:, None], mean[:, None], variance[:, None]) - log_values[:, :, None]
    largest = lax.stop_gradient(log_shares).max(1)
    shares = jnp.exp(log_shares - largest[:, None])
    totals = shares.sum(1)

    def correct(weights: Array, _: None) -> tuple[Array, None]:
        fitted = (shares * weights[:, None]).sum(2) + 1e-30  # a point may be left with no curve
        return weights * (shares / fitted[:, :, None]).sum(1) / totals, None

    weights = lax.scan(correct, 1 / totals, length=corrections)[0]
    ripple = 1 + 2 * np.exp(-2 * (np.pi * WINDOW) ** 2)  # the points lie on its crests
    log_mass = jnp.log(ripple * weights) - largest

    # A curve may peak far above every known value, between the points or beyond them. That is right for a narrow
    # normal curve, whose bend is the same at the neighbours. At a kink it is an artefact, which a search would seek.
    rise = log_mass - jnp.log(2 * np.pi * variance) / 2
    uneven = jnp.pad(jnp.diff(bend[:, 1:-1]) ** 2, [(0, 0), (2, 2)], mode="edge")
    doubt = DOUBT * jnp.sqrt(uneven[:, 1:] + uneven[:, :-1] + (1e-15 / window) ** 2) / (jnp.abs(bend) + 1 / window)
    doubt *= 1 + jnp.abs(mean - points) / spacing
    excess = rise * jnp.where(doubt < 1, doubt, 1.0) - FREE_RISE
    return Bumps(level + log_mass - jnp.where(excess > 0, excess, 0.0), mean, variance)
