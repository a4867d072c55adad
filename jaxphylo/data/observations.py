"""A tree with its traits, matched and checked: all that a model knows about the data."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.cells import as_number, is_missing
from jaxphylo.data.continuous import Continuous as Continuous
from jaxphylo.data.continuous import species_means
from jaxphylo.data.matching import (
    Column,
    as_column,
    known_cells,
    name_of,
    require_agreement,
    rows_by_name,
    unmatched_error,
)
from jaxphylo.data.number_columns import missing_codes
from jaxphylo.data.states import Discrete, checked_states, from_labels, from_probabilities
from jaxphylo.data.tree import Tree, as_tree
from jaxphylo.errors import InputError, listing, require_choice


class Observations:
    """Matches the given columns (None for absent ones) to the tree, then reads each in its role."""

    def __init__(self, tree: Any, unmatched: str, **given: Any) -> None:
        require_choice("unmatched", unmatched, ["error", "prune", "missing"])
        self.tree: Tree = as_tree(tree)
        self.notes: list[str] = []
        self.columns: dict[str, Column] = {
            role: as_column(values, role) for role, values in given.items() if values is not None
        }
        if isinstance(table := self.columns.get("continuous"), pd.DataFrame):
            self.columns["continuous"] = table.rename_axis(columns=listing(table.columns))  # its name in messages
        self._rows = {role: rows_by_name(self.tree, column) for role, column in self.columns.items()}
        traits = [role for role in self.columns if role != "error"]
        for role in traits:
            matched = sum(tip in self._rows[role] for tip in self.tree.tips)
            if not matched or (matched < self.tree.n_tips and unmatched == "error"):
                raise unmatched_error(self.tree, self.columns[role], self._rows[role])
        self._node_rows = {role: self._named_nodes(role) for role in traits}
        spare = [len(self.columns[role]) - sum(map(len, self._rows[role].values())) for role in traits]
        if any(spare):
            self.notes.append(f"Rows without a tip in the tree, ignored: {max(spare):,}.")
        complete = [tip for tip in self.tree.tips if all(tip in self._rows[role] for role in traits)]
        if (lacking := self.tree.n_tips - len(complete)) and unmatched == "prune":
            self._prune(complete)
        elif lacking:
            self.notes.append(f"Tips without a row, treated as missing: {lacking:,}.")

    def _note(self, text: str) -> None:
        if text not in self.notes:  # a model may read a column twice
            self.notes.append(text)

    def _cells(self, role: str, names: Sequence[str], states: Iterable[Any] = ()) -> list[list[Any]]:
        return known_cells(names, self.columns[role], self._rows[role], set(states))

    def _named_nodes(self, role: str) -> list[str]:
        """The names of the inner nodes that have a row."""
        tips = set(self.tree.tips)
        counts = Counter(name for name in self.tree.node_names if name in self._rows[role] and name not in tips)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"Several inner nodes are named {listing(repeated)}. Rename them, or remove the row.")
        return list(counts)

    def _prune(self, tips: list[str]) -> None:
        """Nodes that have a row for a discrete trait stay, each with at least one tip to hang on."""
        tree = self.tree
        named = {name for role, names in self._node_rows.items() if role != "continuous" for name in names}
        nodes = [node for node, name in enumerate(tree.node_names, tree.n_tips) if name in named]
        wanted = set(tips)
        for first, last in tree.tip_span[nodes].tolist():
            if wanted.isdisjoint(tree.tips[first : last + 1]):
                wanted.add(tree.tips[first])
        self.tree = tree.keep(wanted, nodes)
        if pruned := tree.n_tips - len(wanted):
            self.notes.append(f"Tips without a row, pruned: {pruned:,}.")
        if spared := len(wanted) - len(tips):
            self.notes.append(f"Tips without a row, kept as missing below a node that has one: {spared:,}.")

    def discrete(self, states: Any, kind: str, role: str = "discrete") -> Discrete:
        tree = self.tree
        if role not in self.columns:
            name = "x" if role == "discrete" else role
            return from_labels(name, tree.tips, [None] * tree.n_tips, (0, 1) if states is None else states, kind)
        whole = self._states(role, [*tree.tips, *self._node_rows[role]], states, kind)
        number = {name: node for node, name in enumerate(tree.node_names, tree.n_tips)}
        node_rows = zip(self._node_rows[role], whole.table[tree.n_tips :], strict=True)
        at_nodes = {number[name]: row for name, row in node_rows if (row != 1).any()}
        trait = replace(whole, table=whole.table[: tree.n_tips], at_nodes=at_nodes)
        if not trait.informative.any():
            raise InputError(f"{trait.name} has no values for the tips of this tree.")

        def conflicts(group: list[int]) -> bool:
            rows = np.array([at_nodes[node] if node in at_nodes else trait.table[node] for node in group])
            return not (rows > 0).all(0).any()

        self._refuse_conflicts(trait.name, conflicts, at_nodes)
        if at_nodes:
            names = listing(tree.names[node] for node in at_nodes)
            self._note(f"Inner nodes constrained by a row of {trait.name}: {len(at_nodes):,} ({names}).")
        if (whole.table > 0).all(0).any():
            self._note(f"Only one state of {trait.name} occurs, so the data show no change.")
        return trait

    def _states(self, role: str, names: list[str], states: Any, kind: str) -> Discrete:
        column = self.columns[role]
        name = name_of(column)
        if isinstance(column, pd.DataFrame):
            groups = self._cells(role, names)
            meanings = [[list(map(as_number, row)) for row in group] for group in groups]
            require_agreement(name, names, groups, meanings, "Keep one row for each.")
            rows = [group[0] if group else None for group in groups]
            return from_probabilities(name, names, rows, list(column), states, kind)
        if states is None and isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            states = list(column.dtype.categories)
        declared = () if states is None else checked_states(name, states, kind == "ordered")
        groups = self._cells(role, names, declared)
        lost = [state for state in declared if is_missing(state) and not any(state in group for group in groups)]
        if lost and not all(groups):
            self._note(
                f"No tip has the state {listing(lost)} of {name}, but some are missing. If pandas read the table, "
                "give it keep_default_na=False."
            )
        return from_labels(name, names, groups, declared or None, kind)

    def _numbers(self, role: str) -> list[list[Any]]:
        """The numbers in each tip's rows."""
        cells = self._cells(role, self.tree.tips)
        numbers = [list(map(as_number, group)) for group in cells]
        rows = zip(self.tree.tips, cells, numbers, strict=True)
        if words := [f"{tip} ({group[read.index(None)]})" for tip, group, read in rows if None in read]:
            raise InputError(
                f"{name_of(self.columns[role])} must hold finite numbers, but has {listing(words)}. Correct them, "
                "or write NA if unknown. For numbers like 1,2, name the decimal mark with decimal= (--decimal)."
            )
        return numbers

    def predictor(self, place: int, error: Any) -> "Observations":
        """The data with only this column of the continuous traits, and its own `error`. The notes are shared."""
        one = copy.copy(self)
        one.columns = {"continuous": self.columns["continuous"].iloc[:, place]}
        if isinstance(error, Mapping | pd.Series):
            one.columns["error"] = as_column(error, "error")
            one._rows = self._rows | {"error": rows_by_name(self.tree, one.columns["error"])}
        return one

    @cached_property
    def _specimens(self) -> list[list[float]]:
        if isinstance(table := self.columns["continuous"], pd.DataFrame):
            raise InputError(
                f"This model takes one continuous trait, not {name_of(table)}. ContinuousMk takes several."
            )
        return self._numbers("continuous")

    @property
    def has_specimens(self) -> bool:
        """Whether some tip has rows that differ in the continuous trait, which gives standard errors."""
        return "continuous" in self.columns and any(len(set(group)) > 1 for group in self._specimens)

    def _given_errors(self, error: Any) -> NDArray:
        tips = self.tree.tips
        if "error" not in self.columns:
            return np.full(len(tips), as_number(error), dtype=float)
        if isinstance(self.columns["error"], pd.DataFrame):
            raise InputError("One continuous trait takes one column of standard errors.")
        groups = self._numbers("error")
        advice = "Give each species one standard error, that of its mean."
        require_agreement(name_of(self.columns["error"]), tips, groups, groups, advice)
        return np.array([group[0] if group else np.nan for group in groups])

    def continuous(self, error: Any) -> Continuous | None:
        """`error` is "estimate", one standard error for all tips, the column given as `error`, or None.

        A tip with several rows gets their mean. None then gives pooled standard errors, and otherwise none.
        """
        if "continuous" not in self.columns:
            return None
        name, (values, errors) = name_of(self.columns["continuous"]), species_means(self._specimens)
        known = ~np.isnan(values)
        if len(set(values[known])) < 2:
            found = f"is constant ({values[known][0]:g} at every tip)" if known.any() else "has no values"
            raise InputError(f"{name} {found}, so it cannot be modelled. Choose a trait that varies.")
        estimate = isinstance(error, str) and error == "estimate"
        pooled = error is None and "error" not in self.columns
        if not pooled:
            errors = self._given_errors(0.0 if estimate else error)
        if len(wrong := np.flatnonzero(known & ~(errors >= 0))):
            raise InputError(
                f"Standard errors must be numbers of at least 0, or 'estimate'; they are missing or negative for "
                f"{listing(self.tree.tips[tip] for tip in wrong)}. Write 0 for an exact value."
            )
        if not estimate:
            exact = known & (errors == 0)
            self._refuse_conflicts(name, lambda group: len(set(values[group][exact[group]])) > 1)
        self._note_continuous(name, pooled)
        return Continuous(name, values, np.where(known, errors, 0.0), estimate)

    def _note_continuous(self, name: str, pooled: bool) -> None:
        measured = [value for group in self._specimens for value in group]
        if self.has_specimens:
            how = ", with standard errors from the pooled variance within species" if pooled else ""
            species = sum(map(bool, self._specimens))
            self._note(f"{name} has {len(measured):,} specimens of {species:,} species. Their means are used{how}.")
        if codes := missing_codes(measured):
            shown = listing(f"{code:g}" for code in sorted(codes))
            self._note(f"{name} has {shown}, taken as a measurement. If it stands for a missing value, write NA.")
        nodes = self._node_rows["continuous"]
        if unused := [node for node, cells in zip(nodes, self._cells("continuous", nodes), strict=True) if cells]:
            self._note(
                f"The values of {name} at inner nodes are not used ({listing(unused)}). To use one, add it to the "
                "tree as a tip with a branch of length 0."
            )

    def _refuse_conflicts(self, name: str, conflicts: Callable[[list[int]], bool], nodes: Iterable[int] = ()) -> None:
        tree = self.tree
        groups = defaultdict(list)
        for node in [*np.flatnonzero(tree.length[: tree.n_tips] == 0).tolist(), *nodes]:
            top = node
            while tree.parent[top] >= 0 and tree.length[top] == 0:
                top = int(tree.parent[top])
            groups[top].append(node)
        for group in groups.values():
            if conflicts(group):
                raise InputError(
                    f"The {'tips' if group[-1] < tree.n_tips else 'nodes'} {listing(tree.names[one] for one in group)} "
                    f"are at distance 0 but differ in {name}, so the likelihood is 0. Give their branches a length, "
                    "or remove all but one."
                )
