"""Where a tree's branches, names, pies and time axis go on the page. Sizes are in points unless they say otherwise."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, require_choice
from jaxphylo.report.style import finish, literal, new_axes

FEW_TIPS = 80  # so many names and pies fit a page
_MOST_RECTANGULAR_TIPS = 500  # with more, rows on a page merge, and a fan has nearly three times the room
_MOST_NAMED_TIPS = 5000  # more would not fit the largest page that PDF allows
_LARGEST_TYPE, _SMALLEST_TYPE = 9.0, 5.0  # a figure of our own grows so that names need be no smaller
_TYPE_PER_ROW = 0.85
_LONGEST_PAGE, _WIDEST_FAN = 195.0, 36.0  # inches: PDF's limit, and an A0 poster
_MOST_VECTOR_LINES = 50_000  # more make PDF and SVG files slow to open
_LEVEL_TIPS = 1e-3  # tips within this share of the height from the last one are taken to live in the present
_GAP = np.radians(14)  # between the ends of a fan, for its time axis
_ARC_STEP = np.radians(1.5)
_THINNEST_WEDGE = 0.005
_GUIDE = {"color": "0.85", "linewidth": 0.5, "zorder": 0}


def _rows(tree: Tree) -> NDArray:
    """Each node's place across the page: midway between its outer children."""
    rows = np.arange(tree.n_nodes, dtype=float)
    for node in range(tree.n_tips, tree.n_nodes):
        rows[node] = (rows[tree.children[node][0]] + rows[tree.children[node][-1]]) / 2
    return rows


def _early_tips(tree: Tree) -> NDArray:
    return np.flatnonzero(tree.depth[: tree.n_tips] < (1 - _LEVEL_TIPS) * tree.height)


def time_ticks(tree: Tree, kind: str, unit: str | None) -> tuple[NDArray, list[str], str]:
    """The ticks' distances from the root, their labels, and the axis's title."""
    require_choice("time_axis", kind, ["auto", "age", "root"])
    ticks = np.array(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(0, tree.height))
    ticks = ticks[ticks <= tree.height * (1 + _LEVEL_TIPS)]
    if kind == "age" or (kind == "auto" and not len(_early_tips(tree))):
        times, title = tree.height - ticks, "Time before present"
    else:
        times, title = ticks, "Distance from the root"
    return times, [f"{tick:g}" for tick in ticks], f"{title} ({unit})" if unit else title


