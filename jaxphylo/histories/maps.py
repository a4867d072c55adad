"""Stochastic character maps, and what a set of them says."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count, require_level
from jaxphylo.histories.history import History, Recorder
from jaxphylo.histories.sources import DRAWS, model_and_thetas
from jaxphylo.models.base import Params
from jaxphylo.models.switching import arrow
from jaxphylo.text import table_text

_MOST_NODES_AT_ONCE = 100_000  # nodes times maps; drawing them takes some kilobytes each
_MOST_SLICES = 1000
_MOST_UNSEEN_STATES = 2  # with more states, kinds of change that no map has are left out


class Maps(list[History]):
    """A list of histories on one tree, such as the result of `stochastic_maps`. Print it for a summary.

    Args:
        histories: one or more, of the same tree and states.
    """

    def __init__(self, histories: Iterable[History] | History) -> None:
        given = list(histories) if isinstance(histories, Iterable) else [histories]
        if not given or not all(isinstance(history, History) for history in given):
            raise InputError("Give the result of stochastic_maps, or one or more histories.")
        trees = {history.tree for history in given}
        if any(history.states != given[0].states for history in given) or (
            len(trees) > 1 and len({tree.newick() for tree in trees}) > 1
        ):
            raise InputError("These histories have different trees or states, so they cannot be pooled.")
        super().__init__(given)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Maps(found) if isinstance(index, slice) and found else found

    @property
    def tree(self) -> Tree:
        return self[0].tree

    @property
    def states(self) -> list[Any]:
        return self[0].states

    def _changes(self, edges: NDArray) -> tuple[list[str], NDArray]:
        """The kinds of change, and their counts (maps, slices, kinds) between the times `edges`."""
        states, size = self.states, len(self.states)
        if not self[0].countable:
            return [], np.zeros((len(self), len(edges) - 1, 0), int)
        changes = [history.numbered_changes() for history in self]
        replicate = np.repeat(np.arange(len(self)), [len(parts[0]) for parts in changes])
        _, time, first, last = map(np.concatenate, zip(*changes, strict=True))
        if len(named := [kinds for history in self if (kinds := history.kinds) is not None]) == len(self):
            pooled = pd.api.types.union_categoricals(named)
            labels, kind = list(pooled.categories), pooled.codes
        else:
            pairs = np.flatnonzero(~np.eye(size, dtype=bool)) if size <= _MOST_UNSEEN_STATES else first * size + last
            pairs = np.unique(pairs)
            labels = [arrow(states[pair // size], states[pair % size]) for pair in pairs]
            kind = np.searchsorted(pairs, first * size + last)
        counts = np.zeros((len(self), len(edges) - 1, len(labels)), int)
        np.add.at(counts, (replicate, np.digitize(time, edges[1:-1]), kind), 1)
        return labels, counts

    def _times(self, edges: NDArray) -> NDArray:
        """(maps, slices, states): the branch length in each state."""
        times = np.zeros((len(self), len(edges) - 1, len(self.states)))
        for history, table in zip(self, times, strict=True):
            _, start, end, state = history.stays()
            for row, low, high in zip(table, edges[:-1], edges[1:], strict=True):
                row[:] = np.bincount(state, end.clip(low, high) - start.clip(low, high), len(row))
        return times

    def _require_states(self) -> None:
        if not self.states:
            raise InputError("These maps have no discrete trait, so there are no changes or states to count.")

    def totals(self) -> pd.DataFrame:
        """One row per map: its changes of each kind and in all, and the branch length that it spends in each state."""
        self._require_states()
        whole = np.array([0, self.tree.height])
        kinds, counts = self._changes(whole)
        columns = {f"changes {kind}": column for kind, column in zip(kinds, counts[:, 0].T, strict=True)}
        if self[0].countable:
            columns["changes in all"] = counts.sum((1, 2))
        times = list(zip(self.states, self._times(whole)[:, 0].T, strict=True))
        if self[0].kinds is not None:  # the states of counts that jump reach far beyond the data
            times = [(state, column) for state, column in times if column.any()]
        return pd.DataFrame(columns | {f"time in {state}": column for state, column in times}).rename_axis("map")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row per column of `totals`, with its mean, median, lower and upper over the maps.

        Args:
            level: the share of the maps between `lower` and `upper`.
        """
        totals = self.totals()
        return _spread(totals.to_numpy(float), level, pd.Index(totals.columns, name="quantity"))

    def through_time(self, slices: int = 20, level: float = 0.95) -> pd.DataFrame:
        """The changes of each kind in equal slices of time, from the root to the last tip.

        Rows are (`change`, `slice`). `start` and `end` are distances from the root, and `length` is the branch length
        between them. `mean`, `median`, `lower` and `upper` are of the count, and `rate` is the mean per unit of length.

        Args:
            slices: how many.
            level: the share of the maps between `lower` and `upper`.
        """
        self._require_states()
        if not self[0].countable:
            raise InputError("A liability crosses its threshold countless times, so these changes cannot be counted.")
        edges = np.linspace(0, self.tree.height, require_count("slices", slices, 1, _MOST_SLICES) + 1)
        kinds, counts = self._changes(edges)
        counts = np.concatenate([counts, counts.sum(2, keepdims=True)], axis=2)
        index = pd.MultiIndex.from_product([[*kinds, "all"], range(slices)], names=["change", "slice"])
        about = {"start": edges[:-1], "end": edges[1:], "length": self[:1]._times(edges)[0].sum(1)}
        table = pd.DataFrame({name: np.tile(column, len(kinds) + 1) for name, column in about.items()}, index)
        table = table.join(_spread(counts.swapaxes(1, 2).reshape(len(self), -1), level, index))
        return table.assign(rate=table["mean"] / table["length"])

    def at(self, node: NDArray, share: NDArray) -> tuple[NDArray, NDArray]:
        """The share of the maps in each state (points, states), and their mean value (points,).

        Args:
            node: for each point, the node below its edge.
            share: how far down that edge it lies, from 0 to 1.
        """
        counts, total = np.zeros((len(node), len(self.states))), np.zeros(len(node))
        for history in self:
            state, value = history.at(node, share)
            total += value
            if self.states:
                counts[np.arange(len(node)), state] += 1
        return counts / len(self), total / len(self)

    def __repr__(self) -> str:
        if not self:
            return "Maps([])"
        title = f"{len(self):,} {'map' if len(self) == 1 else 'maps'} on {self.tree!r}"
        return f"{title}, with 95% intervals:\n{table_text(self.summary())}" if self.states else title


