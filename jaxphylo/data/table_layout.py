"""Find the header and the rows in a delimited file, a workbook, a NEXUS matrix or a ChromEvol file."""

import csv
import re
from collections import Counter

from jaxphylo.data.cells import as_number, is_missing, tidy, unread
from jaxphylo.data.files import FilePath, decode, is_nexus, naming, read_bytes
from jaxphylo.data.nexus_matrix import matrix_rows
from jaxphylo.data.workbooks import workbook_rows
from jaxphylo.errors import InputError

Rows = list[list[str]]
SPECIES_HEADER = re.compile(r"(?i)(species|taxon|taxa|binomial|tip|otu|scientific)([ ._]?(name|label))?s?")
_PROSE = re.compile(r"[#*]|.*:|(\S+ ){3}")  # how a footnote starts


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


def _count_rows(text: str) -> Rows:
    """ChromEvol's >name, with a count on the next line: 9, X for unknown, or 9=0.7_10=0.3."""
    rows = [["species", "count"]]
    for record in re.split(r"(?m)^\s*>", text)[1:]:
        name, _, count = (part.strip() for part in record.partition("\n"))
        if not re.fullmatch(r"[\d.=_&]+", count) and count.upper() != "X" and not is_missing(count):
            raise InputError(f"Expected one count or X below >{name}, not {count[:30]!r}.")
        rows.append([name, "" if count.upper() == "X" else re.sub(r"=1(\.0*)?$", "", count).replace("_", "&")])
    return rows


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
        names_follow = any(map(SPECIES_HEADER.fullmatch, rows[index + 1]))
        if any(map(SPECIES_HEADER.fullmatch, row)) and filled > 1 and width - 1 <= len(row) and not names_follow:
            return index
        spans = len(row) == width and (filled > width / 2 or not row[0])
        above_data = width - 1 <= len(row) <= width and _looks_like_data(rows, index + 1)
        if (spans or above_data) and not names_follow and not row[0].startswith("# "):
            return index
    return 0


def _fitted(number: int, row: list[str], header: list[str], delimiter: str) -> list[str]:
    """The row at the header's width. Where cells are lacking, there is no telling which."""
    named = max((column + 1 for column, name in enumerate(header) if name), default=0)
    short = len(row) < named and any(row[1:])
    if (short or any(row[len(header) :])) and _PROSE.match(row[0]):
        return [row[0], *[unread("its row", f"row {number} does not match the header")] * (len(header) - 1)]
    if short or any(row[len(header) :]):
        advice = "Leave an empty cell or NA for each missing value."
        raise InputError(
            f"Row {number} ({row[0]}) has {len(row)} cells but the header has {len(header)}. "
            + (advice if short else "Look for a delimiter or decimal comma inside a cell.")
        )
    return (row + [""] * len(header))[: len(header)]


def _header_and_rows(raw: Rows, delimiter: str) -> tuple[list[str], Rows]:
    numbered = [(number, list(map(tidy, row))) for number, row in enumerate(raw, 1) if "".join(row).strip()]
    rows = [row for _, row in numbered]
    width, count = _usual_width(rows)
    if len(rows) < 2 or not count:
        raise InputError("There is no table with a header, species names and a trait in it.")
    start = _header_index(rows, width)
    header = rows[start]
    if len(header) == width - 1 and any(row[width - 1 :] > [""] for row in rows[start + 1 :]):
        surplus_cell = SPECIES_HEADER.fullmatch(header[0]) and as_number("".join(rows[start + 1][1:2])) is not None
        if not surplus_cell:
            header = ["", *header]  # R's write.table leaves the row names without a heading
    return header, [_fitted(number, row, header, delimiter) for number, row in numbered[start + 1 :]]


def read_cells(path: FilePath, sheet: str | None) -> tuple[list[str], Rows, str]:
    """The header, the rows at its width, and the delimiter (empty for a workbook, "nexus" for a matrix)."""
    content = read_bytes(path)
    with naming(path):
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return *_header_and_rows(workbook_rows(content, sheet), ""), ""
        text = decode(content)
        if is_nexus(text):
            header, *rows = (list(map(tidy, row)) for row in matrix_rows(text))
            return header, rows, "nexus"
        if re.match(r"\s*>", text):
            return *_header_and_rows(_count_rows(text), ""), ""
        try:
            raw = _split(text, delimiter := _delimiter(text))
        except csv.Error as error:
            raise InputError(f"Cannot read it as a table: {error}. Look for an unclosed quote.") from None
        return *_header_and_rows(raw, delimiter), delimiter
