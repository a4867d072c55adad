"""The numbers that R's ape package gives to a tree's nodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.ape import Phylo, is_phylo
from jaxphylo.data.tree import Tree, as_tree
from jaxphylo.errors import InputError, listing


def ape_nodes(tree: Any, ape: Any = None) -> NDArray:
    """ape's number for each node, so that `ape_nodes(tree)[table["node"]]` converts any table's column of nodes.

    Args:
        tree: the tree whose nodes are meant, such as `fit.model.tree`.
        ape: a `phylo` object from R. It may be in another order, and have more tips. Without one, the numbers are
            those that `ape::read.tree` gives to the file from `write_tree`.
    """
    tree = as_tree(tree)
    if ape is None:
        inner = np.arange(tree.n_tips, tree.n_nodes)
        preorder = np.lexsort((-inner, tree.tip_span[inner, 0]))
        return np.append(np.arange(tree.n_tips), tree.n_tips + np.argsort(preorder)) + 1
    if not is_phylo(ape):
        raise InputError(f"ape must be a phylo object from R, not {type(ape).__name__}.")
    return _matched(tree, Phylo(ape))


def _matched(tree: Tree, phylo: Phylo) -> NDArray:
    by_name = {name: number for number, name in enumerate(phylo.tips, 1)}
    # ape keeps the quotes and underscores of a file, which other readers drop.
    by_name = {name.strip("'").replace("_", " "): number for name, number in by_name.items()} | by_name
    numbers = [by_name.get(tip) or by_name.get(tip.replace("_", " "), 0) for tip in tree.tips]
    if not all(numbers):
        absent = (tip for tip, number in zip(tree.tips, numbers, strict=True) if not number)
        raise InputError(f"The ape tree has no tip named {listing(absent)}.")
    tips_below = dict.fromkeys(phylo.children, 0) | dict.fromkeys(numbers, 1)
    order = [phylo.root]
    for number in order:
        order += phylo.children[number]
    for number in order[:0:-1]:
        tips_below[phylo.parent[number]] += tips_below[number]

    def above(number: int, unary: bool) -> int | None:
        """The next node up that joins other tips of ours, unless our own node has just one child."""
        found = phylo.parent.get(number)
        while not unary and found and tips_below[found] == tips_below[number]:
            found = phylo.parent.get(found)
        return found

    for node in range(tree.n_tips, tree.n_nodes):
        children = tree.children[node]
        match, *others = {above(numbers[child], len(children) == 1) for child in children}
        if others or not match or tips_below[match] != np.ptp(tree.tip_span[node]) + 1:
            raise InputError(f"The ape tree has another shape at {tree.describe(node)}.")
        numbers.append(match)
    return np.array(numbers)