def _spread(by_map: NDArray, level: float, index: pd.Index) -> pd.DataFrame:
    tail = (1 - require_level(level)) / 2
    # Each quantile is a value that some map has, so counts stay whole.
    median, lower, upper = np.quantile(by_map, [0.5, tail, 1 - tail], axis=0, method="inverted_cdf")
    return pd.DataFrame({"mean": by_map.mean(0), "median": median, "lower": lower, "upper": upper}, index)


@in_float64
def stochastic_maps(
    source: Any, params: Params | int | None = None, *, maps: int = 100, seed: int = 0, draws: int = DRAWS
) -> Maps:
    """Histories drawn from their distribution given the tips.

    Args:
        source: a fit, a model, or a posterior, which adds the parameters' uncertainty.
        params: the model's parameters. After a fit or a posterior, a number here stands for `maps`.
        maps: how many histories.
        seed: the same seed gives the same maps.
        draws: how many of a posterior's draws, at most, share the maps.
    """
    if isinstance(params, int | np.integer):
        maps, params = params, None
    maps, rng = require_count("maps", maps), np.random.default_rng(require_count("seed", seed, 0))
    model, thetas = model_and_thetas(source, params, min(maps, require_count("draws", draws)))
    at_once, histories = max(_MOST_NODES_AT_ONCE // model.tree.n_nodes, 1), []
    for theta, own in zip(thetas, np.array_split(range(maps), len(thetas)), strict=True):
        reconstruction = model.reconstruction(theta)
        for done in range(0, len(own), at_once):
            recorder, count = Recorder(), min(at_once, len(own) - done)
            for moves in reconstruction.sample(count, rng):
                recorder.add(*moves)
            histories += recorder.histories(model, theta, count, rng)
    return Maps(histories)
