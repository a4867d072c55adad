"""What one cell of a trait table means."""

import math
import numbers
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

_MISSING = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def is_missing(value: Any) -> bool:
    return value.strip() in _MISSING if isinstance(value, str) else pd.isna(value) is True


def as_number(value: Any) -> float | None:
    """The cell's finite number, if it holds one."""
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        value = float(text) if _NUMBER.fullmatch(text) else None
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else None


def tidy(text: Any) -> str:
    """Without stray spaces, and with accents in one Unicode form."""
    return unicodedata.normalize("NFC", " ".join(str(text).replace("\N{ZERO WIDTH SPACE}", "").split()))


def as_label(value: Any) -> int | float | str:
    """One spelling per state: 1, 1.0 and "1" are the same, as are True and "TRUE"."""
    if isinstance(value, bool | np.bool_) or str(value).strip().upper() in ("TRUE", "FALSE"):
        return str(value).strip().upper()
    if (number := as_number(value)) is None:
        return tidy(value)
    return int(number) if number.is_integer() else number