class Canvas:
    """One tree on one pair of axes. Times are distances from the root."""

    spacing: float  # between neighbouring tips

    def __init__(self, tree: Tree, ax: Axes | None, names: bool) -> None:
        self.tree, self.rows = tree, _rows(tree)
        self.names = [tip.replace("_", " ") for tip in tree.tips] * names
        self.ax: Axes = ax or new_axes(self.page(tree, self.names))
        self._frame()
        if self.names:
            self._write_names(min(_LARGEST_TYPE, _TYPE_PER_ROW * self.spacing))
            self._guide_to_names()

    @staticmethod
    def page(tree: Tree, names: list[str]) -> tuple[float, float]:
        """The width and height of a new figure, in inches."""
        raise NotImplementedError

    def _frame(self) -> None:
        """Set the limits and `spacing`."""
        raise NotImplementedError

    def place(self, time: Any, row: Any) -> NDArray:
        """(..., 2) in the axes' data."""
        raise NotImplementedError

    def _forks(self, time: NDArray, first: NDArray, last: NDArray) -> list[NDArray]:
        """Lines between two rows, each at one time."""
        return list(np.stack([self.place(time, first), self.place(time, last)], 1))

    def _write_names(self, size: float) -> None:
        raise NotImplementedError

    def _write_times(self, times: NDArray, labels: list[str], title: str | None) -> None:
        raise NotImplementedError

    def _room(self) -> NDArray:
        return self.ax.bbox.size * 72 / self.ax.figure.dpi

    def _guide_to_names(self) -> None:
        tips = _early_tips(self.tree)
        lines = np.stack([self.place(self.tree.depth[tips], tips), self.place(self.tree.height, tips)], 1)
        self.ax.add_collection(LineCollection(list(lines), linestyle=":", **_GUIDE | {"color": "0.6"}))  # type: ignore

    def time_axis(self, kind: str | None, unit: str | None) -> None:
        if kind is None or kind is False:
            return self._write_times(np.zeros(0), [], None)
        return self._write_times(*time_ticks(self.tree, kind, unit))

    def branches(self, node: NDArray, time: NDArray, colour: NDArray) -> None:
        """Points along the edges, grouped by node and in time order; each colours the stretch that follows it."""
        tree, rows = self.tree, self.rows
        starts = np.append(True, node[1:] != node[:-1])
        # A stretch of one colour is one line.
        kept = starts | np.roll(starts, -1) | (colour != np.roll(colour, 1, axis=0)).any(1)
        node, time, colour, starts = node[kept], time[kept], colour[kept], starts[kept]
        first, onward = np.flatnonzero(starts), np.flatnonzero(~starts) - 1
        points = self.place(time, rows[node])
        segments = self._forks(time[first], rows[tree.parent[node[first]]], rows[node[first]])
        segments += list(np.stack([points[onward], points[onward + 1]], 1))
        drawn = np.append(first, onward)
        # On a large tree, the branches of large clades have room to be thicker.
        clade, thin = np.ptp(tree.tip_span, axis=1)[node[drawn]] + 1, 0.6 * self.spacing
        widths = np.clip(thin * clade**0.5, 0.25, np.clip(thin, 1.4, 3))
        lines = LineCollection(segments, colors=colour[drawn], linewidths=widths, capstyle="projecting")
        lines.set_rasterized(len(segments) > _MOST_VECTOR_LINES)
        self.ax.add_collection(lines)

    def pies(self, nodes: NDArray, probabilities: NDArray, palette: NDArray) -> None:
        """`probabilities` is (all nodes, states). Pies shrink when they are many."""
        tree = self.tree
        inner = np.clip(1.1 * self.spacing * tree.n_nodes / max(len(nodes), 1), 3, 10)
        diameters = np.where(np.arange(tree.n_nodes) < tree.n_tips, np.clip(0.8 * self.spacing, 1, 6), inner)
        pie, state = np.nonzero(probabilities[nodes] > _THINNEST_WEDGE)
        node = nodes[pie]
        shares, ends = probabilities[node, state], probabilities.cumsum(1)[node, state]
        wedges = [
            Path.unit_circle() if share > 1 - _THINNEST_WEDGE else Path.wedge(360 * (end - share), 360 * end)
            for share, end in zip(shares, ends, strict=True)
        ]
        for paths, at, look in (
            (wedges, node, {"facecolors": palette[state], "linewidths": 0}),
            ([Path.unit_circle()], nodes, {"facecolors": "none", "edgecolors": "k", "linewidths": inner / 25}),
        ):
            offsets = self.place(tree.depth[at], self.rows[at])
            drawn = PathCollection(paths, (diameters[at] / 2) ** 2, offsets=offsets, zorder=3, clip_on=False, **look)
            drawn.set(transform=IdentityTransform(), offset_transform=self.ax.transData, in_layout=False)
            self.ax.add_collection(drawn, autolim=False)


class Rectangle(Canvas):
    @staticmethod
    def page(tree: Tree, names: list[str]) -> tuple[float, float]:
        usual = np.clip(0.14 * tree.n_tips + 1.4, 3.5, 12 if tree.n_tips <= FEW_TIPS else 9)
        needed = len(names) * _SMALLEST_TYPE / _TYPE_PER_ROW / 72 + 1.4
        return 6.8, float(np.clip(needed, usual, _LONGEST_PAGE))

    def place(self, time: Any, row: Any) -> NDArray:
        return np.stack(np.broadcast_arrays(time, row), -1)

    def _frame(self) -> None:
        tips, height, room = self.tree.n_tips, self.tree.height, self._room()[1]
        self.spacing = room / tips
        margin = max(0.7, 4 / self.spacing)
        self.ax.set(xlim=(-0.02 * height, 1.02 * height), ylim=(tips - 1 + margin, -margin), yticks=[])
        finish(self.ax, "", "").spines["left"].set_visible(False)

    def _write_names(self, size: float) -> None:
        self.ax.yaxis.tick_right()
        self.ax.tick_params(axis="y", length=0, labelsize=size)
        self.ax.set_yticks(range(len(self.names)), list(map(literal, self.names)), style="italic")

    def _write_times(self, times: NDArray, labels: list[str], title: str | None) -> None:
        self.ax.set_xticks(times, labels)
        self.ax.set_xlabel(literal(title or ""))
        self.ax.spines["bottom"].set_visible(bool(title))


