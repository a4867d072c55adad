"""A model's continuous predictors as contrasts, whose signs are coin tosses if the predictor has no effect."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.engine.contrasts import Contrasts
from jaxphylo.engine.gaussian import ascend
from jaxphylo.models.continuous_mk import ContinuousMk

_RATE_STEPS = 8  # of the fixed-point estimate of a Brownian rate under known errors


class Flippable(NamedTuple):
    tree: Tree
    contrasts: Contrasts
    growth: NDArray | float = 1.0  # (nodes, 1) from the Brownian variable to the trait; see `driver`

    def means(self, signs: NDArray) -> NDArray:
        """(nodes, sets), up to a constant."""
        return self.growth * self.contrasts.means(self.tree.parent, signs)


def _brownian(tree: Tree, values: NDArray, variances: NDArray) -> Flippable:
    sig2 = np.nanvar(values) / tree.height
    for _ in range(_RATE_STEPS * variances.any()):
        summary = ascend(tree.parent, tree.length, values, variances / sig2)[0]
        sig2 = summary.squares / summary.contrasts
    return Flippable(tree, Contrasts.of(tree.parent, tree.length, values, variances / sig2))


def predictors(model: ContinuousMk, theta: NDArray) -> list[Flippable]:
    """Each predictor under its own fitted motion and tip error."""
    tree, (trait, *others) = model.tree, model.predictors
    if others:
        return [_brownian(tree, trait.values, trait.error**2) for trait in model.predictors]
    noise = (trait.error**2 + model.tip_error(theta) ** 2) / theta[0]
    if model.arguments["motion"] == "bm" or not theta[1]:
        return [Flippable(tree, Contrasts.of(tree.parent, tree.length, trait.values, noise))]
    pull, optimum = theta[1:3]
    growth = np.exp(pull * (tree.height - tree.depth))
    length, at_tips = -np.expm1(-2 * pull * tree.length) / (2 * pull * growth**2), growth[: tree.n_tips]
    contrasts = Contrasts.of(tree.parent, length, (trait.values - optimum) / at_tips, noise / at_tips**2)
    return [Flippable(tree, contrasts, growth[:, None])]


def residual(model: ContinuousMk, number: int) -> Flippable:
    """What the other predictors leave of one, by the regression of their contrasts.

    Only tips that have all predictors count: elsewhere, it would stand in for the missing ones.
    """
    tree = model.tree
    values, errors = np.array([(trait.values, trait.error) for trait in model.predictors]).swapaxes(0, 1)
    values[:, np.isnan(values).any(0)] = np.nan
    contrasts = np.array([
        Contrasts.of(tree.parent, tree.length, row, np.zeros(tree.n_tips)).standardised for row in values
    ])  # fmt: skip
    slopes = np.linalg.lstsq(np.delete(contrasts, number, 0).T, contrasts[number])[0]
    weights = np.insert(-slopes, number, 1.0)
    return _brownian(tree, weights @ values, weights**2 @ errors**2)
