"""ContinuousMk's likelihood on a small tree by brute force: dense Gaussian algebra, and an average over whole paths."""

import numpy as np
from cases import covariance
from scipy.stats import multivariate_normal

import jaxphylo as jp

_VAGUE = 1e6  # the variance of a root that stands for a flat prior
_SLICES, _PATHS, _TERMS = 10, 20_000, 6


def _sliced(tree):
    """The tree with more nodes along each edge, and each of the old nodes' edges as a list of them, foot first."""
    parent, length, edges = tree.parent.tolist(), (tree.length / _SLICES).tolist(), []
    root = len(parent) - 1
    for node in range(root):
        edges.append([node, *range(len(parent), len(parent) + _SLICES - 1), parent[node]])
        parent += edges[-1][2:]
        length += [length[node]] * (_SLICES - 1)
        parent[node] = edges[-1][1]
    above = np.eye(len(parent))
    above[:, root] = 0
    for edge in reversed(edges):
        for point, top in reversed(list(zip(edge, edge[1:], strict=False))):
            above[point] += above[top]
    shared = above * length @ above.T
    assert np.allclose(shared[: root + 1, : root + 1], covariance(tree))
    return shared, edges


def by_paths(tree: jp.Tree, x, values, rates, noise, switching, *, weights=(1.0,), alpha=0.0, optimum=0.0):
    """log p(x, values) under the flat root.

    `values` is (tips, traits), and evolves with the covariance `rates`. `noise` is that of each tip's errors.
    `switching` gives rates (phases, phases, ...) at values of the traits' weighted sum, with phase % 2 as the state.
    """
    shared, edges = _sliced(tree)
    depth, traits = shared.diagonal(), values.shape[1]
    gained = np.expm1(2 * alpha * shared) / (2 * alpha) if alpha else shared
    decay = np.exp(-alpha * (depth[:, None] + depth))
    joint = np.kron(decay * gained, rates) + np.kron(decay, _VAGUE * np.eye(traits))
    seen = np.flatnonzero(~np.isnan(values))
    data = values.ravel()[seen] - optimum
    among = joint[np.ix_(seen, seen)] + np.kron(np.eye(tree.n_tips), noise)[np.ix_(seen, seen)]
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    loglik = (
        multivariate_normal(cov=among).logpdf(data) + np.log(np.sqrt(2 * np.pi * _VAGUE) / (1.5 * (high - low))).sum()
    )

    total = np.kron(np.eye(len(depth)), weights)
    link = total @ joint[:, seen]
    mean = optimum + link @ np.linalg.solve(among, data)
    sizes, axes = np.linalg.eigh(total @ joint @ total.T - link @ np.linalg.solve(among, link.T))
    half = axes * np.sqrt(np.maximum(sizes, 0)) @ np.random.default_rng(0).standard_normal((len(mean), _PATHS // 2))
    paths = mean[:, None] + np.hstack([half, -half])

    phases = len(switching(paths[0]))
    below = np.ones((tree.n_nodes, phases, _PATHS))
    below[: tree.n_tips] = (np.arange(phases) % 2 == np.asarray(x)[:, None])[..., None]
    for node, edge in enumerate(edges):
        vector = below[node]
        for point in edge:
            step = switching(paths[point]) * tree.length[node] / _SLICES / (1 + (point in (node, edge[-1])))
            term, leaving = vector, step.sum(1)
            for power in range(1, _TERMS):
                term = (np.einsum("abp,bp->ap", step, term) - leaving * term) / power
                vector = vector + term
        below[edge[-1]] *= vector
    # One trait's root lies within its range. The sum of several has no limits.
    allowed = traits > 1 or np.abs(paths[tree.n_nodes - 1] - (low + high) / 2) < 0.75 * (high - low)
    return loglik + np.log((below[-1].mean(0) * allowed).mean())
