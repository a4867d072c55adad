"""Rank fits of the same data by information criteria."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxphylo.data.tables import unique_names
from jaxphylo.errors import InputError
from jaxphylo.inference.estimate import Estimate
from jaxphylo.models.base import Model


def _same(one: Any, other: Any) -> bool:
    return np.shape(one) == np.shape(other) and np.allclose(one, other, rtol=1e-9, atol=0, equal_nan=True)


def _clades(model: Model) -> list[tuple[int, float]]:
    """The length of the edge above each set of tips, in a form that rotating or resolving nodes keeps."""
    tree = model.tree
    marks = [hash(tip) for tip in tree.tips] + [0] * (tree.n_nodes - tree.n_tips)
    lengths: dict[int, float] = {}
    for node, above in enumerate(tree.parent[:-1].tolist()):
        marks[above] += marks[node]
        lengths[marks[node]] = lengths.get(marks[node], 0.0) + tree.length[node]
    return sorted(item for item in lengths.items() if item[1] > 0)


def _data(model: Model) -> tuple[Any, Any]:
    """Each trait's values, in an order that depends on neither the tips' nor the states'."""
    order = np.argsort(model.tree.tips)
    columns = sorted(filter(any, model.discrete.table[order].T.tolist())) if model.discrete else []
    return columns, [trait.values[order] for trait in sorted(model.predictors, key=lambda trait: trait.name)]


def _obstacle(one: Model, other: Model) -> str | None:
    if sorted(one.tree.tips) != sorted(other.tree.tips):
        return "their trees have different tips"
    (clades, lengths), (other_clades, other_lengths) = (zip(*_clades(model), strict=True) for model in (one, other))
    if clades != other_clades or not _same(lengths, other_lengths):
        return "their trees differ in shape or branch lengths"
    for kind, mine, theirs in zip(("discrete", "continuous"), _data(one), _data(other), strict=True):
        if not _same(mine, theirs):
            return (
                f"their {kind} data differ"
                if len(mine) and len(theirs)
                else f"only one of them includes a {kind} trait"
            )
    if one.rule.kind != other.rule.kind:
        return f"their root rules differ ({one.rule.kind} and {other.rule.kind}); give both the same root"
    grids: list[Any] = [[] if model.binning is None else model.binning for model in (one, other)]
    return None if _same(*grids) else "a binned likelihood depends on its grid, and their schemes or grids differ"


def require_comparable(fits: Sequence[Estimate]) -> None:
    if len(fits) < 2 or not all(isinstance(fit, Estimate) for fit in fits):
        raise InputError("Give two or more fits.")
    for number, fit in enumerate(fits[1:], 2):
        if obstacle := _obstacle(fits[0].model, fit.model):
            raise InputError(f"The likelihoods of fits 1 and {number} are not comparable: {obstacle}.")


def compare(*fits: Estimate, **named: Estimate) -> pd.DataFrame:
    """Log-likelihood, parameters, AIC, AICc and Akaike weights, best first. Keywords name the rows.

    A `penalised` fit is scored by its plain log-likelihood and all its free parameters, so its AIC is on the high side.
    Where a grid was checked, `grid_error` says how far its log-likelihood may be off.

    Args:
        *fits: fits of the same data, named by their models.
        **named: more fits, under your own names.
    """
    every = [*fits, *named.values()]
    require_comparable(every)
    names = unique_names([*(fit.model.title for fit in fits), *named])
    rows = [(fit.loglik, fit.n_params, fit.aic, fit.aicc) for fit in every]
    table = pd.DataFrame(rows, pd.Index(names, name="model"), ["loglik", "n_params", "aic", "aicc"])
    table["delta_aic"] = table["aic"] - table["aic"].min()
    support = np.exp(-table["delta_aic"] / 2)
    table = table.assign(weight=support / support.sum(), converged=[fit.converged for fit in every])
    if any(fit.penalised for fit in every):
        table["penalised"] = [fit.penalised for fit in every]
    if any(fit.grid_error is not None for fit in every):
        table["grid_error"] = np.array([fit.grid_error for fit in every], float)
    return table.sort_values("aic")
