"""Colours and labels shared by the plots."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation, Transform

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"]
GRADIENT = "viridis"


def literal(text: Any) -> str:
    """Users' text, safe from being read as mathematics or hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def colours(count: int, ordered: bool = False) -> np.ndarray:
    if ordered or count > len(PALETTE):
        return mpl.colormaps[GRADIENT](np.linspace(0, 0.95, count))
    return mpl.colors.to_rgba_array(PALETTE[:count])


def new_axes(size: tuple[float, float], columns: int = 1) -> Any:
    import matplotlib.pyplot as plt  # chooses a display backend, so only when a figure is needed

    return plt.subplots(1, columns, figsize=size, layout="constrained")[1]


def inches_from(ax: Axes, x: float, y: float) -> Transform:
    """Coordinates in inches from a point of the axes, wherever the layout moves them."""
    return ax.figure.dpi_scale_trans + ScaledTranslation(x, y, ax.transAxes)  # type: ignore[arg-type]


def finish(ax: Axes, xlabel: Any, ylabel: Any) -> Axes:
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    return ax
