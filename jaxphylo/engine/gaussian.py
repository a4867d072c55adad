"""Brownian motion's exact likelihood by independent contrasts, and its distribution along each edge given the tips.

Each pass has two drivers around one step: Python's, for values known when a model is built, and JAX's.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.schedule import Schedule

UNLINKED = 50.0  # a lag that leaves no correlation, as next to a known value


class Belief(NamedTuple):
    """The likelihood of the data below a node, as a normal curve in the node's value."""

    mean: Any
    variance: Any
    seen: Any  # 1.0 if any tip below has a value, else 0.0


class Summary(NamedTuple):
    """log p(y | root) = -(squares + log_variances)/2 + log N(root; mean, variance)."""

    squares: Any
    log_variances: Any  # Σ log(2π·variance) over the contrasts
    contrasts: Any
    mean: Any
    variance: Any

    def at_rate(self, sig2: Any) -> "Summary":
        """From a summary at rate 1 without measurement error."""
        log_variances = self.log_variances + self.contrasts * jnp.log(sig2)
        return Summary(self.squares / sig2, log_variances, self.contrasts, self.mean, self.variance * sig2)


def _merge(a: Belief, b: Belief) -> tuple[Belief, tuple[Any, Any, Any]]:
    """The product, and the contrast's square, 2π·variance and count. Free of branches, for floats and arrays."""
    total = a.variance + b.variance
    contrast = a.seen * b.seen * (total > 0)  # equal values at distance zero are one observation
    # Different values at distance zero are impossible, so their square is beyond any other.
    gap = a.seen * b.seen * (b.mean - a.mean) * (1 + 1e140 * (total == 0))
    total = total + (total == 0)
    share = a.seen * b.seen * a.variance / total + (1 - a.seen)
    variance = share * b.variance + a.seen * (1 - b.seen) * a.variance
    merged = Belief(a.mean + share * (b.mean - a.mean), variance, a.seen + b.seen - a.seen * b.seen)
    return merged, (gap * gap / total, contrast * 2 * math.pi * total + (1 - contrast), contrast)


class Bridges(NamedTuple):
    """What settles the trait's distribution along each edge."""

    top: Belief  # the data below the edge, seen from its top
    centre: Any  # the mean and variance at the top, given all the data
    variance: Any


def _along(edge: Bridges, time: Any) -> tuple[Any, Any, Any]:
    """At `time` below an edge's top: the mean, the variance, and the weight of the top's value in both."""
    pulls = edge.top.seen * (edge.top.variance > 0)
    share = pulls * time / (edge.top.variance + (1 - pulls))
    kept = 1 - share
    return kept * edge.centre + share * edge.top.mean, kept * (kept * edge.variance + time), kept


def along(edge: Bridges, time: Any, xp: Any) -> tuple[Any, Any, Any]:
    """For falling times (axis 1): the means and standard deviations at all but the last, and minus the log of
    each one's correlation with the next."""
    mean, variance, kept = _along(edge, time)
    clock = kept * edge.variance + time
    earlier, later = clock[:, 1:] * kept[:, :-1], clock[:, :-1] * kept[:, 1:]
    linked, varies = (earlier > 0) & (later > 0), variance > 0
    lag = xp.where(
        linked, (xp.log(xp.where(linked, later, 1.0)) - xp.log(xp.where(linked, earlier, 1.0))) / 2, UNLINKED
    )
    spread = xp.where(varies, xp.sqrt(xp.where(varies, variance, 1.0)), 0.0)
    return mean[:, :-1], spread[:, :-1], lag


def ascend(parent: NDArray, length: NDArray, values: NDArray, noise: NDArray) -> tuple[Summary, list[Belief]]:
    """The summary at rate 1 with tip variances `noise`, and each edge's belief at its top.

    `noise` may have a second axis, to try several at once.
    """
    unseen = Belief(0.0, 0.0, 0.0)
    beliefs = [
        unseen if math.isnan(value) else Belief(value, variance, 1.0)
        for value, variance in zip(values.tolist(), noise.tolist() if noise.ndim == 1 else noise, strict=True)
    ] + [unseen] * (len(parent) - len(values))
    squares = log_variances = count = 0.0
    log: Callable[[Any], Any] = math.log if noise.ndim == 1 else np.log
    for node, (above, time) in enumerate(zip(parent[:-1].tolist(), length[:-1].tolist(), strict=True)):
        mean, variance, seen = beliefs[node]
        beliefs[node] = top = Belief(mean, variance + time, seen)
        if seen and beliefs[above].seen:
            beliefs[above], (square, variance, counted) = _merge(beliefs[above], top)
            squares, log_variances, count = squares + square, log_variances + log(variance), count + counted
        elif seen:
            beliefs[above] = top
    return Summary(*map(np.float64, (squares, log_variances, count, *beliefs[-1][:2]))), beliefs


