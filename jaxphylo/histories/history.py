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

    @property
    def changes(self) -> pd.DataFrame:
        """Each change of the discrete trait: node, time, from, to."""
        node, state = self.path["node"].to_numpy(), self.path["state"].cat.codes.to_numpy()
        after = 1 + np.flatnonzero((node[1:] == node[:-1]) & (state[1:] != state[:-1]))
        labels = np.array(self.states, dtype=object)
        time = self.path["time"].to_numpy()[after]
        return pd.DataFrame(
            {"node": node[after], "time": time, "from": labels[state[after - 1]], "to": labels[state[after]]}
        )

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

    def histories(self, model: Model, theta: NDArray, count: int) -> list[History]:
        replicate, node, time, phase, value = map(np.concatenate, zip(*self._pieces, strict=True))
        state = model.state_of(theta, phase, value) if model.discrete else np.full(len(node), -1)
        labels = pd.Categorical.from_codes(state, pd.Index(model.states, dtype=object))
        table = pd.DataFrame(
            {"node": node, "time": time, "state": labels, "value": value if model.value_name else np.nan}
        )
        order = np.lexsort((node, replicate))
        return [
            History(
                model.tree,
                model.states,
                (model.discrete.name if model.discrete else None, model.value_name),
                table.iloc[rows].reset_index(drop=True),
            )
            for rows in np.split(order, np.searchsorted(replicate[order], np.arange(1, count)))
        ]
