"""A Brownian trait as its independent contrasts (Felsenstein 1985), and the trait again with their signs changed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.engine.gaussian import Belief, _merge, ascend


class Contrasts(NamedTuple):
    """Each node's estimate from the tips below is set against that from its earlier siblings. All are by node."""

    gap: NDArray  # the node's estimate minus theirs
    variance: NDArray  # of the gap at rate 1; infinite where there is no contrast
    share: NDArray  # of the node's estimate in their joint one
    pull: NDArray  # of the node's estimate in its mean given all tips; the rest is its parent's mean
    root: float

    @classmethod
    def of(cls, parent: NDArray, length: NDArray, values: NDArray, noise: NDArray) -> "Contrasts":
        """`noise` is each tip's error variance, as the time in which the trait would gain it."""
        summary, tops = ascend(parent, length, values, noise)
        gap, share, pull = np.zeros((3, len(parent)))
        variance = np.full(len(parent), np.inf)
        earlier: dict[int, Belief] = {}
        for node, (above, top) in enumerate(zip(parent[:-1].tolist(), tops, strict=False)):
            if not top.seen:
                continue
            pull[node] = length[node] / top.variance if top.variance else 0.0
            if (others := earlier.get(above)) and (total := others.variance + top.variance):
                gap[node], variance[node], share[node] = top.mean - others.mean, total, others.variance / total
            earlier[above] = _merge(others, top)[0] if others else top
        return cls(gap, variance, share, pull, float(summary.mean))

    @property
    def standardised(self) -> NDArray:
        return self.gap / np.sqrt(self.variance)

    def means(self, parent: NDArray, signs: NDArray) -> NDArray:
        """(nodes, sets): each node's mean given all tips, had the contrasts been multiplied by `signs`."""
        gaps = self.gap[:, None] * signs
        below, means = np.full((2, *signs.shape), self.root)
        for node in range(len(parent) - 2, -1, -1):
            above = parent[node]
            below[above] -= self.share[node] * gaps[node]  # undo the merge, which leaves the earlier siblings
            below[node] = below[above] + gaps[node]
            means[node] = means[above] + self.pull[node] * (below[node] - means[above])
        return means
