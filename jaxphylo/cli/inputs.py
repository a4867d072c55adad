"""The trees and columns that the command line names."""

from collections.abc import Callable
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

    data = {role: column(name) for role in ("discrete", "continuous", "second") if (name := getattr(given, role))}
    if not data:
        raise InputError("Name a trait's column with --discrete or --continuous.")
    if given.error in ("auto", "none") and "continuous" not in data:
        pass  # without a continuous trait, both mean what happens anyway
    elif given.error in _ERROR_WORDS:
        data["error"] = _ERROR_WORDS[given.error]
    elif given.error:
        data["error"] = column(given.error) if (size := as_number(given.error)) is None else size
    if given.log:
        values = data.get("continuous")
        data["continuous"] = _logs(values, tree)
        if isinstance(data.get("error"), float | pd.Series):
            data["error"] = _relative(data["error"], values, tree)
    if given.second:
        data["first"] = data.pop("discrete", None)
    return data


def _logs(values: pd.Series | None, tree: Tree) -> pd.Series:
    if values is None:
        raise InputError("--log needs --continuous.")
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
