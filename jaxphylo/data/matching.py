"""Pair a table's rows with a tree's tips, by name and never by position."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd

from jaxphylo.data.cells import as_label, is_missing, loose_name, missing_marks, why_unread
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, listing

Column: TypeAlias = pd.Series | pd.DataFrame

# What read_traits leaves in a table's `attrs`, which pandas hands on to its columns.
MARKS = "missing_marks"  # column -> mark -> the species that had it, one to a line
HEADING = "species_heading"


def as_column(values: Any, role: str) -> Column:
    if isinstance(values, Mapping):
        values = pd.Series(values, dtype=object)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, Column) or isinstance(values.index, pd.RangeIndex):
        raise InputError(
            f"{role} must be a Series, dict or DataFrame indexed by species; data are never matched by position."
        )
    if isinstance(values, pd.Series) and values.dtype == "int32":
        values = values.mask(values == -(2**31))  # R's NA, which reticulate passes on as a number
    return values.rename(role) if isinstance(values, pd.Series) and values.name is None else values


def name_of(column: Column) -> str:
    return str(column.name if isinstance(column, pd.Series) else column.columns.name or "discrete")


def _rows_by_name(names: Sequence[str], column: Column, skip: Collection[int] = ()) -> dict[str, list[int]]:
    """Exact names first, then spaces for underscores where only one name could be meant."""
    exact, by_loose_name = set(names), defaultdict(list)
    for name in dict.fromkeys(names):
        by_loose_name[loose_name(name)].append(name)
    rows = defaultdict(list)
    for row, name in enumerate(map(str, column.index)):
        candidates = [] if row in skip else [name] if name in exact else by_loose_name.get(loose_name(name), [])
        if len(candidates) > 1:
            raise InputError(f"The row {name!r} could mean any of {listing(candidates)} in the tree. Rename it.")
        if candidates:
            rows[candidates[0]].append(row)
    return dict(rows)


def rows_by_tip(tree: Tree, column: Column) -> dict[str, list[int]]:
    return _rows_by_name(tree.tips, column)


def rows_by_name(tree: Tree, column: Column) -> dict[str, list[int]]:
    """The rows of the tips, and then of the named inner nodes."""
    rows = rows_by_tip(tree, column)
    heading = column.attrs.get(HEADING)
    if heading and (lost := [tip for tip in tree.tips if tip not in rows and loose_name(tip) == heading]):
        raise InputError(
            f"The table has no header, and the row of {lost[0]} was taken for one. Read it with header=False."
        )
    if not tree.node_names:
        return rows
    taken = {row for group in rows.values() for row in group}
    return rows | _rows_by_name([name for name in tree.node_names if name], column, taken)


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


def _cells(column: Column, states: Collection[Any]) -> list[Any]:
    """One cell (or tuple of cells) per row; None where it is unknown. A mark among `states` is a state."""
    if isinstance(column, pd.DataFrame):
        return [None if all(map(is_missing, row)) else tuple(row) for row in column.to_numpy().tolist()]
    cells = column.tolist()
    marks = {
        mark for mark in missing_marks(cell for cell in cells if isinstance(cell, str)) if mark.strip() not in states
    }
    cells = [None if (cell in marks if isinstance(cell, str) else is_missing(cell)) else cell for cell in cells]
    for mark, lines in column.attrs.get(MARKS, {}).get(column.name, {}).items():
        if mark in states:
            species = set(lines.split("\n"))
            named = zip(cells, column.index, strict=True)
            cells = [mark if cell is None and loose_name(name) in species else cell for cell, name in named]
    return cells


def known_cells(
    names: Sequence[str], column: Column, rows: dict[str, list[int]], states: Collection[Any] = ()
) -> list[list[Any]]:
    """For each name, the cells in its rows that are not missing."""
    cells = _cells(column, states)
    groups = [[cells[row] for row in rows.get(name, ()) if cells[row] is not None] for name in names]
    doubts = defaultdict(list)
    for name, group in zip(names, groups, strict=True):
        for index, cell in enumerate(group):
            for text, reason in filter(None, map(why_unread, cell if isinstance(cell, tuple) else [cell])):
                if as_label(text) in states and not isinstance(cell, tuple):
                    group[index] = text
                else:
                    doubts[reason].append(f"{name} ({text})")
    if doubts:
        causes = (f"{listing(places, 4)}: {reason}" for reason, places in doubts.items())
        raise InputError(f"Cannot read {name_of(column)} for {listing(causes, 3)}.")
    return groups


def require_agreement(
    trait: str, names: Sequence[str], cells: list[list[Any]], meanings: list[list[Any]], advice: str
) -> None:
    """All the rows of a name must mean the same."""
    conflicts = [
        f"{name} ({' and '.join(dict.fromkeys(map(str, written)))})"
        for name, written, meant in zip(names, cells, meanings, strict=True)
        if any(other != meant[0] for other in meant[1:])
    ]
    if conflicts:
        raise InputError(f"Duplicate rows disagree about {trait}: {listing(conflicts)}. {advice}")
