"""The trees and columns that the command line names."""

import re
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

import jaxphylo as jp
from jaxphylo.data.cells import as_number, loose_name, tidy
from jaxphylo.data.matching import rows_by_name, rows_by_tip
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, listing

_ERROR_WORDS = {"auto": "auto", "estimate": "estimate", "none": None}


def trees(given: Any) -> list[Tree]:
    if given.tree_index is None and getattr(given, "all_trees", False):
        return jp.read_trees(given.tree, rooted=given.rooted)
    return [jp.read_tree(given.tree, given.tree_index, rooted=given.rooted)]


def columns(given: Any, tree: Tree) -> dict[str, Any]:
    """The model's data arguments. With several tables, 2:name means that column of the second."""
    options = {name: getattr(given, name) for name in ("species", "sheet", "decimal", "header")}
    tables = [jp.read_traits(path, tree=tree, missing=given.missing or None, **options) for path in given.traits]

    def named(name: str, spelling: Callable[[str], str]) -> list[pd.Series]:
        return [
            table[heading]
            for place, table in enumerate(tables, 1)
            for heading in table
            if spelling(tidy(name)) in (spelling(heading), spelling(f"{place}:{heading}"))
        ]

    def column(name: str) -> pd.Series:
        found = named(name, str) or named(name, str.casefold)
        if len(found) > 1:
            raise InputError(
                f"Several columns could be {name}. Match its case, and write 1:{name} for the first table's, and so on."
            )
        if not found:
            raise InputError(
                f"There is no column {name!r}. The columns are {listing((c for table in tables for c in table), 30)}."
            )
        return found[0]

    def error_choice(text: str) -> Any:
        if text in _ERROR_WORDS:
            return _ERROR_WORDS[text]
        return column(text) if (size := as_number(text)) is None else size

    def predictor(name: str, error: Any) -> tuple[pd.Series, Any]:
        inside = None if named(name, str.casefold) else re.fullmatch(r"log\((.+)\)", name)
        values = column(inside[1] if inside else name)
        if not (inside or given.log):
            return values, error
        return _logs(values, tree), _relative(error, values, tree) if isinstance(error, float | pd.Series) else error

    data = {role: column(name) for role in ("discrete", "second") if (name := getattr(given, role))}
    if not (data or given.continuous):
        raise InputError("Name a trait's column with --discrete or --continuous.")
    if given.log and not given.continuous:
        raise InputError("--log needs --continuous.")
    choices = [error_choice(text) for text in given.error] or ["auto"]
    if len(choices) not in (1, len(given.continuous)):
        raise InputError("Give --error once, or once for each --continuous.")
    if given.continuous:
        values, errors = zip(*map(predictor, given.continuous, cycle(choices)), strict=True)
        data["continuous"] = _side_by_side(values)
        if given.error:
            by_name = {one.name: error for one, error in zip(values, errors, strict=True)}
            data["error"] = by_name if len(values) > 1 else errors[0]
    elif set(given.error) - {"auto", "none"}:  # without a continuous trait, these two mean what happens anyway
        data["error"] = choices[0]
    if given.second:
        data["first"] = data.pop("discrete", None)
    return data


def _side_by_side(values: Sequence[pd.Series]) -> pd.Series | pd.DataFrame:
    """Columns of different tables keep their own rows, which are matched to the tips like any others."""
    if len(values) == 1:
        return values[0]
    if len({one.name for one in values}) < len(values):
        raise InputError(f"The predictors need different names, but are {listing(one.name for one in values)}.")
    same_rows = all(one.index.equals(values[0].index) for one in values)
    return pd.concat([one.to_frame() for one in values], axis=int(same_rows))


def _logs(values: pd.Series, tree: Tree) -> pd.Series:
    numbers = values.map(as_number).astype(float)
    used = numbers.iloc[[row for rows in rows_by_name(tree, values).values() for row in rows]]
    if len(wrong := used[used <= 0]):
        rows = listing(f"{name} ({value:g})" for name, value in wrong.items())
        raise InputError(f"--log needs values above 0, but {values.name} has {rows}. Correct them, or drop --log.")
    logs = np.log(numbers.where(numbers > 0))
    return values.astype(object).where(numbers.isna(), logs).rename(f"log({values.name})")


def _species(column: pd.Series, tree: Tree) -> list[str]:
    """One spelling of each row's species. Rows without a tip count too, since a sample's other trees may have it."""
    names = list(map(loose_name, column.index))
    for tip, rows in rows_by_tip(tree, column).items():
        for row in rows:
            names[row] = tip
    return names


def _relative(error: float | pd.Series, values: pd.Series, tree: Tree) -> pd.Series:
    """By the delta method, the standard error of a log is the standard error over the species' mean."""
    errors = error if isinstance(error, pd.Series) else pd.Series(error, values.index, name="error")
    means = values.map(as_number).astype(float).groupby(_species(values, tree)).mean()
    numbers = errors.map(as_number).astype(float)
    return errors.astype(object).where(numbers.isna(), numbers / means.reindex(_species(errors, tree)).to_numpy())
