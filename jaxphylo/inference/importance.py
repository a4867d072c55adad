"""Adaptive importance sampling from a mixture of Student curves (Cornuet et al. 2012), with its checks.

Each round's points are weighed against all the proposals so far, so that none is wasted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

ENOUGH = 400  # effective draws: the ends of a 95% interval are then good to about a seventh of a standard deviation
MOST_PARETO_K = 0.7  # above this, the weights' tail makes estimates unreliable (Vehtari et al. 2024)
_ROUND = 768
_LEAST_ROUNDS, _MOST_ROUNDS = 5, 60
_FREEDOM = 8.0  # of each curve: its tails must be heavier than the posterior's
_COMPONENTS = 6  # enough to follow a bent ridge; more are fitted worse from the same points
_POINTS_PER_DIMENSION = 12  # effective ones that a proposal is fitted to, at least
_EM_STEPS = 6
_FLATTENING = 0.7  # proposals are fitted to this power of the density, which leads them along ridges into its tails


class Mixture(NamedTuple):
    shares: NDArray  # (components,)
    centres: NDArray  # (components, dimensions)
    factors: NDArray  # (components, dimensions, dimensions) of Cholesky

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        which = rng.choice(len(self.shares), count, p=self.shares)
        steps = rng.standard_normal((count, self.centres.shape[1])) / np.sqrt(
            rng.chisquare(_FREEDOM, (count, 1)) / _FREEDOM
        )
        return self.centres[which] + np.einsum("nij,nj->ni", self.factors[which], steps)

    def log_parts(self, points: NDArray) -> NDArray:
        """(components, points), up to one constant."""
        steps = (points - self.centres[:, None]) @ np.linalg.inv(self.factors).swapaxes(1, 2)
        heights = np.log(self.shares) - np.linalg.slogdet(self.factors)[1]
        return heights[:, None] - (_FREEDOM + points.shape[1]) / 2 * np.log1p(
            np.einsum("cnd,cnd->cn", steps, steps) / _FREEDOM
        )

    def log_density(self, points: NDArray) -> NDArray:
        return np.logaddexp.reduce(self.log_parts(points), axis=0)


def effective_size(weights: NDArray) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())


def pareto_k(weights: NDArray) -> float:
    """The shape of the largest weights' tail, by the estimate of Zhang and Stephens (2009)."""
    count = int(3 * np.sqrt(len(weights)))
    largest = np.sort(weights)[-count - 1 :]
    excess = largest[1:] - largest[0]
    if not excess[count // 4] > 0:
        return np.inf
    trials = 30 + int(np.sqrt(count))
    slopes = 1 / excess[-1] + (1 - np.sqrt(trials / (np.arange(trials) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-slopes[:, None] * excess).mean(1)
    slope = softmax(count * (np.log(-slopes / shapes) - shapes - 1)) @ slopes
    return float(np.log1p(-slope * excess).mean())


def _fitted(points: NDArray, log_weights: NDArray, rng: np.random.Generator) -> Mixture:
    """By weighted EM. The largest weights are cut until enough points count, or the curves would shrink onto a few."""
    dimensions = points.shape[1]
    needed = _POINTS_PER_DIMENSION * dimensions
    ranked = np.argsort(-log_weights)[: 40 * needed]
    points, log_weights = points[ranked], log_weights[ranked]
    for cut in 2 ** np.arange(1, int(np.log2(np.isfinite(log_weights).sum()))):
        if effective_size(weights := softmax(np.minimum(log_weights, log_weights[cut]))) >= needed:
            break
    size = effective_size(weights)
    count = int(np.clip(size / (3 * dimensions), 1, _COMPONENTS))
    whole = np.atleast_2d(np.cov(points.T, aweights=weights))
    seeds = points[rng.choice(len(points), count, replace=False, p=weights)]
    mixture = Mixture(np.full(count, 1 / count), seeds, np.linalg.cholesky(np.tile(whole, (count, 1, 1))))
    for _ in range(_EM_STEPS):
        counts = softmax(mixture.log_parts(points), axis=0) * weights * size + 1e-12
        totals = counts.sum(1)
        centres = counts @ points / totals[:, None]
        offsets = points - centres[:, None]
        # Each curve also gets as many imagined points as there are dimensions, spread like the whole sample.
        squares = (offsets * counts[..., None]).swapaxes(1, 2) @ offsets + dimensions * whole
        factors = np.linalg.cholesky(squares / (totals + dimensions)[:, None, None])
        mixture = Mixture((totals + 1) / (totals + 1).sum(), centres, factors)
    return mixture


class Sample(NamedTuple):
    points: NDArray
    weights: NDArray
    effective: float
    pareto_k: float
    proposal: Mixture  # the last

    @property
    def reliable(self) -> bool:
        return self.effective >= ENOUGH and self.pareto_k <= MOST_PARETO_K

    def resampled(self, count: int, rng: np.random.Generator) -> NDArray:
        """Equally weighted points, in random order."""
        places = np.searchsorted(self.weights.cumsum(), (rng.random() + np.arange(count)) / count)
        return self.points[rng.permutation(np.minimum(places, len(self.points) - 1))]


def sample(log_density: Callable[[NDArray], NDArray], first: Mixture, rng: np.random.Generator) -> Sample:
    """Go on until the checks pass, or the rounds run out."""
    proposals, points = [first], np.empty((0, first.centres.shape[1]))
    target, proposed = np.empty((2, 0))
    while True:
        new = proposals[-1].draw(_ROUND, rng)
        earlier = np.logaddexp(proposed, proposals[-1].log_density(points))
        proposed = np.append(earlier, logsumexp([one.log_density(new) for one in proposals], axis=0))
        points, target = np.vstack([points, new]), np.append(target, log_density(new))
        weights = softmax(target - proposed)
        found = Sample(points, weights, effective_size(weights), pareto_k(weights), proposals[-1])
        if len(proposals) == _MOST_ROUNDS or (found.reliable and len(proposals) >= _LEAST_ROUNDS):
            return found
        proposals.append(_fitted(points, _FLATTENING * target - proposed, rng))
