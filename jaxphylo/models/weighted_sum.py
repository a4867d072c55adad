"""Several predictors that act through one weighted sum, which is a Brownian trait of its own.

The sum is u = Σ w·z / sqrt(w·C·w), where z are the standardised predictors and C is their correlation at the tips.
So u has the same spread whatever the weights, and only their ratios matter.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxphylo.data.continuous import Continuous
from jaxphylo.data.tree import Tree
from jaxphylo.engine import multivariate
from jaxphylo.engine.following import Layout
from jaxphylo.engine.gaussian import UNLINKED, Summary
from jaxphylo.engine.multivariate import Smoothed, Tips
from jaxphylo.errors import InputError, listing
from jaxphylo.models.driver import Path, Start
from jaxphylo.models.kernels import STATIC
from jaxphylo.models.motion import Brownian

_ROUNDING = 1e-13  # a variance of the sum below this is that of a known value
_COLLINEAR = 1e-6  # the variance left in a combination of predictors that is constant but for rounding


class Standard(NamedTuple):
    """What standardises the predictors."""

    mean: NDArray
    sd: NDArray
    correlation: NDArray

    @classmethod
    def of(cls, values: NDArray, given: Any) -> "Standard":
        """`given` is a (means, covariance matrix) pair, or None for that of `values`."""
        count = values.shape[1]
        if given is None:
            mean = np.nanmean(values, axis=0)
            centred = np.nan_to_num(values - mean) / np.sqrt((~np.isnan(values)).sum(0))
            given = mean, centred.T @ centred
        try:
            mean, covariance = (np.array(part, float) for part in given)
            np.linalg.cholesky(covariance.reshape(count, count))
            sd = np.sqrt(np.diag(covariance))
            return cls(
                np.asarray_chkfinite(mean).reshape(count), sd, np.asarray_chkfinite(covariance) / np.outer(sd, sd)
            )
        except (TypeError, ValueError):
            raise InputError(f"standard must be {count} means and a covariance matrix of that size.") from None

    def argument(self) -> list[NDArray]:
        return [self.mean, self.correlation * np.outer(self.sd, self.sd)]


def require_distinct(traits: list[Continuous]) -> None:
    """Refuse predictors that follow from the others, wherever enough tips have them to tell."""
    for group in [*combinations(traits, 2), traits]:
        values = np.column_stack([trait.values for trait in group])
        values = np.unique(values[~np.isnan(values).any(1)], axis=0)
        telling = len(values) > len(group) and np.ptp(values, axis=0).all()
        if telling and np.linalg.eigvalsh(np.corrcoef(values.T))[0] < _COLLINEAR:
            raise InputError(
                f"One of the predictors {listing(trait.name for trait in group)} is a linear function of the rest, so "
                "their effects cannot be told apart. Leave one out."
            )
    if scarce := [trait.name for trait in traits if (~np.isnan(trait.values)).sum() <= len(traits) + 1]:
        raise InputError(f"Too few tips have {listing(scarce)} to estimate how {len(traits)} predictors covary.")


class Evolution(NamedTuple):
    """How the standardised predictors evolve, estimated from them alone."""

    rates: NDArray  # (predictors, predictors) the covariance gained in unit time
    noise: NDArray  # (predictors, predictors) the covariance of the tip errors that were estimated
    nodes: Smoothed

    @classmethod
    def of(cls, tree: Tree, tips: Tips, noisy: list[bool]) -> "Evolution":
        return _estimated(tree, np.array(tips).tobytes(), tuple(noisy))

    def simulate(self, tree: Tree, replicates: int, rng: np.random.Generator) -> NDArray:
        """(replicates, tips, predictors) without error, from the estimated root."""
        values = normal(self.rates, (tree.n_nodes, replicates), rng) * np.sqrt(np.abs(tree.length))[:, None, None]
        values[-1] = self.nodes.mean[-1]
        for nodes in multivariate.levels(tree.parent):
            values[nodes] += values[tree.parent[nodes]]
        return values[: tree.n_tips].swapaxes(0, 1)


def normal(covariance: NDArray, shape: tuple[int, ...], rng: np.random.Generator) -> NDArray:
    return rng.multivariate_normal(np.zeros(len(covariance)), covariance, shape, method="eigh")


@lru_cache(maxsize=8)  # a fit builds its model again on each grid
def _estimated(tree: Tree, data: bytes, noisy: tuple[bool, ...]) -> Evolution:
    tips = Tips(*np.frombuffer(data).reshape(2, tree.n_tips, -1))
    rates, noise, nodes = multivariate.estimate(tree.parent, tree.length / tree.height, tips, np.array(noisy))
    return Evolution(rates / tree.height, noise, nodes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Weights:
    correlation: Any
    free: bool = field(metadata=STATIC)  # whether they end the model's vector; otherwise they are equal

    def of(self, theta: Any) -> Any:
        """(..., predictors): what the sum gains per standard deviation of each predictor."""
        count = len(self.correlation)
        weights = theta[..., -count:] if self.free else np.ones((*theta.shape[:-1], count))
        return weights / (weights @ self.correlation * weights).sum(-1, keepdims=True) ** 0.5


@dataclass(frozen=True, kw_only=True)
class SumMotion(Brownian):
    weights: Weights
    matrix: NDArray  # the predictors' rates

    def variance(self, theta: Array) -> Array:
        weights = self.weights.of(theta)
        return jnp.reshape(weights @ self.matrix @ weights, (1, 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SumDriver:
    """Between its values at an edge's ends, the sum is a Brownian bridge. So only the nodes need the predictors.

    The grid takes the path for a Markov chain. That is exact if each tip has all predictors or none, with errors
    whose covariance is proportional to the rates'. Otherwise it is the chain with the same mean and variance at
    every stop, and the same correlation between neighbouring stops.
    """

    weights: Weights
    means: Any  # (2, nodes, predictors) at each edge's top and foot
    covariances: Any  # (4, nodes, predictors²) at the top, at the foot, between them, and gained along the edge
    node: Any  # as in Layout
    share: Any  # as Layout.time, over the edge's length
    loglik: Any  # of the predictors, by the root rule
    averages: bool = field(metadata=STATIC)  # whether that rule averages over the root's values

    @classmethod
    def on(
        cls, tree: Tree, layout: Layout, evolution: Evolution, weights: Weights, loglik: float, averages: bool
    ) -> "SumDriver":
        nodes, length = evolution.nodes, np.append(tree.length[:-1], 0.0)
        gained = length[:, None, None] * evolution.rates
        covariances = np.stack([nodes.covariance[tree.parent], nodes.covariance, nodes.with_parent, gained])
        means = np.stack([nodes.mean[tree.parent], nodes.mean])  # the root's parent, -1, is itself
        share = layout.time / np.where(length > 0, length, 1.0)[layout.node]
        flat = covariances.reshape(4, tree.n_nodes, -1)
        return cls(weights, means, flat, layout.node, share, np.float64(loglik), averages)

    def follow(self, theta: Array, limits: Array) -> tuple[Summary, Start, Path]:
        weights = self.weights.of(theta)
        means, moments = self.means @ weights, self.covariances @ jnp.outer(weights, weights).ravel()
        centre, variance = means[1, -1], moments[1, -1]
        # Closing at the root multiplies by the density of the sum there, which `loglik` already includes.
        undone = -2 * jnp.log(jnp.ptp(limits)) if self.averages else -jnp.log(2 * np.pi * variance)
        summary = Summary(-2 * self.loglik, undone, 0.0, centre, variance)

        (first, last), (top, foot, between, gained) = means[:, self.node], moments[:, self.node]

        def covariance(early: Array, late: Array) -> Array:
            ends = (1 - early) * ((1 - late) * top + late * between) + early * ((1 - late) * between + late * foot)
            return ends + early * (1 - late) * gained

        variances, shared = covariance(self.share, self.share), covariance(self.share[:, 1:], self.share[:, :-1])
        varies = variances > _ROUNDING
        spread = jnp.sqrt(jnp.where(varies, variances, 1.0))
        linked = varies[:, 1:] & varies[:, :-1] & (shared > 0)
        lag = jnp.where(linked, jnp.log(spread[:, 1:] * spread[:, :-1] / jnp.where(linked, shared, 1.0)), UNLINKED)
        mean = first + self.share[:, :-1] * (last - first)
        return summary, Start(centre, jnp.sqrt(variance)), Path(mean, (varies * spread)[:, :-1], lag)
