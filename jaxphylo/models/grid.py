"""Grids for a continuous trait, and the tips' likelihoods on them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

CORE_SHARE = 0.75  # of the bins of a graded grid, which cover the data evenly
# Automatic sizes come from a short list, so that similar datasets share a compiled program.
AUTO_LEVS = (128, 192, 256, 384, 512, 768, 1024)


class Grid(NamedTuple):
    """Its arrays are NumPy's on a model, and JAX's inside a kernel."""

    points: Any  # (levels,) where each bin stands
    edges: Any  # (levels + 1,)
    step: float  # the spacing where the data lie

    @property
    def widths(self) -> Any:
        return self.edges[1:] - self.edges[:-1]

    def share_within(self, low: float, high: float) -> NDArray:
        """Each bin's share of a uniform distribution."""
        return np.diff(np.clip(self.edges, low, high)) / (high - low)


def stretched(span: tuple[float, float], factor: float) -> tuple[float, float]:
    middle, half = (span[0] + span[1]) / 2, (span[1] - span[0]) * factor / 2
    return middle - half, middle + half


def even_grid(limits: tuple[float, float], levs: int, padding: float = 0.0) -> Grid:
    """phytools moves both limits out by a `padding` of 1e-8 bins, which decides tips on an edge."""
    step = (limits[1] - limits[0]) / levs
    edges = np.linspace(limits[0] - padding * step, limits[1] + padding * step, levs + 1)
    return Grid((edges[1:] + edges[:-1]) / 2, edges, step)


def graded_grid(span: tuple[float, float], margin: float, levs: int) -> Grid:
    """Even over `span`, then ever wider out to `margin` beyond it, where little happens."""
    middle, half = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    slope = half / CORE_SHARE
    extra = max(0.0, half + margin - slope)

    def place(u: NDArray) -> NDArray:
        outward = np.maximum(np.abs(u) - CORE_SHARE, 0) / (1 - CORE_SHARE)
        return middle + slope * u + np.sign(u) * extra * outward**4

    return _mapped_grid(place, (-1, 1), levs, 2 * slope / levs)


def walled_grid(span: tuple[float, float], walls: tuple[float, float], levs: int) -> Grid:
    """Even as far as the default walls would be. Towards walls beyond those, its outer bins widen."""
    core, ends = (np.clip(stretched(span, factor), *walls) for factor in (1.5, 2.0))

    def place(u: NDArray) -> NDArray:
        outward = (u[:, None] - core) * [-1, 1] / (np.ptp(span) / 4)
        return u + np.maximum(outward, 0) ** 4 @ (walls - ends)

    return _mapped_grid(place, ends, levs, np.ptp(ends) / levs)


def _mapped_grid(place: Callable[[NDArray], NDArray], ends: Any, levs: int, step: float) -> Grid:
    ticks = np.linspace(ends[0], ends[1], 2 * levs + 1)
    points = place(ticks[1::2])
    edges = np.concatenate([place(ticks[:1]), (points[1:] + points[:-1]) / 2, place(ticks[-1:])])
    return Grid(points, edges, step)


def with_edges_at(grid: Grid, cuts: NDArray) -> Grid:
    """The grid, stretched slightly so that each of the rising `cuts` is a different edge."""
    ticks, ranks = np.arange(len(grid.edges)), np.arange(len(cuts))
    places = np.interp(cuts, grid.edges, ticks)
    chosen = np.maximum.accumulate(np.round(places) - ranks) + ranks
    edges = np.interp(np.interp(ticks, [0, *chosen, ticks[-1]], [0, *places, ticks[-1]]), ticks, grid.edges)
    return Grid((edges[1:] + edges[:-1]) / 2, edges, grid.step)


def enough_levs(needed: float, most: int) -> int:
    allowed = [levs for levs in AUTO_LEVS if levs <= most] or [AUTO_LEVS[0]]
    return next((levs for levs in allowed if levs >= needed), allowed[-1])


def _ramp(x: Array, power: int, spread: Array | None) -> Array:
    """E[max(x + spread·Z, 0)^power] / power! for a standard normal Z."""
    if spread is None:
        return jnp.maximum(x, 0.0) ** power / math.factorial(power)
    below, density = jax.scipy.special.ndtr(x / spread), spread * jax.scipy.stats.norm.pdf(x / spread)
    return (below, x * below + density, ((x**2 + spread**2) * below + x * density) / 2)[power]


def b_spline(distance: Array, order: int, spread: Array | None = None) -> Array:
    """The share of a tip that a bin gets, `distance` bins away, blurred by a normal error of `spread` bins."""
    near = -jnp.abs(distance) + (order + 1) / 2  # on this side every term vanishes far away
    terms = [(-1) ** k * math.comb(order + 1, k) * _ramp(near - k, order, spread) for k in range(order + 2)]
    return jnp.maximum(sum(terms[1:], terms[0]), 0.0)


def folded_excess(beyond: Array, error: Array) -> Array:
    """How much further from a wall a tip's reflected quadratic shares lie, on average, than the tip does.

    All is in bins. The tip lies `beyond` the wall (at most 0), give or take a normal `error`.
    """
    return _ramp(beyond + 1, 2, error) - _ramp(beyond - 1, 2, error) - 2 * _ramp(beyond, 1, error)


def smooth_step(distance: Array) -> Array:
    """The integral of the quadratic B-spline."""
    near = 1.5 - jnp.abs(distance)
    tail = _ramp(near, 3, None) - 3 * _ramp(near - 1, 3, None)
    return jnp.where(distance < 0, tail, 1 - tail)


def tip_shares(grid: Grid, values: Array, order: int, error: Array | None, reflect: bool) -> Array:
    """(tips, levels). Order 0 picks one bin, 1 shares linearly, 2 adds the same variance to every tip."""
    if order == 0 and error is None:
        return 1.0 * ((values[:, None] >= grid.edges[:-1]) & (values[:, None] < grid.edges[1:]))
    spread = None if error is None else jnp.maximum(error / grid.step, 1e-12)[:, None]
    images = [values, 2 * grid.edges[0] - values, 2 * grid.edges[-1] - values] if reflect else [values]
    shares = [b_spline((image[:, None] - grid.points) / grid.step, order, spread) for image in images]
    return sum(shares[1:], shares[0])