def descend(parent: NDArray, length: NDArray, tops: list[Belief]) -> Bridges:
    """From the beliefs of `ascend`, under a flat prior at the root, whose own edge counts as empty."""
    lengths, above = length.tolist(), [*parent[:-1].tolist(), len(parent) - 1]
    at_node = [tuple(tops[-1][:2])] * len(parent)
    for node in range(len(parent) - 2, -1, -1):
        at_node[node] = _along(Bridges(tops[node], *at_node[above[node]]), lengths[node])[:2]
    return Bridges(Belief(*np.array(tops).T), *np.array(at_node)[above].T)


def reconstruct(parent: NDArray, length: NDArray, values: NDArray, noise: NDArray) -> tuple[Summary, NDArray]:
    """The summary at rate 1 with tip variances `noise`, and the expected change along each edge."""
    summary, tops = ascend(parent, length, values, noise)
    edges = descend(parent, length, tops)
    return summary, _along(edges, np.append(length[:-1], 0.0))[0] - edges.centre


def contrast_sizes(parent: NDArray, length: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    """The standardised contrasts' absolute values (contrasts, datasets), and their variances at rate 1.

    `values` is (tips, datasets), with the same gaps in each dataset.
    """
    beliefs = {tip: Belief(row, 0.0, 1.0) for tip, row in enumerate(values) if not math.isnan(row[0])}
    sizes, variances = [], []
    for node, (above, time) in enumerate(zip(parent[:-1].tolist(), length[:-1].tolist(), strict=True)):
        if below := beliefs.pop(node, None):
            top = below._replace(variance=below.variance + time)
            beliefs[above], (square, variance, counted) = _merge(beliefs.get(above, Belief(0.0, 0.0, 0.0)), top)
            if counted:
                sizes.append(np.sqrt(square))
                variances.append(variance / (2 * math.pi))
    return np.array(sizes), np.array(variances)


def ascend_rows(schedule: Schedule, length: Array, tips: Belief) -> tuple[Summary, Belief]:
    """As `ascend`, by the schedule's rows."""
    rows = jnp.pad(jnp.stack(tips, axis=1), [(1, schedule.rows - 1 - schedule.capacity), (0, 0)])

    def run(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, sums = state
        batch = schedule.bounds[step] + jnp.arange(schedule.width)
        live = batch < schedule.bounds[step + 1]
        sides = [Belief(*rows[jnp.where(live, side[batch], 0)].T) for side in (schedule.left, schedule.right)]
        merged, (squares, variances, counts) = _merge(*sides)
        moved = merged._replace(variance=merged.variance + length[batch])
        sums += jnp.stack([squares, jnp.log(variances), counts]).sum(1)
        return lax.dynamic_update_slice_in_dim(rows, jnp.stack(moved, axis=1), batch[0], 0), sums

    rows, sums = lax.fori_loop(0, schedule.steps, run, (rows, jnp.zeros(3)))
    return Summary(*sums, *rows[schedule.root, :2]), Belief(*rows.T)


def descend_rows(schedule: Schedule, length: Array, tops: Belief, centre: Array, variance: Array) -> Bridges:
    """As `descend`, by the schedule's rows, and from this distribution of the root."""
    edges = jnp.stack([*tops, length], axis=1)

    def run(done: Array, at_node: Array) -> Array:
        # Rows past the batch's end are nearer the root, and get the values that they already have.
        batch = schedule.bounds[schedule.steps - 1 - done] + jnp.arange(schedule.width)
        *top, time = edges[batch].T
        foot = _along(Bridges(Belief(*top), *at_node[schedule.parent[batch]].T), time)
        return lax.dynamic_update_slice_in_dim(at_node, jnp.stack(foot[:2], axis=1), batch[0], 0)

    at_node = lax.fori_loop(0, schedule.steps, run, jnp.tile(jnp.stack([centre, variance]), (schedule.rows, 1)))
    return Bridges(tops, *at_node[schedule.parent].T)


def by_forward_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    """Differentiate `function(vector, *constants)` along each entry of its short vector.

    A loop of unknown length has no reverse mode, and with so few inputs forward mode is as cheap.
    """
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        slopes, result = jax.jacfwd(lambda vector: (function(vector, *primals[1:]),) * 2, has_aux=True)(primals[0])
        return result, jax.tree.map(lambda slope: slope @ tangents[0], slopes)

    return wrapped
