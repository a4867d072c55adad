"""Statistics of the tips' traits that a fitted model should reproduce, for many datasets at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.parsimony import parsimony_nodes
from jaxphylo.data.tree import Tree
from jaxphylo.engine.gaussian import contrast_sizes
from jaxphylo.models.base import Model

_CLADES, _SMALLEST_CLADE = 10, 5  # a clade holds up to a tenth of the tips, which shows hidden classes best
_FEWEST_CONTRASTS = 4


class Pattern(NamedTuple):
    values: NDArray  # (datasets,) NaN where a dataset has none
    advice: str  # what a misfit suggests


def clear_states(model: Model) -> NDArray:
    """Each tip's state by number, or -1 unless one state is over twice as likely as any other."""
    if not model.discrete:
        return np.full(model.tree.n_tips, -1)
    table = model.discrete.table
    return np.where((table >= table.max(1, keepdims=True) / 2).sum(1) == 1, table.argmax(1), -1)


def _clades(tree: Tree) -> NDArray:
    """For each node, the top of the largest small clade that holds it, or -1 for the nodes above them all."""
    small = np.ptp(tree.tip_span, axis=1) < max(tree.n_tips / _CLADES, _SMALLEST_CLADE)
    tops = small & ~small[tree.parent]
    return tree.accumulate(tops * (1 + np.arange(tree.n_nodes))) - 1


def _of_states(model: Model, states: NDArray) -> dict[str, Pattern]:
    """`states` is (datasets, tips), with -1 at the same tips in each."""
    tree, known, count = model.tree, states[0] >= 0, len(model.states)
    tables = np.vstack([np.eye(count), np.ones(count)])
    changes = [np.array(parsimony_nodes(tree, tables[row]), int) for row in states]
    commonest = np.bincount(states[0, known]).argmax()
    found = {
        "changes by parsimony": Pattern(
            np.array([len(nodes) for nodes in changes], float), "The fitted rates give too many or too few changes."
        ),
        f"share of tips in {model.states[commonest]}": Pattern(
            (states[:, known] == commonest).mean(1), "Try rates that differ by direction, or another root rule."
        ),
    }
    clade = 1 + _clades(tree)
    tips = np.bincount(clade[: tree.n_tips][known], minlength=tree.n_nodes + 1)
    length = np.bincount(clade[tree.parent[:-1]], tree.length[:-1], len(tips))
    if len(used := 1 + np.flatnonzero((tips > 1)[1:] & (length > 0)[1:])) > 1:
        counts = np.array([np.bincount(clade[nodes], minlength=len(tips))[used] for nodes in changes])
        expected = counts.sum(1, keepdims=True) * length[used] / length[used].sum()
        dispersion = ((counts - expected) ** 2 / expected).sum(1) / (counts.shape[1] - 1)
        found["clustering of changes in clades"] = Pattern(
            dispersion, "If it is high, rates vary between clades for other reasons: try hidden classes."
        )
    return found


def _between_states(model: Model, name: str, states: NDArray, values: NDArray) -> dict[str, Pattern]:
    both = (states[0] >= 0) & ~np.isnan(values[0])
    states, values = states[:, both], values[:, both]
    members = (states == state for state in range(len(model.states)))
    means = np.array([(values * member).sum(1) / member.sum(1) for member in members])
    advice = "Try another rate function, or a model in which the states affect the trait."
    if len(means) == 2:
        return {"{}: mean in {} minus {}".format(name, *model.states[::-1]): Pattern(means[1] - means[0], advice)}
    return {f"{name}: range of the states' means": Pattern(np.fmax.reduce(means) - np.fmin.reduce(means), advice)}


def _of_contrasts(tree: Tree, name: str, values: NDArray) -> dict[str, Pattern]:
    """The contrasts are those of plain Brownian motion, whatever the model: the simulations show what to expect."""
    sizes, variances = contrast_sizes(tree.parent, tree.length, values.T)
    if len(sizes) < _FEWEST_CONTRASTS:
        return {}
    spread = np.sqrt(variances) - np.sqrt(variances).mean()
    trend = spread @ sizes / (len(sizes) * spread.std() * sizes.std(0))
    return {
        f"{name}: spread of tips": Pattern(np.nanstd(values, axis=1), "If it is low, try a pull or limits."),
        f"{name}: unevenness of contrasts": Pattern(
            sizes.std(0) / sizes.mean(0), "If it is high, look for outliers, take logs, or let the trait's rate vary."
        ),
        f"{name}: contrasts against branch length": Pattern(
            trend, "If it is low, close relatives differ too much: try tip error or a pull."
        ),
    }


def patterns(model: Model, states: NDArray, values: NDArray) -> dict[str, Pattern]:
    """From states (datasets, tips) and values (datasets, tips, traits). The first dataset's gaps apply to all."""
    states, values = np.where(states[0] < 0, -1, states), np.where(np.isnan(values[0]), np.nan, values)
    discrete = (states[0] >= 0).any()
    with np.errstate(invalid="ignore", divide="ignore"):  # a dataset may lack a state, or any change
        found = _of_states(model, states) if discrete else {}
        for trait, column in zip(model.predictors, np.moveaxis(values, 2, 0), strict=True):
            found |= _between_states(model, trait.name, states, column) if discrete else {}
            found |= _of_contrasts(model.tree, trait.name, column)
    return {name: one for name, one in found.items() if np.isfinite(one.values[0])}
