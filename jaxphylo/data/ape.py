"""The trees of R's ape package, as reticulate hands them over: a dict of the fields of a `phylo` object."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxphylo.errors import InputError


def is_phylo(tree: Any) -> bool:
    return isinstance(tree, Mapping) and "edge" in tree and "tip.label" in tree


class Phylo:
    """Nodes keep ape's numbers: tips from 1, then the root, then the other inner nodes."""

    def __init__(self, phylo: Mapping[str, Any]) -> None:
        self.tips = [str(tip) for tip in np.ravel(phylo["tip.label"])]
        self.root = len(self.tips) + 1
        edges = np.reshape(phylo["edge"], (-1, 2)).astype(int).tolist()
        lengths = np.ravel(phylo.get("edge.length", [np.nan] * len(edges)))
        self.parent = {below: above for above, below in edges}
        nodes = range(1, len(edges) + 2)
        self.children: dict[int, list[int]] = {node: [] for node in nodes}
        for above, below in edges:
            self.children.setdefault(above, []).append(below)
        reached = [self.root]
        if set(self.parent) == set(nodes) - {self.root}:  # one parent each, so this walk ends
            for node in reached:
                reached += self.children.get(node, [])
        childless = {node for node, below in self.children.items() if not below}
        if len(reached) != len(nodes) or len(lengths) != len(edges) or childless != set(range(1, self.root)):
            raise InputError("This ape tree's edges, lengths and tips do not match. See ape::checkValidPhylo.")
        self.length = dict(zip(self.parent, lengths, strict=True)) | {self.root: phylo.get("root.edge", 0.0)}
        self.name = dict(enumerate([*self.tips, *np.ravel(phylo.get("node.label", []))], 1))
