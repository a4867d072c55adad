"""A sheet of an .xlsx workbook as rows of text."""

import datetime
import io
import warnings
from itertools import zip_longest
from typing import Any

from jaxphylo.data.cells import is_missing, unread
from jaxphylo.data.number_columns import EITHER_MARK
from jaxphylo.errors import InputError


def _text(stored: Any, written: Any, sheet: str) -> str:
    """One cell, from its stored value and from what was typed into it."""
    value = stored.value
    # A formula whose result is empty text has the type "str".
    if value is None and written.data_type == "f" and stored.data_type != "str":
        reason = "is a formula with no stored value. Open the workbook in a spreadsheet and save it"
    elif stored.data_type == "e" and not is_missing(value):
        reason = "is an error. Correct it, or write NA"
    elif isinstance(value, datetime.date):
        reason = "is a date, which spreadsheets make of entries like 1/2. Enter it as text"
    elif isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" if EITHER_MARK.fullmatch(text) else text  # a stored 1.234 is never a thousand
    else:
        return "" if value is None else str(value)
    return unread(str(value or "empty"), f"cell {written.coordinate} of the sheet {sheet} {reason}")


def _sheets(content: bytes) -> dict[str, list[list[str]]]:
    import openpyxl  # slow to import; pandas would turn error cells and unstored formulas into blanks

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
        books = [openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=only) for only in (True, False)]
        sheets = {}
        for stored, written in zip(*(book.worksheets for book in books), strict=True):
            stored.reset_dimensions()  # some programs record a wrong size
            written.reset_dimensions()
            rows = [
                [_text(*cell, stored.title) for cell in zip(*row, strict=True)]
                for row in zip(stored.rows, written.rows, strict=True)
            ]
            columns = [column for column in zip_longest(*rows, fillvalue="") if any(column)]
            sheets[stored.title] = [list(row) for row in zip(*columns, strict=True)]
    return sheets


def workbook_rows(content: bytes, sheet: str | None) -> list[list[str]]:
    try:
        sheets = _sheets(content)
    except Exception as error:  # the zip, XML and workbook layers each have their own errors
        raise InputError(f"Cannot read it as an .xlsx workbook ({error}). Save it as .xlsx or CSV.") from None
    tables = {name: rows for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1}
    if not tables:
        raise InputError("None of its sheets holds a table.")
    if sheet is None and len(tables) == 1:
        sheet = next(iter(tables))
    if sheet is None or sheet not in tables:
        raise InputError(f"It has tables on the sheets {list(tables)}. Name one with sheet= (--sheet).")
    return tables[sheet]
