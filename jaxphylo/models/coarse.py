"""A survey of a long ordered trait, on few of its states: all where it changes slowly, and sparser elsewhere.

Between distant points the chain's rates keep the mean and the variance of its moves. Branch lengths are
rounded too. Only a search's early climbs use it: the last ones, and every reported number, use the model itself.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.engine.rounded import RoundedTree, root_log_likelihoods
from jaxphylo.models.kernels import STATIC
from jaxphylo.models.rates.base import Context
from jaxphylo.models.root import RootRule
from jaxphylo.models.switching import Switching

_FEWEST_STATES = 80  # that make a trait long
_LEAST_WORK = 1e7  # tips × states²; with less, a second program takes about as long to compile as it saves
_LARGEST_SHARE = 0.4  # of the states; a survey that needs more saves too little
_NEIGHBOURS = 40  # tips, whose edges tell how far the trait moves near a state
_GROUP = 20  # tips that give one rough rate
_SPACING = 1.0  # as a share of their median move
_GROWTH = 1.5  # from one gap to the next, since uneven gaps skew the moves
_STILL = 1e-100  # a rate that counts as 0


def survey_points(levels: NDArray, moves: NDArray, count: int) -> NDArray | None:
    """From the tips' states, and how far each moved on its own edge. None if a survey would not pay."""
    if count < _FEWEST_STATES or len(levels) * count**2 < _LEAST_WORK:
        return None
    nearest = (np.argsort(np.abs(levels - state), kind="stable")[:_NEIGHBOURS] for state in range(count))
    widest = np.array([max(1.0, _SPACING * np.median(moves[tips])) for tips in nearest])
    distance = np.abs(np.subtract.outer(*[np.arange(count)] * 2))
    widest = (widest + (1 - 1 / _GROWTH) * distance).min(1)
    points = [0]
    while points[-1] < count - 1:
        points.append(min(points[-1] + round(widest[points[-1]]), count - 1))
    return np.array(points) if len(points) <= _LARGEST_SHARE * count else None


def local_rates(levels: NDArray, moves: NDArray, lengths: NDArray, count: int) -> tuple[tuple[float, float], ...]:
    """See `Scales`. From the tips' states, and the moves and lengths of their own edges."""
    if count < _FEWEST_STATES:
        return ()
    order = np.argsort(levels, kind="stable")
    order = order[lengths[order] > 0]
    groups = np.array_split(order, len(order) // _GROUP) if len(order) >= _GROUP else []
    # Half a step more keeps a group without changes from having a rate of 0.
    return tuple((levels[tips].mean(), (0.5 + moves[tips] @ moves[tips]) / lengths[tips].sum()) for tips in groups)


def sharing(points: NDArray) -> NDArray:
    """(states, points): each state's linear shares in the points on either side."""
    return np.stack([np.interp(np.arange(points[-1] + 1), points, row) for row in np.eye(len(points))], 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CoarseKernel:
    tree: RoundedTree
    context: Context
    rule: RootRule
    points: Array  # the states' numbers, from the first to the last
    tips: Array  # (points,) how many lie around each
    switching: Switching = field(metadata=STATIC)

    @classmethod
    def of(cls, whole: Any, tree: Tree, data: NDArray, points: NDArray) -> "CoarseKernel":
        """`whole` is the kernel of all the states, and `data` their likelihoods at each node."""
        shares = sharing(points)
        rule = replace(whole.rule, probabilities=np.asarray(whole.rule.probabilities) @ shares)
        rounded = RoundedTree.of(tree.parent, tree.length, tree.n_tips, data @ (shares / shares.sum(0)))
        tips = (data / data.sum(1, keepdims=True))[: tree.n_tips].sum(0) @ shares
        return cls(rounded, whole.context, rule, points.astype(float), tips, whole.switching)  # type: ignore[arg-type]

    def loglik(self, theta: Array) -> Array:
        rates, inflation = self._rates(theta)
        logs = root_log_likelihoods(self.tree, rates)
        peak = lax.stop_gradient(logs.max())
        total = self.rule.log_total(jnp.exp(logs - peak)[:, None], self.rule.prior(rates[..., None]), jnp.ones(1))
        # Each tip pays for variance that the real chain lacks, as a normal contrast would, or false peaks arise.
        return peak + total - self.tips @ (inflation - 1 - jnp.log(inflation)) / 2

    def _rates(self, theta: Array) -> tuple[Array, Array]:
        """Between the points, and the factor by which they overstate the variance at each."""
        points, gaps = self.points, jnp.diff(self.points)
        up = jnp.pad(self.switching.rates(theta, self.context, points[:-1] + 0.5)[0], (0, 1))
        down = jnp.pad(self.switching.rates(theta, self.context, points[1:] - 0.5)[1], (1, 0))
        above, below = jnp.append(gaps, gaps[-1]), jnp.append(gaps[0], gaps)
        drift, own = up - down, up + down
        # Rates cannot be negative, so a strong drift across a wide gap brings more variance than it should.
        variance = jnp.maximum(own, jnp.maximum(drift * above, -drift * below))
        inflation = jnp.where(own > _STILL, variance / jnp.maximum(own, _STILL), 1.0)
        rise, fall = (variance + drift * below) / above, (variance - drift * above) / below
        return (jnp.diag(rise[:-1], 1) + jnp.diag(fall[1:], -1)) / (above + below)[:, None], inflation
