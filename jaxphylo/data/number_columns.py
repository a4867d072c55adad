"""The numbers in one column of text: its decimal mark, its thousands separators and its codes for "unknown"."""

import re
from collections.abc import Iterable
from typing import Any

from jaxphylo.data.cells import PADDED, as_number, unread

EITHER_MARK = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a decimal, or a thousand?
_GROUPED = {
    mark: re.compile(rf"[-+\N{{MINUS SIGN}}]?[1-9]\d{{0,2}}([{other} '’])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_LIST = re.compile(r"\d+(,\d+)+")
_NINES = re.compile(r"-9|-?99+(\.9+)?")
_FAR = 10  # a measurement is hardly ever this many times the others' range away from them all
_NAME_THE_MARK = 'Name the decimal mark with decimal="." or "," (--decimal)'


def _number(cell: str, mark: str) -> float | None:
    """The cell's value if `mark` is the decimal mark."""
    if grouped := _GROUPED[mark].fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    elif mark == "," and "." in cell:
        return None
    return as_number(cell.replace(mark, "."))


def _marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks without which some cell would be no number."""
    readable = ([mark for mark in ".," if _number(cell, mark) is not None] for cell in cells if not cell.isdecimal())
    return {marks[0] for marks in readable if len(marks) == 1}


def _are_lists(cells: list[str]) -> bool:
    """Whether the commas could part states, as "0,1" does among 0, 1 and 2."""
    whole = [int(cell) for cell in cells if cell.isdecimal()]
    alone = set(whole)
    with_comma = {cell for cell in cells if "," in cell}
    if not with_comma or not all(_LIST.fullmatch(cell) and _number(cell, ".") is None for cell in with_comma):
        return False
    lists = [[int(part) for part in cell.split(",")] for cell in with_comma]
    return all(
        len(set(parts)) == len(parts)
        and (alone >= set(parts) or (len(alone) < len(whole) and parts == sorted(parts) and alone & set(parts)))
        for parts in lists
    )


def shows_decimal_comma(cells: list[str]) -> bool:
    return "," in _marks_shown(cell for cell in cells if "," in cell) and not _are_lists(cells)


def _points_may_group(cells: set[str]) -> bool:
    """No way of printing decimals gives 850 beside 1.340, and few columns have 850 beside nothing but 1.234."""
    whole = [cell for cell in cells if cell.isdecimal()]
    return bool(whole) and (
        any(len(cell) == 3 for cell in whole) or any(EITHER_MARK.fullmatch(cell) and cell[-1] == "0" for cell in cells)
    )


def missing_codes(values: Iterable[float]) -> set[float]:
    """Values such as -999 that stand apart from all the others."""
    distinct = set(values)
    nines = {value for value in distinct if _NINES.fullmatch(f"{value:.15g}")}
    if not nines or len(others := distinct - nines) < 2:
        return set()
    low, high = min(others), max(others)
    reach = high - low
    return {
        value
        for value in nines
        if not low - _FAR * reach <= value <= high + _FAR * reach
        or (value <= -99 and (low >= 0 or value < low - reach))
    }


def _readings(cells: list[str], decimal: str | None, delimiter: str, commas_elsewhere: bool) -> dict[str, Any]:
    """The number in each distinct cell that holds one, or why it cannot be told."""
    distinct = set(cells)
    if decimal != "," and _are_lists(cells):
        lists = () if decimal or delimiter == "," else (cell for cell in distinct if "," in cell)
        reason = f"the comma could mark decimals or part two states. {_NAME_THE_MARK}"
        return {cell: unread(cell, reason) for cell in lists}
    # A workbook's own numbers arrive with points, whichever mark was typed.
    marks = {decimal} if decimal else _marks_shown(cell for cell in distinct if delimiter or "," in cell)
    if not marks and not any("," in cell and EITHER_MARK.fullmatch(cell) for cell in distinct):
        doubtful = delimiter == ";" or commas_elsewhere or _points_may_group(distinct)
        marks = set() if doubtful else {"."}
    readings: dict[str, Any] = {}
    for cell in distinct:
        if not EITHER_MARK.fullmatch(cell):
            readings[cell] = _number(cell, ",") if (number := _number(cell, ".")) is None else number
        elif len(marks) == 1:
            readings[cell] = _number(cell, *marks)
        else:
            readings[cell] = unread(cell, f"this could be a decimal or have a thousands separator. {_NAME_THE_MARK}")
    return {cell: reading for cell, reading in readings.items() if reading is not None}


def typed(
    cells: list[str | None], decimal: str | None, delimiter: str, commas_elsewhere: bool, doubt_codes: bool
) -> list[Any]:
    """Numbers if the whole column is numbers, else text. What is ambiguous is marked, to be refused if used.

    Only the column's own cells decide its decimal mark; `commas_elsewhere` is no more than a reason to ask.
    """
    present = [cell for cell in cells if cell is not None]
    readings = _readings(present, decimal, delimiter, commas_elsewhere)
    if doubt_codes and (codes := missing_codes(value for value in readings.values() if isinstance(value, float))):
        for cell in [cell for cell, value in readings.items() if value in codes]:
            readings[cell] = unread(
                cell,
                f"this looks like a code for a missing value. If it is, give missing=[{readings[cell]:.15g}] "
                f'(--missing={readings[cell]:.15g}); if not, missing=[] (--missing "")',
            )
    numbers = [readings.get(cell or "") for cell in cells]
    is_code = any(map(PADDED.fullmatch, present)) and all(map(str.isdecimal, present))
    if is_code or sum(isinstance(number, float) for number in numbers) < len(present):
        return [
            cell if number is None or number == as_number(cell) else str(number)
            for cell, number in zip(cells, numbers, strict=True)
        ]
    whole = all(number is not None and number.is_integer() and abs(number) < 2**53 for number in numbers)
    return [int(number or 0) for number in numbers] if whole else numbers
