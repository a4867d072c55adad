"""A cheap stand-in for `ContinuousMk` that is fitted to many versions of y side by side.

y is put at its mean given the tips, and each log rate is a weighted sum of features of y. The result only ranks
versions of y against each other, so no approximation here can make a test invalid.
"""

from functools import partial
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray

from jaxphylo.engine import following, lanes
from jaxphylo.engine.exponential import exponential, times
from jaxphylo.engine.runtime import in_float64, program
from jaxphylo.models.base import Model

SETS = 128  # versions of y in one batch
_STOPS = 2  # in a piece; an edge of the mean length is one piece
_WIDEST = {False: 8, True: 1024}  # by whether on a GPU; on a CPU, a batch should stay in the cache
_FASTEST = 30.0  # in log rate above the typical one, which keeps a wild step of a climb finite


def _advance(states: int, weights: Array, piece: tuple[Array, Array, Array], vectors: Array) -> Array:
    """Pairs of states switch in turn, which is exact for two states."""
    evidence, dwell, features = piece
    vector = list(vectors * evidence[..., None])
    for number, (one, other) in enumerate(combinations(range(states), 2)):
        forward, backward = (
            jnp.exp(jnp.minimum(sum(map(jnp.multiply, own[1:], features), own[0]), _FASTEST))
            for own in weights[2 * number : 2 * number + 2]
        )
        matrix = exponential([[forward, forward], [backward, backward]], dwell[..., None])
        for stop in range(_STOPS):
            at_stop = [[entry[stop] for entry in row] for row in matrix]
            vector[one], vector[other] = times(at_stop, [vector[one], vector[other]])
    return jnp.stack(vector)


@program
def _value_and_gradient(tree: lanes.Lanes, pieces: Any, weights: Array) -> tuple[Array, Array]:
    step = Partial(partial(_advance, len(tree.ones)), weights)
    loglik, (gradient,) = lanes.side_by_side(tree, step, pieces, [True])
    return loglik, gradient


class Screen:
    """Of a model's tree and discrete trait. Rates are in units of the model's typical one."""

    def __init__(self, model: Model) -> None:
        tree, states = model.tree, len(model.states)
        length, tips = tree.length[:-1], np.arange(tree.n_nodes - 1) < tree.n_tips
        pieces = np.maximum(np.round(length / length.mean()), 1).astype(int)
        self.lanes, layout, rows = following.lay_out(
            tree.parent, length, tips, pieces, _STOPS, _WIDEST[model.gpu], (states, SETS)
        )
        self.curves, self.device = states * (states - 1), model.device
        self.evidence = following.by_lane(self.lanes, rows, model._node_states()[:, :states], 1.0)
        self.dwell = layout.dwell * model.declared.scales.rate
        self.changes = float(self.dwell.sum())
        self._foot = layout.node
        self._top = np.append(tree.parent[:-1], tree.n_nodes - 1)[layout.node]
        self._down = layout.time[:, :-1] / np.where(tree.length > 0, tree.length, 1)[layout.node]

    def standardised(self, means: NDArray) -> NDArray:
        """From (nodes, sets) to (batches, stops, width, sets), with mean 0 and variance 1 over the whole tree."""
        path = means[self._top] + self._down[..., None] * (means[self._foot] - means[self._top])
        shares = self.dwell / self.changes
        path -= np.tensordot(shares, path, 3)
        return path / np.sqrt(np.maximum(np.tensordot(shares, path**2, 3), 1e-300))

    @in_float64
    def likelihood(self, features: list[NDArray]) -> Any:
        """A function from weights (sets, curves, 1 + features) to each set's log-likelihood and gradient."""
        stacked = np.stack(np.broadcast_arrays(*features), axis=1)
        tree, pieces = jax.device_put((self.lanes, (self.evidence, self.dwell, stacked)), self.device)

        def evaluate(weights: NDArray) -> tuple[NDArray, NDArray]:
            loglik, gradient = _value_and_gradient(tree, pieces, np.moveaxis(weights, 0, -1))
            return np.asarray(loglik), np.moveaxis(np.asarray(gradient), -1, 0)

        return evaluate
