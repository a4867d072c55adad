"""Find the header and the rows in a delimited file, a workbook or a NEXUS matrix."""

import csv
import io
import re
from collections import Counter

import dendropy
import pandas as pd
from dendropy.datamodel.charstatemodel import StateIdentity

from jaxphylo.data.cells import as_number, is_missing, tidy
from jaxphylo.data.files import FilePath, decode, is_nexus, read_bytes
from jaxphylo.data.tree_files import parsing
from jaxphylo.errors import InputError

Rows = list[list[str]]
SPECIES_HEADER = re.compile(r"(?i)(species|taxon|taxa|binomial|tip|otu|scientific)([ ._]?(name|label))?s?")


def _split(text: str, delimiter: str) -> Rows:
    lines = (line.strip(" ") if delimiter == " " else line for line in text.split("\n"))
    return list(csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True))


def _usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _delimiter(text: str) -> str:
    """The one that gives most rows the same width. Ties go to those that are rarer inside cells."""
    sample = text[:50_000]
    agreeing = {delimiter: _usual_width(_split(sample, delimiter))[1] for delimiter in "\t;,| "}
    agreeing[" "] //= 2
    return max(agreeing, key=agreeing.__getitem__)


def _workbook_rows(content: bytes, path: FilePath, sheet: str | None) -> Rows:
    try:
        sheets = pd.read_excel(io.BytesIO(content), sheet_name=None, header=None, dtype=object, na_filter=False)
    except Exception as error:  # the zip, XML and workbook layers each have their own errors
        raise InputError(f"Cannot read {path} as an .xlsx workbook ({error}). Save it as .xlsx or CSV.") from None
    tables = {name: table for name, table in sheets.items() if min(table.shape) > 1}
    if sheet is None and len(tables) == 1:
        sheet = next(iter(tables))
    if sheet not in tables:
        raise InputError(f"{path} has tables on the sheets {list(tables)}. Name one with sheet= (--sheet).")
    return tables[sheet].map(str).to_numpy().tolist()


def _nexus_rows(text: str, path: FilePath) -> Rows:
    with parsing(path, text) as options:
        matrices = dendropy.DataSet.get(data=text, schema="nexus", exclude_trees=True, **options).char_matrices
    if not matrices:
        raise InputError(f"{path} holds no character matrix.")

    def cell(value: object) -> str:
        if not isinstance(value, StateIdentity):
            return str(value)
        return "" if value.symbol in ("?", "-") else "&".join(sorted(value.fundamental_symbols))

    frames = [pd.DataFrame({taxon.label: list(map(cell, row)) for taxon, row in m.items()}).T for m in matrices]
    table = pd.concat(frames, axis=1).fillna("").reset_index()
    return [
        ["species", *(f"char{number}" for number in range(1, table.shape[1]))],
        *table.to_numpy().tolist(),
    ]


def _looks_like_data(rows: Rows, index: int) -> bool:
    for column, cell in list(enumerate(rows[index]))[1:]:
        recurs = any(row[column : column + 1] == [cell] for row in rows[index + 1 : index + 200])
        if cell and (as_number(cell) is not None or is_missing(cell) or recurs):
            return True
    return False


def _header_index(rows: Rows, width: int) -> int:
    """Skip titles: rows that start with text but do not span the table."""
    for index, row in enumerate(rows[:-1]):
        filled = sum(map(bool, row))
        if any(map(SPECIES_HEADER.fullmatch, row)) and filled > 1 and width - 1 <= len(row) <= width:
            return index
        names_follow = any(map(SPECIES_HEADER.fullmatch, rows[index + 1]))
        spans = len(row) == width and (filled > width / 2 or not row[0])
        above_data = width - 1 <= len(row) <= width and _looks_like_data(rows, index + 1)
        if (spans or above_data) and not names_follow and not row[0].startswith("# "):
            return index
    return 0


def read_cells(path: FilePath, sheet: str | None) -> tuple[list[str], Rows, str]:
    """The header, the rows padded to its width, and the delimiter (empty where there is none)."""
    content, delimiter = read_bytes(path), ""
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raw = _workbook_rows(content, path, sheet)
    elif is_nexus(text := decode(content)):
        raw = _nexus_rows(text, path)
    else:
        try:
            raw = _split(text, delimiter := _delimiter(text))
        except csv.Error as error:
            raise InputError(f"Cannot read {path} as a table: {error}. Look for an unclosed quote.") from None
    numbered = [(number, list(map(tidy, row))) for number, row in enumerate(raw, 1) if "".join(row).strip()]
    rows = [row for _, row in numbered]
    width, count = _usual_width(rows)
    if len(rows) < 2 or not count:
        raise InputError(f"{path} holds no table with a header, species names and a trait.")
    start = _header_index(rows, width)
    header = rows[start]
    if len(header) == width - 1 and any(row[width - 1 :] > [""] for row in rows[start + 1 :]):
        if SPECIES_HEADER.fullmatch(header[0]) and as_number(rows[start + 1][1]) is not None:
            width -= 1  # a surplus cell, not row names: refused below
        else:
            header = ["", *header]  # R's write.table leaves the row names without a heading
    for number, row in numbered[start + 1 :]:
        if any(row[len(header) :]) or (delimiter == " " and len(row) < len(header)):
            raise InputError(
                f"{path}, row {number} ({row[0]}) has {len(row)} cells but the header has {len(header)}. "
                "Look for a delimiter or decimal comma inside a cell."
            )
    return header, [(row + [""] * len(header))[: len(header)] for row in rows[start + 1 :]], delimiter
