"""States at nodes and changes along edges, given the tips, from the engine's outside pass."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_level
from jaxphylo.histories.numbering import ape_nodes
from jaxphylo.histories.sources import DRAWS, model_and_thetas
from jaxphylo.histories.sources import model_and_theta as model_and_theta
from jaxphylo.models.base import Model, Params
from jaxphylo.models.reconstruction import Values

# To pool distributions, each is kept as its quantiles at these shares, which crowd towards the tails.
_SHARES = (1 - np.cos(np.linspace(0, np.pi, 41))).clip(2e-6, 2 - 2e-6) / 2
_BISECTIONS = 24


@in_float64
def ancestral_states(
    source: Any, params: Params | None = None, *, level: float = 0.95, draws: int = DRAWS, ape: Any = False
) -> pd.DataFrame:
    """Marginal reconstruction at every node, tips included, which imputes missing values.

    Rows are node numbers (see `Tree.mrca`). `label` is a tip's name, or "a|b" for the common ancestor of
    two tips. Then come `P(state)` for each state, and the continuous trait's `mean`, `lower` and `upper`.
    With jumps, `up`, `down`, `double` and `demi` are the changes expected on the edge above the node.

    Args:
        source: a fit, a model, or a posterior, which adds the parameters' uncertainty.
        params: the model's parameters.
        level: the probability between `lower` and `upper`.
        draws: how many of a posterior's draws to average over.
        ape: a `phylo` object from R, whose node numbers then fill a column `ape_node`. True gives the numbers
            that `ape::read.tree` would.
    """
    model, thetas = model_and_thetas(source, params, draws)
    tree, tail = model.tree, (1 - require_level(level)) / 2
    columns: dict[str, Any] = {"label": tree.labels, "is_tip": np.arange(tree.n_nodes) < tree.n_tips}
    if ape is not False and ape is not None:
        columns["ape_node"] = ape_nodes(tree, None if ape is True else ape)
    tails = np.array([tail, 1 - tail])
    shares = tails if len(thetas) == 1 else np.union1d(_SHARES, tails)
    probabilities, values = np.zeros((tree.n_nodes, len(model.states))), []
    for theta in thetas:
        marginals, found = model.reconstruction(theta).marginals()
        if model.discrete:
            probabilities += model.state_probabilities(theta, marginals) / len(thetas)
        if found:
            values.append(_mean_and_quantiles(found, shares))
    columns |= {f"P({state})": column for state, column in zip(model.states, probabilities.T, strict=True)}
    columns |= dict(zip(model.kinds, _by_kind(model, thetas).T, strict=True))
    if values:
        pooled = values[0] if len(values) == 1 else _pooled(np.array(values), shares, tails)
        columns |= dict(zip(("mean", "lower", "upper"), _with_exact_tips(model, thetas, pooled), strict=True))
    return pd.DataFrame(columns).rename_axis("node")


def _by_kind(model: Model, thetas: NDArray) -> NDArray:
    return np.mean([model.expected_by_kind(theta) for theta in thetas], axis=0)


def _mean_and_quantiles(found: Values, shares: NDArray) -> NDArray:
    return np.stack([found.mean, *map(found.quantile, shares)])


def _pooled(values: NDArray, shares: NDArray, wanted: NDArray) -> NDArray:
    """From (sets, 1 + shares, nodes) to the mean and the `wanted` quantiles of the sets' even mixture."""
    quantiles = values[:, 1:]
    rows = [values[:, 0].mean(0)]
    for share in wanted:
        own = quantiles[:, np.searchsorted(shares, share)]
        low, high = own.min(0), own.max(0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            upper = (quantiles < middle).sum(1, keepdims=True).clip(1, len(shares) - 1)
            left, right = (np.take_along_axis(quantiles, upper - step, 1) for step in (1, 0))
            within = np.clip(middle - left, 0, right - left) / np.maximum(right - left, 1e-300)
            short = (shares[upper - 1] + within * np.diff(shares)[upper - 1]).mean((0, 1)) < share
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        rows.append((low + high) / 2)
    return np.stack(rows)


def _with_exact_tips(model: Model, thetas: NDArray, values: NDArray) -> NDArray:
    """A grid blurs a value that was measured without error."""
    if (trait := model.continuous) and not any(map(model.tip_error, thetas)):
        exact = np.flatnonzero(~np.isnan(trait.values) & (trait.error == 0))
        values[:, exact] = trait.values[exact]
    return values


@in_float64
def expected_changes(
    source: Any, params: Params | None = None, *, by_kind: bool = False, draws: int = DRAWS
) -> pd.DataFrame:
    """The expected number of changes on the whole tree, from each state (rows) to each other (columns).

    Args:
        source: a fit, a model, or a posterior, which adds the parameters' uncertainty.
        params: the model's parameters.
        by_kind: for a model with jumps, give one row for each of `up`, `down`, `double` and `demi` instead.
        draws: how many of a posterior's draws to average over.
    """
    model, thetas = model_and_thetas(source, params, draws)
    if not model.switching.curves:
        raise InputError(f"The {model.title} model has no rates of change to count.")
    if by_kind and not model.kinds:
        raise InputError("by_kind tells jumps from steps, and this model has no jumps.")
    if by_kind:
        return pd.DataFrame({"changes": _by_kind(model, thetas).sum(0)}, pd.Index(model.kinds, name="kind"))

    def by_state(theta: NDArray) -> NDArray:
        counts = model.reconstruction(theta).changes()
        return model.state_probabilities(theta, model.state_probabilities(theta, counts).T).T

    expected = np.mean([by_state(theta) for theta in thetas], axis=0)
    np.fill_diagonal(expected, 0)
    return pd.DataFrame(expected, pd.Index(model.states, name="from"), pd.Index(model.states, name="to"))
