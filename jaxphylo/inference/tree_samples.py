"""Fits to each tree of a sample, and intervals that hold the doubt about the tree and about each fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from jaxphylo.data.files import FilePath
from jaxphylo.data.tree import Tree, as_tree
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_level
from jaxphylo.inference.batch import Runner
from jaxphylo.inference.encoding import decode, encode
from jaxphylo.inference.fitting import Options, pose, solve
from jaxphylo.inference.journal import Record, identity
from jaxphylo.inference.many import ManyFits, central, record
from jaxphylo.inference.search import climber
from jaxphylo.inference.transforms import Transforms
from jaxphylo.inference.uncertainty import intervals
from jaxphylo.models.base import Model

_OWN_LEVEL = 0.95  # of the interval that each fit records
_FURTHEST = 1e3  # in a parameter's coordinate; an end beyond it is open
_HALVINGS = 50


def _mixture_quantile(centres: NDArray, below: NDArray, above: NDArray, share: float) -> float:
    """Of equally likely curves, each two halves of normal ones with these standard deviations."""
    low, high = -_FURTHEST, _FURTHEST
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        spread = np.maximum(np.where(middle < centres, below, above), 1e-12)
        low, high = (middle, high) if ndtr((middle - centres) / spread).mean() < share else (low, middle)
    return -np.inf if low == -_FURTHEST else np.inf if high == _FURTHEST else low


@dataclass(frozen=True, repr=False)
class TreeFits(ManyFits):
    model: Model

    def spread(self, level: float = 0.95) -> pd.DataFrame:
        """How the estimates vary between trees. It leaves out each fit's own uncertainty."""
        return central(self.params, level)

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """The median over trees, and an interval from the mixture of all trees' profile intervals."""
        table, tail = self.spread(level), (1 - require_level(level)) / 2
        fitted = [decode(one["ends"]) for one in self.records if "ends" in one]
        for parameter in self.model.parameters if fitted else ():
            line, ends = Transforms.of([parameter]), np.array([one[parameter.name] for one in fitted])
            centres, (lower, upper) = line.z(self.params[parameter.name].to_numpy()), line.z(ends.T)
            spreads = np.array([centres - lower, upper - centres]) / ndtri((1 + _OWN_LEVEL) / 2)
            z = np.array([_mixture_quantile(centres, spreads[0], spreads[1], share) for share in (tail, 1 - tail)])
            with np.errstate(over="ignore"):
                table.loc[parameter.name, ["lower", "upper"]] = np.maximum(line.value(z), parameter.least)
        return table

    def _tables(self) -> dict[str, Any]:
        return {
            "Medians, and 95% intervals that include each fit's own uncertainty": self.intervals(),
            "Spread of the estimates between trees (central 95%; not a confidence interval)": self.spread(),
        }


def _fit_tree(model: Model, posed: dict[str, Any], options: Options, tree: Tree) -> Record:
    fit = solve(pose(model.on_tree(tree), **posed), options)
    own = intervals(fit, None, _OWN_LEVEL)[["lower", "upper"]]
    leaders = {name: fit.constraints.leader(name) for name in fit.params}
    ends = {
        name: own.loc[leader].tolist() if leader in own.index else [fit.params[name]] * 2
        for name, leader in leaders.items()
    }
    return record(fit) | {"notes": fit.notes, "ends": encode(ends)}


@in_float64
def fit_trees(
    model: Model,
    trees: Sequence[Any],
    *,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
    **options: Any,
) -> TreeFits:
    """Fit the model's data on each tree of a sample.

    Args:
        model: on any of the trees.
        trees: the sample.
        executor: a `concurrent.futures.Executor` or a Dask client; threads by default.
        checkpoint: a journal to record each result in, and to resume from.
        progress: whether to show a progress bar.
        options: those of `fit`.
    """
    sample = [as_tree(tree) for tree in trees]
    if not sample:
        raise InputError("The sample has no trees.")
    posed: dict[str, Any] = {
        name: options.pop(name) for name in ("prior", "fixed", "tied", "bounds") if name in options
    }
    if held := pose(model, **posed).constraints.fixed:  # the same weight anchors the others on every tree
        posed["fixed"] = held
    search = Options(**options)
    search.own_starts(model)
    climb: Any = climber(search.optimizer)

    def inputs() -> list[Any]:
        optimizer = search.optimizer if isinstance(search.optimizer, str) else climb.program_text()
        settings = sorted((posed | vars(search) | {"optimizer": optimizer}).items())
        return ["trees", identity(model), encode(model.arguments | {"device": None}), encode(sample), encode(settings)]

    records = Runner(executor, checkpoint, progress).run(partial(_fit_tree, model, posed, search), sample, inputs)
    return TreeFits(records, model.names, "tree", model)
