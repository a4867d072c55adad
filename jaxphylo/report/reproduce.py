"""The Python that repeats an analysis, given the user's own tree and table."""

import inspect
import json
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

import jaxphylo
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.penalty import chosen_priors
from jaxphylo.models.base import Model
from jaxphylo.models.priors import Prior
from jaxphylo.models.rates import NAMED
from jaxphylo.models.rates.base import Rate

_WIDTH = 90  # of a line of code on the page
_MOST_LISTED = 5  # consecutive counts, beyond which they are written as a range
_OPENING = "import jaxphylo as jp\n\ntree, traits = jp.read_tree(TREE_FILE), jp.read_traits(TRAITS_FILE)"


def _class(value: Any) -> str:
    """A user's own class, or the public one that built ours."""
    if not type(value).__module__.startswith("jaxphylo."):
        return type(value).__name__
    return "jp." + next(kind.__name__ for kind in type(value).__mro__ if kind.__name__ in jaxphylo.__all__)


def source(value: Any) -> str:
    """A setting as Python. A user's own function appears by its name."""
    if isinstance(value, np.ndarray | np.generic):
        return source(value.tolist())
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Mapping | pd.Series):
        return "{" + ", ".join(f"{source(key)}: {source(item)}" for key, item in value.items()) + "}"
    whole = isinstance(value, list) and len(value) > _MOST_LISTED and all(isinstance(item, int) for item in value)
    if whole and value == list(counts := range(value[0], value[0] + len(value))):
        return repr(counts)
    if isinstance(value, pd.DataFrame):
        return source(value.to_numpy())
    if isinstance(value, list | tuple | pd.Index):
        items = ", ".join(map(source, value))
        return f"({items}{',' * (len(value) == 1)})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, Prior):
        if value.transform == "linear" and not value.lower_tail:
            return f"jp.Normal({value.centre!r}, {value.scale * value.sd!r})"
        if value.transform == "log" and not (value.lower_tail or value.centre):
            return f"jp.LogNormal({value.scale!r}, {value.sd!r})"
        return f"jp.Prior({', '.join(map(source, vars(value).values()))})"
    if isinstance(value, Rate):
        if type(value) in NAMED.values() and not value.settings():
            return source(value.label)
        return f"{_class(value)}({', '.join(_keywords(value.settings()))})"
    if isinstance(value, float) and math.isinf(value):
        return "None"  # the open side of a bound
    return getattr(value, "__name__", None) or repr(value)


def _keywords(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={source(value)}" for name, value in settings.items()]


def _call(opening: str, arguments: list[str]) -> str:
    line = f"{opening}({', '.join(arguments)})"
    return line if len(line) <= _WIDTH else f"{opening}(\n" + "".join(f"    {one},\n" for one in arguments) + ")"


def _error(value: Any) -> str:
    """Standard errors by species are given as their column. Several predictors have a choice each."""
    if isinstance(value, pd.DataFrame):
        return "ERRORS_BY_PREDICTOR"
    if isinstance(value, pd.Series):
        return f"traits[{source(value.name) if value.name else 'ERROR_COLUMN'}]" if value.any() else "None"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{source(name)}: {_error(one)}" for name, one in value.items()) + "}"
    return source(value)


def _model_arguments(model: Model, omit: Collection[str] = ()) -> list[str]:
    """The data by their columns' names, and the settings that differ from the defaults."""
    arguments, columns = ["tree"], dict[str, Any](model.trait_names)
    if len(model.predictors) > 1:
        columns["continuous"] = [trait.name for trait in model.predictors]
    for name, parameter in inspect.signature(type(model).__init__).parameters.items():
        if name in ("self", "tree", "device", *omit):
            continue
        value = model.arguments[name]
        if name == "error" and isinstance(value, Mapping) and len(model.predictors) == 1:
            value = pd.Series(value)
        if name in columns:
            arguments.append(f"{name}=traits[{source(columns[name])}]")
        elif (text := _error(value) if name == "error" else source(value)) != source(parameter.default):
            arguments += [f"{name}={text}"] * (text != "()")
    return arguments


def _fit_settings(fit: Estimate) -> dict[str, Any]:
    usual = chosen_priors(fit.model, fit.constraints, "auto")
    own = {name: fit.priors.get(name) for name in usual | fit.priors if fit.priors.get(name) != usual.get(name)}
    settings: dict[str, Any] = {"prior": own if fit.priors else None} if own else {}
    settings |= {name: value for name, value in vars(fit.constraints).items() if value}
    search = {"seed": 0, "starts": None, "start": [], "optimizer": "lbfgsb"}
    return settings | {
        name: fit.settings[name] for name in search if fit.settings.get(name, search[name]) != search[name]
    }


def of_fit(fit: Estimate) -> str:
    model = _call(f"model = {_class(fit.model)}", _model_arguments(fit.model))
    return "\n".join([_OPENING, model, _call("fit = jp.fit", ["model", *_keywords(_fit_settings(fit))])])


def of_test(function: str, model: Model, chosen: Collection[str], settings: Mapping[str, Any]) -> str:
    """`chosen` names the model's arguments that the test sets by itself, and `settings` are the test's own."""
    arguments = [*_model_arguments(model, chosen), *_keywords(settings)]
    return "\n".join([_OPENING, _call(f"test = jp.{function}", arguments)])
