"""Trees coloured by a reconstruction, by a history or by a set of maps."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, require_choice
from jaxphylo.histories.ancestral import ancestral_states
from jaxphylo.histories.history import History
from jaxphylo.histories.maps import Maps
from jaxphylo.histories.sources import DRAWS
from jaxphylo.models.base import Params
from jaxphylo.report.style import new_axes
from jaxphylo.report.tree_colours import StateColours, value_colours
from jaxphylo.report.tree_layouts import FEW_TIPS, Rectangle, canvas, wants_names

_STRETCHES_PER_HEIGHT = 150  # each is then about a millimetre long
_MOST_STRETCHES = 30_000  # beyond one per edge


def _is_discrete(trait: str | None, names: tuple[str | None, str | None]) -> bool:
    available = [kind for kind, name in zip(("discrete", "continuous"), names, strict=True) if name]
    require_choice("trait", trait or available[0], available)
    return (trait or available[0]) == "discrete"


def _stretches(tree: Tree) -> tuple[NDArray, NDArray, NDArray]:
    """For the ends of short stretches of every edge: the node, the time, and the share at the next one's middle."""
    step = max(tree.height / _STRETCHES_PER_HEIGHT, tree.total_length / _MOST_STRETCHES)
    counts = np.ceil(tree.length[:-1] / step).clip(1).astype(int)
    node = np.repeat(np.arange(tree.n_nodes - 1), counts + 1)
    number = np.arange(len(node)) - np.searchsorted(node, node)
    time = tree.depth[tree.parent[node]] + number / counts[node] * tree.length[node]
    return node, time, np.minimum((number + 0.5) / counts[node], 1)


def _pie_nodes(tree: Tree, pies: Any) -> NDArray:
    if isinstance(pies, bool | np.bool_):
        return np.arange(tree.n_nodes * pies)
    nodes = np.ravel(pies)
    if len(nodes) and (nodes.dtype.kind not in "iu" or nodes.min() < 0 or nodes.max() >= tree.n_nodes):
        raise InputError(f"pies must be True, False, or node numbers from 0 to {tree.n_nodes - 1}.")
    return nodes.astype(int)


def _refuse_for_values(**options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None and value is not False]:
        raise InputError(f"{given[0]} applies only to a discrete trait.")


def _at_nodes(maps: Maps) -> NDArray:
    """The root's state is the one at the top of an edge below it."""
    edges = np.arange(maps.tree.n_nodes - 1)
    return maps.at(np.append(edges, maps.tree.children[-1][0]), np.append(np.ones(len(edges)), 0))[0]


def plot_history(
    history: History | Iterable[History],
    *,
    trait: str | None = None,
    ax: Axes | None = None,
    layout: str = "auto",
    names: bool | None = None,
    pies: bool | Sequence[int] = False,
    colours: Any = None,
    labels: Any = None,
    state: Any = None,
    title: str | None = None,
    time_axis: str | None = "auto",
    unit: str | None = None,
) -> Axes:
    """Colour the branches by one history, or by the probability of each state (or the mean value) in a set of maps.

    Args:
        history: a simulated history, one stochastic map, or several.
        trait: "discrete" or "continuous"; by default the first that there is.
        ax: the axes to draw on.
        layout: "rectangular" or "fan"; "auto" is a fan above 500 tips.
        names: whether to name the tips; by default, up to 80. A new figure grows to make room.
        pies: whether to draw the states' probabilities at the nodes, or the numbers of the nodes that get them.
        colours: a dict by state, or a list in the states' order. For a continuous trait, a colour map or a list.
        labels: the names to show for the states, as a dict or a list.
        state: the one state whose probability colours the branches.
        title: of the key; by default the trait's name.
        time_axis: "age" counts back from the last tip, "root" forward, and None hides the axis. "auto" is "age" if
            the tips are level.
        unit: of time, such as "Ma".
    """
    maps = Maps(history)
    tree, first, discrete = maps.tree, maps[0], _is_discrete(trait, maps[0].names)
    nodes, page = _pie_nodes(tree, pies), canvas(tree, ax, layout, names)
    page.time_axis(time_axis, unit)
    if single := len(maps) == 1 and state is None:
        node, time, values = (first.path[column].to_numpy() for column in ("node", "time", "value"))
    else:
        node, time, share = _stretches(tree)
        probabilities, values = maps.at(node, share)
    if discrete:
        drawn = first.path["state"].cat.codes if single else probabilities.argmax(1)
        states = StateColours(maps.states, title or first.names[0], colours, labels, drawn)
        if single:
            states.key(page.ax)
            colour = states.palette[drawn]
        else:
            colour = states.of_probabilities(page.ax, probabilities, state)
        if len(nodes):
            page.pies(nodes, _at_nodes(maps), states.palette)
    else:
        _refuse_for_values(pies=pies, labels=labels, state=state)
        colour = value_colours(page.ax, title or first.names[1], values, colours)
    page.branches(node, time, colour)
    return page.ax


