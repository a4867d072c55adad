"""Mk with a gamma-distributed speed on each edge (Revell, May & Harmon; `fitgammaMk` in phytools)."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray

from jaxphylo.engine.gamma import TABLE, bridges, transition_matrices
from jaxphylo.engine.halving import Moves, choose
from jaxphylo.engine.matrices import Matrices
from jaxphylo.engine.pruning import Chain, posterior
from jaxphylo.engine.runtime import program
from jaxphylo.errors import InputError
from jaxphylo.models.kernels import DiscreteKernel
from jaxphylo.models.parameters import Parameter, Restriction
from jaxphylo.models.priors import LogNormal
from jaxphylo.models.reconstruction import ChainReconstruction
from jaxphylo.models.switching import Declaration

_EVEN = 1e6  # a shape at which the speeds differ by 0.1%, so that the model is plain Mk
_NEARLY_EVEN = 100.0  # they differ by 10%
SHAPE = Parameter("shape", "positive", (0.01, _EVEN), (0.2, 5.0), 1.0, 0.0, "log", LogNormal(1.0, 2.0))
_KEPT_PER_MATRIX = 10  # a gradient keeps 24 squarings twice over, and `MOST_CELLS` allows for five arrays


def checked(gamma: object) -> bool:
    if not isinstance(gamma, bool | np.bool_):
        raise InputError(
            f"gamma must be True or False, not {gamma!r}. To hold its shape, give fit fixed={{'shape': 2}}."
        )
    return bool(gamma)


def declare(declared: Declaration) -> None:
    """`shape` comes last. Every simpler model has even speeds."""
    declared.add(SHAPE)
    declared.methods.append(
        "On each branch, all rates were multiplied by a speed drawn from a gamma distribution of mean 1, "
        "as in the function fitgammaMk of phytools (Revell 2024)."
    )
    declared.nested = [inner | Restriction({"shape": _EVEN}) for inner in [*declared.nested, Restriction()]]


def cells(edges: int, phases: int) -> int:
    return (edges + TABLE) * phases**2 * max(_KEPT_PER_MATRIX, phases)


def speeds(theta: NDArray, size: tuple[int, ...], rng: np.random.Generator) -> NDArray:
    return rng.gamma(theta[-1], 1 / theta[-1], size)


def remarks(theta: NDArray) -> list[str]:
    even = "The shape is so large that all edges have about the same speed. The model without gamma fits as well."
    return [even] if theta[-1] > _NEARLY_EVEN else []


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GammaKernel(DiscreteKernel):
    def rates(self, theta: Array) -> Array:
        return self.switching.matrix(theta, self.context, jnp.zeros(1))[..., 0]

    def matrices(self, rates: Array, shape: Array) -> Array:
        return transition_matrices(rates, shape, self.plan.schedule.length)

    def chain(self, theta: Array) -> Chain:
        return Chain(Matrices(self.matrices(self.rates(theta), theta[-1]), self.generator(theta)), self.tips)


@program
def _changes(kernel: GammaKernel, theta: Array) -> Array:
    """The slope by a rate is changes ÷ rate − time in the state left. A rate of dying, at 0, has only the latter."""
    rates = jnp.pad(kernel.rates(theta), (0, 1))
    matrices, pull = jax.vjp(lambda rates: kernel.matrices(rates, theta[-1])[:, :-1, :-1], rates)
    chain = Chain(Matrices(matrices, kernel.generator(theta)), kernel.tips)
    found = posterior(kernel.plan, chain, Partial(type(kernel).root_weights, kernel, chain), True)
    (slopes,) = pull(found.by_generator.by_row)
    return jnp.maximum(rates * (slopes - slopes[:, -1:]), 0)[:-1, :-1]


@dataclass(frozen=True)
class GammaReconstruction(ChainReconstruction):
    kernel: GammaKernel

    def changes(self) -> NDArray:
        self._at_nodes()  # refuses impossible data
        return np.asarray(_changes(self.kernel, self.theta))

    def sample(self, maps: int, rng: np.random.Generator) -> Iterator[Moves]:
        tree, (found, matrices) = self.tree, self._at_nodes()
        at_node = np.empty((tree.n_nodes, maps), int)
        at_node[-1] = choose(np.tile(found.marginals[-1], (maps, 1)), rng)
        for node in range(tree.n_nodes - 2, -1, -1):
            matrix = matrices.by_row[self.rows[node]]
            at_node[node] = choose(matrix[at_node[tree.parent[node]]] * found.below[node], rng)
        nodes, everyone, above = np.arange(tree.n_nodes - 1)[:, None], np.arange(maps), tree.parent[:-1]
        rates = np.asarray(self.kernel.rates(jnp.asarray(self.theta)))
        yield Moves(everyone, nodes, tree.depth[above, None], at_node[above], 0.0)
        for edge, replicate, share, state in bridges(
            rates, self.theta[-1], tree.length[:-1], at_node[above], at_node[:-1], rng
        ):
            yield Moves(replicate, edge, tree.depth[above[edge]] + share * tree.length[edge], state, 0.0)
        yield Moves(everyone, nodes, tree.depth[nodes], at_node[:-1], 0.0)
