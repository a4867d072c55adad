"""Stochastic character maps, by halving each edge until every change is pinned down.

A ladder holds, for times τ, 2τ, 4τ, ..., the transition probabilities without and with a change of
the discrete trait. Each stretch of an edge draws its midpoint from them. Nothing is rejected, and the
work grows with the changes that happen, so neither very short edges nor very fast rates slow it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.histories.ancestral import model_and_theta, node_posterior
from jaxphylo.histories.history import History, Recorder
from jaxphylo.histories.simulation import choose
from jaxphylo.models.base import Params

_MOST_STATES, _MOST_STRETCHES = 1600, 5_000_000
_DIGITS = 24  # binary digits of an edge's length that are used
_STRETCH = np.dtype([("map", int), ("node", int), ("end", float), ("first", int), ("last", int), ("changes", bool)])


def _ladder(rates: NDArray, counted: NDArray, unit: float, rungs: int) -> list[NDArray]:
    """Per rung, (2, states, states): without and with a counted change."""
    first = np.eye(len(rates)) + rates * unit
    ladder = [np.stack([first * ~counted, first * counted])]
    while len(ladder) < rungs:
        still, changed = ladder[-1]
        doubled = np.stack([still @ still, changed @ (still + changed) + still @ changed])
        doubled /= doubled.sum((0, 2))[:, None]
        ladder.append(np.where(doubled > 1e-300, doubled, 0.0))  # subnormal numbers are very slow
    return ladder


def _halve(stretches: NDArray, half: NDArray, time: float, rng: np.random.Generator) -> NDArray:
    """Draw each stretch's middle state, and which of its halves hold a change."""
    before, after = stretches.copy(), stretches.copy()
    before["end"] -= time
    size, backward = half.shape[1], half.swapaxes(1, 2).copy()
    for changes, patterns in ((False, [(0, 0)]), (True, [(1, 0), (0, 1), (1, 1)])):
        rows = np.flatnonzero(stretches["changes"] == changes)
        for chunk in np.array_split(rows, 1 + len(rows) * size // 2**18):
            first, last = stretches["first"][chunk], stretches["last"][chunk]
            weights = np.hstack([half[a, first] * backward[b, last] for a, b in patterns])
            pattern, middle = np.divmod(choose(weights, rng), size)
            before["last"][chunk] = after["first"][chunk] = middle
            before["changes"][chunk], after["changes"][chunk] = np.array(patterns)[pattern].T
    return np.concatenate([before, after])


@in_float64
def stochastic_maps(source: Any, params: Params | None = None, *, maps: int = 100, seed: int = 0) -> list[History]:
    """Histories drawn from their distribution given the tips, from a fit or a model and its parameters."""
    model, theta = model_and_theta(source, params)
    maps, rng = require_count("maps", maps), np.random.default_rng(require_count("seed", seed, 0))
    found, generator = node_posterior(model, theta)
    tree, levels, size = model.tree, model.levs or 1, generator.size
    if size > _MOST_STATES:
        raise InputError(f"Maps are limited to {_MOST_STATES:,} states, and this model has {size:,}. Lower levs.")
    phase, value = np.arange(size) // levels, np.resize(model.grid.points if model.grid else 0.0, size)
    lengths = tree.length[:-1]
    unit = min(lengths[lengths > 0].min(), 1 / max(float(generator.fastest_exit()), 1 / tree.height)) / 2**_DIGITS
    rungs = int(lengths.max() / unit).bit_length()
    ladder = _ladder(np.asarray(generator.dense()), phase[:, None] != phase, unit, rungs)

    pending: list[list[NDArray]] = [[] for _ in ladder]
    at_node = np.empty((tree.n_nodes, maps), int)
    at_node[-1] = choose(np.tile(found.marginals[-1], (maps, 1)), rng)
    totals = [rung.sum(0) for rung in ladder]
    recorder, everyone = Recorder(), np.arange(maps)
    for node in range(tree.n_nodes - 2, -1, -1):
        state, time = at_node[tree.parent[node]], tree.depth[tree.parent[node]]
        recorder.add(everyone, node, time, phase[state], value[state])
        digits = int(lengths[node] / unit)
        pieces = [rung for rung in range(digits.bit_length())[-_DIGITS:] if digits >> rung & 1]
        ahead = [np.maximum(found.below[node], 0) / found.below[node].max() * 1e290]
        for rung in pieces[:0:-1]:
            ahead.append(totals[rung] @ ahead[-1])
        for rung, likelihood in zip(pieces, ahead[::-1], strict=False):
            last, time = choose(totals[rung][state] * likelihood, rng), time + unit * 2**rung
            changes = rng.random(maps) * totals[rung][state, last] < ladder[rung][1, state, last]
            columns = np.broadcast_arrays(everyone, node, time, state, last, changes)
            pending[rung].append(np.rec.fromarrays(columns, dtype=_STRETCH).view(_STRETCH, np.ndarray))
            state = last
        at_node[node] = state

    stretches, finished = np.empty(0, _STRETCH), []
    for rung in range(rungs - 1, -1, -1):
        stretches = np.concatenate([stretches, *pending[rung]])
        too_long_to_draw = model.grid is not None and unit * 2**rung > tree.height / 64
        split = (stretches["changes"] | too_long_to_draw) & (rung > 0)
        if split.sum() > _MOST_STRETCHES:
            raise InputError("These maps have too many changes to list. Ask for fewer, or use expected_changes.")
        finished.append(_worth_listing(stretches[~split], unit * 2**rung < tree.height / 256))
        stretches = _halve(stretches[split], ladder[rung - 1], unit * 2 ** (rung - 1), rng)
    done = np.concatenate(finished)
    done = done[np.argsort(done["end"])]
    recorder.add(done["map"], done["node"], done["end"], phase[done["last"]], value[done["last"]])
    nodes = np.arange(tree.n_nodes - 1)[:, None]
    recorder.add(everyone, nodes, tree.depth[nodes], phase[at_node[:-1]], value[at_node[:-1]])
    return recorder.histories(model, theta, maps)


def _worth_listing(stretches: NDArray, short: bool) -> NDArray:
    """A short stretch without a change adds nothing to a history."""
    return stretches[stretches["changes"]] if short else stretches
