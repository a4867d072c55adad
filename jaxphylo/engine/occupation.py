"""The distribution of a state-dependent level, averaged over the history of a Markov chain along an edge.

Histories without a change give one exact value. For the others, a Gauss rule per pair of end states is doubled
from a very short time upwards: two halves are combined, and the result is cut back to a rule of the same size.
Edges read the rules off that table. All weights are positive, and any number of states is served.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.bumps import log_sum
from jaxphylo.engine.node_order import LOG_ZERO

STENCIL = 6  # octaves that an edge interpolates between
LEAST_SPREAD = 1e-5  # of the levels, which are of order one; it keeps a rule's nodes apart when they are equal
FEWEST_OCTAVES = 28  # the first then holds at most one change at the fastest rates that a search tries
SETTLING_OCTAVES = 8  # below the shortest edge, in which histories of several changes build up
MOST_OCTAVES = 60
OVERLAP = 0.3  # normal curves with this variance, in squared gaps, add up to a ripple of 0.5%

# (early level, late level, the late part's share of the time, the whole time) -> their average
Blend = Callable[[Array, Array, Array, Array], Array]


class Rule(NamedTuple):
    """The last axis holds the nodes. Weights are probabilities of the history, given its first state."""

    log_weight: Array
    level: Array


def octaves_for(lengths: NDArray) -> int:
    positive = lengths[lengths > 0]
    needed = np.log2(positive.max() / positive.min()) + SETTLING_OCTAVES + STENCIL / 2 + 1
    return int(np.clip(4 * np.ceil(needed / 4), FEWEST_OCTAVES, MOST_OCTAVES))


def gauss_rule(rule: Rule, size: int) -> Rule:
    """The rule of `size` nodes with the same first 2·size moments (Golub & Welsch 1969)."""
    largest = lax.stop_gradient(rule.log_weight).max(-1, keepdims=True)
    weight = jnp.exp(rule.log_weight - largest)
    total = weight.sum(-1, keepdims=True)
    weight = weight / total
    mean = (weight * rule.level).sum(-1, keepdims=True)
    if size == 1:
        return Rule(largest + jnp.log(total), mean)
    level = rule.level - mean

    def recur(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        previous, polynomial = state
        diagonal = (weight * level * polynomial**2).sum(-1, keepdims=True)
        following = (level - diagonal) * polynomial - previous
        beside = jnp.sqrt((weight * following**2).sum(-1, keepdims=True) + LEAST_SPREAD**2)
        return (beside * polynomial, following / beside), (diagonal, beside)

    terms = lax.scan(recur, (jnp.zeros_like(level), jnp.ones_like(level)), length=size)[1]
    diagonal, beside = (jnp.moveaxis(term, 0, -2) for term in terms)
    # eigh averages a matrix with its transpose.
    nodes, vectors = jnp.linalg.eigh(diagonal * np.eye(size) + 2 * beside * np.eye(size, k=1))
    return Rule(largest + jnp.log(total * (vectors[..., 0, :] ** 2 + 1e-100)), mean + nodes)


def smoothed(log_weight: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """The change in the mean, and the added variance, that make a rule's normal curves overlap.

    Curves much narrower than their gaps make a comb, where the histories that they stand for are smooth. So
    neighbours trade some weight, and each becomes the normal curve of what it then holds. The whole keeps its mean
    and variance.
    """
    gaps = jnp.diff(mean)
    needed, had = OVERLAP * gaps**2, variance[..., 1:]
    lacking = jnp.where(needed > had, 1 - had / jnp.where(needed > had, needed, 1.0), 0.0)
    traded = OVERLAP * lacking**2 * gaps
    up = traded * jax.nn.sigmoid(jnp.diff(log_weight))
    lower, upper = np.eye(gaps.shape[-1], mean.shape[-1]), np.eye(gaps.shape[-1], mean.shape[-1], 1)
    change = up @ lower - (traded - up) @ upper
    return change, (up * gaps) @ lower + ((traded - up) * gaps) @ upper - change**2


def _log_total(still: Array, changed: Array) -> Array:
    """Of all histories from each first state, which should be log 1."""
    return log_sum(jnp.concatenate([still[..., None], changed.reshape(*still.shape, -1)], -1), -1)


class Occupation(NamedTuple):
    changed: Rule  # (octaves, first state, last state, nodes)
    shortest: Array  # the first octave's time
    leaving: Array  # (states,)
    levels: Array  # (states,)

    def coarser(self, size: int) -> "Occupation":
        return self._replace(changed=gauss_rule(self.changed, size))

    def along(self, lengths: Array) -> tuple[Rule, Rule]:
        """Histories without a change (edges, states), and with one (edges, first state, last state, nodes)."""
        octaves, timed = len(self.changed.level), lengths > 0
        position = jnp.log2(jnp.where(timed, lengths / self.shortest, 1.0))
        inside = jnp.maximum(position, SETTLING_OCTAVES)
        first = jnp.clip(jnp.floor(inside).astype(int) - STENCIL // 2 + 1, 0, octaves - STENCIL)
        ticks = np.arange(STENCIL)
        apart = ticks[:, None] - ticks
        factors = ((inside - first)[:, None, None] - ticks) / np.where(apart, apart, 1)
        lagrange = jnp.where(apart, factors, 1.0).prod(-1)
        by_octave = (lagrange[..., None] * ((first[:, None] + ticks)[..., None] == np.arange(octaves))).sum(1)

        def read(table: Array) -> Array:
            return jnp.tensordot(by_octave, table, 1)  # a gather's derivative would be a loop over the edges

        # A rule's total is smoother in time than its parts are.
        totals = log_sum(self.changed.log_weight, -1)[..., None]
        shares = read(self.changed.log_weight - totals)
        shorter = jnp.where(timed, (position - inside) * np.log(2), LOG_ZERO)[:, None, None, None]
        log_weight = read(totals) + shorter + shares - log_sum(shares, -1)[..., None]
        still = Rule(-lengths[:, None] * self.leaving, jnp.broadcast_to(self.levels, (len(lengths), len(self.levels))))
        lost = _log_total(still.log_weight, log_weight)
        return still, Rule(log_weight - lost[..., None, None], read(self.changed.level))


def tabulate(log_rates: Array, levels: Array, blend: Blend, longest: Array, octaves: int, size: int) -> Occupation:
    """`log_rates` (states, states) is LOG_ZERO on its diagonal and for forbidden changes."""
    times = longest * 2.0 ** (np.arange(octaves) - octaves + 1 + STENCIL // 2)
    states, leaving = len(levels), jnp.exp(log_rates).sum(1)
    first, last = levels[:, None, None], levels[:, None]

    def double(half: Rule, time: Array) -> tuple[Rule, Rule]:
        stay, share = -leaving * time, jnp.array(0.5)

        def pairs(part: Array) -> tuple[Array, Array]:
            """Both halves' nodes, over (first state, last state, middle state, early node, late node)."""
            return part[:, None, :, :, None], part.swapaxes(0, 1)[None, :, :, None]

        histories = [
            (stay[:, None, None] + half.log_weight, blend(first, half.level, share, 2 * time)),
            (half.log_weight + stay[:, None], blend(half.level, last, share, 2 * time)),
            (jnp.add(*pairs(half.log_weight)), blend(*pairs(half.level), share, 2 * time)),
        ]
        log_weight, level = (
            jnp.concatenate([part.reshape(states, states, -1) for part in parts], -1)
            for parts in zip(*histories, strict=True)
        )
        whole = gauss_rule(Rule(log_weight, level), size)
        # Doubling would double any loss of probability too.
        lost = _log_total(2 * stay, whole.log_weight)
        return Rule(jnp.maximum(whole.log_weight - lost[:, None, None], LOG_ZERO), whole.level), half

    when, weight = np.polynomial.legendre.leggauss(size)
    once = log_rates + jnp.log(times[0]) - jnp.log1p(leaving * times[0] / 2)[:, None]
    start = Rule(once[:, :, None] + np.log(weight / 2), blend(first, last, jnp.asarray((when + 1) / 2), times[0]))
    return Occupation(lax.scan(double, start, times)[1], times[0], leaving, levels)
