"""Trees for other programs, with or without reconstructed states."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from jaxphylo.data.files import FilePath, write_text
from jaxphylo.data.tables import unique_names
from jaxphylo.data.tree import Tree, as_tree, quoted
from jaxphylo.errors import InputError, listing
from jaxphylo.histories.history import History
from jaxphylo.histories.maps import Maps

NEWICK_SUFFIXES = (".nwk", ".phy")


def write_tree(tree: Any, path: FilePath) -> None:
    """Write Newick.

    Args:
        tree: ours, DendroPy's, ete3's or ape's.
        path: the file.
    """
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
    return table.join(states.drop(columns=["label", "is_tip", "ape_node", *columns], errors="ignore")).to_dict(
        "records"
    )


def write_nexus(tree: Any, states: pd.DataFrame, path: FilePath) -> None:
    """Write the result of `ancestral_states` as [&key=value] comments, which FigTree and its kin read.

    Args:
        tree: the model's own tree.
        states: the result of `ancestral_states`.
        path: the file.
    """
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


def _plain_names(names: Iterable[Any]) -> list[str]:
    plain = [_plain(str(name)) for name in names]
    if repeated := [name for name, count in Counter(plain).items() if count > 1]:
        raise InputError(f"Without their punctuation, several names become {listing(repeated)}. Rename them.")
    return plain


def _mapped_newick(history: History, tips: list[str], states: list[str]) -> str:
    """SIMMAP writes an edge as {state,time:state,time}, from its younger end."""
    tree, edges = history.tree, {}  # type: ignore[var-annotated]
    for node, start, end, state in zip(*(part[::-1].tolist() for part in history.stays()), strict=True):
        edges.setdefault(node, []).append(f"{states[state]},{end - start:.12g}")
    texts = dict(enumerate(tips))
    for node in range(tree.n_tips, tree.n_nodes):
        below = (f"{texts.pop(child)}:{{{':'.join(edges[child])}}}" for child in tree.children[node])
        texts[node] = f"({','.join(below)})"
    return texts[tree.n_nodes - 1] + ";"


def write_simmap(maps: History | Iterable[History], path: FilePath) -> None:
    """Write the discrete trait's histories in SIMMAP's format, which phytools' `read.simmap` reads.

    The format has no quotes, so spaces and punctuation in the names of tips and states become underscores.

    Args:
        maps: the result of `stochastic_maps`, or one or more histories.
        path: the file. It is NEXUS, or bare Newick (`format="phylip"` in R) if it ends in .nwk or .phy.
    """
    maps = Maps(maps)
    if not maps.states:
        raise InputError("SIMMAP files hold a discrete trait, and these maps have none.")
    tips, states = _plain_names(maps.tree.tips), _plain_names(maps.states)
    if Path(path).suffix.lower() in NEWICK_SUFFIXES:
        return write_text(path, "".join(_mapped_newick(history, tips, states) + "\n" for history in maps))
    numbers = [str(number) for number in range(1, len(tips) + 1)]
    taxa = ",\n".join(f"\t\t{number} {tip}" for number, tip in zip(numbers, tips, strict=True))
    trees = "".join(
        f"\tTREE map_{number} = [&R] {_mapped_newick(history, numbers, states)}\n"
        for number, history in enumerate(maps, 1)
    )
    return write_text(path, f"#NEXUS\nBEGIN SMPTREES;\n\tTRANSLATE\n{taxa}\n\t;\n{trees}END;\n")


def to_ete3(tree: Any, states: pd.DataFrame | None = None) -> Any:
    """An ete3 tree, with the result of `ancestral_states` as features of its nodes.

    Args:
        tree: the model's own tree.
        states: the result of `ancestral_states`, if any.
    """
    import ete3  # optional

    tree = as_tree(tree)
    nodes = [ete3.Tree(name=name, dist=length) for name, length in zip(tree.names, tree.length.tolist(), strict=True)]
    for node, children in zip(nodes, tree.children, strict=True):
        for child in children:
            node.add_child(nodes[child])
    for node, features in zip(nodes, [] if states is None else _annotations(tree, states), strict=False):
        node.add_features(**features)
    return nodes[-1]
