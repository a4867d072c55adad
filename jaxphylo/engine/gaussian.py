"""Brownian motion's exact likelihood, by one pass of independent contrasts."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.schedule import Schedule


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
    total = total + (total == 0)
    share = a.seen * b.seen * a.variance / total + (1 - a.seen)
    variance = share * b.variance + a.seen * (1 - b.seen) * a.variance
    merged = Belief(a.mean + share * (b.mean - a.mean), variance, a.seen + b.seen - a.seen * b.seen)
    return merged, (
        contrast * (b.mean - a.mean) ** 2 / total,
        contrast * 2 * math.pi * total + 1 - contrast,
        contrast,
    )


def reconstruct(parent: NDArray, length: NDArray, values: NDArray, noise: NDArray) -> tuple[Summary, NDArray]:
    """The summary at rate 1 with tip variances `noise`, and the expected change along each edge."""
    beliefs = [
        Belief(0.0, 0.0, 0.0) if math.isnan(value) else Belief(value, variance, 1.0)
        for value, variance in zip(values.tolist(), noise.tolist(), strict=True)
    ] + [Belief(0.0, 0.0, 0.0)] * (len(parent) - len(values))
    edges, contrasts = list(enumerate(zip(parent[:-1].tolist(), length[:-1].tolist(), strict=True))), []
    for node, (above, time) in edges:
        mean, variance, seen = beliefs[node]
        beliefs[above], contrast = _merge(beliefs[above], Belief(mean, variance + time, seen))
        contrasts.append(contrast)
    means, change = [beliefs[-1].mean] * len(parent), np.zeros(len(parent))
    for node, (above, time) in reversed(edges):
        mean, variance, seen = beliefs[node]
        change[node] = step = seen * (mean - means[above]) * time / (time + variance) if time else 0.0
        means[node] = means[above] + step
    squares, variances, counts = np.array(contrasts).T
    return Summary(squares.sum(), np.log(variances).sum(), counts.sum(), *beliefs[-1][:2]), change


@jax.custom_jvp
def summarise(rates: Array, schedule: Schedule, tips: Belief) -> Summary:
    """The summary for `rates` = (sig2, a measurement variance added to every tip's own)."""
    return _summarise(rates, schedule, tips)


def _summarise(rates: Array, schedule: Schedule, tips: Belief) -> Summary:
    rows = jnp.stack([tips.mean, tips.variance + rates[1], tips.seen], axis=1)
    rows = jnp.pad(rows, [(1, schedule.rows - 1 - len(rows)), (0, 0)])

    def run(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, sums = state
        batch = schedule.bounds[step] + jnp.arange(schedule.width)
        live = batch < schedule.bounds[step + 1]
        sides = [Belief(*rows[jnp.where(live, side[batch], 0)].T) for side in (schedule.left, schedule.right)]
        merged, (squares, variances, counts) = _merge(*sides)
        moved = merged._replace(variance=merged.variance + rates[0] * schedule.length[batch])
        sums += jnp.stack([squares, jnp.log(variances), counts]).sum(1)
        return lax.dynamic_update_slice_in_dim(rows, jnp.stack(moved, axis=1), batch[0], 0), sums

    rows, sums = lax.fori_loop(0, schedule.steps, run, (rows, jnp.zeros(3)))
    return Summary(*sums, *rows[schedule.root, :2])


@summarise.defjvp
def _summarise_jvp(primals: tuple, tangents: tuple) -> tuple[Summary, Summary]:
    # A loop of unknown length has no reverse mode, and with two inputs forward mode is as cheap.
    slopes, summary = jax.jacfwd(lambda rates: (_summarise(rates, *primals[1:]),) * 2, has_aux=True)(primals[0])
    return summary, Summary(*(slope @ tangents[0] for slope in slopes))
