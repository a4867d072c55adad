"""Pruning with any differentiable step, on a tree whose edges are cut into equal pieces of work.

Each piece multiplies the vectors of at most two earlier ones, and `advance` carries the product upward.
Pieces run in batches of one width, and piece number `batch · width + lane` writes the row of that
number. One more batch of rows holds ones, for absent inputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from numpy.typing import NDArray

from jaxphylo.engine.schedule import binary_nodes, deepest_first, depths
from jaxphylo.engine.series import put, take

# (one batch of `pieces`, vectors of shape (phases, width, points)) to such vectors. Like the closing,
# which takes the root's vector to a log-likelihood, it is a `jax.tree_util.Partial`, and can carry arrays.
Advance = Callable[[Any, Array], Array]
Closing = Callable[[Array], Array]


class Lanes(NamedTuple):
    inputs: Any  # (batches, 2, width) the rows that each piece multiplies
    parent: Any  # (batches, width) the row that uses this one
    sibling: Any  # (batches, width) the other row that the parent uses
    steps: Any  # () batches in use; the last has the root in lane 0
    ones: Any  # (phases, width, points)


def compile_lanes(parent: NDArray, leaves: int, widest: int, phases: int, points: int) -> tuple[Lanes, NDArray]:
    """The lanes, and the row of each piece, for pieces numbered leaves first and root last."""
    pairs = binary_nodes(parent, leaves)
    above, depth = depths(pairs, len(parent) - 1)
    # Batches wider than the tree's average breadth would mostly be empty.
    width = int(np.clip(2 ** np.floor(np.log2(len(pairs) / (max(depth) + 1))), 2, widest))
    order, bounds = deepest_first(pairs, above, depth, width)
    steps, sizes = len(bounds) - 1, np.diff(bounds)
    grain = 2 ** max(2, steps.bit_length() - 4)  # similar trees share a program, for an eighth more memory at most
    batches = -(-steps // grain) * grain
    absent = batches * width
    row = np.full(len(pairs) + 1, absent)  # the extra entry is where -1, "none", points
    row[order] = np.arange(len(pairs)) + np.repeat(width * np.arange(steps) - bounds[:-1], sizes)
    inputs = np.full((2, absent), absent, np.int32)
    inputs[:, row[:-1]] = row[np.array(pairs)].T
    user, sibling = np.full((2, absent + 1), absent, np.int32)
    user[inputs], sibling[inputs] = np.arange(absent), inputs[::-1]
    user[row[len(parent) - 1]] = absent + 1
    lanes = Lanes(
        inputs.reshape(2, batches, width).swapaxes(0, 1),
        user[:-1].reshape(batches, width),
        sibling[:-1].reshape(batches, width),
        np.int32(steps),
        np.ones((phases, width, points)),
    )
    return lanes, row[: len(parent)]


class Inside(NamedTuple):
    messages: Array  # (phases, rows + width, points) the vector at the top of each piece
    peaks: Array  # (batches, width, 1 or points) what the rescaling divided out of each product


def _rows(store: Array, rows: Array) -> Array:
    """(phases, width, points) from a store of all rows."""
    return store.at[:, rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _written(store: Array, step: Array, batch: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(store, batch, step * batch.shape[1], 1, allow_negative_indices=False)


def _product(lanes: Lanes, messages: Array, step: Array) -> Array:
    left, right = take(lanes.inputs, step)
    return _rows(messages, left) * _rows(messages, right)


def _batch(pieces: Any, step: Array) -> Any:
    return jax.tree.map(lambda array: take(array, step), pieces)


def inside(lanes: Lanes, advance: Advance, pieces: Any, apart: bool = False) -> Inside:
    """With `apart`, each point is a problem of its own, and is rescaled alone."""

    def run(step: Array, state: Inside) -> Inside:
        product = _product(lanes, state.messages, step)
        peak = lax.stop_gradient(product).max(0 if apart else (0, 2)).reshape(width, -1)
        peak = jnp.where(peak > 0, peak, 1.0)
        message = advance(_batch(pieces, step), product * (1 / peak))
        return Inside(_written(state.messages, step, message), put(state.peaks, step, peak))

    phases, width, points = lanes.ones.shape
    messages = jnp.ones((phases, lanes.parent.size + width, points))
    return lax.fori_loop(0, lanes.steps, run, Inside(messages, jnp.ones((*lanes.parent.shape, points if apart else 1))))


def _close(lanes: Lanes, closing: Closing, found: Inside, root: Array) -> Array:
    return closing(root) + jnp.log(found.peaks).sum()


def _root(lanes: Lanes, found: Inside) -> Array:
    return found.messages[:, (lanes.steps - 1) * lanes.parent.shape[1]]


class Outside(NamedTuple):
    cotangents: Array  # as `messages`, of each piece's product
    by_advance: list[Array]
    by_pieces: list[Array]


def _varying(tree: Any, chosen: list[bool]) -> tuple[list[Array], Callable[[list[Array]], Any]]:
    """The chosen leaves, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)

    def rebuild(given: list[Array]) -> Any:
        supply = iter(given)
        return jax.tree.unflatten(
            structure, [next(supply) if new else leaf for leaf, new in zip(leaves, chosen, strict=True)]
        )

    return [leaf for leaf, new in zip(leaves, chosen, strict=True) if new], rebuild