def _widest(names: list[str]) -> float:
    """The length of the longest name, in units of the type's size."""
    font = FontProperties(style="italic", size=10)
    longest = sorted(names, key=len)[-20:]
    return max((text_to_path.get_text_width_height_descent(name, font, False)[0] / 10 for name in longest), default=0)


class Fan(Canvas):
    @staticmethod
    def page(tree: Tree, names: list[str]) -> tuple[float, float]:
        radius = _SMALLEST_TYPE * (len(names) / _TYPE_PER_ROW / (2 * np.pi - _GAP) + _widest(names))
        width = float(np.clip(2 * radius / 72 + 0.5, 7, _WIDEST_FAN))
        return width, width + 0.7

    def _angle(self, row: Any) -> Any:
        return _GAP / 2 + (2 * np.pi - _GAP) * (row + 0.5) / self.tree.n_tips

    def place(self, time: Any, row: Any) -> NDArray:
        angle = self._angle(row)
        return np.stack([time * np.cos(angle), time * np.sin(angle)], -1)

    def _forks(self, time: NDArray, first: NDArray, last: NDArray) -> list[NDArray]:
        points = 2 + (np.abs(self._angle(last) - self._angle(first)) / _ARC_STEP).astype(int)
        return [self.place(at, np.linspace(*rest)) for at, *rest in zip(time, first, last, points, strict=True)]

    def _frame(self) -> None:
        if (engine := self.ax.figure.get_layout_engine()) and len(self.ax.figure.axes) == 1:  # type: ignore[union-attr]
            engine.execute(self.ax.figure)  # names are sized by the room that the axes will have
        outer, turn, widest = self._room().min() / 2, (2 * np.pi - _GAP) / self.tree.n_tips, _widest(self.names) + 1
        # Larger names leave a smaller circle, which has less room for names. They get at most half the radius.
        size = min(_LARGEST_TYPE, outer / (1 / (_TYPE_PER_ROW * turn) + widest), outer / 2 / widest)
        self._radius, self._type = outer - size * widest * bool(self.names) - 4, size
        self.spacing = self._radius * turn
        reach = self.tree.height * outer / self._radius
        self.ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
        self.ax.set_axis_off()

    def _write_names(self, size: float) -> None:
        rows = np.arange(len(self.names))
        places = self.place(self.tree.height * (1 + min(5, self.spacing) / self._radius), rows)
        look = {"size": min(size, self._type), "style": "italic", "va": "center", "rotation_mode": "anchor"}
        for name, (x, y), angle in zip(self.names, places, np.degrees(self._angle(rows)), strict=True):
            side = {"ha": "right", "rotation": angle + 180} if x < 0 else {"ha": "left", "rotation": angle}
            self.ax.text(x, y, literal(name), in_layout=False, **look, **side)

    def _write_times(self, times: NDArray, labels: list[str], title: str | None) -> None:
        if not title:
            return
        size = min(mpl.rcParams["font.size"] * 0.8, self._radius / 16)
        self.ax.plot([0, self.tree.height], [0, 0], color="0.3", linewidth=0.6, zorder=1)
        self.ax.plot(times, 0 * times, "|", color="0.3", markersize=3, markeredgewidth=0.6)
        for time, label in zip(times, labels, strict=True):
            self.ax.add_patch(Circle((0, 0), time, fill=False, **_GUIDE))
            self.ax.annotate(label, (time, 0), (0, -3), textcoords="offset points", ha="center", va="top", size=size)
        end = self.tree.height, 0
        self.ax.annotate(literal(title), end, (-2, 3), textcoords="offset points", ha="right", va="bottom", size=size)


def wants_names(tree: Tree, names: bool | None) -> bool:
    if names and tree.n_tips > _MOST_NAMED_TIPS:
        raise InputError(f"No page has room for the names of more than {_MOST_NAMED_TIPS:,} tips.")
    return tree.n_tips <= FEW_TIPS if names is None else bool(names)


def canvas(tree: Tree, ax: Axes | None, layout: str, names: bool | None) -> Canvas:
    require_choice("layout", layout, ["auto", "rectangular", "fan"])
    fan = layout == "fan" or (layout == "auto" and tree.n_tips > _MOST_RECTANGULAR_TIPS)
    return (Fan if fan else Rectangle)(tree, ax, wants_names(tree, names))
