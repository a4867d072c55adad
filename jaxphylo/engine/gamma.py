"""A Markov chain whose speed on each edge is drawn from a gamma distribution of mean 1 and shape a.

P(t) = (I − Qt/a)^(−a) = exp(G), where G = a ∫ (exp(Qs) − I) exp(−as/t) ds/s is a rate matrix again (Frullani's
integral). The integrand is smooth in log s for any shape, so one table of exp(Qs) serves all edges by the
trapezoidal rule. No eigenvectors are needed, and small probabilities keep their relative accuracy.
"""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy.special import betaln, xlogy

from jaxphylo.engine.exponential import exponential, of_any_size
from jaxphylo.engine.halving import choose
from jaxphylo.errors import InputError

_REACH = 40.0  # the table ends where exp(−as/t) is e⁻⁴⁰ on the longest edge
_OCTAVES = 48  # below that; at its start, two changes are then negligible at any rate that a search tries
_PER_OCTAVE = 6  # an error of 1e-12, unless the chain runs round a one-way cycle of more than six states
TABLE = _OCTAVES * _PER_OCTAVE
_TOGETHER = 128  # edges whose weights stay in a CPU's cache
_MOST_TICK_CELLS = 20_000_000  # powers of the jump matrix that a map may hold


def _exponentials(rates: Array, times: Array) -> Array:
    if len(rates) == 2:
        return jnp.array(exponential([list(row) for row in rates], times))
    return of_any_size(rates, times)


@jax.checkpoint
def _laplace(table: Array, times: Array, decay: Array) -> Array:
    return table @ jnp.exp(-times[:, None] @ decay[None])


def transition_matrices(rates: Array, shape: Array, lengths: Array) -> Array:
    """(edges, states, states), from rates (states, states) with a zero diagonal."""
    spacing, changing = np.log(2) / _PER_OCTAVE, 1 - np.eye(len(rates))[..., None]
    times = lax.stop_gradient(_REACH * lengths.max() / shape) * np.exp(-spacing * np.arange(TABLE))
    # Before the table starts exp(Qs) − I is Qs, and over all s the weighted times sum to the length.
    table = shape * spacing * (_exponentials(rates[..., None], times) * changing - rates[..., None] * times)
    timed = lengths > 0
    decay = jnp.pad(shape / jnp.where(timed, lengths, 1.0), (0, -len(lengths) % _TOGETHER))
    sums = lax.map(partial(_laplace, table.reshape(-1, TABLE), times), decay.reshape(-1, _TOGETHER))
    mixed = (
        timed * sums.swapaxes(0, 1).reshape(rates.size, -1)[:, : len(lengths)].reshape(*rates.shape, -1)
        + rates[..., None] * lengths
    )
    return jnp.moveaxis(_exponentials(mixed, jnp.ones(len(lengths))), -1, 0)


def bridges(
    rates: NDArray, shape: float, lengths: NDArray, first: NDArray, last: NDArray, rng: np.random.Generator
) -> Iterator[tuple[NDArray, NDArray, NDArray, NDArray]]:
    """Changes between the known ends (edges, maps), in time order: edge, map, share of the edge, and new state.

    A clock that ticks at the fastest rate of leaving does so a negative binomial number of times on an edge,
    at uniform places whatever the edge's speed.
    """
    size, clock = len(rates), max(rates.sum(1).max(), 1e-9 / lengths.max())
    jump = rates / clock + np.diag(np.maximum(1 - rates.sum(1) / clock, 0))
    mean = clock * lengths.max()
    most = size + _REACH * (1 + mean / shape) + 2 * mean
    if most * size**2 > _MOST_TICK_CELLS:
        raise InputError("These maps have too many changes to list. Use expected_changes.")
    powers, counts = [np.eye(size)], np.arange(int(most))
    for _ in counts[1:]:
        powers.append(powers[-1] @ jump)
    ahead = np.stack(powers).swapaxes(1, 2)  # (ticks, last state, first state)
    orderings = np.append(0.0, -betaln(counts[1:], shape) - np.log(counts[1:]))
    left = np.empty(first.shape, int)
    for edge, length in enumerate(lengths):
        log_chances = orderings + xlogy(counts, clock * length / (shape + clock * length))
        chances = np.exp(log_chances - log_chances.max())
        left[edge] = choose(ahead[:, last[edge], first[edge]].T * chances, rng)
    state, share = first.copy(), np.zeros(first.shape)
    due = np.nonzero(left)
    while len(due[0]):
        share[due] += (1 - share[due]) * rng.beta(1, left[due])
        left[due] -= 1
        before = state[due]
        state[due] = choose(jump[before] * ahead[left[due], last[due]], rng)
        moved = tuple(index[state[due] != before] for index in due)
        yield moved[0], moved[1], share[moved], state[moved]
        due = tuple(index[left[due] > 0] for index in due)
