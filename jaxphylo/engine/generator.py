"""Rate matrices with the shape of a grid: `phases` states at each of `levels` ordered levels.

A chain either changes phase within a level or moves to a neighbouring level. With one level that
is any rate matrix; with one phase it is a birth-death chain. Rows are the state left, columns the
state entered, and state (phase, level) is number `phase * levels + level`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


def from_above(values: Array) -> Array:
    """At each level (axis 1), the value one level up; zero past the end."""
    return jnp.pad(values[:, 1:], [(0, 0), (0, 1)] + [(0, 0)] * (values.ndim - 2))


def from_below(values: Array) -> Array:
    """At each level (axis 1), the value one level down; zero past the end."""
    return jnp.pad(values[:, :-1], [(0, 0), (1, 0)] + [(0, 0)] * (values.ndim - 2))


class Generator(NamedTuple):
    up: Array  # (phases, levels)
    down: Array  # (phases, levels)
    switch: Array  # (phases, phases, levels), including the matrix's diagonal

    @classmethod
    def from_rates(cls, switch: Array, up: Array | float = 0.0, down: Array | float = 0.0) -> "Generator":
        """Close both ends and fill the diagonal, so that every row sums to zero."""
        phases, _, levels = switch.shape
        level = jnp.arange(levels)
        rise = jnp.where(level < levels - 1, jnp.broadcast_to(up, (phases, levels)), 0.0)
        fall = jnp.where(level > 0, jnp.broadcast_to(down, (phases, levels)), 0.0)
        leaving = switch.sum(1) + rise + fall
        return cls(rise, fall, switch - jnp.eye(phases)[:, :, None] * leaving[:, None])

    @property
    def size(self) -> int:
        return self.up.size

    @property
    def banded(self) -> bool:
        """Whether a move changes the level by at most one."""
        return True

    def fastest_exit(self) -> Array:
        return -jnp.diagonal(self.switch).min()

    def transposed(self) -> "Generator":
        return Generator(from_above(self.down), from_below(self.up), self.switch.swapaxes(0, 1))

    def uniformized(self, rate: Array) -> "Generator":
        """I + Q / rate: the non-negative jump matrix of a clock that ticks at `rate`."""
        identity = jnp.eye(len(self.up))[:, :, None]
        return Generator(self.up / rate, self.down / rate, identity + self.switch / rate)

    def moves(self) -> "Generator":
        """Without the diagonal."""
        return self._replace(switch=self.switch * (1 - jnp.eye(len(self.up)))[:, :, None])

    def outer(self, left: Array, right: Array) -> "Generator":
        return band_of_outer(left, right)

    def times(self, vectors: Array) -> Array:
        """The product with `vectors` of shape (phases, levels, batch)."""
        result = self.up[..., None] * from_above(vectors) + self.down[..., None] * from_below(vectors)
        for phase in range(len(self.up)):
            result += self.switch[:, phase, :, None] * vectors[phase]
        return result

    def dense(self) -> Array:
        phases, levels = self.up.shape
        moves = self.up[..., None] * jnp.eye(levels, k=1) + self.down[..., None] * jnp.eye(levels, k=-1)
        blocks = self.switch[..., None] * jnp.eye(levels) + jnp.eye(phases)[:, :, None, None] * moves[:, None]
        return blocks.swapaxes(1, 2).reshape(self.size, self.size)


def band_of_outer(left: Array, right: Array) -> Generator:
    """The entries of left · rightᵀ that a generator has, keeping the axes after (phases, levels)."""
    return Generator(left * from_above(right), left * from_below(right), left[:, None] * right[None])
