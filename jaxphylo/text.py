"""Paragraphs and tables for a terminal."""

import textwrap
from collections.abc import Iterable
from typing import Any

_WIDTH = 100


def paragraphs(texts: Iterable[str], bullet: str = "") -> list[str]:
    return [textwrap.fill(text, _WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet)) for text in texts]


def table_text(table: Any, numbers: str = "{:.5g}", missing: str = "-") -> str:
    return table.to_string(float_format=numbers.format, na_rep=missing)
