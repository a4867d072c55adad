"""What a model says about the past, given the tips: here, for any model that is one Markov chain."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray

from jaxphylo.data.tree import Tree
from jaxphylo.engine import halving
from jaxphylo.engine.halving import Moves, choose
from jaxphylo.engine.pruning import Posterior, changes_by_edge, posterior
from jaxphylo.engine.runtime import program
from jaxphylo.errors import InputError
from jaxphylo.models.grid import Grid
from jaxphylo.models.kernels import ChainKernel, DiscreteKernel

_IMPOSSIBLE = "The data are impossible under these parameters, so there is nothing to reconstruct."
_MOST_MAPPED_STATES = 1600  # a ladder holds about 60 matrices of this size
_DRAWN_STRETCHES = 64  # per tree height, so that a continuous trait's path shows in a plot


class Values(NamedTuple):
    """Each node's continuous trait is centre + scale·u, and u has `mass` in the bins of `grid`."""

    mass: NDArray  # (nodes, bins)
    grid: Grid
    centre: NDArray | float = 0.0
    scale: NDArray | float = 1.0

    @property
    def mean(self) -> NDArray:
        return self.centre + self.scale * (self.mass @ self.grid.points)

    def quantile(self, share: float) -> NDArray:
        cumulative, edges = self.mass.cumsum(1), self.grid.edges
        rows, bins = np.arange(len(self.mass)), (cumulative >= share).argmax(1)
        excess = (cumulative[rows, bins] - share) / self.mass[rows, bins]
        return self.centre + self.scale * (edges[bins + 1] - np.diff(edges)[bins] * excess)


class Reconstruction(Protocol):
    def marginals(self) -> tuple[NDArray, Values | None]:
        """The probabilities (nodes, phases · points), and the continuous trait's."""

    def changes(self) -> NDArray:
        """The expected number between each pair of phases."""

    def sample(self, maps: int, rng: np.random.Generator) -> Iterator[Moves]:
        """Whole histories."""


def normalised(marginals: NDArray) -> NDArray:
    marginals = np.maximum(marginals.reshape(len(marginals), -1), 0)
    totals = marginals.sum(1, keepdims=True)
    if not (totals > 0).all():
        raise InputError(_IMPOSSIBLE)
    return marginals / totals


@partial(program, static_argnums=(2,))
def _posterior(kernel: ChainKernel, theta: Array, tally: bool) -> tuple[Posterior, Any]:
    chain = kernel.chain(theta)
    return posterior(kernel.plan, chain, Partial(type(kernel).root_weights, kernel, chain), tally), chain.generator


@program
def _changes_by_curve(kernel: DiscreteKernel, theta: Array) -> Array:
    chain, alone = kernel.chain(theta), jnp.eye(len(kernel.switching.curves))[..., None]
    kinds = jax.vmap(lambda weights: kernel.generator(theta, weights).moves())(alone)
    return changes_by_edge(kernel.plan, chain, Partial(type(kernel).root_weights, kernel, chain), kinds)


