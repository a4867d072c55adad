"""Pruning with branch lengths rounded to two binary digits, for surveys only.

A few dozen transition matrices then serve a tree of any size, and an edge costs one product with a vector.
Likelihoods are kept as logarithms between edges, so a node may have any number of children.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.series import put, take

_BELOW_SHORTEST = 10  # squarings before the shortest edge, each of which doubles the states that it can cross
_FEWEST_RUNGS, _MOST_RUNGS = 24, 48
_SECOND_DIGITS = 3  # lengths are 1¼, 1½ or 2 times a power of two, which is within 15% of any length
_PADDING = 16  # of the groups' sizes, so that similar data share a compiled program


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RoundedTree:
    """Inner nodes are numbered from 0, children first. Edges of one rounded length form a group."""

    unit: Array  # () the time of the first rung
    digits: Array  # (2, groups) the two rungs that make each group's length
    tips: Array  # (groups, slots, states) the distinct data at the ends of each group's edges
    tip_slot: Array  # (tips,) among all the slots
    tip_parent: Array
    known: Array  # (inner, states) the log-likelihood of the data at inner nodes
    parent: Array  # (inner - 1,)
    group: Array  # (inner - 1,)
    members: Array  # (groups, most) each group's inner nodes, padded with the root
    rungs: int = field(metadata={"static": True})

    @classmethod
    def of(cls, parent: NDArray, length: NDArray, tips: int, data: NDArray) -> "RoundedTree":
        """For a tree numbered tips first and root last, with the likelihood of the data at each node."""
        length, parent = length[:-1], parent[:-1] - tips
        octaves = np.log2(length.max() / length[length > 0].min())
        rungs = int(np.clip(np.ceil(octaves) + _BELOW_SHORTEST, _FEWEST_RUNGS, _MOST_RUNGS))
        unit = length.max() / 2**rungs
        pairs = np.array([(a, a - less) for a in range(_BELOW_SHORTEST, rungs) for less in range(_SECOND_DIGITS)])
        ratios = np.maximum(length / unit, 1)[:, None] / (2.0**pairs).sum(1)
        used, group = np.unique(np.abs(np.log(ratios)).argmin(1), return_inverse=True)
        distinct, kind = np.unique(np.column_stack([group[:tips], data[:tips]]), axis=0, return_inverse=True)
        slots = _members(distinct[:, 0], len(used))
        with np.errstate(divide="ignore"):
            known = np.log(data[tips:])
        fields: Any = (
            unit,
            pairs[used].T,
            np.pad(distinct[:, 1:], [(0, 1), (0, 0)])[slots],
            np.argsort(slots, axis=None, kind="stable")[kind.ravel()],
            parent[:tips],
            known,
            parent[tips:],
            group[tips:],
            _members(group[tips:], len(used)),
            rungs,
        )
        return cls(*fields)


def _members(group: NDArray, groups: int) -> NDArray:
    """(groups, most): the numbers of each group's items, and then the number after the last item."""
    lists = [np.flatnonzero(group == number) for number in range(groups)]
    most = _PADDING * (max(map(len, lists)) // _PADDING + 1)
    return np.array([np.pad(items, (0, most - len(items)), constant_values=len(group)) for items in lists])


def _matrices(tree: RoundedTree, rates: Array) -> Array:
    """(groups, state at the bottom, state at the top)"""

    def square(matrix: Array, _: None) -> tuple[Array, Array]:
        squared = matrix @ matrix
        # Columns sum to one. Restoring that stops rounding errors from doubling with each rung.
        return squared / lax.stop_gradient(jnp.ones(len(matrix)) @ squared), matrix

    # Changes that are too fast for the first rung are slowed, to millions on the longest edge.
    step = rates * tree.unit / jnp.maximum(2 * tree.unit * rates.sum(1, keepdims=True), 1)
    rungs = lax.scan(square, step.T + jnp.diag(1 - step.sum(1)), length=tree.rungs)[1]
    return rungs[tree.digits[0]] @ rungs[tree.digits[1]]


def _log(values: Array) -> Array:
    """With a slope of 0 at 0."""
    return jnp.where(values > 0, jnp.log(jnp.where(values > 0, values, 1.0)), -jnp.inf)


def root_log_likelihoods(tree: RoundedTree, rates: Array) -> Array:
    """Given each state at the root, for rates (states, states) with a zero diagonal."""
    matrices = _matrices(tree, rates)
    messages = _log((tree.tips @ matrices).reshape(-1, len(rates))[tree.tip_slot])
    return _prune(tree, matrices, tree.known.at[tree.tip_parent].add(messages))


def _inside(tree: RoundedTree, matrices: Array, logs: Array) -> tuple[Array, Any]:
    def climb(logs: Array, edge: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        node, parent, group = edge
        peak = take(logs, node).max()
        below = jnp.exp(take(logs, node) - peak)
        message = below @ take(matrices, group)
        return put(logs, parent, take(logs, parent) + jnp.log(message) + peak), (below, message)

    logs, vectors = lax.scan(climb, logs, (jnp.arange(len(tree.parent)), tree.parent, tree.group))
    return logs[-1], (tree, matrices, *vectors)


def _outside(kept: Any, by_root: Array) -> tuple[None, Array, Array]:
    """The derivative by a node's logarithms is its states' probabilities."""
    tree, matrices, below, messages = kept

    def descend(marginals: Array, edge: tuple[Array, ...]) -> tuple[Array, Array]:
        node, parent, group, below, message = edge
        above = jnp.where(message > 0, take(marginals, parent) / message, 0.0)
        return put(marginals, node, below * (take(matrices, group) @ above)), above

    edges = (jnp.arange(len(below)), tree.parent, tree.group, below, messages)
    marginals, above = lax.scan(descend, jnp.zeros_like(tree.known).at[-1].set(by_root), edges, reverse=True)
    below, above = (jnp.pad(vectors, [(0, 1), (0, 0)])[tree.members] for vectors in (below, above))
    return None, below.swapaxes(1, 2) @ above, marginals


@jax.custom_vjp
def _prune(tree: RoundedTree, matrices: Array, logs: Array) -> Array:
    return _inside(tree, matrices, logs)[0]


_prune.defvjp(_inside, _outside)
