"""What one cell of a trait table means."""

import math
import numbers
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

Label = int | float | str

PADDED = re.compile(r"0\d+")
_MISSING = re.compile(
    r"(?i)\?*|[-–—\N{MINUS SIGN}]+|\.+|…|_|#?n[./]?a\.?|<na>|n[./]d\.?|nan|null|\\n|unk\.?|unknown|missing"
    r"|no[ _]?data|not[ _](available|known|recorded|determined)"
)
_UNREAD = " <unread: "
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def is_missing(value: Any) -> bool:
    return bool(_MISSING.fullmatch(value.strip())) if isinstance(value, str) else pd.isna(value) is True


def missing_marks(cells: Iterable[Any]) -> set[str]:
    """The texts that mean "unknown" in this column. "-" is a state beside "+", and "ND" a mark only among numbers."""
    distinct = set(cells)
    texts = {cell for cell in distinct if isinstance(cell, str)}
    marks = set(filter(is_missing, texts))
    if "+" in texts:
        marks -= {"-", "–", "\N{MINUS SIGN}"}
    words = {text for text in texts - marks if not re.match(r"\W*\d", text)}
    return marks | words if {word.lower() for word in words} == {"nd"} else marks


def unread(text: str, reason: str) -> str:
    """A cell that has no safe reading. It stops a model that uses it, and leaves the rest of the table usable."""
    return f"{text}{_UNREAD}{reason}>"


def why_unread(cell: Any) -> tuple[str, str] | None:
    """The text and the reason that `unread` was given."""
    if not isinstance(cell, str) or _UNREAD not in cell:
        return None
    text, _, reason = cell.partition(_UNREAD)
    return text, reason[:-1]


def as_number(value: Any) -> float | None:
    """The cell's finite number, if it holds one."""
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        value = float(text) if _NUMBER.fullmatch(text) else None
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else None


def tidy(text: Any) -> str:
    """Without stray spaces, and with accents in one Unicode form."""
    return unicodedata.normalize("NFC", " ".join(str(text).replace("\N{ZERO WIDTH SPACE}", "").split()))


def loose_name(name: Any) -> str:
    return tidy(name).replace(" ", "_")


def as_label(value: Any) -> Label:
    """One spelling per state: 1, 1.0 and "1" are the same, as are True and "TRUE". "01" is a code of its own."""
    if isinstance(value, bool | np.bool_) or str(value).strip().upper() in ("TRUE", "FALSE"):
        return str(value).strip().upper()
    if (number := as_number(value)) is None or PADDED.fullmatch(str(value).strip()):
        return tidy(value)
    return int(number) if number.is_integer() else number
