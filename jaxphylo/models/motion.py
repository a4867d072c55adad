"""How a continuous trait moves: a variance rate and a potential in each discrete state.

The drift is -sig2·V'(y)/2, so that exp(-V) is the stationary density. On a grid, jump rates are
multiplied by exp(-ΔV/2), which keeps them positive and is second-order accurate.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array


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


@dataclass(frozen=True)
class Quartic(Brownian):
    """sig2, a, b, c, with V = a·u⁴ + b·u² + c·u and u running from -1.5 to 1.5 between the limits."""

    def potential(self, theta: Array, y: Array, limits: Array) -> Array:
        u = 3 * (y - limits[0]) / (limits[1] - limits[0]) - 1.5
        return (theta[1] * u**4 + theta[2] * u**2 + theta[3] * u)[None]
