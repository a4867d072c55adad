"""Clocks and Markdown tables, shared by the benchmarks."""

import time
import traceback
from contextlib import contextmanager

import click
import jax
import numpy as np

_MOST_CALLS = 300


def median_seconds(call, budget=0.5):
    """`call(scale)` gets a new scale for its parameters each time, and runs until `budget` seconds are spent."""
    seconds = []
    while sum(seconds) < budget and len(seconds) < _MOST_CALLS:
        scale, started = 1 + 1e-4 * len(seconds), time.perf_counter()
        jax.block_until_ready(call(scale))
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def first_and_median(call, budget=0.5):
    """The result of `call(1.0)`, and the seconds per call. One that outlasts the budget is not repeated."""
    started = time.perf_counter()
    result = jax.block_until_ready(call(1.0))
    seconds = time.perf_counter() - started
    return result, seconds if seconds > 2 * budget else median_seconds(call, budget)


def megabytes(compiled):
    """A compiled program's working memory."""
    return compiled.memory_analysis().temp_size_in_bytes / 1e6


def shown(value):
    """Three significant digits, as a table shows them."""
    if value is None or isinstance(value, str):
        return value or ""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.0e}" if 0 < abs(value) < 1e-3 else f"{value:.3g}"


def times(ratio):
    return None if ratio is None else shown(ratio) + "×"


class Table:
    """Prints each row when it is complete, so that an interrupted run keeps what it has measured."""

    def __init__(self, title, *columns):
        self.columns, self.failures = columns, 0
        click.echo(f"\n## {title}\n\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")

    @contextmanager
    def row(self, name):
        """Gives a dict to fill, by column. An error ends only this row, and is shown in its last column."""
        cells = {self.columns[0]: name}
        try:
            yield cells
        except Exception as error:
            traceback.print_exc(limit=-2)
            self.failures += 1
            cells[self.columns[-1]] = "**Failed:** " + " ".join(str(error).replace("|", "/").split())[:160]
        click.echo("| " + " | ".join(shown(cells.get(column)) for column in self.columns) + " |")


def require_agreement(gap, tolerance, peer):
    if not gap < tolerance:
        raise ValueError(f"{peer} differs by {gap:.2g}")
    return gap
