"""Trait tables as DataFrames indexed by species."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from jaxphylo.data.cells import as_number, is_missing, loose_name, missing_marks, tidy, unread
from jaxphylo.data.files import FilePath, write_text
from jaxphylo.data.matching import HEADING, MARKS
from jaxphylo.data.number_columns import shows_decimal_comma, typed
from jaxphylo.data.table_layout import SPECIES_HEADER, read_cells
from jaxphylo.data.tree import as_tree
from jaxphylo.errors import InputError, listing, require_choice

_NAMES_HEADING = re.compile(r"(?i)name|label|species|taxon|^(id|spp?\.?|x|tips?|taxa|otus?)$")
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|#+)")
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


def _species_column(columns: dict[str, list[str]], tips: set[str]) -> str:
    def evidence(name: str) -> tuple[int, bool, bool, bool, bool]:
        cells = [cell for cell in columns[name] if cell]
        distinct = len(set(cells)) / len(columns[name])
        words = sum(as_number(cell.replace(",", ".")) is None for cell in cells) > len(cells) / 2
        matched = len(tips & set(map(loose_name, cells))) if tips else 0
        named = bool(SPECIES_HEADER.fullmatch(name)) and distinct > 0.5
        # With a row per specimen the names repeat; "taxon" alone could then head a column of families.
        repeated = bool(SPECIES_HEADER.fullmatch(name)) and name.lower() not in ("taxon", "taxa")
        row_names = name == "unnamed" and words and distinct == 1
        return matched, named, repeated or row_names, words and distinct > 0.9, words and distinct > 0.5

    return max(columns, key=evidence)


def _holds_values(first: list[str], rows: list[list[str]]) -> bool:
    """Whether the first row has a number or a mark above every column of numbers, and no heading for the names."""
    if not first[0] or any(map(_NAMES_HEADING.search, first)) or any(map(SPECIES_HEADER.fullmatch, first)):
        return False

    def is_value(cell: str) -> bool:
        return is_missing(cell) or as_number(cell.replace(",", ".")) is not None

    columns = zip(first, zip(*rows, strict=True), strict=True)
    above_numbers = [top for top, cells in columns if any(cells) and all(map(is_value, cells))]
    return any(above_numbers) and all(map(is_value, above_numbers))


def _columns(names: Sequence[str], rows: list[list[str]]) -> dict[str, list[str]]:
    unique = unique_names([_unguarded(name) or "unnamed" for name in names])
    return {name: [_unguarded(row[index]) for row in rows] for index, name in enumerate(unique)}


def _without_marks(cells: list[str], index: list[str], extra: list[str]) -> tuple[list[str | None], dict[str, str]]:
    """The cells with None for "unknown", and the species under each mark, since `states=` may make it a state."""
    words, numbers = {mark.lower() for mark in extra}, set(map(as_number, extra)) - {None}
    marks = missing_marks(cells)
    if extra:
        marks |= {cell for cell in set(cells) if cell.lower() in words or as_number(cell.replace(",", ".")) in numbers}
    species = defaultdict(list)
    values: list[str | None] = []
    for name, cell in zip(index, cells, strict=True):
        if cell and cell in marks:
            species[cell].append(loose_name(name))
        if cell not in marks and _SPREADSHEET_ERROR.fullmatch(cell):
            cell = unread(cell, "this is a spreadsheet's error. Correct it, or write NA")
        values.append(None if cell in marks else cell)
    # One text per mark, because pandas copies attrs deeply at every step.
    return values, {mark: "\n".join(names) for mark, names in species.items()}


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def read_traits(
    path: FilePath,
    *,
    species: str | None = None,
    tree: Any = None,
    sheet: str | None = None,
    decimal: str | None = None,
    missing: Iterable[Any] | str | float | None = None,
    header: bool | None = None,
) -> pd.DataFrame:
    """Read delimited text, an .xlsx workbook, a NEXUS matrix or ChromEvol's counts.

    Args:
        path: the file.
        species: the column of names; otherwise the one that best matches `tree`, has a heading such as "species", or
            holds distinct names.
        tree: helps to find that column.
        sheet: of a workbook.
        decimal: "." or ",", which settles numbers like 1,234.
        missing: further marks for a missing value; an empty list says that numbers like -999 are real.
        header: whether the first row names the columns. With False, they are species, char1, char2, and so on.
    """
    if decimal is not None:
        require_choice("decimal", decimal, ".,")
    given = [missing] if isinstance(missing, str | int | float) else [] if missing is None else missing
    extra = [text for mark in given if (text := tidy(mark))]
    tips = set() if tree is None else set(map(loose_name, as_tree(tree).tips))
    first, rows, delimiter = read_cells(path, sheet)
    columns = _columns(first, rows)
    heading = species if species in columns else _species_column(columns, tips)
    place = list(columns).index(heading)
    if header is None and loose_name(first[place]) in tips and not SPECIES_HEADER.fullmatch(heading):
        header = False
    if header is None and _holds_values(first, rows):
        raise InputError(
            f"{path} seems to have no header: it starts with {listing(first, 4)}. Read it with header=False "
            "(--no-header), which names the traits char1, char2, ..., or else with header=True (--header)."
        )
    if header is False:
        names = [f"char{number}" for number in range(1, len(first))]
        names.insert(place, heading := "species")
        columns = _columns(names, [first, *rows])
    if species is not None and species not in columns:
        raise InputError(f"{path} has no column {species!r}. Its columns are {listing(columns, 30)}.")
    index = columns.pop(species or heading)
    commas = delimiter != "," and any(map(shows_decimal_comma, columns.values()))
    values, marks = {}, {}
    for name, cells in columns.items():
        if any(cells) or not name.startswith("unnamed"):
            known, marks[name] = _without_marks(cells, index, extra)
            mark = "." if delimiter == "nexus" else decimal
            values[name] = typed(known, mark, delimiter, commas, doubt_codes=missing is None or bool(extra))
    table = pd.DataFrame(values, index=pd.Index(index, name="species"))
    table.attrs = {MARKS: marks, HEADING: None if header else loose_name(heading)}
    return table


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Args:
        table: a DataFrame; its index is the first column.
        path: the file.
    """

    def guarded(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell.lstrip()) else cell

    safe = table.astype(object).map(guarded).rename(index=guarded, columns=guarded)
    write_text(path, safe.to_csv(lineterminator="\n"))
