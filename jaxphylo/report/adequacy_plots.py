"""The data's statistics among those of simulations."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxphylo.report.style import PALETTE, finish, literal

_COLUMNS, _BINS = 4, 20


def plot_adequacy(table: pd.DataFrame, simulated: pd.DataFrame) -> Figure:
    import matplotlib.pyplot as plt  # chooses a display backend, so only when a figure is needed

    columns = min(_COLUMNS, len(table))
    rows = -(-len(table) // columns)
    figure = plt.figure(figsize=(3.1 * columns, 2.3 * rows), layout="constrained")
    row: Any
    for place, (name, row) in enumerate(table.iterrows()):
        ax, values = figure.add_subplot(rows, columns, place + 1), simulated[name].dropna().to_numpy()
        bins: Any = _BINS
        if len(values) and not (values % 1).any():  # each bin must hold equally many whole numbers
            width = np.ptp(values) // _BINS + 1
            bins = np.arange(values.min() - 0.5, values.max() + width, width)
        ax.hist(values, bins, color="0.75")
        ax.axvline(row["observed"], color=PALETTE[5 if row["misfit"] else 0], linewidth=2)
        ax.set_title(f"p = {row['p_value']:.2g}" + ", misfit" * bool(row["misfit"]), fontsize="medium")
        ax.locator_params(axis="x", nbins=4)
        finish(ax, "", "Simulations" * (place % columns == 0)).set_xlabel(literal(name).replace(": ", ":\n", 1))
    figure.suptitle("The data (line) among simulations from the fitted model", fontsize="medium")
    return figure
