"""States at nodes and changes along edges, given the tips, from the engine's outside pass."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_level
from jaxphylo.models.base import Model, Params


def model_and_theta(source: Any, params: Params | None) -> tuple[Model, NDArray]:
    """From a fit, or from a model and its parameters."""
    model = getattr(source, "model", source)
    params = getattr(source, "params", None) if params is None else params
    if not isinstance(model, Model) or params is None:
        raise InputError("Give a fit, or a model and its parameters.")
    model = model.accepting(params)
    return model, model.vector(params)


@in_float64
def ancestral_states(source: Any, params: Params | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Marginal reconstruction at every node, tips included, which imputes missing values.

    Rows are node numbers (see `Tree.mrca`). `label` is a tip's name, or "a|b" for the common ancestor of
    two tips. Then come `P(state)` for each state, and the continuous trait's `mean`, `lower` and `upper`.
    """
    model, theta = model_and_theta(source, params)
    tail = (1 - require_level(level)) / 2
    model, tree = model.for_reconstruction(theta), model.tree
    marginals, found = model.reconstruction(theta).marginals()
    columns: dict[str, Any] = {"label": tree.labels, "is_tip": np.arange(tree.n_nodes) < tree.n_tips}
    if model.discrete:
        probabilities = model.state_probabilities(theta, marginals)
        columns |= {f"P({state})": column for state, column in zip(model.states, probabilities.T, strict=True)}
    if found:
        values = np.stack([found.mean, found.quantile(tail), found.quantile(1 - tail)])
        if (trait := model.continuous) and not model.tip_error(theta):
            exact = np.flatnonzero(~np.isnan(trait.values) & (trait.error == 0))
            values[:, exact] = trait.values[exact]
        columns |= dict(zip(("mean", "lower", "upper"), values, strict=True))
    return pd.DataFrame(columns).rename_axis("node")


@in_float64
def expected_changes(source: Any, params: Params | None = None) -> pd.DataFrame:
    """The expected number of changes on the whole tree, from each state (rows) to each other (columns)."""
    model, theta = model_and_theta(source, params)
    if not model.switching.curves:
        raise InputError(f"The {model.title} model has no rates of change to count.")
    counts = model.for_reconstruction(theta).reconstruction(theta).changes()
    by_state = model.state_probabilities(theta, model.state_probabilities(theta, counts).T).T
    np.fill_diagonal(by_state, 0)
    return pd.DataFrame(by_state, pd.Index(model.states, name="from"), pd.Index(model.states, name="to"))
