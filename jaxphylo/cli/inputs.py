"""The trees and columns that the command line names."""

from typing import Any

import numpy as np
import pandas as pd

import jaxphylo as jp
from jaxphylo.cli.arguments import number
from jaxphylo.data.cells import as_number, tidy
from jaxphylo.data.matching import rows_by_tip
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, listing, require_count


def trees(given: Any) -> list[Tree]:
    sample = jp.read_trees(given.tree)
    if given.tree_index is not None:
        return [sample[require_count("--tree-index", given.tree_index, 0, len(sample) - 1)]]
    if len(sample) > 1 and not getattr(given, "all_trees", False):
        raise InputError(f"{given.tree} holds {len(sample)} trees. Choose --tree-index N, or fit --all-trees.")
    return sample


def columns(given: Any, tree: Tree) -> dict[str, Any]:
    """The model's data arguments. With several tables, 2:name means that column of the second."""
    tables = [
        jp.read_traits(path, species=given.species, tree=tree, sheet=given.sheet, decimal=given.decimal)
        for path in given.traits
    ]

    def column(name: str) -> pd.Series:
        found = [
            table[heading]
            for place, table in enumerate(tables, 1)
            for heading in table
            if tidy(name) in (heading, f"{place}:{heading}")
        ]
        if len(found) > 1:
            raise InputError(f"Several tables have a column {name}. Write 1:{name} for the first table's, and so on.")
        if not found:
            raise InputError(
                f"There is no column {name!r}. The columns are {listing((c for table in tables for c in table), 30)}."
            )
        return found[0]

    data = {role: column(name) for role in ("discrete", "continuous", "second") if (name := getattr(given, role))}
    if not data:
        raise InputError("Name a trait's column with --discrete or --continuous.")
    if given.log:
        data["continuous"] = _logs(data.get("continuous"), tree)
    if given.error:
        plain = given.error == "estimate" or as_number(given.error) is not None
        data["error"] = (
            column(given.error) if not plain else given.error if given.error == "estimate" else number(given.error)
        )
    if given.second:
        data["first"] = data.pop("discrete", None)
    return data


def _logs(values: pd.Series | None, tree: Tree) -> pd.Series:
    if values is None:
        raise InputError("--log needs --continuous.")
    numbers = values.map(as_number).astype(float)
    used = numbers.iloc[[row for rows in rows_by_tip(tree, values).values() for row in rows]]
    if len(wrong := used[used <= 0]):
        rows = listing(f"{name} ({value:g})" for name, value in wrong.items())
        raise InputError(f"--log needs values above 0, but {values.name} has {rows}. Correct them, or drop --log.")
    logs = np.log(numbers.where(numbers > 0))
    return values.astype(object).where(numbers.isna(), logs).rename(f"log({values.name})")
