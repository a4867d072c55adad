"""Pair a table's rows with a tree's tips, by name and never by position."""

import difflib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

import pandas as pd

from jaxphylo.data.cells import as_label, is_missing, tidy
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, listing

Column: TypeAlias = pd.Series | pd.DataFrame


def loose_name(name: Any) -> str:
    return tidy(name).replace(" ", "_")


def as_column(values: Any, role: str) -> Column:
    if isinstance(values, Mapping):
        values = pd.Series(values, dtype=object)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, Column) or isinstance(values.index, pd.RangeIndex):
        raise InputError(
            f"{role} must be a Series, dict or DataFrame indexed by species; data are never matched by position."
        )
    return values.rename(role) if isinstance(values, pd.Series) and values.name is None else values


def name_of(column: Column) -> str:
    return str(column.name if isinstance(column, pd.Series) else column.columns.name or "discrete")


def rows_by_tip(tree: Tree, column: Column) -> dict[str, list[int]]:
    """Exact names first, then spaces for underscores where only one tip could be meant."""
    tips, by_loose_name = set(tree.tips), defaultdict(list)
    for tip in tree.tips:
        by_loose_name[loose_name(tip)].append(tip)
    rows = defaultdict(list)
    for row, name in enumerate(map(str, column.index)):
        candidates = [name] if name in tips else by_loose_name.get(loose_name(name), [])
        if len(candidates) > 1:
            raise InputError(f"The row {name!r} could mean any of the tips {listing(candidates)}. Rename it.")
        if candidates:
            rows[candidates[0]].append(row)
    return dict(rows)


def unmatched_error(tree: Tree, column: Column, rows: dict[str, list[int]]) -> InputError:
    lacking = [tip for tip in tree.tips if tip not in rows]
    used = {row for group in rows.values() for row in group}
    spare = {loose_name(name).lower(): str(name) for row, name in enumerate(column.index) if row not in used}

    def with_suggestion(tip: str) -> str:
        near = difflib.get_close_matches(loose_name(tip).lower(), spare, 1, 0.8)
        return f"{tip} (did you mean the row {spare[near[0]]}?)" if near else tip

    shown = [*map(with_suggestion, lacking[:8]), *lacking[8:]]
    return InputError(
        f"{len(lacking):,} tips have no row for {name_of(column)}: {listing(shown)}. "
        + (f"Rows without a tip: {listing(spare.values())}. " if spare else "")
        + "Correct the names, or choose unmatched='prune' or 'missing' (--unmatched)."
    )


def aligned(tree: Tree, column: Column, rows: dict[str, list[int]]) -> list[Any]:
    """One cell (or tuple of cells) per tip; None where it is unknown."""
    if isinstance(column, pd.DataFrame):
        cells = [None if all(map(is_missing, row)) else tuple(row) for row in column.to_numpy().tolist()]
    else:
        cells = [None if is_missing(cell) else cell for cell in column.tolist()]
    values, conflicts = [], []
    for tip in tree.tips:
        known = [cells[row] for row in rows.get(tip, ()) if cells[row] is not None]
        if len(known) > 1 and len(set(map(as_label, known))) > 1:
            conflicts.append(f"{tip} ({' and '.join(map(str, known))})")
        values.append(known[0] if known else None)
    if conflicts:
        raise InputError(
            f"Duplicate rows disagree about {name_of(column)}: {listing(conflicts)}. Keep one row for each."
        )
    return values
