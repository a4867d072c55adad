"""Diffusion in a potential: Brownian motion between the walls, times the likelihood ratio that the potential adds.

By Girsanov's theorem that ratio is the mean of a smooth weight on Brownian paths, so a fixed grid can find it.
Edges too short for the grid add almost nothing to the weight, and their errors cancel.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxphylo.engine.exponential import mean_decay
from jaxphylo.engine.pruning import root_vectors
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

    def loglik(self, theta: Array) -> Array:
        def pruned(theta: Array) -> Array:
            chain = self.chain(theta)
            (root,) = root_vectors(self.plan, (chain,))
            return root.log_scale + self.rule.log_total(root.vector, *self._root_terms(chain), between=True)

        # As a loop, the pruning is compiled once.
        tilted, flat = jax.lax.map(pruned, jnp.stack([theta, Quartic.flattened(theta)]))
        return tilted - flat + self._at_walls(theta)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PotentialKernel(WalledKernel):
    ratio: ExtrapolatedKernel

    def loglik(self, theta: Array) -> Array:
        return super().loglik(theta) + _log_ratio(self.ratio, theta)


@jax.custom_jvp
def _log_ratio(kernel: ExtrapolatedKernel, theta: Array) -> Array:
    """In a steep potential, an edge's probability can be below float64's range. The likelihood is then 0."""
    value = kernel.loglik(theta)
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


@_log_ratio.defjvp
def _log_ratio_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Forward mode is cheap for so few parameters, and unlike the outside pass it stays accurate in far tails.
    slopes, value = jax.jacfwd(lambda theta: (primals[0].loglik(theta),) * 2, has_aux=True)(primals[1])
    usable = jnp.isfinite(value) & jnp.isfinite(slopes).all()
    return jnp.where(usable, value, -jnp.inf), jnp.where(usable, slopes, 0.0) @ tangents[1]
