"""A grid that follows a Gaussian trait along each edge.

Given the tips, the trait is normal everywhere, with a mean μ and a standard deviation s. The grid's points
lie at μ + s·z for a few even z. Each edge has a row of stops. At a stop the discrete states switch for its
share of the time, at the rates of each point. Between stops z makes an Ornstein-Uhlenbeck move, for which one
birth-death chain stands in. What is pruned is the probability of the states below, given the trait.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxphylo.engine.lanes import Lanes, compile_lanes

# The unrefined grid. Each number was chosen against far finer grids, on the cases in docs/engine.md.
_POINTS, _REACH = 12, 3.2  # the outer points' z, which grows by a half with each doubling of the points
_STOPS_PER_EDGE = (9, 32)  # on an edge of the mean length: at least, and at most
_STOPS_PER_HEIGHT = 64  # small trees have long edges, over which the trait moves far
_LENGTH_POWER = 0.65  # the trait is vaguer on long edges, so their steps can be longer
_TIP_STOPS = 3  # extra, because fast switching forgets all but the last moments before a tip
_TOP_GAP = 0.5 - 12**-0.5  # a last stop this many steps below the top cancels the trapezoid's error there


class Chain(NamedTuple):
    """A birth-death chain with drift -z and a normal equilibrium, diagonalised."""

    z: Any  # (points,)
    to_modes: Any  # (points, modes)
    to_points: Any  # (modes, points)
    decay: Any  # (modes,)

    @property
    def weights(self) -> Any:
        """The equilibrium."""
        return self.to_modes[:, 0] * self.to_points[0]

    def move(self, vectors: Any, fading: Any) -> Any:
        """`fading` is exp(-lag·decay)."""
        return (vectors @ self.to_modes * fading) @ self.to_points


@cache
def standard_chain(refinement: int) -> Chain:
    z = np.linspace(-1, 1, round(_POINTS * 2.0**refinement)) * (_REACH + refinement / 2)
    density = np.exp(-(z**2) / 2)
    flow = -np.cumsum(density * z)[:-1] / (z[1] - z[0])  # between neighbours; it makes the drift exactly -z
    steps = np.diff(np.eye(len(z)), axis=0) / np.sqrt(density)
    decay, modes = np.linalg.eigh(steps.T * flow @ steps)
    root = np.sqrt(density)[:, None]
    z /= np.sqrt(density @ z**2 / density.sum())  # cutting the tails must not shrink the variance
    return Chain(z, modes * root, (modes / root).T, np.append(0.0, decay[1:]))


class Layout(NamedTuple):
    """Where the stops lie. Each array is by batch and lane."""

    node: Any  # (batches, 1, width) below the piece's edge
    time: Any  # (batches, stops + 1, width) below the edge's top, ending with the next piece's first stop or the top
    dwell: Any  # (batches, stops, width) the time spent switching
    end: Any  # (batches, stops, width) when that is over, below the edge's top


class Stops(NamedTuple):
    """What `advance` needs of each piece."""

    evidence: Any  # (batches, phases, width) the likelihood of the data at the piece's foot
    dwell: Any  # (batches, stops, width), as are the rest
    mean: Any
    spread: Any
    lag: Any  # minus the log of the correlation with the next stop


def stop_counts(length: NDArray, graded: NDArray, height: float, refinement: int) -> NDArray:
    """How many stops each edge deserves, before rounding."""
    mean = length[length > 0].mean()
    usual = np.clip(_STOPS_PER_HEIGHT * mean / height, *_STOPS_PER_EDGE)
    return (usual * (length / mean) ** _LENGTH_POWER + _TIP_STOPS * graded * (length > 0)) * 2.0**refinement


def lay_out(
    parent: NDArray, length: NDArray, graded: NDArray, pieces: NDArray, stops: int, widest: int, shape: tuple[int, int]
) -> tuple[Lanes, Layout, NDArray]:
    """Cut each edge but the root's into so many pieces of `stops` stops. Also gives the row at each node.

    On `graded` edges, steps shrink towards the foot. `shape` is (phases, points).
    """
    root = len(parent) - 1
    # A node's own number goes to the piece that starts there, and the root's piece comes last.
    upper = np.repeat(np.arange(root), pieces - 1)
    second = root + np.cumsum(pieces - 1) - (pieces - 1)
    node = np.r_[np.arange(root), upper, root]
    place = np.r_[np.zeros(root, int), root + np.arange(len(upper)) - second[upper] + 1, 0]
    edge = node[:-1]
    joins = np.where(parent[edge] == root, len(node) - 1, parent[edge])
    above = np.append(np.where(place[:-1] + 1 < pieces[edge], second[edge] + place[:-1], joins), -1)
    lanes, rows = compile_lanes(above, int(parent[:-1].min()), widest, *shape)

    count, span = stops * pieces[edge, None], length[edge, None]
    number = stops * place[:-1, None] + np.arange(-1, stops + 1)
    rest = span * np.clip(number / (count - 1 + _TOP_GAP), 0, 1) ** (1 + graded[edge, None])
    ends = np.where(number[:, 1:] == count, span, (rest[:, 1:] + rest[:, :-1]) / 2)
    parts = [(edge[:, None], root), (span - rest[:, 1:], 0.0), (np.diff(ends), 0.0), (span - ends[:, :-1], 0.0)]
    layout = Layout(*(by_lane(lanes, rows[:-1], values, idle) for values, idle in parts))
    return lanes, layout, np.append(rows[:root], rows[-1])


def by_lane(lanes: Lanes, rows: NDArray, values: NDArray, idle: float) -> NDArray:
    """From (len(rows), columns) to (batches, columns, width)."""
    filled = np.full((lanes.parent.size, values.shape[1]), idle, values.dtype)
    filled[rows] = values
    return filled.reshape(*lanes.parent.shape, -1).swapaxes(1, 2).copy()


# Takes the trait (stops, width, points), the points' spacing and the time (both (stops, width, 1)), and gives
# a function that switches a list of vectors, one per phase, at a numbered stop.
Switcher = Callable[[Array, Array, Array], Callable[[int, list[Array]], list[Array]]]


def across(per_lane: Array, points: int) -> Array:
    """Repeat a last axis of length 1. As a product, its derivative is a product too, which XLA vectorises."""
    return per_lane @ jnp.ones((1, points))


def advance(chain: Chain, switcher: Switcher, stops: Stops, vectors: Array) -> Array:
    evidence, dwell, mean, spread, lag = (part[..., None] for part in stops)
    switch = switcher(across(mean, len(chain.z)) + spread @ chain.z[None], spread * (chain.z[1] - chain.z[0]), dwell)
    fading = jnp.exp(-lag @ chain.decay[None])
    vectors *= evidence
    for stop in range(len(dwell)):
        vectors = chain.move(jnp.stack(switch(stop, list(vectors))), fading[stop])
    return vectors
