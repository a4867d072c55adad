"""Trees coloured by a reconstruction or by a history."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, require_choice
from jaxphylo.histories.ancestral import ancestral_states, model_and_theta
from jaxphylo.histories.history import History
from jaxphylo.models.base import Params
from jaxphylo.report.style import GRADIENT, PALETTE, colours, finish, literal, new_axes

_MOST_NAMED_TIPS = 80


def _figure_height(tree: Tree) -> float:
    return float(np.clip(0.14 * tree.n_tips + 1.2, 3.5, 12 if tree.n_tips <= _MOST_NAMED_TIPS else 8))


def _rows(tree: Tree) -> NDArray:
    """Each node's place across the page: midway between its outer children."""
    rows = np.arange(tree.n_nodes, dtype=float)
    for node in range(tree.n_tips, tree.n_nodes):
        rows[node] = (rows[tree.children[node][0]] + rows[tree.children[node][-1]]) / 2
    return rows


def _clade_sizes(tree: Tree) -> NDArray:
    sizes = 1 * (np.arange(tree.n_nodes) < tree.n_tips)
    for node, above in enumerate(tree.parent[:-1]):
        sizes[above] += sizes[node]
    return sizes


def _draw(ax: Axes, tree: Tree, node: NDArray, time: NDArray, colour: NDArray, names: bool = True) -> None:
    """Points along the edges, grouped by node and in time order; each colours the stretch that follows it."""
    rows = _rows(tree)
    points = np.column_stack([time, rows[node]])
    onward = np.flatnonzero(node[1:] == node[:-1])
    first = np.flatnonzero(np.append(True, node[1:] != node[:-1]))
    forks = np.column_stack([time[first], rows[tree.parent[node[first]]]])
    segments = np.concatenate([np.stack([forks, points[first]], 1), np.stack([points[onward], points[onward + 1]], 1)])
    spacing = ax.bbox.height * 72 / ax.figure.dpi / tree.n_tips  # points per tip
    drawn = np.append(first, onward)
    # On a large tree, the branches of large clades have room to be thicker.
    widths = np.clip(0.6 * spacing * _clade_sizes(tree)[node[drawn]] ** 0.7, 0.25, np.clip(0.6 * spacing, 1.3, 2.5))
    lines = LineCollection(list(segments), colors=colour[drawn], linewidths=widths, capstyle="projecting")
    lines.set_rasterized(len(segments) > 50_000)
    ax.add_collection(lines)
    ax.set(
        xlim=(-0.02 * tree.height, 1.02 * tree.height),
        ylim=(tree.n_tips * 1.01 - 0.3, -0.7 - tree.n_tips / 100),
        yticks=[],
    )
    if names and tree.n_tips <= _MOST_NAMED_TIPS:
        ax.yaxis.tick_right()
        ax.set_yticks(range(tree.n_tips), [literal(tip.replace("_", " ")) for tip in tree.tips], style="italic")
        ax.tick_params(axis="y", length=0, labelsize=min(9, 0.85 * spacing))
    finish(ax, "Distance from the root", "").spines["left"].set_visible(False)


