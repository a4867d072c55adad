"""The fewest changes that explain a discrete trait."""

import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.states import Discrete
from jaxphylo.data.tree import Tree


def parsimony_changes(tree: Tree, trait: Discrete) -> int:
    """Fitch's count, which overstates polytomies a little: only a scale for the rates."""
    return len(parsimony_nodes(tree, trait.table))


def parsimony_nodes(tree: Tree, table: NDArray) -> list[int]:
    """For each of those changes, the node just above it."""
    likely = table >= table.max(1, keepdims=True) / 2
    sets = [int.from_bytes(row.tobytes()) for row in np.packbits(likely, axis=1)] + [-1] * (tree.n_nodes - tree.n_tips)
    changes = []
    for node, above in enumerate(tree.parent[:-1].tolist()):
        shared = sets[above] & sets[node]
        if not shared:
            changes.append(above)
        sets[above] = shared or sets[above] | sets[node]
    return changes
