"""exp(Qt) for very many small rate matrices at once, without subtraction or a loop that depends on values.

A matrix is a list of rows of arrays, which XLA vectorises as it does not reductions over tiny axes.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxphylo.engine.series import sum_leading

Matrix = Sequence[Sequence[Array]]
_SQUARINGS = 24  # switching up to 2²² times in one step is exact, and anything faster is at equilibrium by then
_SHORT = 0.01  # below this many changes, a series is more accurate than 1 - exp(-x)


def mean_decay(x: Array) -> Array:
    """(1 - exp(-x)) / x for x of at least 0. XLA's own expm1 is several times slower than its exp."""
    short, series = x < _SHORT, jnp.asarray(1 / math.factorial(6))
    for order in range(5, 0, -1):
        series = 1 / math.factorial(order) - jnp.where(short, x, 0.0) * series
    return jnp.where(short, series, (1 - jnp.exp(-x)) / jnp.where(short, 1.0, x))


def _of_two_states(forward: Array, backward: Array, time: Array) -> Matrix:
    changes = (forward + backward) * time
    memory, mixing = jnp.exp(-changes), time * mean_decay(changes)
    gain, loss = forward * mixing, backward * mixing
    return [[memory + loss, gain], [loss, memory + gain]]


def _product(matrix: Array, other: Array) -> Array:
    return sum_leading(matrix.swapaxes(0, 1)[:, :, None] * other[:, None])


def of_any_size(rates: Array, time: Array, tilt: Array | None = None) -> Array:
    """For rates of shape (states, states, ...) with a zero diagonal.

    `tilt` is a matrix of ones, by which the derivative counts the changes of each kind.
    """
    identity = jnp.eye(len(rates)).reshape(rates.shape[:2] + (1,) * (rates.ndim - 2))
    step = rates * (time * 2.0**-_SQUARINGS)
    # A slowed chain is at equilibrium, where its speed does not matter. The slope of a fused max can also be 0/0.
    step *= lax.stop_gradient(0.25 / jnp.maximum(sum_leading(step.swapaxes(0, 1)).max(0), 0.25))
    leaving = identity * sum_leading(step.swapaxes(0, 1))[:, None]
    step = (step if tilt is None else step * tilt.reshape(identity.shape)) - leaving
    first = identity + _product(step, identity + _product(step / 2, identity + step / 3))

    def square(matrix: Array, _: None) -> tuple[Array, None]:
        squared = _product(matrix, matrix)
        # Rows sum to one. Restoring that stops rounding errors from doubling each time.
        return squared / lax.stop_gradient(sum_leading(squared.swapaxes(0, 1)))[:, None], None

    return lax.scan(square, first, length=_SQUARINGS)[0]


def exponential(rates: Matrix, time: Array) -> Matrix:
    """The diagonal of `rates` is not read."""
    if len(rates) == 2:
        return _of_two_states(rates[0][1], rates[1][0], time)
    whole = jnp.stack(jnp.broadcast_arrays(*(rate for row in rates for rate in row), time)[:-1])
    return [list(row) for row in of_any_size(whole.reshape(len(rates), len(rates), *whole.shape[1:]), time)]


def times(matrix: Matrix, vector: Sequence[Array]) -> list[Array]:
    terms = [[entry * part for entry, part in zip(row, vector, strict=True)] for row in matrix]
    return [sum(row[1:], row[0]) for row in terms]
