"""Whether a continuous trait's tips carry error, judged from that trait alone."""

import numpy as np
from numpy.typing import NDArray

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
