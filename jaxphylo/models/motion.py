"""How a continuous trait moves: a variance rate and a potential in each discrete state.

The drift is -sig2·V'(y)/2, so that exp(-V) is the stationary density. On a grid, jump rates are
multiplied by exp(-ΔV/2), which keeps them positive and is second-order accurate.

Given the discrete trait's history, a Brownian or attracted trait makes a normal `move` along an edge. That
depends on the history through one number: the states' `levels`, averaged over time by `blend`.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from numpy.typing import NDArray

from jaxphylo.engine.exponential import mean_decay
from jaxphylo.engine.placement import Move


@dataclass(frozen=True)
class Brownian:
    """Its parameters, which lead the model's vector: one sig2, or one per state."""

    rates: int = 1

    def variance(self, theta: Array) -> Array:
        """(1 or phases, 1)"""
        return theta[: self.rates, None]

    def potential(self, theta: Array, y: Array, limits: Array) -> Array:
        """(1 or phases, points)"""
        return jnp.zeros((1, len(y)))

    def optima_of(self, theta: NDArray) -> NDArray:
        """The values that the trait is drawn to."""
        return theta[:0]

    def levels(self, theta: Array, unit: Array) -> Array:
        """(phases,), free of the trait's `unit`, and on a scale where the move's density is smooth."""
        return jnp.log(self.variance(theta)[:, 0] / unit**2)

    def blend(self, theta: Array, early: Array, late: Array, share: Array, time: Array) -> Array:
        """The level that stands for `early` followed by `late`, which lasts for the `share` of `time`."""
        return jnp.log((1 - share) * jnp.exp(early) + share * jnp.exp(late))

    def move(self, theta: Array, unit: Array, level: Array, time: Array) -> Move:
        return Move(jnp.ones_like(time), jnp.zeros_like(time), unit**2 * jnp.exp(level) * time)


@dataclass(frozen=True)
class Standard(Brownian):
    """No parameters: the variance rate is 1."""

    def variance(self, theta: Array) -> Array:
        return jnp.ones((1, 1))


@dataclass(frozen=True)
class Attracted(Brownian):
    """sig2, alpha, and one optimum per state."""

    optima: int = 1

    def potential(self, theta: Array, y: Array, limits: Array) -> Array:
        return theta[1] * (y - theta[2 : 2 + self.optima, None]) ** 2 / theta[0]

    def optima_of(self, theta: NDArray) -> NDArray:
        return theta[2 : 2 + self.optima]

    def levels(self, theta: Array, unit: Array) -> Array:
        return theta[2 : 2 + self.optima] / unit

    def blend(self, theta: Array, early: Array, late: Array, share: Array, time: Array) -> Array:
        pull = theta[1] * time
        return early + (late - early) * share * mean_decay(share * pull) / mean_decay(pull)

    def move(self, theta: Array, unit: Array, level: Array, time: Array) -> Move:
        pull = theta[1] * time
        return Move(jnp.exp(-pull), -jnp.expm1(-pull) * unit * level, theta[0] * time * mean_decay(2 * pull))


@dataclass(frozen=True)
class Quartic(Brownian):
    """sig2, a, b, c, with V = a·u⁴ + b·u² + c·u and u running from -1.5 to 1.5 between the limits."""

    shape = slice(1, 4)  # where a, b and c are

    def potential(self, theta: Array, y: Array, limits: Array) -> Array:
        u = 3 * (y - limits[0]) / (limits[1] - limits[0]) - 1.5
        return (theta[1] * u**4 + theta[2] * u**2 + theta[3] * u)[None]

    @staticmethod
    def flattened(theta: Array) -> Array:
        """The same parameters without a potential."""
        return theta.at[Quartic.shape].set(0.0)
