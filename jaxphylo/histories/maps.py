"""Stochastic character maps, by uniformization (Hobolth & Stone 2009).

The number of jumps on each edge is drawn given the data below it, and then each jump in turn. Nothing
is ever rejected, so a change on a very short edge costs no more than any other.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import gammaln, xlogy

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.histories.ancestral import model_and_theta, node_posterior
from jaxphylo.histories.history import History, Recorder
from jaxphylo.histories.simulation import choose
from jaxphylo.models.base import Params

_MOST_JUMPS = 3e6  # per map
_MOST_CELLS = 2e8  # jumps on one edge times states or maps


@in_float64
def stochastic_maps(
    source: Any, params: Params | None = None, *, maps: int = 100, seed: int = 0
) -> list[History]:
    """Histories drawn from their distribution given the tips, from a fit or a model and its parameters."""
    model, theta = model_and_theta(source, params)
    maps, rng = require_count("maps", maps), np.random.default_rng(require_count("seed", seed, 0))
    tree = model.tree
    found, generator = node_posterior(model, theta)
    levels, rate = generator.up.shape[1], max(float(generator.fastest_exit()), 1e-3 / tree.height)
    if (
        rate * tree.total_length > _MOST_JUMPS
        or rate * tree.length.max() * max(generator.size, maps) > _MOST_CELLS
    ):
        raise InputError(
            f"Each map would take about {rate * tree.total_length:.1g} steps, too many to list. "
            "Use expected_changes, or bound the fastest rate."
        )
    jumps = np.maximum(np.asarray(generator.uniformized(np.float64(rate)).dense()), 0)
    sparse = csr_array(jumps)
    neighbours = np.argsort(-jumps, axis=1)[:, : np.diff(sparse.indptr).max()]
    chances = np.take_along_axis(jumps, neighbours, axis=1)
    values = model.grid.points if model.grid else np.zeros(levels)
    reach = (
        np.asarray(model.kernel.plan.schedule.reach)[model.node_rows]
        if generator.size > 16 and levels > 1
        else np.full(tree.n_nodes, generator.size)
    )
    recorder, everyone = Recorder(), np.arange(maps)

    def record(which: NDArray, node: int, time: Any, state: NDArray) -> None:
        recorder.add(which, node, time, state // levels if model.grid else state, values[state % levels])

    at_node = np.empty((tree.n_nodes, maps), int)
    at_node[-1] = choose(np.tile(found.marginals[-1], (maps, 1)), rng)
    for node in range(tree.n_nodes - 2, -1, -1):
        state, ticks = at_node[tree.parent[node]].copy(), rate * tree.length[node]
        ahead = [np.maximum(found.below[node], 0) / found.below[node].max() * 1e290]
        for _ in range(int(ticks + 8 * ticks**0.5 + 20 + 1.5 * reach[node]) if ticks else 0):
            ahead.append(sparse @ ahead[-1])
        likelihoods, counts = np.array(ahead), np.arange(len(ahead))
        with np.errstate(divide="ignore"):
            weights = xlogy(counts, ticks) - gammaln(counts + 1) + np.log(likelihoods[:, state].T)
        left = choose(np.exp(weights - weights.max(1, keepdims=True)), rng)
        remaining = np.full(maps, tree.length[node])
        record(everyone, node, tree.depth[tree.parent[node]], state)
        while len(moving := np.flatnonzero(left)):
            remaining[moving] *= rng.random(len(moving)) ** (
                1 / left[moving]
            )  # the earliest of uniform times
            left[moving] -= 1
            old = state[moving]
            options = chances[old] * likelihoods[left[moving, None], neighbours[old]]
            state[moving] = neighbours[old, choose(options, rng)]
            moved = moving[state[moving] != old]
            record(moved, node, tree.depth[node] - remaining[moved], state[moved])
        record(everyone, node, tree.depth[node], state)
        at_node[node] = state
    return recorder.histories(model, theta, maps)
