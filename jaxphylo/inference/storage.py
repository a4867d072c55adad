"""Fits as versioned JSON that holds the tree, the data, the settings and the result."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from jaxphylo.data.files import FilePath, read_bytes, write_text
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError
from jaxphylo.inference.result import Fit
from jaxphylo.inference.space import Constraints
from jaxphylo.models.base import Model
from jaxphylo.models.continuous_mk import ContinuousMk
from jaxphylo.models.diffusions import FPK, BoundedBM, MultiBM, MultiOU, Threshold
from jaxphylo.models.discrete import Mk, OrderedMk, Pagel
from jaxphylo.models.rates import Polynomial, Spline

FORMAT, VERSION = "jaxphylo fit", 1
_MODELS = {
    kind.__name__: kind for kind in (Mk, OrderedMk, Pagel, ContinuousMk, BoundedBM, FPK, MultiBM, MultiOU, Threshold)
}
_RESULTS = [item.name for item in fields(Fit) if item.init and item.name not in ("model", "constraints")]


def encode(value: Any) -> Any:
    """Plain JSON, with a one-key object naming each type that JSON lacks."""
    if isinstance(value, Tree):
        return {"tree": [value.parent.tolist(), value.length.tolist(), value.tips]}
    if isinstance(value, pd.DataFrame):
        return {"table": encode([value.to_numpy(), value.index, value.columns, value.columns.name])}
    if isinstance(value, pd.Series):
        return {"column": encode([value.to_numpy(), value.index, value.name])}
    if isinstance(value, Polynomial | Spline):
        return {type(value).__name__.lower(): asdict(value)}
    if callable(value):
        return {"function": getattr(value, "__name__", "custom")}
    if isinstance(value, Mapping):
        return {"pairs": encode(list(value.items()))}
    if hasattr(value, "tolist"):
        return encode(value.tolist())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [encode(item) for item in value]
    return {"number": str(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _decode(value: Any, functions: Mapping[str, Callable]) -> Any:
    if isinstance(value, list):
        return [_decode(item, functions) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "function" and content not in functions:
        raise InputError(f"This fit uses your own rate function. Pass it: load_fit(path, functions=[{content}]).")
    readers: dict[str, Callable] = {
        "tree": lambda parts: Tree(np.array(parts[0]), np.array(parts[1], float), tuple(parts[2])),
        "table": lambda parts: pd.DataFrame(parts[0], parts[1], pd.Index(parts[2], dtype=object, name=parts[3])),
        "column": lambda parts: pd.Series(parts[0], parts[1], name=parts[2]),
        "polynomial": lambda settings: Polynomial(**settings),
        "spline": lambda settings: Spline(**settings),
        "function": functions.__getitem__,
        "pairs": lambda pairs: {tuple(key) if isinstance(key, list) else key: item for key, item in pairs},
        "number": float,
    }
    return readers[kind](_decode(content, functions) if isinstance(content, list) else content)


def describe_model(model: Model) -> dict[str, Any]:
    """Enough to rebuild it on any machine, on the same grid."""
    arguments = {name: value for name, value in model.arguments.items() if name != "device"} | model.inputs()
    if "states" in arguments:
        arguments["states"] = model.states
    if model.levs:
        arguments["levs"] = model.levs
    return {
        "class": type(model).__name__,
        "arguments": {name: encode(value) for name, value in arguments.items()},
    }


def save_fit(fit: Fit, path: FilePath) -> None:
    results = {name: getattr(fit, name) for name in _RESULTS}
    document = {"format": FORMAT, "version": VERSION, **results, "constraints": asdict(fit.constraints)}
    write_text(path, json.dumps(document | {"model": describe_model(fit.model)}, allow_nan=False) + "\n")


def load_fit(path: FilePath, *, functions: Iterable[Callable] = (), device: str | None = None) -> Fit:
    """Read a saved fit. Files hold no code, so your own rate `functions` are passed in, and matched by name."""
    try:
        document = json.loads(read_bytes(path))
        if document["format"] != FORMAT:
            raise KeyError("format")
        if document["version"] > VERSION:
            raise InputError(f"{path} has format version {document['version']}. Upgrade jaxphylo to read it.")
        by_name = {getattr(function, "__name__", "custom"): function for function in functions}
        arguments = {name: _decode(value, by_name) for name, value in document["model"]["arguments"].items()}
        model = _MODELS[document["model"]["class"]](**arguments, device=device)
        model.check(document["params"])
        return Fit(
            model=model,
            constraints=Constraints(**document["constraints"]),
            **{name: document[name] for name in _RESULTS},
        )
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a whole fit saved by jaxphylo ({type(error).__name__}: {error}).") from None
