"""A continuous trait that evolves by itself: its exact likelihood, its path given the tips, and its root.

Ornstein-Uhlenbeck motion is Brownian on another clock: with d the time since the present (at most 0),
(y - theta)·exp(alpha·d) gains variance at the rate sig2·exp(2·alpha·d).
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxphylo.engine.exponential import mean_decay
from jaxphylo.engine.following import Layout
from jaxphylo.engine.gaussian import Belief, Bridges, Summary, along, ascend_rows, by_forward_mode, descend_rows
from jaxphylo.engine.schedule import Schedule
from jaxphylo.models.kernels import STATIC
from jaxphylo.models.root import RootRule

_ROOT_POINTS, _ROOT_REACH = 129, 9.0  # Simpson's rule on these is exact to rounding for a normal curve
_USABLE = 1e-140  # below this share of the peak, a ratio is treated as zero


class Motion(NamedTuple):
    """Where y's own parameters are in the model's vector: sig2 first, then these."""

    pulled: bool = False  # alpha and theta follow sig2
    error: bool = False  # the tips' standard error is last

    def own(self, theta: Array) -> Array:
        return theta[np.array([0, *[1, 2] * self.pulled, *[-1] * self.error])]


class Path(NamedTuple):
    """y at each stop of a following grid, as in `engine.following.Stops`."""

    mean: Any
    spread: Any
    lag: Any


class Start(NamedTuple):
    """The normal distribution that the root's points follow."""

    centre: Array
    spread: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExactTips:
    """Brownian motion without tip error: sig2 only scales what was found when the model was built."""

    unit: Summary
    path: Path | None

    def summary(self, theta: Array) -> Summary:
        return self.unit.at_rate(theta[0])

    def follow(self, theta: Array, limits: Array) -> tuple[Summary, Start, Path]:
        summary = self.summary(theta)
        assert self.path is not None
        path = self.path._replace(spread=self.path.spread * jnp.sqrt(theta[0]))
        return summary, Start(summary.mean, jnp.sqrt(summary.variance)), path


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Driver:
    """The general case, in which each evaluation runs the Gaussian passes."""

    schedule: Schedule
    tips: Belief  # (capacity,) each
    since: Any  # (rows,) d at each row's node, and for the tips' data
    layout: Layout | None  # with nodes as the schedule's rows
    motion: Motion = field(metadata=STATIC)

    def _clock(self, own: Array, end: Array, time: Array) -> Array:
        """The variance gained in `time` up to d = `end`."""
        if not self.motion.pulled:
            return own[0] * time
        return own[0] * jnp.exp(2 * own[1] * end) * time * mean_decay(2 * own[1] * time)

    def _growth(self, own: Array, since: Array) -> tuple[Any, Any]:
        """y is the first plus the second times the Brownian variable."""
        return (own[2], jnp.exp(-own[1] * since)) if self.motion.pulled else (0.0, 1.0)

    def _ascend(self, own: Array) -> tuple[Summary, Belief, Array]:
        schedule, tips = self.schedule, self.tips
        optimum, growth = self._growth(own, self.since[1 : 1 + schedule.capacity])
        variance = tips.variance + own[-1] ** 2 if self.motion.error else tips.variance
        length = self._clock(own, self.since, schedule.length)
        found, tops = ascend_rows(
            schedule, length, Belief((tips.mean - optimum) / growth, variance / growth**2, tips.seen)
        )
        at_root = self._growth(own, self.since[schedule.root])[1]
        stretch = (tips.seen * jnp.log(growth)).sum() - jnp.log(at_root)
        summary = found._replace(
            log_variances=found.log_variances + 2 * stretch,
            mean=optimum + at_root * found.mean,
            variance=at_root**2 * found.variance,
        )
        return summary, tops, length

    def _both_passes(self, own: Array, limits: Array) -> tuple[Summary, Start, Bridges]:
        summary, tops, length = self._ascend(own)
        start = Start(jnp.clip(summary.mean, *limits), jnp.sqrt(summary.variance))
        if self.motion.pulled:  # a strong pull leaves the root's value almost free, so only the limits hold it
            points, density, mass, _ = root_values(summary, limits)
            shares = density * mass / (density @ mass)
            start = Start(shares @ points, jnp.sqrt(shares @ (points - shares @ points) ** 2))
        optimum, growth = self._growth(own, self.since[self.schedule.root])
        root = (start.centre - optimum) / growth, (start.spread / growth) ** 2
        return summary, start, descend_rows(self.schedule, length, tops, *root)

    def summary(self, theta: Array) -> Summary:
        return by_forward_mode(lambda own, driver: driver._ascend(own)[0])(self.motion.own(theta), self)

    def follow(self, theta: Array, limits: Array) -> tuple[Summary, Start, Path]:
        assert self.layout is not None
        own, rows, time = self.motion.own(theta), self.layout.node, self.layout.time
        passes = by_forward_mode(lambda own, driver, limits: driver._both_passes(own, limits))
        summary, start, bridges = passes(own, self, limits)
        since = (self.since - self.schedule.length)[rows] + time
        mean, spread, lag = along(jax.tree.map(lambda part: part[rows], bridges), self._clock(own, since, time), jnp)
        optimum, growth = self._growth(own, since[:, :-1])
        return summary, start, Path(optimum + growth * mean, growth * spread, lag)