def outside(
    lanes: Lanes, advance: Advance, pieces: Any, found: Inside, seed: Array, wanted: tuple[list[bool], list[bool]]
) -> Outside:
    """Carry `seed`, the derivative by the root's vector, to the `wanted` leaves of `advance` and `pieces`."""
    shared, with_shared = _varying(advance, wanted[0])

    def run(done: Array, state: Outside) -> Outside:
        step = lanes.steps - 1 - done
        own, with_own = _varying(_batch(pieces, step), wanted[1])
        scale = 1 / take(found.peaks, step)
        above = _rows(state.cotangents, take(lanes.parent, step)) * _rows(found.messages, take(lanes.sibling, step))
        _, pull = jax.vjp(
            lambda shared, own, vectors: with_shared(shared)(with_own(own), vectors),
            shared,
            own,
            _product(lanes, found.messages, step) * scale,
        )
        by_shared, by_own, below = pull(above)
        return Outside(
            _written(state.cotangents, step, below * scale),
            jax.tree.map(jnp.add, state.by_advance, by_shared),
            jax.tree.map(lambda stack, part: put(stack, step, part), state.by_pieces, by_own),
        )

    # Idle lanes read the first of the extra rows, and the root reads the second.
    cotangents = jnp.zeros_like(found.messages).at[:, lanes.parent.size + 1].set(seed)
    blank = jax.tree.map(jnp.zeros_like, (shared, _varying(pieces, wanted[1])[0]))
    return lax.fori_loop(0, lanes.steps, run, Outside(cotangents, *blank))


@jax.custom_jvp
def log_likelihood(lanes: Lanes, advance: Advance, pieces: Any, closing: Closing) -> Array:
    """`pieces` is a pytree of arrays with one entry per batch along the first axis."""
    found = inside(lanes, advance, pieces)
    return _close(lanes, closing, found, _root(lanes, found))


def _log_likelihood_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # A scalar's gradient gives every directional derivative, and unlike a custom VJP this rule serves forward mode.
    lanes, advance, pieces, closing = primals
    moves = [jax.tree.leaves(tangent) for tangent in tangents[1:]]
    wanted = [[not isinstance(move, SymbolicZero) for move in part] for part in moves]
    found = inside(lanes, advance, pieces)
    varying, with_varying = _varying(closing, wanted[2])
    loglik, (by_closing, seed) = jax.value_and_grad(
        lambda varying, root: _close(lanes, with_varying(varying), found, root), (0, 1)
    )(varying, _root(lanes, found))
    back = outside(lanes, advance, pieces, found, seed, (wanted[0], wanted[1]))
    real = [move for part in moves for move in part if not isinstance(move, SymbolicZero)]
    slopes = [*back.by_advance, *back.by_pieces, *by_closing]
    return loglik, sum(((slope * move).sum() for slope, move in zip(slopes, real, strict=True)), jnp.zeros(()))


log_likelihood.defjvp(_log_likelihood_jvp, symbolic_zeros=True)


def side_by_side(lanes: Lanes, advance: Advance, pieces: Any, wanted: list[bool]) -> tuple[Array, list[Array]]:
    """When each point is a problem of its own: their log-likelihoods under a flat root, up to a constant, and the
    derivative of their sum by each wanted leaf of `advance`."""
    found = inside(lanes, advance, pieces, apart=True)
    total = (root := _root(lanes, found)).sum(0)
    unwanted = [False] * len(jax.tree.leaves(pieces))
    back = outside(lanes, advance, pieces, found, jnp.ones_like(root) / total, (wanted, unwanted))
    return jnp.log(total) + jnp.log(found.peaks).sum((0, 1)), back.by_advance


class Posterior(NamedTuple):
    below: Array  # (rows, phases, points) the product at the foot of each piece, up to a factor
    cotangents: Array  # the same shape; times `below`, the states there given all the data
    by_advance: list[Array]  # the log-likelihood's derivative by each wanted leaf


def posterior(
    lanes: Lanes, advance: Advance, pieces: Any, root_weights: Callable[[Array], Array], wanted: list[bool]
) -> Posterior:
    """With the root's distribution `root_weights(root vector)`."""
    found = inside(lanes, advance, pieces)
    weights = root_weights(root := _root(lanes, found))
    unwanted = [False] * len(jax.tree.leaves(pieces))
    back = outside(lanes, advance, pieces, found, weights / (weights * root).sum(), (wanted, unwanted))
    left, right = (_rows(found.messages, lanes.inputs[:, side].ravel()) for side in (0, 1))
    cotangents = back.cotangents[:, : lanes.parent.size]
    return Posterior((left * right).swapaxes(0, 1), cotangents.swapaxes(0, 1), back.by_advance)
