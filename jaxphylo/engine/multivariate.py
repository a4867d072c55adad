"""Correlated Brownian traits with gaps and tip error: their likelihood, their estimates, and their values at nodes.

The data below an edge are a curve exp(pull·v - v·precision·v/2) in the values v at its top, which needs no
special case for a missing value. The root's values are integrated out under a flat prior.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

# For traits of about unit variance, on a tree of unit height.
_LEAST_VARIANCE = 1e-9  # of an exact value on an edge of length 0, whose precision must be finite
_FIRST_ERROR = 0.3
_LOG_SPREADS, _SLOPES = (-9.0, 12.0), (-300.0, 300.0)  # bounds that keep a covariance invertible


class Tips(NamedTuple):
    values: NDArray  # (tips, traits) NaN where missing
    variance: NDArray  # (tips, traits) of the known errors


class Smoothed(NamedTuple):
    """The traits at each node, given all the tips."""

    loglik: float
    mean: NDArray  # (nodes, traits)
    covariance: NDArray  # (nodes, traits, traits)
    with_parent: NDArray  # (nodes, traits, traits) the covariance with the node above; the root is its own
    slopes: NDArray  # (nodes - 1, traits, traits) of loglik, in the covariance that each edge adds


def levels(parent: NDArray) -> list[NDArray]:
    """The nodes below the root, by their number of edges from it."""
    above, level = parent.tolist(), [0] * len(parent)
    for node in range(len(parent) - 2, -1, -1):
        level[node] = level[above[node]] + 1
    return np.split(np.argsort(level, kind="stable"), np.cumsum(np.bincount(level))[:-1])[1:]


def _times(matrices: NDArray, vectors: NDArray) -> NDArray:
    return (matrices @ vectors[..., None])[..., 0]


def smooth(
    parent: NDArray, length: NDArray, order: list[NDArray], tips: Tips, rates: NDArray, noise: NDArray
) -> Smoothed:
    """`order` is from `levels`. `rates` is the covariance gained in unit time, and `noise` that of all tips' errors."""
    count, traits = tips.values.shape
    seen, values, eye = ~np.isnan(tips.values), np.nan_to_num(tips.values), np.eye(traits)
    gained, both = length[:, None, None] * rates, seen[:, :, None] & seen[:, None]
    known = np.maximum(tips.variance, _LEAST_VARIANCE * (length[:count, None] == 0))
    total = np.where(both, gained[:count] + noise + known[:, None] * eye, eye)
    precision, pull = np.zeros((len(parent), traits, traits)), np.zeros((len(parent), traits))
    precision[:count] = both * np.linalg.inv(total)
    pull[:count] = _times(precision[:count], values)
    deviance = (values * pull[:count]).sum() + np.linalg.slogdet(total)[1].sum()
    for nodes in reversed(order):
        inner = nodes[nodes >= count]
        kept = np.linalg.inv(eye + precision[inner] @ gained[inner])
        moved = _times(kept, pull[inner])
        deviance -= np.linalg.slogdet(kept)[1].sum() + (pull[inner] * _times(gained[inner], moved)).sum()
        precision[inner], pull[inner] = kept @ precision[inner], moved
        np.add.at(precision, parent[nodes], precision[nodes])
        np.add.at(pull, parent[nodes], pull[nodes])

    mean, covariance, with_parent = np.zeros_like(pull), np.zeros_like(precision), np.zeros_like(precision)
    covariance[-1] = with_parent[-1] = np.linalg.inv(precision[-1])
    mean[-1] = covariance[-1] @ pull[-1]
    deviance += np.linalg.slogdet(precision[-1])[1] - pull[-1] @ mean[-1] + (seen.sum() - traits) * np.log(2 * np.pi)
    kept = eye - gained @ precision
    for nodes in order:
        mean[nodes] = _times(kept[nodes], mean[parent[nodes]]) + _times(gained[nodes], pull[nodes])
        with_parent[nodes] = kept[nodes] @ covariance[parent[nodes]]
        covariance[nodes] = with_parent[nodes] @ kept[nodes].swapaxes(1, 2) + kept[nodes] @ gained[nodes]
    precision, above = precision[:-1], parent[:-1]
    misfit = pull[:-1] - _times(precision, mean[above])
    slopes = (misfit[:, :, None] * misfit[:, None] + precision @ covariance[above] @ precision - precision) / 2
    return Smoothed(-deviance / 2, mean, covariance, with_parent, slopes)


def estimate(parent: NDArray, length: NDArray, tips: Tips, noisy: NDArray) -> tuple[NDArray, NDArray, Smoothed]:
    """The `rates` and `noise` of the highest likelihood, and the nodes under them. Only `noisy` traits get noise."""
    (count, traits), order = tips.values.shape, levels(parent)
    # Each covariance is G·G', where G is a column of spreads times a lower triangle with a unit diagonal.
    eye = np.eye(traits)
    free = np.stack([np.tri(traits, dtype=bool), np.tri(traits, dtype=bool) & noisy & noisy[:, None]])
    diagonal = np.broadcast_to(eye > 0, free.shape)

    def factors(z: NDArray) -> tuple[NDArray, NDArray]:
        entries = np.zeros(free.shape)
        entries[free] = z
        spreads = (np.exp(entries) * (free & diagonal)).sum(2, keepdims=True)
        return spreads, spreads * np.where(diagonal, 1.0, entries)

    def loss(z: NDArray) -> tuple[float, NDArray]:
        spreads, factor = factors(z)
        found = smooth(parent, length, order, tips, *(factor @ factor.swapaxes(1, 2)))
        slope = 2 * np.stack([np.tensordot(length[:-1], found.slopes, 1), found.slopes[:count].sum(0)]) @ factor
        slope = np.where(diagonal, (slope * factor).sum(2, keepdims=True), slope * spreads)
        return -found.loglik / count, -slope[free] / count

    start = np.stack([0 * eye, np.log(_FIRST_ERROR) * eye])[free]
    bounds = [_LOG_SPREADS if spread else _SLOPES for spread in diagonal[free]]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-13, "gtol": 1e-7})
    factor = factors(best.x)[1]
    rates, noise = factor @ factor.swapaxes(1, 2)
    return rates, noise, smooth(parent, length, order, tips, rates, noise)
