"""What a model on the following grid says about the past, given the tips."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.engine import halving
from jaxphylo.engine.following import Layout
from jaxphylo.engine.halving import Moves, choose
from jaxphylo.models.following_kernel import FollowingKernel
from jaxphylo.models.grid import even_grid
from jaxphylo.models.reconstruction import Values, normalised

_QUANTILE_GRID = even_grid((-5.0, 5.0), 200)  # in z
_DRAWN_STOPS = 64  # per tree height
_CHUNK = 20_000  # stretches that share one ladder, which holds some 30 matrices for each


def _by_row(array: Any) -> NDArray:
    """From (batches, columns, width) to (rows, columns)."""
    return np.asarray(array).swapaxes(1, 2).reshape(-1, array.shape[1])


class FollowingReconstruction:
    """For a kernel with one stop in each piece, so that each row of the engine is a stop."""

    def __init__(self, kernel: FollowingKernel, theta: NDArray, tree: Tree, layout: Layout, rows: NDArray) -> None:
        self.kernel, self.theta, self.tree, self.layout, self.rows = kernel, theta, tree, layout, rows
        self.found, self.stops = jax.tree.map(np.asarray, kernel.followed(theta, False))
        self.chain = jax.tree.map(np.asarray, kernel.chain)
        self.mean, self.spread = (_by_row(part)[:, 0] for part in (self.stops.mean, self.stops.spread))
        self.at_nodes = normalised(self.found.below[rows] * self.found.cotangents[rows])

    def marginals(self) -> tuple[NDArray, Values]:
        z, fine = self.chain.z, _QUANTILE_GRID.points
        # Against the normal curve, the mass is smooth enough to interpolate.
        tilt = self.at_nodes.reshape(len(self.rows), -1, len(z)).sum(1) / self.chain.weights
        between = np.array([np.interp(fine, z, corner) for corner in np.eye(len(z))])
        mass = tilt @ between * np.exp(-(fine**2) / 2)
        centre, spread = self.mean[self.rows], self.spread[self.rows]
        mass[-1] = self._at_root(centre[-1] + spread[-1] * z, centre[-1] + spread[-1] * fine, tilt[-1], mass[-1])
        return self.at_nodes, Values(normalised(mass), _QUANTILE_GRID, centre, spread)

    def _at_root(self, points: NDArray, fine: NDArray, tilt: NDArray, mass: NDArray) -> NDArray:
        """Where its limits cut the root's distribution off, it is not near a normal curve, and has sharp ends."""
        low, high = np.asarray(self.kernel.limits)
        if low <= points[0] and points[-1] <= high:
            return mass

        def within(values: NDArray) -> NDArray:
            return np.clip(np.minimum(values - low, high - values) / (values[1] - values[0]) + 0.5, 0, 1)

        kept = (within(points) > 0) & (tilt > 0)
        density = (tilt * self.chain.weights)[kept] / within(points)[kept]
        return np.exp(np.interp(fine, points[kept], np.log(density))) * within(fine)

    def changes(self) -> NDArray:
        return np.array(self.kernel.followed(self.theta, True).posterior.by_advance[0])

    def sample(self, maps: int, rng: np.random.Generator) -> Iterator[Moves]:
        tree, z = self.tree, self.chain.z
        rates, switches = (np.asarray(table) for table in self.kernel.tables(self.theta, self.stops))
        first, last, point = self._states(switches, maps, rng)
        value = self.mean[:, None] + self.spread[:, None] * z[point]
        above, everyone = self.rows[tree.parent[:-1]], np.arange(maps)
        yield Moves(
            everyone, np.arange(len(above))[:, None], tree.depth[tree.parent[:-1], None], last[above], value[above]
        )

        node, dwell, end = (_by_row(part)[:, 0] for part in (self.layout.node, self.layout.dwell, self.layout.end))
        used = np.flatnonzero(node < tree.n_nodes - 1)[:, None]
        here = used, point[used[:, 0]], first[used[:, 0]]
        stays = np.exp(-rates.sum(-1)[here] * dwell[used]) * (here[2] == last[used[:, 0]])
        changes = rng.random(stays.shape) * switches[(*here, last[used[:, 0]])] >= stays
        whole = halving.stretches(everyone, used, used * len(z) + here[1], 1.0, here[2], last[used[:, 0]], changes)
        generators = (rates - rates.sum(-1, keepdims=True) * np.eye(rates.shape[-1])) * dwell[:, None, None, None]
        chunks = np.array_split(whole[changes], 1 + changes.sum() // _CHUNK)
        # Of the stops without a change, a history keeps those at nodes, and enough others to draw the trait.
        reached = (tree.depth[tree.parent[node]] + end)[used[:, 0]] * _DRAWN_STOPS / tree.height
        drawn = reached % 1 < dwell[used[:, 0]] * _DRAWN_STOPS / tree.height
        kept = whole[drawn | np.isin(used[:, 0], self.rows)].ravel()
        done = np.concatenate([*(_changes(chunk, generators, rng) for chunk in chunks), kept])
        done = done[np.lexsort((done["end"], -done["place"]))]  # later rows are nearer the root
        row = done["place"]
        time = tree.depth[tree.parent[node[row]]] + end[row] - dwell[row] * (1 - done["end"])
        yield Moves(done["map"], node[row], time, done["last"], value[row, done["map"]])

    def _states(self, switches: NDArray, maps: int, rng: np.random.Generator) -> tuple[NDArray, NDArray, NDArray]:
        """(rows, maps) each: the phases before and after each stop, and the point at which it is spent."""
        chain, parents = self.chain, np.asarray(self.kernel.lanes.parent)
        below = np.maximum(self.found.below, 0) * _by_row(self.stops.evidence)[..., None]
        lag, width, root = _by_row(self.stops.lag), parents.shape[1], self.rows[-1]
        first, last, point = np.zeros((3, parents.size, maps), int)
        last[root], point[root] = np.divmod(choose(np.tile(self.at_nodes[-1], (maps, 1)), rng), len(chain.z))
        for batch in range(root // width - 1, -1, -1):
            lanes = np.flatnonzero(parents[batch] < parents.size)
            rows, above, each = batch * width + lanes, parents[batch, lanes], np.arange(len(lanes))[:, None]
            moves = np.maximum(chain.move(np.eye(len(chain.z)), np.exp(-lag[rows, None] * chain.decay)), 0)
            onward = switches[rows] * below[rows].swapaxes(1, 2)[:, :, None]  # (rows, points, from, to)
            first[rows] = last[above]
            point[rows] = choose(moves[each, :, point[above]] * onward.sum(3)[each, :, first[rows]], rng)
            last[rows] = choose(onward[each, point[rows], first[rows]], rng)
        return first, last, point


def _changes(stretches: NDArray, generators: NDArray, rng: np.random.Generator) -> NDArray:
    """Halve stretches of length 1 until each holds one change."""
    phases = generators.shape[-1]
    needed, stretches["matrix"] = np.unique(stretches["matrix"], return_inverse=True)
    generators = generators.reshape(-1, phases, phases)[needed]
    rungs = halving.DIGITS + int(np.abs(generators).max(initial=0)).bit_length()
    ladder = halving.ladder(generators / 2**rungs, ~np.eye(phases, dtype=bool), rungs)
    for rung in range(rungs - 1, -1, -1):
        stretches = halving.halve(stretches, ladder[rung], 2.0 ** (rung - rungs), rng)
        stretches = stretches[stretches["changes"]]
    return stretches
