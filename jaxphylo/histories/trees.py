"""Random trees."""

import numpy as np

from jaxphylo.data.cells import as_number
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, require_count
from jaxphylo.limits import MOST_TIPS


def simulate_tree(tips: int, *, height: float | None = None, birth: float = 1.0, seed: int = 0) -> Tree:
    """A pure-birth tree, stopped just before its next birth, and rescaled to `height` if one is given.

    Args:
        tips: how many.
        height: from the root to the tips.
        birth: the rate at which lineages split.
        seed: the same seed gives the same result.
    """
    tips = require_count("tips", tips, 2, MOST_TIPS)
    if any((as_number(value) or 0) <= 0 for value in (birth, 1 if height is None else height)):
        raise InputError("The birth rate and the height must be numbers above 0.")
    rng = np.random.default_rng(require_count("seed", seed, 0))
    counts = np.arange(2, tips + 1)
    *births, present = np.cumsum(rng.exponential(1 / (birth * counts))).tolist()
    start, end, children, alive = [0.0] * 3, {0: 0.0}, {0: [1, 2]}, [1, 2]
    for time, slot in zip(births, rng.integers(counts[:-1]).tolist(), strict=True):
        mother, daughter = alive[slot], len(start)
        end[mother], children[mother] = time, [daughter, daughter + 1]
        start += [time, time]
        alive[slot] = daughter
        alive.append(daughter + 1)
    scale = 1.0 if height is None else height / present
    shape = Tree.from_nodes(
        0,
        lambda node: children.get(node, []),
        lambda node: scale * (end.get(node, present) - start[node]),
        str,
    )
    return Tree(shape.parent, shape.length, tuple(f"t{number}" for number in range(1, tips + 1)))
