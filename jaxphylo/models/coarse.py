"""A survey of a long ordered trait, on few of its states: all where it changes slowly, and sparser elsewhere.

Between distant points the chain's rates keep the mean and the variance of its moves. Only a search's early
climbs use it. The last ones, and every reported number, use all the states.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.engine.generator import Generator
from jaxphylo.engine.pruning import Plan
from jaxphylo.models.kernels import DiscreteKernel

_FEWEST_STATES = 80  # with fewer, compiling a second program takes longer than it saves
_LARGEST_SHARE = 0.4  # of the states; a survey that needs more saves too little
_NEIGHBOURS = 40  # tips, whose edges tell how far the trait moves near a state
_SPACING = 1.0  # as a share of their median move
_GROWTH = 1.5  # from one gap to the next, since uneven gaps skew the moves


def survey_points(levels: NDArray, moves: NDArray, count: int) -> NDArray | None:
    """From the tips' states, and how far each moved on its own edge. None if a survey would not pay."""
    if count < _FEWEST_STATES:
        return None
    nearest = (np.argsort(np.abs(levels - state), kind="stable")[:_NEIGHBOURS] for state in range(count))
    widest = np.array([max(1.0, _SPACING * np.median(moves[tips])) for tips in nearest])
    distance = np.abs(np.subtract.outer(*[np.arange(count)] * 2))
    widest = (widest + (1 - 1 / _GROWTH) * distance).min(1)
    points = [0]
    while points[-1] < count - 1:
        points.append(min(points[-1] + round(widest[points[-1]]), count - 1))
    return np.array(points) if len(points) <= _LARGEST_SHARE * count else None


def gaps_at(points: NDArray, levels: NDArray, tree: Tree) -> NDArray:
    """(nodes,) the points' spacing around the mean of the tips below each node."""
    seen = ~np.isnan(levels)
    sums = np.zeros((tree.n_nodes, 2))
    sums[np.flatnonzero(seen)] = np.column_stack([levels[seen], np.ones(seen.sum())])
    for node, above in enumerate(tree.parent[:-1].tolist()):
        sums[above] += sums[node]
    return np.interp(sums[:, 0] / np.maximum(sums[:, 1], 1), points, np.gradient(points))


def sharing(points: NDArray) -> NDArray:
    """(states, points): each state's linear shares in the points on either side."""
    return np.stack([np.interp(np.arange(points[-1] + 1), points, row) for row in np.eye(len(points))], 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CoarseKernel(DiscreteKernel):
    points: Array  # the states' numbers, from the first to the last

    @classmethod
    def of(cls, whole: Any, plan: Plan, points: NDArray) -> "CoarseKernel":
        shares = sharing(points)
        rule = replace(whole.rule, probabilities=np.asarray(whole.rule.probabilities) @ shares)
        tips = np.asarray(whole.tips) @ (shares / shares.sum(0))
        return cls(plan, whole.context, rule, tips, whole.switching, points.astype(float))  # type: ignore[arg-type]

    def generator(self, theta: Array, weights: Any = 1.0) -> Generator:
        points, gaps = self.points, jnp.diff(self.points)
        up = jnp.pad(self.switching.rates(theta, self.context, points[:-1] + 0.5)[0], (0, 1))
        down = jnp.pad(self.switching.rates(theta, self.context, points[1:] - 0.5)[1], (1, 0))
        above, below = jnp.append(gaps, gaps[-1]), jnp.append(gaps[0], gaps)
        drift = up - down
        # Rates cannot be negative, so a strong drift brings more variance than it should.
        variance = jnp.maximum(up + down, jnp.maximum(drift * above, -drift * below))
        rise, fall = (variance + drift * below) / above, (variance - drift * above) / below
        return Generator.from_rates(jnp.zeros((1, 1, len(points))), *jnp.stack([rise, fall]) / (above + below))
