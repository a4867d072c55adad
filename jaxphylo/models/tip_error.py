"""Whether a continuous trait's tips carry error, judged from that trait alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.observations import Continuous, Observations
from jaxphylo.data.tree import Tree
from jaxphylo.engine.gaussian import ascend

GAIN_NEEDED = 1.92  # exact tips gain this much by chance in one dataset of 40
# The error's variance, as the time in which the trait would gain it, over the tree's height. The first stands for
# none, but counts tips at distance 0 as the others do.
_NOISE_TIMES = np.r_[1e-14, np.geomspace(1e-8, 100, 81)]


def tip_error_gain(tree: Tree, values: NDArray) -> float:
    """What the best common standard error adds to Brownian motion's log-likelihood, with the root averaged out."""
    noise = np.broadcast_to(_NOISE_TIMES * tree.height, (tree.n_tips, len(_NOISE_TIMES)))
    found = ascend(tree.parent, tree.length, values, noise)[0]
    heights = -(found.contrasts * np.log(found.squares) + found.log_variances) / 2  # at the best sig2 for each
    return float(heights.max() - heights[0])


def read_with_error(data: Observations, error: Any, named: str = ", as `error`") -> Continuous | None:
    """The continuous trait. Under "auto", its error is to be estimated if it shows one, and a note says so."""
    if not (isinstance(error, str) and error == "auto"):
        return data.continuous(error)
    noisy = data.continuous("estimate")
    if noisy is None or data.has_specimens or (gain := tip_error_gain(data.tree, noisy.values)) < GAIN_NEEDED:
        return data.continuous(None)
    data.notes.append(
        f"Close relatives differ in {noisy.name} more than Brownian motion explains (by {gain:,.1f} log-likelihood "
        f"units), so the tips' standard error is estimated{named}."
    )
    return noisy
