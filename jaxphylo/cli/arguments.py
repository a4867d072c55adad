"""Turn the command line's text into numbers, settings and models."""

import csv
import inspect
import re
import runpy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jaxphylo as jp
from jaxphylo.data.cells import as_number
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, listing
from jaxphylo.models.catalogue import BY_COMMAND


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
    """A rate function's name, or the function or `Rate` subclass that FILE.py:FUNCTION names."""
    path, _, name = text.rpartition(":")
    if not path:
        return text
    if not callable(function := runpy.run_path(path).get(name)):
        raise InputError(f"{path} defines no function {name}.")
    return function() if isinstance(function, type) else function


def settings(given: Any) -> dict[str, Any]:
    """The model's keywords that were given."""
    names = "root levs scheme device states unmatched degree jumps gamma rates classes motion dependent limits"
    chosen = {name: value for name in names.split() if (value := getattr(given, name, None)) is not None}
    if "jumps" in chosen:
        chosen["jumps"] = [part.strip() for part in chosen["jumps"].split(",")]
    if ends := re.fullmatch(r"(\d{1,9})\.\.(\d{1,9})", chosen.get("states", "")):
        chosen["states"] = range(int(ends[1]), int(ends[2]) + 1)
    elif "states" in chosen:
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
    alone = "polynomial" if given.degree or given.jumps else "mk"
    name = given.model or ("pagel" if "second" in data else "sigmoid" if continuous else alone)
    keywords = data | settings(given)
    if name not in BY_COMMAND:
        shapes = [rate(part) for part in name.split(",")]
        keywords["rate"] = shapes if len(shapes) > 1 else shapes[0]
    kind = BY_COMMAND.get(name, jp.ContinuousMk if continuous else jp.OrderedMk)
    require_applicable(kind, keywords)
    return kind(tree, **keywords)


def prior(texts: Sequence[str]) -> Any:
    """From none, auto, or any number of NAME=normal:MEAN,SD, NAME=lognormal:MEDIAN,SD and NAME=none."""
    words = {"auto": "auto", "none": None}
    if len(texts) == 1 and texts[0].lower() in words:
        return words[texts[0].lower()]

    def read(text: str) -> Any:
        kind, *numbers = re.findall(r"[^\s:,()]+", text.lower()) or [""]
        if (kind, len(numbers)) not in (("none", 0), ("normal", 2), ("lognormal", 2)):
            raise InputError(f"A prior is normal:MEAN,SD, lognormal:MEDIAN,SD or none, not {text!r}.")
        return None if kind == "none" else {"normal": jp.Normal, "lognormal": jp.LogNormal}[kind](*map(number, numbers))

    return assignments(texts, read) or "auto"
