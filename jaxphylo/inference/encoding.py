"""Models and their arguments as plain JSON, with a one-key object naming each type that JSON lacks."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError
from jaxphylo.models.base import Model
from jaxphylo.models.catalogue import BY_CLASS
from jaxphylo.models.priors import Prior
from jaxphylo.models.rates import NAMED
from jaxphylo.models.rates.base import Rate


def name_of(code: Any) -> str:
    """Of a user's function, or of a rate's class."""
    return getattr(code, "__name__", type(code).__name__ if isinstance(code, Rate) else "custom")


def encode(value: Any) -> Any:
    if isinstance(value, Tree):
        return {"tree": [value.parent.tolist(), value.length.tolist(), value.tips, value.node_names, value.unrooted]}
    if isinstance(value, pd.DataFrame):
        return {"table": encode([value.to_numpy(), value.index, value.columns, value.columns.name])}
    if isinstance(value, pd.Series):
        return {"column": encode([value.to_numpy(), value.index, value.name])}
    if isinstance(value, Rate):
        return {"rate": [name_of(value), encode(value.settings())]}
    if isinstance(value, Prior):
        return {"prior": encode(dataclasses.astuple(value))}
    if callable(value):
        return {"function": name_of(value)}
    if isinstance(value, Mapping):
        return {"pairs": encode(list(value.items()))}
    if hasattr(value, "tolist"):
        return encode(value.tolist())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [encode(item) for item in value]
    return {"number": str(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def decode(value: Any, functions: Iterable[Any] = ()) -> Any:
    """Files hold no code, so the user's own `functions` and rates are matched by name."""
    known = {name_of(code): type(code) if isinstance(code, Rate) else code for code in (*NAMED.values(), *functions)}

    def find(name: str) -> Any:
        if name not in known:
            raise InputError(f"This fit uses your own rate function. Pass it: load_fit(path, functions=[{name}]).")
        return known[name]

    readers: dict[str, Callable] = {
        "tree": lambda parent, length, *rest: Tree(np.array(parent), np.array(length, float), *map(_hashable, rest)),
        "table": lambda rows, index, columns, name: pd.DataFrame(rows, index, pd.Index(columns, object, name=name)),
        "column": lambda values, index, name: pd.Series(values, index, name=name),
        "rate": lambda name, settings: find(name)(**{key: _hashable(item) for key, item in settings.items()}),
        "prior": Prior,
        "function": find,
        "pairs": lambda *pairs: {_hashable(key): item for key, item in pairs},
        "number": float,
    }

    def read(value: Any) -> Any:
        if isinstance(value, list):
            return [read(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        return readers[kind](*read(content if isinstance(content, list) else [content]))

    return read(value)


def describe_model(model: Model) -> dict[str, Any]:
    """Enough to rebuild it on any machine, on the same grid."""
    arguments = {name: encode(value) for name, value in model.saved_arguments().items()}
    return {"class": type(model).__name__, "arguments": arguments}


def rebuild_model(description: Mapping[str, Any], functions: Iterable[Any], device: str | None) -> Model:
    arguments = description["arguments"]
    values = decode(list(arguments.values()), functions)
    return BY_CLASS[description["class"]](**dict(zip(arguments, values, strict=True)), device=device)
