"""Fits as versioned JSON that holds the tree, the data, the settings and the result."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from jaxphylo.data.files import SAVED_FIT, FilePath, read_bytes, write_text
from jaxphylo.errors import InputError
from jaxphylo.inference.encoding import decode, describe_model, encode, rebuild_model
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.space import Constraints
from jaxphylo.models.base import Model

VERSION = 2
_ENCODED = ("priors", "grid_error")  # they can hold what JSON lacks
_PLAIN = [item.name for item in fields(Estimate) if item.init and item.name not in ("model", "constraints", *_ENCODED)]
_SAME_LOGLIK = 1e-3  # another machine or release reproduces a saved value at least so well


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _checksum(document: Mapping[str, Any]) -> str:
    return digest([document[name] for name in ("model", "params", "loglik")])


def results(fit: Estimate) -> dict[str, Any]:
    """All but the model."""
    bounds = {name: encode(pair) for name, pair in fit.constraints.bounds.items()}
    encoded = {name: encode(getattr(fit, name)) for name in _ENCODED}
    return (
        {name: getattr(fit, name) for name in _PLAIN}
        | encoded
        | {"constraints": vars(fit.constraints) | {"bounds": bounds}}
    )


def from_results(document: Mapping[str, Any], model: Model) -> Estimate:
    saved = document["constraints"]
    bounds = {name: tuple(decode(pair)) for name, pair in saved["bounds"].items()}
    parts = {name: document[name] for name in _PLAIN} | {name: decode(document[name]) for name in _ENCODED}
    return Estimate(model=model, constraints=Constraints(saved["fixed"], saved["tied"], bounds), **parts)


def save_fit(fit: Estimate, path: FilePath) -> None:
    document = {"format": SAVED_FIT, "version": VERSION, **results(fit), "model": describe_model(fit.model)}
    write_text(path, json.dumps(document | {"checksum": _checksum(document)}, allow_nan=False) + "\n", SAVED_FIT)


def _rates_from_version_1(value: Any) -> Any:
    if isinstance(value, list):
        return [_rates_from_version_1(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("polynomial", "spline"):
        return {"rate": [kind.title(), encode(content)]}
    return {kind: _rates_from_version_1(content)}


def _from_version_1(document: dict[str, Any], functions: Iterable[Any], device: str | None) -> Model:
    """Those fits are maximum likelihood on a fixed grid, and list the search's own limits as bounds."""
    arguments = document["model"]["arguments"]
    if "rate" in arguments:
        arguments["rate"] = _rates_from_version_1(arguments["rate"])
    model = rebuild_model(document["model"], functions, device)
    bounds = document["constraints"]["bounds"]
    for parameter in model.parameters:
        if parameter.name in bounds:
            unset = np.isclose(bounds[parameter.name], parameter.bounds, rtol=1e-9, atol=0)
            bounds[parameter.name] = encode(np.where(unset, [-np.inf, np.inf], bounds[parameter.name]))
    document.update(priors=encode({}), prior_share={})
    return model


def _checked(fit: Estimate) -> Estimate:
    """For a file that may have been edited."""
    loglik = float(fit.model.loglik(fit.params))
    if isinstance(fit.loglik, int | float) and abs(loglik - fit.loglik) <= _SAME_LOGLIK:
        return fit
    note = "The file was edited: its log-likelihood is not that of its parameters and data, and is recomputed here."
    stale: dict[str, Any] = {
        "at_bounds": {},
        "unidentified": [],
        "other_peaks": [],
        "prior_share": {},
        "grid_error": None,
    }
    return replace(fit, loglik=loglik, converged=False, starts_at_best=0, notes=[*fit.model.notes, note], **stale)


def load(path: FilePath, functions: Iterable[Any], device: str | None) -> Estimate:
    try:
        document = json.loads(read_bytes(path))
        if document["format"] != SAVED_FIT:
            raise KeyError("format")
        if document["version"] > VERSION:
            raise InputError(f"{path} has format version {document['version']}. Upgrade jaxphylo to read it.")
        untouched = document.get("checksum") == _checksum(document)
        if document["version"] == 1:
            model = _from_version_1(document, functions, device)
        else:
            model = rebuild_model(document["model"], functions, device)
        model.check(document["params"])
        fit = from_results(document, model)
        fit = replace(fit, params=dict(zip(model.names, model.vector(fit.params).tolist(), strict=True)))
        return fit if untouched else _checked(fit)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a whole fit saved by jaxphylo ({type(error).__name__}: {error}).") from None
