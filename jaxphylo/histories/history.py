"""One complete history of the traits, whether simulated or sampled given the data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.states import Label
from jaxphylo.data.tree import Tree
from jaxphylo.models.base import Model


@dataclass(frozen=True, repr=False)
class History:
    """Times are distances from the root, and an edge is named by the node below it."""

    tree: Tree
    states: list[Label]
    names: tuple[str | None, str | None]  # of the discrete and the continuous trait
    path: pd.DataFrame  # node, time, state, value: at both ends of every edge, and after each move
    countable: bool = True  # False where states are ranges of a diffusing value, which crosses a border countless times

    def _columns(self) -> tuple[NDArray, NDArray, NDArray]:
        path = self.path
        return path["node"].to_numpy(), path["time"].to_numpy(), path["state"].cat.codes.to_numpy().astype(int)

    @property
    def kinds(self) -> pd.Categorical | None:
        """Of each change, if the model tells steps from jumps."""
        return pd.Categorical(self.path["kind"].dropna()) if "kind" in self.path else None

    def numbered_changes(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The columns of `changes`, with states by number."""
        node, time, state = self._columns()
        after = 1 + np.flatnonzero((node[1:] == node[:-1]) & (state[1:] != state[:-1]))
        return node[after], time[after], state[after - 1], state[after]

    @property
    def changes(self) -> pd.DataFrame:
        """Each change of the discrete trait: node, time, from, to, and with jumps its kind."""
        node, time, first, last = self.numbered_changes()
        labels = np.array(self.states, dtype=object)
        table = pd.DataFrame({"node": node, "time": time, "from": labels[first], "to": labels[last]})
        return table if self.kinds is None else table.assign(kind=self.kinds)

    def stays(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The edges, cut at each change: node, start, end and the state's number, in the order of `path`."""
        node, time, state = self._columns()
        starts = np.append(True, (node[1:] != node[:-1]) | (state[1:] != state[:-1]))
        node, start = node[starts], time[starts]
        end = np.where(node == np.append(node[1:], -1), np.roll(start, -1), self.tree.depth[node])
        return node, start, np.maximum(start, end), state[starts]

    def at(self, node: NDArray, share: NDArray) -> tuple[NDArray, NDArray]:
        """The state's number and the value, at a `share` of the way down the edge above each `node`."""
        edge, time, state = self._columns()
        tree = self.tree
        top = tree.depth[tree.parent[edge]]
        passed = np.clip((time - top) / np.maximum(tree.depth[edge] - top, 1e-300), 0, 1)
        passed[edge != np.append(edge[1:], -1)] = 1  # even on an edge of length 0
        # All edges on one line, with gaps between them.
        known, wanted = np.maximum.accumulate(2 * edge + passed), 2 * node + share
        return state[np.searchsorted(known, wanted, "right") - 1], np.interp(wanted, known, self.path["value"])

    def __repr__(self) -> str:
        return f"History({self.tree!r}, {len(self.changes):,} changes)"


class Recorder:
    """Collects the moves of many replicates at once, in time order along each edge."""

    def __init__(self) -> None:
        self._pieces: list[list[NDArray]] = []

    def add(
        self,
        replicate: NDArray,
        node: NDArray | int,
        time: NDArray | float,
        phase: NDArray,
        value: NDArray | float,
    ) -> None:
        self._pieces.append([part.flatten() for part in np.broadcast_arrays(replicate, node, time, phase, value)])

    def histories(self, model: Model, theta: NDArray, count: int, rng: np.random.Generator) -> list[History]:
        replicate, node, time, phase, value = map(np.concatenate, zip(*self._pieces, strict=True))
        state = model.state_of(theta, phase, value) if model.discrete else np.full(len(node), -1)
        labels = pd.Categorical.from_codes(state, pd.Index(model.states, dtype=object))
        table = pd.DataFrame(
            {"node": node, "time": time, "state": labels, "value": value if model.value_name else np.nan}
        )
        order = np.lexsort((node, replicate))
        if model.kinds:
            kind, moved = np.full(len(node), -1), (np.diff(node[order]) == 0) & (np.diff(state[order]) != 0)
            kind[order[1:][moved]] = model.kinds_of(theta, state[order[:-1][moved]], state[order[1:][moved]], rng)
            table["kind"] = pd.Categorical.from_codes(kind, pd.Index(model.kinds))
        return [
            History(
                model.tree,
                model.states,
                (model.discrete.name if model.discrete else None, model.value_name),
                table.iloc[rows].reset_index(drop=True),
                bool(model.switching.curves),
            )
            for rows in np.split(order, np.searchsorted(replicate[order], np.arange(1, count)))
        ]
