"""Trees for other programs, with or without reconstructed states."""

import re
from typing import Any

import pandas as pd

from jaxphylo.data.files import FilePath, write_text
from jaxphylo.data.tables import unique_names
from jaxphylo.data.tree import Tree, as_tree, quoted
from jaxphylo.errors import InputError


def write_tree(tree: Any, path: FilePath) -> None:
    """Write Newick."""
    tree = as_tree(tree)
    write_text(path, "[&U] " * tree.unrooted + tree.newick() + "\n")


def _plain(text: str) -> str:
    """Annotations have no escapes that readers agree on, so the characters that delimit them are replaced."""
    return re.sub(r"""[\[\]{}(),=:;"'&\s]""", "_", text)


def _annotations(tree: Tree, states: pd.DataFrame) -> list[dict[str, Any]]:
    if "label" not in states or list(states["label"]) != tree.labels:
        raise InputError("These ancestral states belong to another tree. Use the model's own: fit.model.tree.")
    columns = [column for column in states if column.startswith("P(")]
    labels = unique_names([_plain(column[2:-1]) for column in columns])
    table = states[columns].set_axis([f"p_{label}" for label in labels], axis=1)
    if columns:
        best = table.to_numpy().argmax(1)
        table = table.assign(state=[labels[index] for index in best], state_prob=table.max(axis=1))
    return table.join(states.filter(["mean", "lower", "upper"])).to_dict("records")


def write_nexus(tree: Any, states: pd.DataFrame, path: FilePath) -> None:
    """Write the result of `ancestral_states` as [&key=value] comments, which FigTree and its kin read."""
    tree = as_tree(tree)
    comments = [
        "[&"
        + ",".join(
            f'{key}="{value}"' if isinstance(value, str) else f"{key}={value:.10g}" for key, value in row.items()
        )
        + "]"
        for row in _annotations(tree, states)
    ]
    taxa = "".join(f"\t\t{quoted(tip)}\n" for tip in tree.tips)
    write_text(
        path,
        f"#NEXUS\nBEGIN TAXA;\n\tDIMENSIONS NTAX={tree.n_tips};\n\tTAXLABELS\n{taxa}\t;\nEND;\n"
        f"BEGIN TREES;\n\tTREE ancestral = [&{'U' if tree.unrooted else 'R'}] {tree.newick(comments)}\nEND;\n",
    )


def to_ete3(tree: Any, states: pd.DataFrame | None = None) -> Any:
    """An ete3 tree, with the result of `ancestral_states` as features of its nodes."""
    import ete3  # optional

    tree = as_tree(tree)
    nodes = [ete3.Tree(name=name, dist=length) for name, length in zip(tree.names, tree.length.tolist(), strict=True)]
    for node, children in zip(nodes, tree.children, strict=True):
        for child in children:
            node.add_child(nodes[child])
    for node, features in zip(nodes, [] if states is None else _annotations(tree, states), strict=False):
        node.add_features(**features)
    return nodes[-1]