class RootValues(NamedTuple):
    """The root's value gets its own points, which follow its exact density however narrow that is."""

    points: Array
    density: Array  # of y's data given each, over exp(`log_scale`)
    mass: Array  # each one's share of a uniform prior
    log_scale: Array


def relative_density(summary: Summary, points: Array, centre: Array) -> Array:
    return jnp.exp(-(points - centre) * (points + centre - 2 * summary.mean) / (2 * summary.variance))


def root_values(summary: Summary, limits: Array) -> RootValues:
    centre, reach = jnp.clip(summary.mean, *limits), _ROOT_REACH * jnp.sqrt(summary.variance)
    low, high = jnp.maximum(limits[0], centre - reach), jnp.minimum(limits[1], centre + reach)
    points = low + (high - low) * np.linspace(0, 1, _ROOT_POINTS)
    simpson = np.r_[1, np.resize([4, 2], _ROOT_POINTS - 2), 1] / (3 * (_ROOT_POINTS - 1))
    squares = summary.squares + (centre - summary.mean) ** 2 / summary.variance
    log_scale = -(squares + summary.log_variances + jnp.log(2 * np.pi * summary.variance)) / 2
    return RootValues(
        points, relative_density(summary, points, centre), simpson * (high - low) / jnp.ptp(limits), log_scale
    )


def closing(rule: RootRule, prior: Array, root: RootValues, position: Array) -> Partial:
    """A function from p(x | y) at the root's grid points to log p(x, y). `position` places `root` among them."""
    return Partial(_close, rule, prior, root._replace(points=position))


def _close(rule: RootRule, prior: Array, root: RootValues, ratio: Array) -> Array:
    position = jnp.clip(root.points, 0, ratio.shape[1] - 1)
    base = jnp.floor(position)
    around = ratio[:, jnp.clip(base.astype(int) + np.arange(-1, 3)[:, None], 0, ratio.shape[1] - 1)]
    size = lax.stop_gradient(jnp.maximum(around.max(), 1e-300))
    likelihood = root.density * _interpolate(around / size, position - base)
    return rule.log_total(likelihood, prior, root.mass, between=True) + jnp.log(size) + root.log_scale


def _interpolate(ratio: Array, t: Array) -> Array:
    """Between the middle two of (phases, 4, points): a smooth cubic in the logarithm, or a line next to zeros."""
    positive = (ratio > _USABLE).all(1)
    cubic = jnp.stack([-t * (1 - t) ** 2, 2 - 5 * t**2 + 3 * t**3, t + 4 * t**2 - 3 * t**3, t**2 * (t - 1)]) / 2
    smooth = jnp.exp((cubic * jnp.log(jnp.where(positive[:, None], ratio, 1.0))).sum(1))
    return jnp.where(positive, smooth, (1 - t) * ratio[:, 1] + t * ratio[:, 2])