def plot_facing(
    history: History | Iterable[History],
    *,
    axes: Sequence[Axes] | None = None,
    names: bool | None = None,
    gradient: Any = None,
    time_axis: str | None = "auto",
    unit: str | None = None,
    **options: Any,
) -> Sequence[Axes]:
    """The continuous and the discrete trait's histories on two trees whose tips meet.

    Args:
        history: a simulated history, one stochastic map, or several.
        axes: the pair to draw on.
        names: whether to name the tips; by default, up to 80.
        gradient: the continuous trait's colour map, or a list of colours.
        time_axis: as in `plot_history`.
        unit: of time.
        options: for the discrete trait: `pies`, `colours`, `labels`, `state` and `title`, as in `plot_history`.
    """
    maps = Maps(history)
    if not all(maps[0].names):
        raise InputError("Facing trees need a history with both a discrete and a continuous trait.")
    height = Rectangle.page(maps.tree, list(maps.tree.tips) * wants_names(maps.tree, names))[1]
    pair = new_axes((9, height), 2) if axes is None else axes
    shared: dict[str, Any] = {"layout": "rectangular", "time_axis": time_axis, "unit": unit}
    plot_history(maps, trait="continuous", ax=pair[0], names=names, colours=gradient, **shared)
    plot_history(maps, trait="discrete", ax=pair[1], names=False, **shared, **options).invert_xaxis()
    return pair


def plot_ancestral(
    source: Any,
    params: Params | None = None,
    *,
    draws: int = DRAWS,
    trait: str | None = None,
    ax: Axes | None = None,
    layout: str = "auto",
    names: bool | None = None,
    pies: bool | Sequence[int] | None = None,
    colours: Any = None,
    labels: Any = None,
    state: Any = None,
    title: str | None = None,
    time_axis: str | None = "auto",
    unit: str | None = None,
) -> Axes:
    """The tree coloured by each node's reconstruction, which is blended along the edges.

    Args:
        source: a fit, a model, or a posterior, which adds the parameters' uncertainty.
        params: the model's parameters.
        draws: how many of a posterior's draws to average over.
        trait: "discrete" or "continuous"; by default the first that there is.
        ax: the axes to draw on.
        layout: "rectangular" or "fan"; "auto" is a fan above 500 tips.
        names: whether to name the tips; by default, up to 80. A new figure grows to make room.
        pies: whether to draw the states' probabilities at the nodes, or the numbers of the nodes that get them. By
            default, up to 80 tips and 8 states.
        colours: a dict by state, or a list in the states' order. For a continuous trait, a colour map or a list.
        labels: the names to show for the states, as a dict or a list.
        state: the one state whose probability colours the branches.
        title: of the key; by default the trait's name.
        time_axis: "age", "root", "auto" or None, as in `plot_history`.
        unit: of time, such as "Ma".
    """
    table, model = ancestral_states(source, params, draws=draws), getattr(source, "model", source)
    tree, discrete = model.tree, _is_discrete(trait, (model.discrete and model.discrete.name, model.value_name))
    page = canvas(tree, ax, layout, names)
    page.time_axis(time_axis, unit)
    node, time, share = _stretches(tree)
    at_nodes = table[[f"P({name})" for name in model.states] if discrete else ["mean"]].to_numpy()
    blended = (1 - share[:, None]) * at_nodes[tree.parent[node]] + share[:, None] * at_nodes[node]
    if discrete:
        states = StateColours(model.states, title or model.discrete.name, colours, labels, blended.argmax(1))
        colour = states.of_probabilities(page.ax, blended, state)
        if len(nodes := _pie_nodes(tree, tree.n_tips <= FEW_TIPS and states.few if pies is None else pies)):
            page.pies(nodes, at_nodes, states.palette)
    else:
        _refuse_for_values(pies=pies, labels=labels, state=state)
        colour = value_colours(page.ax, title or model.value_name, blended[:, 0], colours)
    page.branches(node, time, colour)
    return page.ax
