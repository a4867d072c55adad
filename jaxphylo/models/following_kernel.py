"""The kernel of a discrete trait that a Gaussian one drives, on the following grid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxphylo.engine import lanes
from jaxphylo.engine.exponential import of_any_size, times
from jaxphylo.engine.following import Chain, Stops, advance
from jaxphylo.engine.gaussian import Summary
from jaxphylo.engine.runtime import program
from jaxphylo.models.driver import Driver, ExactTips, Start, closing, relative_density, root_values
from jaxphylo.models.kernels import STATIC
from jaxphylo.models.rates.base import Context
from jaxphylo.models.root import RootRule
from jaxphylo.models.switching import Switching


class Followed(NamedTuple):
    posterior: lanes.Posterior  # if counted, its one derivative is the expected number of changes between phases
    stops: Stops


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FollowingKernel:
    lanes: lanes.Lanes
    chain: Chain
    evidence: Array  # as in Stops
    dwell: Array
    driver: Driver | ExactTips
    context: Context
    rule: RootRule
    limits: Array  # (2,) of the root's value
    switching: Switching = field(metadata=STATIC)

    def _follow(self, theta: Array) -> tuple[Summary, Start, Stops]:
        summary, start, path = self.driver.follow(theta, self.limits)
        return summary, start, Stops(self.evidence, self.dwell, *path)

    def _prior(self, theta: Array, points: Array) -> Array:
        return self.rule.prior(self.switching.matrix(theta, self.context, points))

    def loglik(self, theta: Array) -> Array:
        summary, start, stops = self._follow(theta)
        root, z = root_values(summary, self.limits), self.chain.z
        position = ((root.points - start.centre) / start.spread - z[0]) / (z[1] - z[0])
        switcher = Partial(partial(Switching.switcher, self.switching), theta, self.context)
        step = Partial(advance, self.chain, switcher)
        close = closing(self.rule, self._prior(theta, root.points), root, position)
        return lanes.log_likelihood(self.lanes, step, stops, close)

    @partial(program, static_argnums=(2,))
    def followed(self, theta: Array, count: bool) -> Followed:
        """For a kernel with one stop in each piece. To `count` changes needs general exponentials, which are slow."""
        summary, start, stops = self._follow(theta)
        points, spacing = start.centre + start.spread * self.chain.z, start.spread * (self.chain.z[1] - self.chain.z[0])
        within = jnp.clip(jnp.minimum(points - self.limits[0], self.limits[1] - points) / spacing + 0.5, 0, 1)
        density = jnp.where(within > 0, relative_density(summary, points, start.centre), 0.0)

        def step(tilt: Array, stops: Stops, vectors: Array) -> Array:
            plain = partial(self.switching.switcher, theta, self.context)
            return advance(self.chain, partial(self._counting, theta, tilt) if count else plain, stops, vectors)

        def weights(ratio: Array) -> Array:
            return density * self.rule.weights(density * ratio, self._prior(theta, points), within)

        tilt = jnp.ones((self.switching.phases,) * 2)
        return Followed(lanes.posterior(self.lanes, Partial(step, tilt), stops, weights, [count]), stops)

    @program
    def tables(self, theta: Array, stops: Stops) -> tuple[Array, Array]:
        """(rows, points, phases, phases) each: the rates at each stop, and their exponentials."""
        dwell, mean, spread = (part.reshape(-1, 1) for part in (stops.dwell, stops.mean, stops.spread))
        y, spacing = mean + spread * self.chain.z, spread * (self.chain.z[1] - self.chain.z[0])
        switch = self.switching.switcher(theta, self.context, y[None], spacing[None], dwell[None])
        units = jnp.eye(self.switching.phases)[..., None, None] * jnp.ones_like(y)
        switches = jnp.stack(switch(0, list(units)))
        return self._matrix(theta, y, spacing).transpose(2, 3, 0, 1), switches.transpose(2, 3, 0, 1)

    def _matrix(self, theta: Array, y: Array, spacing: Array) -> Array:
        return self.switching.arranged(theta, jnp.stack(self.switching.near(theta, self.context, y, spacing)))

    def _counting(self, theta: Array, tilt: Array, y: Array, spacing: Array, time: Array) -> Callable:
        matrix = of_any_size(self._matrix(theta, y, spacing), time, tilt)
        return lambda stop, vectors: times(list(matrix[:, :, stop]), vectors)
