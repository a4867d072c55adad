"""The changes in a set of maps, against time."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from jaxphylo.histories.history import History
from jaxphylo.histories.maps import Maps
from jaxphylo.report.style import PALETTE, finish, literal, new_axes
from jaxphylo.report.tree_layouts import time_ticks

_DASHES = ["-", "--", ":", "-."]  # one for each kind of change that is drawn apart, so that grey print tells them apart


def plot_changes(
    maps: Iterable[History],
    *,
    ax: Axes | None = None,
    slices: int = 20,
    level: float = 0.95,
    rate: bool = False,
    time_axis: str = "auto",
    unit: str | None = None,
) -> Axes:
    """The mean number of changes in slices of time, with a band. More than four kinds of change are pooled.

    Args:
        maps: the result of `stochastic_maps`.
        ax: the axes to draw on.
        slices: how many.
        level: the share of the maps within the band.
        rate: whether to divide by the branch length in each slice, which grows with the number of lineages.
        time_axis: "age" counts back from the last tip, and "root" forward. "auto" is "age" if the tips are level.
        unit: of time, such as "Ma".
    """
    maps = Maps(maps)
    table, (ticks, labels, title) = maps.through_time(slices, level), time_ticks(maps.tree, time_axis, unit)
    *kinds, pooled = table.index.unique("change")
    ax = ax or new_axes((6.4, 4))
    for kind, colour, dashes in zip(kinds if 0 < len(kinds) <= len(_DASHES) else [pooled], PALETTE, _DASHES):  # noqa: B905
        rows = table.loc[kind]
        edges = np.append(rows["start"], maps.tree.height)
        mean, lower, upper = (rows[name] / (rows["length"] if rate else 1) for name in ("mean", "lower", "upper"))
        ax.stairs(upper, edges, baseline=lower, fill=True, color=colour, alpha=0.18, linewidth=0)
        ax.stairs(mean, edges, baseline=None, color=colour, linestyle=dashes, linewidth=1.8, label=literal(kind))
    ax.set_xticks(ticks, labels)
    ax.set(xlim=(0, maps.tree.height), ylim=(0, None))
    ax.legend(title=literal(maps[0].names[0]), frameon=False)
    return finish(ax, title, "Changes per unit of branch length" if rate else "Changes per slice of time")
