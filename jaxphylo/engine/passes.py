"""The inside pass (tips to root) and the outside pass (root to tips) over a schedule.

Both keep one vector per row. Inside vectors are rescaled at every node to add up to `PEAK`, not to
one, so that the product of two far tails still fits in a float64.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxphylo.engine.propagator import Edges, Propagator
from jaxphylo.engine.schedule import UNIT, Schedule

PEAK = 2.0**440


class Inside(NamedTuple):
    messages: Array  # (rows, states) each row's likelihood at the top of its edge, rescaled
    root_of_total: Array  # (rows,) the square root of the sum that the rescaling divided out

    def log_scale(self) -> Array:
        return 2 * jnp.log(self.root_of_total / PEAK).sum()


class Outside(NamedTuple):
    cotangents: Array  # (rows, states) of the product of each row's two inputs
    error: Array  # (rows,) how far the two passes disagree about each edge, relative to the likelihood
    tally: Any


class Passes:
    def __init__(self, schedule: Schedule, propagator: Propagator, effort: Array, fixed: bool) -> None:
        self.schedule, self.propagator, self.effort = schedule, propagator, effort
        self.steps = len(schedule.bounds) - 1 if fixed else schedule.steps

    def _window(self, array: Array, step: Array) -> Array:
        start = self.schedule.bounds[step]
        return lax.dynamic_slice_in_dim(array, start, self.schedule.width, allow_negative_indices=False)

    def _live(self, step: Array) -> Array:
        """Which rows of the window belong to this batch; the rest are later batches' rows."""
        return jnp.arange(self.schedule.width) < self.schedule.bounds[step + 1] - self.schedule.bounds[step]

    def _write(self, array: Array, step: Array, values: Array) -> Array:
        live = self._live(step).reshape(-1, *[1] * (array.ndim - 1))
        merged = jnp.where(live, values, self._window(array, step))
        start = self.schedule.bounds[step]
        return lax.dynamic_update_slice_in_dim(array, merged, start, 0, allow_negative_indices=False)

    def _gather(self, array: Array, rows: Array, step: Array) -> Array:
        chosen = jnp.where(self._live(step), self._window(rows, step), UNIT)
        return array.at[chosen].get(mode="promise_in_bounds", wrap_negative_indices=False).T

    def _edges(self, step: Array) -> Edges:
        length = jnp.where(self._live(step), self._window(self.schedule.length, step), 0.0)
        return Edges(length, self._window(self.schedule.reach, step), self._window(self.effort, step))

    def _product(self, messages: Array, step: Array) -> Array:
        return self._gather(messages, self.schedule.left, step) * self._gather(messages, self.schedule.right, step)

    def inside(self, tips: Array) -> Inside:
        """`tips` holds the likelihood of each tip's data in each state: (capacity, states)."""

        def run(step: Array, state: Inside) -> Inside:
            product = self._product(state.messages, step)
            total = jnp.ones(len(product)) @ jnp.abs(lax.stop_gradient(product))  # far quicker than a maximum
            root_of_total = jnp.where(total > 0, jnp.sqrt(total), PEAK)
            messages = self.propagator.forward(_rescale(product, root_of_total), self._edges(step))
            return Inside(
                self._write(state.messages, step, messages.T),
                self._write(state.root_of_total, step, root_of_total),
            )

        rows = self.schedule.rows
        messages = PEAK * jnp.pad(tips, [(1, rows - 1 - len(tips)), (0, 0)], constant_values=1.0)
        return lax.fori_loop(0, self.steps, run, Inside(messages, jnp.full(rows, PEAK)))

    def outside(self, inside: Inside, seed: Array, tally: bool) -> Outside:
        """Carry `seed`, the log-likelihood's derivative by the root's vector, down to every row."""
        schedule = self.schedule

        def run(done: Array, state: Outside) -> Outside:
            step = self.steps - 1 - done
            edges = self._edges(step)
            # A later row's factor could make an idle lane infinite, and its zero cotangent would give NaN.
            root_of_total = jnp.where(self._live(step), self._window(inside.root_of_total, step), PEAK)
            from_parent = self._gather(state.cotangents, schedule.parent, step)
            above = from_parent * self._gather(inside.messages, schedule.sibling, step)
            above = jnp.where(self._live(step), above, 0.0)
            vectors = _rescale(self._product(inside.messages, step), root_of_total)
            if tally:
                below, sums = self.propagator.pull(vectors, above, edges, state.tally)
            else:
                below, sums = self.propagator.backward(above, edges), None
            expected = (above * self._window(inside.messages, step).T).sum(0)
            error = jnp.abs((below * vectors).sum(0) / expected - 1)
            return Outside(
                self._write(state.cotangents, step, _rescale(below, root_of_total).T),
                self._write(state.error, step, error),
                sums,
            )

        cotangents = jnp.zeros_like(inside.messages).at[UNIT].set(seed / PEAK / PEAK)
        start = Outside(cotangents, jnp.zeros(schedule.rows), self.propagator.empty_tally() if tally else None)
        return lax.fori_loop(0, self.steps, run, start)


def _rescale(vectors: Array, root_of_total: Array) -> Array:
    # In two halves, because the whole factor can overflow.
    half = PEAK**0.5 / root_of_total
    return vectors * half * half
