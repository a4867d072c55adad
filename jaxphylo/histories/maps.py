"""Stochastic character maps."""

from typing import Any

import numpy as np

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import require_count
from jaxphylo.histories.ancestral import model_and_theta
from jaxphylo.histories.history import History, Recorder
from jaxphylo.models.base import Params


@in_float64
def stochastic_maps(source: Any, params: Params | None = None, *, maps: int = 100, seed: int = 0) -> list[History]:
    """Histories drawn from their distribution given the tips, from a fit or a model and its parameters."""
    model, theta = model_and_theta(source, params)
    maps, rng = require_count("maps", maps), np.random.default_rng(require_count("seed", seed, 0))
    recorder = Recorder()
    for moves in model.for_reconstruction(theta).reconstruction(theta).sample(maps, rng):
        recorder.add(*moves)
    return recorder.histories(model, theta, maps)
