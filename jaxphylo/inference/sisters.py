"""Do two binary traits differ in the same direction between sister groups, again and again?

Each node has a parsimony state for each trait, and each pair of sisters that differs in both traits is one piece of
evidence. It needs no model of either trait, and one shared origin counts once (Maddison & FitzJohn 2015).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.states import Discrete
from jaxphylo.data.tree import Tree


class SisterTest(NamedTuple):
    together: int  # pairs in which one sister has the second state of both traits
    opposed: int
    p_value: float

    def __repr__(self) -> str:
        return (
            f"{self.together} differ in the same direction and {self.opposed} in opposite ones, p = {self.p_value:.3g}"
        )


def _products(tree: Tree, values: NDArray) -> NDArray:
    """For values of -1 and 1, with 0 for either, and NaN for a tip that says nothing."""
    below: list[NDArray | None] = [None if np.isnan(pair).any() else pair for pair in values]
    below += [None] * (tree.n_nodes - tree.n_tips)
    products = []
    for node, above in enumerate(tree.parent[:-1].tolist()):
        own, earlier = below[node], below[above]
        if own is not None and earlier is not None:
            products.append((own - earlier).prod())
            below[above] = np.sign(own + earlier)
        elif own is not None:
            below[above] = own
    return np.array(products)


def _coin_tosses(count: int) -> NDArray:
    """The chance of each number of heads."""
    chances = np.ones(1)
    for _ in range(count):
        chances = np.convolve(chances, [0.5, 0.5])
    return chances


def sister_test(tree: Tree, first: Discrete, second: Discrete) -> SisterTest:
    """Exact for the sum of the products under random signs. Pairs that are unsure in both traits are left out."""
    values = [np.where(trait.informative, np.sign(np.diff(trait.table)[:, 0]), np.nan) for trait in (first, second)]
    products = _products(tree, np.transpose(values))
    weights = products[np.abs(products) > 1] / 2  # 2 if sure in both traits, and 1 if in one
    singles, doubles = (_coin_tosses(int((np.abs(weights) == size).sum())) for size in (1, 2))
    chances = np.convolve(singles, np.kron(doubles, [1, 0])[:-1])
    sums = 2 * np.arange(len(chances)) - (len(chances) - 1)
    p_value = min(1.0, float(chances[np.abs(sums) >= abs(weights.sum())].sum()))
    return SisterTest(int((weights > 0).sum()), int((weights < 0).sum()), p_value)
