"""Turn the command line's text into numbers, settings and models."""

import csv
import inspect
import runpy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jaxphylo as jp
from jaxphylo.data.cells import as_number
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, listing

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
