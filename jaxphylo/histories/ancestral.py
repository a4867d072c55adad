"""States at nodes and changes along edges, given the tips, from the engine's outside pass."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray

from jaxphylo.engine.generator import Generator
from jaxphylo.engine.pruning import Posterior, posterior
from jaxphylo.engine.runtime import in_float64, program
from jaxphylo.errors import InputError, require_level
from jaxphylo.models.base import Model, Params
from jaxphylo.models.kernels import Kernel


def model_and_theta(source: Any, params: Params | None) -> tuple[Model, NDArray]:
    """From a fit, or from a model and its parameters."""
    model = getattr(source, "model", source)
    params = getattr(source, "params", None) if params is None else params
    if not isinstance(model, Model) or params is None:
        raise InputError("Give a fit, or a model and its parameters.")
    return model, model.vector(params)


@partial(program, static_argnums=(2,))
def _posterior(kernel: Kernel, theta: Array, tally: bool) -> tuple[Posterior, Generator]:
    chain = kernel.chain(theta)
    return posterior(kernel.plan, chain, Partial(type(kernel).root_weights, kernel, chain), tally), chain.generator


@in_float64
def node_posterior(model: Model, theta: NDArray, tally: bool = False) -> tuple[Posterior, Generator]:
    """With one row per node of the tree."""
    found, generator = jax.tree.map(np.asarray, _posterior(model.kernel, theta, tally))
    rows = model.node_rows
    marginals = np.maximum(found.marginals[rows], 0)
    totals = marginals.sum(1, keepdims=True)
    if not (totals > 0).all():
        raise InputError("The data are impossible under these parameters, so there is nothing to reconstruct.")
    return found._replace(below=found.below[rows], marginals=marginals / totals), generator


@in_float64
def ancestral_states(source: Any, params: Params | None = None, *, level: float = 0.95) -> pd.DataFrame:
    """Marginal reconstruction at every node, tips included, which imputes missing values.

    Rows are node numbers (see `Tree.mrca`). `label` is a tip's name, or "a|b" for the common ancestor of
    two tips. Then come `P(state)` for each state, and the continuous trait's `mean`, `lower` and `upper`.
    """
    model, theta = model_and_theta(source, params)
    tail = (1 - require_level(level)) / 2
    marginals, tree = np.asarray(node_posterior(model, theta)[0].marginals), model.tree
    columns: dict[str, Any] = {"label": tree.labels, "is_tip": np.arange(tree.n_nodes) < tree.n_tips}
    if model.discrete:
        probabilities = model.state_probabilities(theta, marginals)
        columns |= {f"P({state})": column for state, column in zip(model.states, probabilities.T, strict=True)}
    if grid := model.grid:
        mass = marginals.reshape(tree.n_nodes, -1, len(grid.points)).sum(1)
        values = np.stack([mass @ grid.points, *(_quantile(mass, grid.edges, share) for share in (tail, 1 - tail))])
        if (trait := model.continuous) and not trait.estimate_error:
            exact = np.flatnonzero(~np.isnan(trait.values) & (trait.error == 0))
            values[:, exact] = trait.values[exact]
        if model.rule.kind == "mle":  # the root is then a point estimate, on which the rest is conditional
            values[1:, -1] = values[0, -1]
        columns |= dict(zip(("mean", "lower", "upper"), values, strict=True))
    return pd.DataFrame(columns).rename_axis("node")


def _quantile(mass: NDArray, edges: NDArray, share: float) -> NDArray:
    cumulative = mass.cumsum(1)
    rows, bins = np.arange(len(mass)), (cumulative >= share).argmax(1)
    return edges[bins + 1] - np.diff(edges)[bins] * (cumulative[rows, bins] - share) / mass[rows, bins]


@in_float64
def expected_changes(source: Any, params: Params | None = None) -> pd.DataFrame:
    """The expected number of changes on the whole tree, from each state (rows) to each other (columns)."""
    model, theta = model_and_theta(source, params)
    if not model.switching.curves:
        raise InputError(f"The {model.title} model has no rates of change to count.")
    found, generator = node_posterior(model, theta, tally=True)
    # A rate times the log-likelihood's derivative by it, with the diagonal held, is the expected count.
    counts = np.asarray(jax.tree.map(np.multiply, generator, found.by_generator).dense())
    by_state = model.state_probabilities(theta, model.state_probabilities(theta, counts).T).T
    np.fill_diagonal(by_state, 0)
    return pd.DataFrame(by_state, pd.Index(model.states, name="from"), pd.Index(model.states, name="to"))
