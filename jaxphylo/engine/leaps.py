"""A birth-death chain that can also leap, with the operations of a `Generator` that the ladder needs.

Each kind of leap takes a level to one other. No two levels have the same target, unless it is the top level,
so products with the matrix and with its transpose are both a few gathers.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxphylo.engine.generator import Generator

Targets = tuple[tuple[int, ...], ...]  # (kinds, levels)


def _plus_gathered(result: Array, rates: Array, levels: NDArray, vectors: Array) -> Array:
    for rate, level in zip(rates, levels, strict=True):
        result += rate[:, None] * _at(vectors, level)
    return result


def _at(vectors: Array, levels: NDArray) -> Array:
    return vectors.at[:, levels.astype(np.int32)].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Leaping:
    steps: Generator  # of one phase; its diagonal also holds the leaps' rates
    leaps: Array  # (kinds, levels) by the level left
    targets: Targets = field(metadata={"static": True})
    banded = False

    @classmethod
    def from_rates(cls, steps: Generator, leaps: Array, targets: Targets) -> "Leaping":
        leaps = jnp.where(np.array(targets) == np.arange(steps.size), 0.0, leaps)
        return cls(steps._replace(switch=steps.switch - leaps.sum(0)), leaps, targets)

    @property
    def up(self) -> Array:
        return self.steps.up

    @property
    def size(self) -> int:
        return self.steps.size

    def fastest_exit(self) -> Array:
        return self.steps.fastest_exit()

    def uniformized(self, rate: Array) -> "Leaping":
        return Leaping(self.steps.uniformized(rate), self.leaps / rate, self.targets)

    def moves(self) -> "Leaping":
        return replace(self, steps=self.steps.moves())

    def times(self, vectors: Array) -> Array:
        return _plus_gathered(self.steps.times(vectors), self.leaps, np.array(self.targets), vectors)

    def transposed(self) -> "_Transposed":
        targets = np.array(self.targets)
        kind, level = np.nonzero(targets < self.size - 1)
        sources, reached = np.zeros_like(targets), np.zeros(targets.shape, bool)
        sources[kind, targets[kind, level]], reached[kind, targets[kind, level]] = level, True
        arriving = jnp.where(reached, self.leaps[np.arange(len(targets))[:, None], sources], 0.0)
        to_top = jnp.where(targets == self.size - 1, self.leaps, 0.0).sum(0)
        return _Transposed(self.steps.transposed(), arriving, sources, to_top)

    def outer(self, left: Array, right: Array) -> "Leaping":
        leaps = jnp.concatenate([left * _at(right, target) for target in np.array(self.targets)])
        return Leaping(self.steps.outer(left, right), leaps, self.targets)

    def dense(self) -> Array:
        return self.steps.dense().at[np.arange(self.size), np.array(self.targets)].add(self.leaps)


class _Transposed(NamedTuple):
    steps: Generator
    arriving: Array  # (kinds, levels) by the level entered, below the top
    sources: NDArray
    to_top: Array  # (levels,) by the level left

    def times(self, vectors: Array) -> Array:
        top = (np.arange(self.steps.size) == self.steps.size - 1)[:, None]
        result = self.steps.times(vectors) + jnp.where(top, self.to_top @ vectors[0], 0.0)
        return _plus_gathered(result, self.arriving, self.sources, vectors)
