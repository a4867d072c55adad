"""The model and the parameter values that a history is conditional on."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.errors import InputError, require_count
from jaxphylo.models.base import Model, Params

DRAWS = 100  # of a posterior; their mean is then within a tenth of the spread that the parameters cause


@runtime_checkable
class Sampled(Protocol):
    """A model with equally weighted draws of its parameters, such as a posterior."""

    @property
    def model(self) -> Model: ...

    @property
    def draws(self) -> pd.DataFrame: ...


def model_and_theta(source: Any, params: Params | None) -> tuple[Model, NDArray]:
    """From a fit, or from a model and its parameters."""
    model = getattr(source, "model", source)
    params = getattr(source, "params", None) if params is None else params
    if not isinstance(model, Model) or params is None:
        raise InputError("Give a fit, or a model and its parameters.")
    model = model.accepting(params)
    return model, model.vector(params)


def model_and_thetas(source: Any, params: Params | None, draws: int) -> tuple[Model, NDArray]:
    """The model, and (sets, parameters): one set, or at most `draws` of a posterior's."""
    draws = require_count("draws", draws)
    if params is None and isinstance(source, Sampled):
        model, every = source.model, source.draws[list(source.model.names)].to_numpy(float)
        count = min(draws, len(every))
        thetas = every[((np.arange(count) + 0.5) * len(every) / count).astype(int)]
    else:
        model, theta = model_and_theta(source, params)
        thetas = theta[None]
    return model, thetas