def _state_key(ax: Axes, name: Any, states: Sequence[Any], palette: NDArray) -> None:
    if len(states) <= len(PALETTE):
        handles = [Line2D([], [], color=colour, linewidth=4) for colour in palette]
        ax.legend(
            handles,
            list(map(literal, states)),
            title=literal(name),
            frameon=False,
            ncols=4,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
        )
        return
    scale = ScalarMappable(Normalize(-0.5, len(states) - 0.5), ListedColormap(palette))
    shown = range(0, len(states), -(-len(states) // 8))
    _colour_bar(ax, name, scale).set_ticks(shown, labels=[literal(states[index]) for index in shown])


def _colour_bar(ax: Axes, name: Any, scale: ScalarMappable) -> Any:
    bar = ax.figure.colorbar(
        scale, cax=ax.inset_axes((0.15, 1.02, 0.7, 0.018)), orientation="horizontal", ticklocation="top"
    )
    bar.set_label(literal(name))
    return bar


def _value_colours(ax: Axes, name: Any, values: NDArray) -> NDArray:
    scale = ScalarMappable(Normalize(values.min(), values.max()), GRADIENT)
    _colour_bar(ax, name, scale)
    return scale.to_rgba(values)


def _which_trait(trait: str | None, has_discrete: bool, has_continuous: bool) -> str:
    available = ["discrete"] * has_discrete + ["continuous"] * has_continuous
    require_choice("trait", trait or available[0], available)
    return trait or available[0]


def plot_history(history: History, *, trait: str | None = None, ax: Axes | None = None, names: bool = True) -> Axes:
    """One trait ("discrete" or "continuous") of a simulated history or a stochastic map, along the branches."""
    ax, path = ax or new_axes((6.4, _figure_height(history.tree))), history.path
    if _which_trait(trait, *map(bool, history.names)) == "discrete":
        palette = colours(len(history.states))
        _state_key(ax, history.names[0], history.states, palette)
        colour = palette[path["state"].cat.codes]
    else:
        colour = _value_colours(ax, history.names[1], path["value"].to_numpy())
    _draw(ax, history.tree, path["node"].to_numpy(), path["time"].to_numpy(), colour, names)
    return ax


def plot_facing(history: History, *, axes: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """The continuous and the discrete trait's histories on two trees whose tips meet."""
    if not all(history.names):
        raise InputError("Facing trees need a history with both a discrete and a continuous trait.")
    pair = new_axes((9, _figure_height(history.tree)), 2) if axes is None else axes
    plot_history(history, trait="continuous", ax=pair[0])
    plot_history(history, trait="discrete", ax=pair[1], names=False).invert_xaxis()
    return pair


def plot_ancestral(
    source: Any, params: Params | None = None, *, trait: str | None = None, ax: Axes | None = None
) -> Axes:
    """The tree coloured by each node's reconstruction. On small trees, pies give the states' probabilities."""
    model, _ = model_and_theta(source, params)
    table, tree = ancestral_states(source, params), model.tree
    ax = ax or new_axes((6.8, _figure_height(tree)))
    if _which_trait(trait, bool(model.discrete), bool(model.value_name)) == "continuous":
        at_nodes = _value_colours(ax, model.value_name, table["mean"].to_numpy())
    else:
        assert model.discrete is not None
        probabilities = table[[f"P({state})" for state in model.states]].to_numpy()
        palette = colours(len(model.states))
        _state_key(ax, model.discrete.name, model.states, palette)
        # A blend of several colours could pass for another state, so doubt fades to grey instead.
        certainty = (probabilities.max(1, keepdims=True) * len(palette) - 1) / (len(palette) - 1)
        faded = certainty * palette[probabilities.argmax(1)] + (1 - certainty) * np.array([0.75, 0.75, 0.75, 1])
        at_nodes = faded if len(palette) <= len(PALETTE) else probabilities @ palette
        if tree.n_tips <= _MOST_NAMED_TIPS and len(palette) <= len(PALETTE):
            _pies(ax, tree, probabilities, palette)
    share = np.linspace(0, 1, 9 if tree.n_tips < 1000 else 3)
    node = np.repeat(np.arange(tree.n_nodes - 1), len(share))
    along, above = np.resize(share, len(node)), tree.parent[node]
    middle = np.minimum(along + share[1] / 2, 1)[:, None]
    colour = np.clip((1 - middle) * at_nodes[above] + middle * at_nodes[node], 0, 1)
    _draw(ax, tree, node, tree.depth[above] + along * tree.length[node], colour)
    return ax


def _pies(ax: Axes, tree: Tree, probabilities: NDArray, palette: NDArray) -> None:
    ends = 360 * probabilities.cumsum(1)
    rows = _rows(tree)
    for (node, state), probability in np.ndenumerate(probabilities):
        if probability > 0.005:
            wedge = MarkerStyle(Path.wedge(ends[node, state] - 360 * probability, ends[node, state]))
            size = 9 if node >= tree.n_tips else 5
            ax.plot(
                tree.depth[node],
                rows[node],
                marker=wedge,
                markersize=size * np.abs(wedge.get_path().vertices).max(),
                markeredgewidth=0,
                color=palette[state],
                clip_on=False,
            )
