"""A rooted tree as immutable arrays.

Tips are nodes 0 to n - 1, from left to right. Inner nodes follow, each after its children, and the
root is last.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.ape import Phylo, is_phylo
from jaxphylo.errors import InputError, listing
from jaxphylo.limits import MOST_TIPS

# Support values such as 0.98, 95/100 or -/87, and what programs write for a node without a name.
_NOT_A_NAME = re.compile(r"(?i)(?:[\W\d_]|(?<=\d)e(?=[-+]?\d)|\b(?:na|nan|null|none|noname)\b)*+")


def require_size(tips: int) -> None:
    if not 2 <= tips <= MOST_TIPS:
        raise InputError(f"A tree needs from 2 to {MOST_TIPS:,} tips; this one has {tips:,}.")


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """A phylogeny, as `read_tree` gives it. Tips are numbered first, each node after its children, and the root last.

    Args:
        parent: (nodes,) each node's parent; -1 at the root.
        length: (nodes,) of the edge above; the root's is kept but no model uses it.
        tips: their names.
        node_names: empty, or one per inner node with "" for unnamed.
        unrooted: whether its source marked it so.
    """

    parent: NDArray
    length: NDArray
    tips: tuple[str, ...]
    node_names: tuple[str, ...] = ()
    unrooted: bool = False

    def __post_init__(self) -> None:
        self.parent.flags.writeable = self.length.flags.writeable = False
        require_size(self.n_tips)
        if len(self.node_names) not in (0, self.n_nodes - self.n_tips):
            raise InputError(f"node_names must be empty, or name all {self.n_nodes - self.n_tips:,} inner nodes.")
        if "" in self.tips:
            raise InputError(f"Tip number {self.tips.index('') + 1} from the left has no name.")
        if repeated := [name for name, count in Counter(self.tips).items() if count > 1]:
            raise InputError(f"Duplicate tip names: {listing(repeated)}. Rename or remove the copies.")
        edges = self.length[:-1]
        for fault, wrong in (("missing", ~np.isfinite(edges)), ("negative", edges < 0)):
            if wrong.all():
                raise InputError(f"All branch lengths are {fault}. The models need a tree with lengths.")
            if wrong.any():
                places = listing(map(self.describe, np.flatnonzero(wrong).tolist()), 4)
                raise InputError(f"The branch length is {fault} above {places}. Correct the tree.")
        if not edges.any():
            raise InputError("All branch lengths are zero. The models need a tree with lengths.")

    @classmethod
    def from_nodes(
        cls,
        root: Any,
        children: Callable[[Any], Sequence],
        length: Callable[[Any], Any],
        name: Callable[[Any], Any],
        unrooted: bool = False,
    ) -> "Tree":
        """Copy any linked tree, without recursion. `name` is asked about tips and inner nodes alike."""
        visited: list[tuple[Any, int, bool]] = []
        stack = [(root, -1)]
        while stack:
            node, above = stack.pop()
            below = children(node)
            stack.extend((child, len(visited)) for child in below)
            visited.append((node, above, bool(below)))
        # Reversed, a right-to-left preorder is a left-to-right postorder.
        order = sorted(range(len(visited) - 1, -1, -1), key=lambda index: visited[index][2])
        number = np.full(len(order) + 1, -1)
        number[order] = np.arange(len(order))
        lengths = np.array([length(visited[index][0]) for index in order], dtype=float)
        lengths[-1] = np.nan_to_num(lengths[-1])
        names = [str(name(visited[index][0]) or "") for index in order]
        n_tips = sum(not inner for _, _, inner in visited)
        inner = tuple("" if _NOT_A_NAME.fullmatch(label) else label for label in names[n_tips:])
        parent = number[[visited[index][1] for index in order]]
        return cls(parent, lengths, tuple(names[:n_tips]), inner if any(inner) else (), unrooted)

    @property
    def n_tips(self) -> int:
        return len(self.tips)

    @property
    def n_nodes(self) -> int:
        return len(self.parent)

    @cached_property
    def children(self) -> list[list[int]]:
        """Each node's children, from left to right."""
        children: list[list[int]] = [[] for _ in self.parent]
        parent = self.parent.tolist()
        for node in np.argsort(self.tip_span[:-1, 0], kind="stable").tolist():
            children[parent[node]].append(node)
        return children

    @cached_property
    def tip_span(self) -> NDArray:
        """The first and last tip below each node: (nodes, 2)."""
        inner = self.n_nodes - self.n_tips
        first, last = [*range(self.n_tips), *[self.n_tips] * inner], [*range(self.n_tips), *[0] * inner]
        for node, above in enumerate(self.parent[:-1].tolist()):
            first[above], last[above] = min(first[above], first[node]), max(last[above], last[node])
        return np.column_stack([first, last])

    def accumulate(self, per_edge: NDArray) -> NDArray:
        """The sum of `per_edge` from the root to each node."""
        totals, parent, values = [0] * self.n_nodes, self.parent.tolist(), per_edge.tolist()
        for node in range(self.n_nodes - 2, -1, -1):
            totals[node] = totals[parent[node]] + values[node]
        return np.array(totals)

    @cached_property
    def depth(self) -> NDArray:
        """Each node's distance from the root."""
        return self.accumulate(self.length)

    @property
    def height(self) -> float:
        return float(self.depth.max())

    @property
    def total_length(self) -> float:
        return float(self.length[:-1].sum())

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every node's name, or "" where it has none."""
        return (*self.tips, *(self.node_names or [""] * (self.n_nodes - self.n_tips)))

    @cached_property
    def labels(self) -> list[str]:
        """A node's name, or "a|b" for the unnamed common ancestor of two tips."""
        spans = zip(self.names, self.tip_span.tolist(), strict=True)
        return [name or f"{self.tips[first]}|{self.tips[last]}" for name, (first, last) in spans]

    def describe(self, node: int) -> str:
        first, last = (self.tips[tip] for tip in self.tip_span[node])
        if node < self.n_tips:
            return f"tip {first}"
        return f"the node above {first}" if first == last else f"the ancestor of {first} and {last}"

    def mrca(self, *tips: str) -> int:
        """The number of the most recent common ancestor of the named tips."""
        if unknown := set(tips) - set(self.tips):
            raise InputError(f"The tree has no tip named {listing(sorted(unknown))}.")
        numbers = [self.tips.index(tip) for tip in tips]
        return int(np.argmax((self.tip_span[:, 0] <= min(numbers)) & (self.tip_span[:, 1] >= max(numbers))))

    def scaled(self, factor: float) -> "Tree":
        return replace(self, length=self.length * factor)

    def keep(self, tips: Iterable[str], nodes: Iterable[int] = ()) -> "Tree":
        """The tree of just these tips, rooted at their common ancestor, with all distances unchanged.

        An inner node that is left with one child goes, unless it is among `nodes`.
        """
        wanted, needed = set(tips), set(nodes)
        stand_in, lengths = list(range(self.n_nodes)), self.length.tolist()
        kept: dict[int, list[int]] = {node: [] for node, name in enumerate(self.tips) if name in wanted}
        if len(kept) < 2:
            raise InputError(f"Pruning would leave {len(kept)} tips; a tree needs two.")
        for node in range(self.n_tips, self.n_nodes):
            below = [stand_in[child] for child in self.children[node] if stand_in[child] in kept]
            if len(below) == 1 and node not in needed:
                stand_in[node] = below[0]
                lengths[below[0]] += lengths[node]
            elif below:
                kept[node] = below
        return Tree.from_nodes(
            stand_in[-1], kept.__getitem__, lengths.__getitem__, self.names.__getitem__, self.unrooted
        )

    def newick(self, comments: Sequence[str] | None = None) -> str:
        """The tree as text, with an optional comment after each node's label."""
        opened = np.bincount(self.tip_span[self.n_tips :, 0], minlength=self.n_tips)
        pieces = []
        for node in np.lexsort((np.arange(self.n_nodes), self.tip_span[:, 1])).tolist():
            start = ")" if node >= self.n_tips else "," * (node > 0) + "(" * opened[node]
            start += self.names[node] and quoted(self.names[node])
            pieces.append(f"{start}{comments[node] if comments else ''}:{float(self.length[node])!r}")
        return "".join(pieces) + ";"

    def __repr__(self) -> str:
        return f"Tree({self.n_tips:,} tips, height {self.height:.4g})"


def quoted(label: str) -> str:
    return label if re.fullmatch(r"[A-Za-z0-9_.]+", label) else "'" + label.replace("'", "''") + "'"


def as_tree(tree: Any) -> Tree:
    """Accept our own trees, DendroPy's, ete3's, and ape's through reticulate.

    Args:
        tree: the tree to convert.
    """
    if isinstance(tree, Tree):
        return tree
    if is_phylo(tree):
        phylo = Phylo(tree)
        return Tree.from_nodes(phylo.root, phylo.children.__getitem__, phylo.length.get, phylo.name.get)
    if hasattr(tree, "seed_node"):
        return Tree.from_nodes(
            tree.seed_node,
            lambda node: node.child_nodes(),
            lambda node: node.edge.length,
            lambda node: node.taxon.label if node.taxon else node.label,
            tree.is_rooted is False,  # None where the file did not say
        )
    if hasattr(tree, "children") and hasattr(tree, "dist"):
        return Tree.from_nodes(tree, lambda node: node.children, lambda node: node.dist, lambda node: node.name)
    raise InputError(f"Expected a tree from read_tree, DendroPy, ete3 or ape, not {type(tree).__name__}.")
