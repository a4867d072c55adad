"""Kernels for a continuous trait on a grid, and the three ways of approaching the continuum."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxphylo.engine.gaussian import Belief
from jaxphylo.engine.generator import Generator
from jaxphylo.engine.pruning import Chain, Plan, Root, log_likelihood
from jaxphylo.models.driver import Driver, ExactTips, closing, root_values
from jaxphylo.models.grid import Grid, smooth_step, tip_shares
from jaxphylo.models.kernels import STATIC
from jaxphylo.models.motion import Brownian
from jaxphylo.models.rates.base import Context
from jaxphylo.models.root import RootRule
from jaxphylo.models.switching import Switching

# Switching faster than this many times along the longest edge is at equilibrium to about 1e-7.
FASTEST_SWITCHING = 2.0**26


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GridKernel:
    """The grid's own likelihood. With tips of order 0, this is phytools' binned scheme."""

    plan: Plan
    context: Context
    rule: RootRule
    grid: Grid
    root_range: Array  # (2,) over which an averaged root is uniform
    root_mass: Array  # (levels,)
    states: Array  # (capacity, phases)
    tips: Belief  # (capacity,) each
    switching: Switching = field(metadata=STATIC)
    motion: Brownian = field(metadata=STATIC)
    order: int = field(metadata=STATIC)  # of the B-spline that shares each tip between bins
    error: str = field(metadata=STATIC)  # "none", "known", or "estimate" for the last parameter
    reflect: bool = field(metadata=STATIC)  # tips can lie next to a wall

    def _jumps(self, theta: Array) -> tuple[Array, Array]:
        grid = self.grid
        gaps, widths = jnp.diff(grid.points), grid.widths
        if self.order == 0:  # the padding of the limits does not enter the rates
            gaps, widths = jnp.full_like(gaps, grid.step), jnp.full_like(widths, grid.step)
        potential = self.motion.potential(theta, grid.points, grid.edges[np.array([0, -1])])
        tilt = jnp.exp(jnp.clip(-jnp.diff(potential) / 2, -8, 8))
        flow = self.motion.variance(theta) / (2 * gaps)
        return jnp.pad(flow * tilt, [(0, 0), (0, 1)]) / widths, jnp.pad(flow / tilt, [(0, 0), (1, 0)]) / widths

    def _switch(self, theta: Array) -> Array:
        bins = (self.grid.points,) if self.order == 0 else (self.grid.edges[:-1], self.grid.edges[1:])
        switch = self.switching.matrix(theta, self.context, *bins)
        fastest = FASTEST_SWITCHING / self.plan.schedule.length.max()
        return switch * (fastest / jnp.maximum(switch.sum(1).max(0), fastest))

    def _extra_variance(self, theta: Array) -> Array:
        return theta[-1] ** 2 if self.error == "estimate" else jnp.zeros(())

    def _shares(self, theta: Array) -> Array:
        error = None if self.error == "none" else jnp.sqrt(self.tips.variance + self._extra_variance(theta) + 1e-100)
        shares = tip_shares(self.grid, self.tips.mean, self.order, error, self.reflect)
        return jnp.where(self.tips.seen[:, None] > 0, shares, 1.0)

    def _tip_vectors(self, theta: Array) -> Array:
        return self.states[:, :, None] * self._shares(theta)[:, None]

    def chain(self, theta: Array) -> Chain:
        return Chain(Generator.from_rates(self._switch(theta), *self._jumps(theta)), self._tip_vectors(theta))

    def _root_terms(self, chain: Chain) -> tuple[Array, Array]:
        return self.rule.prior(chain.generator.switch), self.root_mass if self.rule.averages else self.grid.widths

    def loglik(self, theta: Array) -> Array:
        chain = self.chain(theta)
        close = Partial(_close_between if self.order else _close_at_bins, self.rule, *self._root_terms(chain))
        return log_likelihood(self.plan, (chain,), close) - self.tips.seen.sum() * jnp.log(self.grid.step)

    def root_weights(self, chain: Chain, root: Root) -> Array:
        weights = self.rule.weights(root.vector, *self._root_terms(chain))
        return weights / weights.sum()


def _close_at_bins(rule: RootRule, prior: Array, mass: Array, roots: tuple[Root, ...]) -> Array:
    return rule.log_total(roots[0].vector, prior, mass) + roots[0].log_scale


def _close_between(rule: RootRule, prior: Array, mass: Array, roots: tuple[Root, ...]) -> Array:
    return rule.log_total(roots[0].vector, prior, mass, between=True) + roots[0].log_scale


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ThresholdKernel(GridKernel):
    """Tips give an interval of the liability. `states` holds the observed states, and `theta` the inner widths."""

    def shares_of_states(self, theta: Array) -> Array:
        level = jnp.arange(len(self.grid.points), dtype=float)
        cuts = jnp.interp(jnp.cumsum(jnp.pad(theta, (1, 0))), self.grid.points, level)[:, None]
        above = jnp.pad(smooth_step(level - cuts), [(1, 1), (0, 0)], constant_values=((1.0, 0.0), (0.0, 0.0)))
        return above[:-1] - above[1:]

    def _tip_vectors(self, theta: Array) -> Array:
        return (self.states @ self.shares_of_states(theta))[:, None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CorrectedKernel(GridKernel):
    """p(x, y) = p(y)·p(x | y), for a Gaussian y that ignores x.

    p(y) is exact. p(x | y) is the ratio of two prunings on one grid, in which most of the grid's error cancels.
    """

    driver: Driver | ExactTips

    def _alone(self, theta: Array) -> Chain:
        still = jnp.zeros((1, 1, len(self.grid.points)))
        return Chain(Generator.from_rates(still, *self._jumps(theta)), self._shares(theta)[:, None])

    def loglik(self, theta: Array) -> Array:
        limits = self.root_range if self.rule.averages else self.grid.points[np.array([0, -1])]
        root = root_values(self.driver.summary(theta), limits)
        position = jnp.interp(root.points, self.grid.points, jnp.arange(len(self.grid.points), dtype=float))
        prior = self.rule.prior(self.switching.matrix(theta, self.context, root.points))
        close = Partial(_close_ratio, closing(self.rule, prior, root, position))
        return log_likelihood(self.plan, (self.chain(theta), self._alone(theta)), close)


def _close_ratio(close: Partial, roots: tuple[Root, ...]) -> Array:
    joint, alone = roots
    usable = alone.vector > 1e-140
    ratio = jnp.where(usable, joint.vector / jnp.where(usable, alone.vector, 1.0), 0.0)
    return close(ratio) + joint.log_scale - alone.log_scale


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExtrapolatedKernel:
    """Richardson's extrapolation from two grids, whose errors are smooth and proportional to the spacing squared."""

    fine: GridKernel
    coarse: GridKernel

    @property
    def plan(self) -> Plan:
        return self.fine.plan

    def loglik(self, theta: Array) -> Array:
        fine = self.fine.loglik(theta)
        gain = (self.coarse.grid.step / self.fine.grid.step) ** 2 - 1
        correction = (fine - self.coarse.loglik(theta)) / gain
        # A large one only means that the coarse grid has failed. It fades out, or a search would seek it.
        trusted = 0.5 * self.plan.schedule.capacity**0.5
        return fine + correction / (1 + (correction / trusted) ** 4)

    def chain(self, theta: Array) -> Chain:
        return self.fine.chain(theta)

    def root_weights(self, chain: Chain, root: Root) -> Array:
        return self.fine.root_weights(chain, root)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExactKernel(ExtrapolatedKernel):
    """For a likelihood that is the same on every grid: the fine one only serves reconstructions."""

    def loglik(self, theta: Array) -> Array:
        return self.coarse.loglik(theta)
