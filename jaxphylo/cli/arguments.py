"""Turn the command line's text into trees, columns and models."""

import csv
import inspect
import runpy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxphylo as jp
from jaxphylo.data.cells import as_number, tidy
from jaxphylo.data.matching import rows_by_tip
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, listing, require_count

_CLASSES = {
    "mk": "Mk",
    "pagel": "Pagel",
    "threshold": "Threshold",
    "multi-bm": "MultiBM",
    "multi-ou": "MultiOU",
    "bounded-bm": "BoundedBM",
    "fpk": "FPK",
}


def number(text: str) -> float:
    if (value := as_number(text)) is None:
        raise InputError(f"Expected a number, not {text!r}.")
    return value


def assignments(texts: Iterable[str], convert: Callable[[str], Any] = number) -> dict[str, Any]:
    parts = [text.rpartition("=") for text in texts]
    if wrong := ["".join(part) for part in parts if not part[0]]:
        raise InputError(f"Expected NAME=VALUE, not {listing(wrong)}.")
    return {name.strip(): convert(value) for name, _, value in parts}


def rate(text: str) -> Any:
    """A rate function's name, or the function that FILE.py:FUNCTION names."""
    path, _, name = text.rpartition(":")
    if not path:
        return text
    if not callable(function := runpy.run_path(path).get(name)):
        raise InputError(f"{path} defines no function {name}.")
    return function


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


def settings(given: Any) -> dict[str, Any]:
    """The model's keywords that were given."""
    names = "root levs scheme device states unmatched degree rates classes dependent limits"
    chosen = {name: value for name in names.split() if (value := getattr(given, name, None)) is not None}
    if "states" in chosen:
        chosen["states"] = next(csv.reader([chosen["states"]], skipinitialspace=True))
    if "=" in chosen.get("root", ""):
        chosen["root"] = assignments(chosen["root"].split(","))
    if "degree" in chosen:
        degrees = [int(part) if part.strip().isdigit() else part for part in chosen["degree"].split(",")]
        chosen["degree"] = degrees if len(degrees) > 1 else degrees[0]
    return chosen


def require_applicable(kind: Any, keywords: Iterable[str]) -> None:
    if extra := [name for name in keywords if name not in inspect.signature(kind).parameters]:
        flags = listing("--" + {"first": "second"}.get(name, name) for name in extra)
        raise InputError(f"{flags} does not apply to {kind.__name__}.")


def model(given: Any, tree: Tree, data: dict[str, Any], continuous: bool) -> Any:
    name = given.model or (
        "pagel" if "second" in data else "sigmoid" if continuous else "polynomial" if given.degree else "mk"
    )
    keywords = data | settings(given)
    if name not in _CLASSES:
        shapes = [rate(part) for part in name.split(",")]
        keywords["rate"] = shapes if len(shapes) > 1 else shapes[0]
    kind = getattr(jp, _CLASSES.get(name, "ContinuousMk" if continuous else "OrderedMk"))
    require_applicable(kind, keywords)
    return kind(tree, **keywords)


def check_outputs(inputs: Iterable[str | None], outputs: Iterable[str | Path | None]) -> None:
    """Before any work: each output has a folder, and is neither an input nor another output."""
    taken = [Path(path).expanduser().resolve() for path in inputs if path]
    for path in (Path(path).expanduser().resolve() for path in outputs if path):
        if any(path == other or (path.exists() and other.exists() and path.samefile(other)) for other in taken):
            raise InputError(f"{path} is already an input or another output. Choose another name.")
        if not path.parent.is_dir():
            raise InputError(f"The folder {path.parent} does not exist.")
        taken.append(path)
