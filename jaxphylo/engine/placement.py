"""Where each node's value can be, from Gaussian passes, and points that cover it."""

from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.node_order import NodeOrder

EVEN_CORE = 2.5  # points are about evenly spaced within this many standard deviations of the centre
SWAY = 0.3  # the standard deviation that stands for an edge's largest displacement, as a share of it


class Move(NamedTuple):
    """Along an edge, the value x becomes normal with mean `memory`·x + `shift`."""

    memory: Any
    shift: Any
    variance: Any


def extremes(values: Array) -> tuple[Array, Array]:
    """The least and greatest along a short last axis.

    The derivative of `max` looks for the entries that equal it. Where XLA has rounded them anew, it divides by 0.
    """
    entries = jnp.unstack(values, axis=-1)
    return reduce(lambda a, b: jnp.where(a < b, a, b), entries), reduce(lambda a, b: jnp.where(a < b, b, a), entries)


def _smooth(
    order: NodeOrder, tips: Move, values: Array, seen: Array, inner: Move, limits: Array
) -> tuple[Array, Array]:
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

    def within(self, limits: Array) -> "Cover":
        low, high = (jnp.arcsinh((limit - self.centre) / self.core) for limit in limits)
        return self._replace(low=jnp.maximum(self.low, low), high=jnp.minimum(self.high, high))

    def _rule(self, shares: NDArray, weights: Any) -> tuple[Array, Array]:
        centre, core, low, high = (part[..., None] for part in self)
        growth = jnp.exp(low + (high - low) * shares)
        return centre + core * (growth - 1 / growth) / 2, weights * (high - low) * core * (growth + 1 / growth) / 2

    def points(self, count: int) -> tuple[Array, Array]:
        """The points and weights of the midpoint rule in u, along a new last axis."""
        return self._rule((np.arange(count) + 0.5) / count, 1 / count)

    def points_with_ends(self, count: int) -> tuple[Array, Array]:
        """Those of Simpson's rule, for an odd count."""
        return self._rule(np.linspace(0, 1, count), np.r_[1, np.resize([4, 2], count - 2), 1] / (3 * (count - 1)))


def cover_nodes(
    order: NodeOrder,
    tips: Move,
    values: Array,
    seen: Array,
    inner: Move,
    limits: Array,
    reach: float,
    rates_differ: bool,
) -> Cover:
    """Cover each node's value under any history, given the moves that an edge may make (last axis), likeliest first.

    The centre follows the likeliest moves, and the spacing there lies between theirs and the narrowest moves'.
    The `reach` counts standard deviations of the widest, with more variance for the way that another move on an
    edge would displace the nodes around it. Unless `rates_differ`, an edge's moves differ only in their shifts.
    """

    def bounding(move: Move, change: Array | float) -> Move:
        narrowest, widest = extremes(move.variance)
        leeway = (widest - narrowest) / jnp.where(widest > 0, widest, 1.0)
        sway = extremes((move.shift - move.shift[:, :1]) ** 2)[1] + (leeway * change) ** 2
        variance = jnp.stack([move.variance[:, 0], narrowest, widest + SWAY**2 * sway], 1)
        return Move(move.memory[:, :1], move.shift[:, :1], variance)

    def refine(moments: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        mean = moments[0][:, 0]
        tip_change = seen * (values - tips.memory[:, 0] * mean[order.tips.parent] - tips.shift[:, 0])
        inner_change = mean[:-1] - inner.memory[:, 0] * mean[order.inner.parent] - inner.shift[:, 0]
        return _smooth(order, bounding(tips, tip_change), values, seen, bounding(inner, inner_change), limits), None

    if tips.variance.shape[1] == 1:
        means, variances = _smooth(order, tips, values, seen, inner, limits)
    elif not rates_differ:
        means, variances = _smooth(order, bounding(tips, 0.0), values, seen, bounding(inner, 0.0), limits)
    else:  # the first round finds the centres, which the second needs for the changes along the edges
        means, variances = lax.scan(refine, (jnp.zeros((order.slots + 1, 3)),) * 2, length=2)[0]
    least, most = extremes(variances)
    core = EVEN_CORE * (least * variances[:, 0]) ** 0.25
    high = jnp.arcsinh(jnp.sqrt(reach**2 * most + extremes((means - means[:, :1]) ** 2)[1]) / core)
    return Cover(means[:, 0], core, -high, high)
