"""Diffusion in a potential: Brownian motion between the walls, times the likelihood ratio that the potential adds.

By Girsanov's theorem that ratio is the mean of a smooth weight on Brownian paths, so a fixed grid can find it.
Edges too short for the grid add almost nothing to the weight, and their errors cancel.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxphylo.engine.exponential import mean_decay
from jaxphylo.engine.generator import Generator
from jaxphylo.engine.pruning import Chain, root_vectors
from jaxphylo.models.grid import folded_excess
from jaxphylo.models.grid_kernels import ExtrapolatedKernel, GridKernel
from jaxphylo.models.motion import Quartic
from jaxphylo.models.node_kernels import WalledKernel


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RatioKernel(GridKernel):
    """Its `loglik` is the log of the ratio, on one grid."""

    def _at_walls(self, theta: Array) -> Array:
        """A tip on a wall is shared among bins on one side. This undoes that, if the density is exponential there."""
        walls, inward = self.grid.edges[np.array([0, -1])], self.grid.step * np.array([1, -1])
        rise = self.motion.potential(theta, walls + inward, walls) - self.motion.potential(theta, walls, walls)
        beyond = (walls - self.tips.mean[:, None]) / inward
        error = jnp.sqrt((self.tips.variance + self._extra_variance(theta)) / self.grid.step**2 + 1e-24)
        drop = 2 * rise * folded_excess(beyond, error[:, None])
        return (self.tips.seen @ ((drop - jnp.abs(drop)) / 2 - jnp.log(mean_decay(jnp.abs(drop))))).sum()

    def _pruned(self, theta: Array, tips: Array) -> Array:
        chain = Chain(Generator.from_rates(self._switch(theta), *self._jumps(theta)), tips)
        (root,) = root_vectors(self.plan, (chain,))
        return root.log_scale + self.rule.log_total(root.vector, *self._root_terms(chain), between=True)

    def loglik(self, theta: Array) -> Array:
        return _log_ratio(self, theta) + self._at_walls(theta)


@jax.custom_jvp
def _log_ratio(kernel: RatioKernel, theta: Array) -> Array:
    # As a loop, the pruning is compiled once.
    pruned = partial(kernel._pruned, tips=kernel._tip_vectors(theta))
    tilted, flat = lax.map(pruned, jnp.stack([theta, Quartic.flattened(theta)]))
    return tilted - flat


@_log_ratio.defjvp
def _log_ratio_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Forward mode, one parameter at a time: unlike the outside pass, it stays accurate in a steep potential."""
    kernel, theta = primals
    axes = np.eye(len(theta))
    tips, by_error = jax.jvp(kernel._tip_vectors, (theta,), (axes[-1],))

    def along(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        point, axis = pair
        return jax.jvp(kernel._pruned, (point, tips), (axis, axis[-1] * by_error))

    flat_axes = np.delete(axes, Quartic.shape, 0)
    points = jnp.stack([theta] * len(axes) + [Quartic.flattened(theta)] * len(flat_axes))
    values, slopes = lax.map(along, (points, np.vstack([axes, flat_axes])))
    slopes = slopes @ np.vstack([axes, -flat_axes])
    return values[0] - values[-1], slopes @ tangents[1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PotentialKernel(WalledKernel):
    ratio: ExtrapolatedKernel

    def loglik(self, theta: Array) -> Array:
        return super().loglik(theta) + _unless_underflow(self.ratio, theta)


@jax.custom_jvp
def _unless_underflow(kernel: ExtrapolatedKernel, theta: Array) -> Array:
    """In a steep potential, an edge's probability can be below float64's range. The likelihood is then 0."""
    value = kernel.loglik(theta)
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


@_unless_underflow.defjvp
def _unless_underflow_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, slopes = jax.value_and_grad(primals[0].loglik)(primals[1])
    usable = jnp.isfinite(value) & jnp.isfinite(slopes).all()
    return jnp.where(usable, value, -jnp.inf), jnp.where(usable, slopes, 0.0) @ tangents[1]