@dataclass(frozen=True)
class ChainReconstruction:
    kernel: ChainKernel
    theta: NDArray
    tree: Tree
    rows: NDArray  # the engine's row of each node
    grid: Grid | None

    def _at_nodes(self, tally: bool = False) -> tuple[Posterior, Any]:
        found, generator = jax.tree.map(np.asarray, _posterior(self.kernel, self.theta, tally))
        return found._replace(below=found.below[self.rows], marginals=normalised(found.marginals[self.rows])), generator

    @property
    def _bins(self) -> int:
        return len(self.grid.points) if self.grid else 1

    def marginals(self) -> tuple[NDArray, Values | None]:
        found = np.asarray(self._at_nodes()[0].marginals)
        return found, Values(found.reshape(len(found), -1, self._bins).sum(1), self.grid) if self.grid else None

    def changes(self) -> NDArray:
        found, generator = self._at_nodes(tally=True)
        # A rate times the log-likelihood's derivative by it, with the diagonal held, is the expected count.
        counts = jax.tree.map(np.multiply, generator, found.by_generator)
        return counts.switch.sum(2) if self.grid else np.asarray(counts.dense())

    def changes_by_curve(self) -> NDArray:
        """(nodes, curves) expected on the edge above each node, for a discrete trait alone."""
        counts = np.asarray(_changes_by_curve(self.kernel, self.theta)).T[self.rows]
        if not np.isfinite(counts).all():
            raise InputError(_IMPOSSIBLE)
        return counts

    def sample(self, maps: int, rng: np.random.Generator) -> Iterator[Moves]:
        found, generator = self._at_nodes()
        tree, size = self.tree, generator.size
        if size > _MOST_MAPPED_STATES:
            raise InputError(
                f"Maps are limited to {_MOST_MAPPED_STATES:,} states, and this model has {size:,}. Lower levs."
            )
        phase, value = np.arange(size) // self._bins, np.resize(self.grid.points if self.grid else 0.0, size)
        lengths = tree.length[:-1]
        unit = min(lengths[lengths > 0].min(), 1 / max(float(generator.fastest_exit()), 1 / tree.height))
        unit /= 2**halving.DIGITS
        rungs = int(lengths.max() / unit).bit_length()
        ladder = halving.ladder(np.asarray(generator.dense())[None] * unit, phase[:, None] != phase, rungs)
        at_node, pending = self._ends(found, ladder, unit, maps, rng)
        nodes, everyone = np.arange(tree.n_nodes - 1)[:, None], np.arange(maps)
        above = tree.parent[:-1]
        yield Moves(everyone, nodes, tree.depth[above, None], phase[at_node[above]], value[at_node[above]])

        stretches, finished = pending[-1][0][:0], []
        for rung in range(rungs - 1, -1, -1):
            stretches, share = (
                np.concatenate([stretches, *pending[rung]]),
                _DRAWN_STRETCHES * unit * 2**rung / tree.height,
            )
            split = (stretches["changes"] | (self.grid is not None and share > 1)) & (rung > 0)
            # A short stretch without a change adds nothing to a history.
            finished.append(stretches[~split & (stretches["changes"] | (share >= 1 / 4))])
            stretches = halving.halve(stretches[split], ladder[rung - 1], unit * 2 ** (rung - 1), rng)
        done = np.concatenate(finished)
        done = done[np.argsort(done["end"])]
        yield Moves(done["map"], done["place"], done["end"], phase[done["last"]], value[done["last"]])
        yield Moves(everyone, nodes, tree.depth[nodes], phase[at_node[:-1]], value[at_node[:-1]])

    def _ends(
        self, found: Posterior, ladder: list[NDArray], unit: float, maps: int, rng: np.random.Generator
    ) -> tuple[NDArray, list[list[NDArray]]]:
        """The state at each node, and by rung the stretches that the binary digits of each edge's length name."""
        tree, pending = self.tree, [[] for _ in ladder]  # type: ignore[var-annotated]
        at_node = np.empty((tree.n_nodes, maps), int)
        at_node[-1] = choose(np.tile(found.marginals[-1], (maps, 1)), rng)
        totals = [rung.sum(0)[0] for rung in ladder]
        for node in range(tree.n_nodes - 2, -1, -1):
            state, time = at_node[tree.parent[node]], tree.depth[tree.parent[node]]
            digits = int(tree.length[node] / unit)
            pieces = [rung for rung in range(digits.bit_length())[-halving.DIGITS :] if digits >> rung & 1]
            ahead = [np.maximum(found.below[node], 0) / found.below[node].max() * 1e290]
            for rung in pieces[:0:-1]:
                ahead.append(totals[rung] @ ahead[-1])
            for rung, likelihood in zip(pieces, ahead[::-1], strict=False):
                last, time = choose(totals[rung][state] * likelihood, rng), time + unit * 2**rung
                changes = rng.random(maps) * totals[rung][state, last] < ladder[rung][1, 0, state, last]
                pending[rung].append(halving.stretches(np.arange(maps), node, 0, time, state, last, changes))
                state = last
            at_node[node] = state
        return at_node, pending
