"""Trait tables as DataFrames indexed by species."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from jaxphylo.data.cells import as_number, is_missing
from jaxphylo.data.files import FilePath, write_text
from jaxphylo.data.matching import loose_name
from jaxphylo.data.table_layout import SPECIES_HEADER, read_cells
from jaxphylo.data.tree import as_tree
from jaxphylo.errors import InputError, listing, require_choice

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a decimal, or a thousand?
_WITH_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d*,\d+([eE][-+]?\d+)?")
_FORMULA = re.compile(r"[=+\-@]")


def unique_names(names: Sequence[str]) -> list[str]:
    """Repeats become name.1, name.2, ..., as in R and pandas."""
    unique: list[str] = []
    for name in names:
        candidate, copy = name, 0
        while candidate in unique or (copy and candidate in names):
            copy += 1
            candidate = f"{name}.{copy}"
        unique.append(candidate)
    return unique


def _species_column(columns: dict[str, list[str]], tree: Any) -> str:
    tips = set() if tree is None else set(map(loose_name, as_tree(tree).tips))

    def evidence(name: str) -> tuple[int, bool, bool, bool]:
        cells = [cell for cell in columns[name] if cell]
        distinct = len(set(cells)) / len(columns[name])
        words = sum(as_number(cell.replace(",", ".")) is None for cell in cells) > len(cells) / 2
        matched = len(tips & set(map(loose_name, cells))) if tips else 0
        named = bool(SPECIES_HEADER.fullmatch(name)) and distinct > 0.5
        return matched, named, words and distinct > 0.9, words and distinct > 0.5

    return max(columns, key=evidence)


def _uses_decimal_comma(columns: dict[str, list[str]], delimiter: str) -> bool:
    with_comma = [cell for cells in columns.values() for cell in cells if _WITH_COMMA.fullmatch(cell)]
    certain = any(not _GROUPED.fullmatch(cell) for cell in with_comma)
    return certain or (bool(with_comma) and delimiter == ";")


def _typed(cells: list[str], comma: bool, decimal: str | None) -> list[Any]:
    """Numbers if the whole column is numbers, else text. Ambiguous numbers stay text, to be refused if used."""
    values = [None if is_missing(cell) else cell for cell in cells]
    present = [cell for cell in values if cell is not None]
    if decimal:
        thousands = "," if decimal == "." else "."
        grouped = re.compile(rf"[-+]?\d{{1,3}}([{thousands}]\d{{3}})+([{decimal}]\d*)?")
        values = [cell.replace(thousands, "") if cell and grouped.fullmatch(cell) else cell for cell in values]
    elif (
        comma and all(any(mark in cell for cell in present) for mark in ".,") and any(map(_GROUPED.fullmatch, present))
    ):
        return values  # with both marks in one column, 1.234 and 1,234 could each be a thousand
    if comma:
        values = [cell.replace(",", ".") if cell and _WITH_COMMA.fullmatch(cell) else cell for cell in values]
    numbers = [as_number(cell) for cell in values]
    if sum(number is not None for number in numbers) < len(present):
        return values
    whole = all(number is not None and number.is_integer() and abs(number) < 2**53 for number in numbers)
    return [int(number or 0) for number in numbers] if whole else numbers


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def read_traits(
    path: FilePath,
    *,
    species: str | None = None,
    tree: Any = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read delimited text, an .xlsx workbook or a NEXUS matrix.

    The species column is the one named by `species`; otherwise the one that best matches `tree`, has a
    heading such as "species", or holds distinct names. `decimal` ("." or ",") settles numbers like 1,234.
    """
    header, rows, delimiter = read_cells(path, sheet)
    names = unique_names([_unguarded(name) or "unnamed" for name in header])
    columns = {name: [_unguarded(row[index]) for row in rows] for index, name in enumerate(names)}
    if species is not None and species not in columns:
        raise InputError(f"{path} has no column {species!r}. Its columns are {listing(columns, 30)}.")
    index = columns.pop(species or _species_column(columns, tree))
    if decimal is not None:
        require_choice("decimal", decimal, ".,")
    comma = decimal == "," if decimal else _uses_decimal_comma(columns, delimiter)
    typed = {
        name: _typed(cells, comma, decimal)
        for name, cells in columns.items()
        if any(cells) or not name.startswith("unnamed")
    }
    return pd.DataFrame(typed, index=pd.Index(index, name="species"))


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def guarded(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell.lstrip()) else cell

    safe = table.astype(object).map(guarded).rename(index=guarded, columns=guarded)
    write_text(path, safe.to_csv(lineterminator="\n"))
