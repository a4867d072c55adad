"""Pin down the changes between two known states, by halving the time between them.

A ladder holds, for times τ, 2τ, 4τ, ..., the transition probabilities without and with a change of phase.
Each stretch draws its midpoint from them. Nothing is rejected, and the work grows with the changes that
happen, so neither very short times nor very fast rates slow it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.errors import InputError

DIGITS = 24  # binary digits to which a change's time is drawn
_MOST_STRETCHES = 5_000_000
_CHUNK = 2**18  # weights held at once, which then stay in the cache
_STRETCH = np.dtype(
    [("map", int), ("place", int), ("matrix", int), ("end", float), ("first", int), ("last", int), ("changes", bool)]
)


class Moves(NamedTuple):
    """Points of several histories, as arrays that broadcast. Along an edge, they come in time order."""

    replicate: Any
    node: Any
    time: Any
    phase: Any
    value: Any


def choose(weights: NDArray, rng: np.random.Generator) -> NDArray:
    """One entry of the last axis, in proportion to the weights."""
    cumulative = weights.cumsum(-1)
    return (cumulative <= rng.random((*weights.shape[:-1], 1)) * cumulative[..., -1:]).sum(-1)


def stretches(*columns: Any) -> NDArray:
    """From the map, the place, the ladder's matrix, the end time, both states, and whether a change falls between."""
    return np.rec.fromarrays(np.broadcast_arrays(*columns), dtype=_STRETCH).view(_STRETCH, np.ndarray)


def ladder(short: NDArray, counted: NDArray, rungs: int) -> list[NDArray]:
    """Per rung, (2, matrices, states, states): without and with a counted change. `short` is Qτ."""
    first = np.eye(len(counted)) + short
    found = [np.stack([first * ~counted, first * counted])]
    while len(found) < rungs:
        still, changed = found[-1]
        doubled = np.stack([still @ still, changed @ (still + changed) + still @ changed])
        doubled /= doubled.sum((0, 3))[..., None]
        found.append(np.where(doubled > 1e-300, doubled, 0.0))  # subnormal numbers are very slow
    return found


def halve(whole: NDArray, half: NDArray, time: float, rng: np.random.Generator) -> NDArray:
    """Draw each stretch's middle state, and which of its halves hold a change. `half` is the rung for `time`."""
    if len(whole) > _MOST_STRETCHES:
        raise InputError("These maps have too many changes to list. Ask for fewer, or use expected_changes.")
    before, after = whole.copy(), whole.copy()
    before["end"] -= time
    size, backward = half.shape[-1], half.swapaxes(2, 3).copy()
    for changes, patterns in ((False, [(0, 0)]), (True, [(1, 0), (0, 1), (1, 1)])):
        rows = np.flatnonzero(whole["changes"] == changes)
        for chunk in np.array_split(rows, 1 + len(rows) * size // _CHUNK):
            matrix, first, last = (whole[name][chunk] for name in ("matrix", "first", "last"))
            weights = np.hstack([half[a, matrix, first] * backward[b, matrix, last] for a, b in patterns])
            pattern, middle = np.divmod(choose(weights, rng), size)
            before["last"][chunk] = after["first"][chunk] = middle
            before["changes"][chunk], after["changes"][chunk] = np.array(patterns)[pattern].T
    return np.concatenate([before, after])
