"""Where each node's value can be, from Gaussian passes, and points that cover it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxphylo.engine.node_order import NodeOrder

REACH = 6.0  # standard deviations covered; the outermost points are fitted worst, so they must hold no mass
EVEN_CORE = 3.0  # points are about evenly spaced within this many of the narrowest standard deviations


class Move(NamedTuple):
    """Along an edge, the value x becomes normal with mean `memory`·x + `shift`."""

    memory: Any
    shift: Any
    variance: Any


def smooth(order: NodeOrder, tips: Move, values: Array, seen: Array, inner: Move, limits: Array) -> tuple[Array, Array]:
    """Mean and variance at every place given the tips, with the root within `limits`.

    The moves' last axis holds separate processes, and so does the result's.
    """

    def carry(below: Array, move: Move) -> Array:
        precision, pull = below
        damping = move.memory / (1 + precision * move.variance)
        return damping * jnp.stack([move.memory * precision, pull - move.shift * precision])

    weight = seen[:, None] * tips.memory / tips.variance
    sums = order.upward(carry, jnp.stack([weight * tips.memory, weight * (values[:, None] - tips.shift)], 1), inner)
    precision, pull = sums[:, 0], sums[:, 1]
    vague = 1 / (limits[1] - limits[0]) ** 2  # keeps a root that the tips have forgotten near its limits
    root_variance = 1 / (precision[-1] + vague)
    root_mean = jnp.clip((pull[-1] + vague * limits.mean()) * root_variance, *limits)
    kept = 1 / (1 + precision[:-1] * inner.variance)
    moments = order.downward(
        jnp.stack([root_mean, root_variance]),
        jnp.stack([kept * inner.memory, (kept * inner.memory) ** 2], 1),
        jnp.stack([kept * (inner.shift + inner.variance * pull[:-1]), kept * inner.variance], 1),
    )
    return moments[:, 0], moments[:, 1]


class Cover(NamedTuple):
    """Values `centre` + `core`·sinh(u), for u from `low` to `high`: even near the centre, then ever wider."""

    centre: Array
    core: Array
    low: Array
    high: Array

    @classmethod
    def around(cls, means: Array, variances: Array) -> "Cover":
        """Centred on the first of the normal curves (last axis), fine enough for each and reaching all."""
        core = EVEN_CORE * jnp.sqrt(variances.min(-1))
        reach = jnp.sqrt(REACH**2 * variances.max(-1) + 4 * ((means - means[..., :1]) ** 2).max(-1))
        high = jnp.arcsinh(reach / core)
        return cls(means[..., 0], core, -high, high)

    def within(self, limits: Array) -> "Cover":
        low, high = (jnp.arcsinh((limit - self.centre) / self.core) for limit in limits)
        return self._replace(low=jnp.maximum(self.low, low), high=jnp.minimum(self.high, high))

    def points(self, count: int) -> tuple[Array, Array]:
        """The points and weights of the midpoint rule in u, along a new last axis."""
        centre, core, low, high = (part[..., None] for part in self)
        step = (high - low) / count
        growth = jnp.exp(low + step * (np.arange(count) + 0.5))
        return centre + core * (growth - 1 / growth) / 2, step * core * (growth + 1 / growth) / 2
