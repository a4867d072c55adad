"""A tree with its traits, matched and checked: all that a model knows about the data."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.cells import as_number
from jaxphylo.data.matching import Column, aligned, as_column, name_of, rows_by_tip, unmatched_error
from jaxphylo.data.states import Discrete, from_labels, from_probabilities
from jaxphylo.data.tree import Tree, as_tree
from jaxphylo.errors import InputError, listing, require_choice


@dataclass(frozen=True)
class Continuous:
    name: str
    values: NDArray  # (tips,) NaN where missing
    error: NDArray  # (tips,) known standard errors
    estimate_error: bool

    @property
    def span(self) -> tuple[float, float]:
        return float(np.nanmin(self.values)), float(np.nanmax(self.values))


class Observations:
    """Matches the given columns (None for absent ones) to the tree, then reads each in its role."""

    def __init__(self, tree: Any, unmatched: str, **given: Any) -> None:
        require_choice("unmatched", unmatched, ["error", "prune", "missing"])
        self.tree: Tree = as_tree(tree)
        self.notes: list[str] = []
        self.columns: dict[str, Column] = {
            role: as_column(values, role) for role, values in given.items() if values is not None
        }
        self._rows = {role: rows_by_tip(self.tree, column) for role, column in self.columns.items()}
        traits = [role for role in self.columns if role != "error"]
        for role in traits:
            rows = self._rows[role]
            if not rows or (len(rows) < self.tree.n_tips and unmatched == "error"):
                raise unmatched_error(self.tree, self.columns[role], rows)
        spare = [len(self.columns[role]) - sum(map(len, self._rows[role].values())) for role in traits]
        if any(spare):
            self.notes.append(f"Rows without a tip in the tree, ignored: {max(spare):,}.")
        complete = [tip for tip in self.tree.tips if all(tip in self._rows[role] for role in traits)]
        if lacking := self.tree.n_tips - len(complete):
            fate = "pruned" if unmatched == "prune" else "treated as missing"
            self.notes.append(f"Tips without a row, {fate}: {lacking:,}.")
            self.tree = self.tree.keep(complete) if unmatched == "prune" else self.tree

    def _cells(self, role: str) -> list[Any]:
        return aligned(self.tree, self.columns[role], self._rows[role])

    def discrete(self, states: Any, kind: str, role: str = "discrete") -> Discrete:
        tips = self.tree.tips
        if role not in self.columns:
            return from_labels(
                "x" if role == "discrete" else role,
                tips,
                [None] * len(tips),
                (0, 1) if states is None else states,
                kind,
            )
        column = self.columns[role]
        if isinstance(column, pd.DataFrame):
            trait = from_probabilities(name_of(column), tips, self._cells(role), list(column), states, kind)
        else:
            if states is None and isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
                states = list(column.dtype.categories)
            trait = from_labels(name_of(column), tips, self._cells(role), states, kind)
        if not trait.informative.any():
            raise InputError(f"{trait.name} has no values for the tips of this tree.")
        self._refuse_conflicts(trait.name, lambda group: not (trait.table[group] > 0).all(0).any())
        if (trait.table > 0).all(0).any():
            self.notes.append(f"Only one state of {trait.name} occurs, so the data show no change.")
        return trait

    def _numbers(self, role: str) -> NDArray:
        cells = self._cells(role)
        numbers = [as_number(cell) for cell in cells]
        rows = zip(self.tree.tips, cells, numbers, strict=True)
        if words := [f"{tip} ({cell})" for tip, cell, number in rows if cell is not None and number is None]:
            raise InputError(
                f"{name_of(self.columns[role])} must hold finite numbers, but has {listing(words)}. Correct them, "
                "or write NA if unknown. For numbers like 1,234, name the decimal mark with decimal= (--decimal)."
            )
        return np.array(numbers, dtype=float)

    def continuous(self, error: Any) -> Continuous | None:
        """`error` is None, "estimate", one standard error for all tips, or the column given as `error`."""
        if "continuous" not in self.columns:
            return None
        name, values = name_of(self.columns["continuous"]), self._numbers("continuous")
        known = ~np.isnan(values)
        if len(set(values[known])) < 2:
            found = f"is constant ({values[known][0]:g} at every tip)" if known.any() else "has no values"
            raise InputError(f"{name} {found}, so it cannot be modelled. Choose a trait that varies.")
        estimate = isinstance(error, str) and error == "estimate"
        if "error" in self.columns:
            errors = self._numbers("error")
        else:
            errors = np.full(len(values), 0.0 if error is None or estimate else as_number(error), dtype=float)
        if len(wrong := np.flatnonzero(known & ~(errors >= 0))):
            raise InputError(
                f"Standard errors must be numbers of at least 0, or 'estimate'; they are missing or negative for "
                f"{listing(self.tree.tips[tip] for tip in wrong)}. Write 0 for an exact value."
            )
        if not estimate:
            exact = known & (errors == 0)
            self._refuse_conflicts(name, lambda group: len(set(values[group][exact[group]])) > 1)
        return Continuous(name, values, np.where(known, errors, 0.0), estimate)

    def _refuse_conflicts(self, name: str, conflicts: Any) -> None:
        tree = self.tree
        groups = defaultdict(list)
        for tip in np.flatnonzero(tree.length[: tree.n_tips] == 0):
            top = tip
            while tree.parent[top] >= 0 and tree.length[top] == 0:
                top = tree.parent[top]
            groups[top].append(tip)
        for group in groups.values():
            if conflicts(group):
                raise InputError(
                    f"The tips {listing(tree.tips[tip] for tip in group)} are at distance 0 but differ in {name}, "
                    "so the likelihood is 0. Give their branches a length, or remove all but one."
                )
