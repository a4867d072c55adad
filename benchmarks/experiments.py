"""The settings of the two experiments, and datasets for the benchmarks."""

import itertools
from pathlib import Path

import numpy as np

import jaxphylo as jp

CASES = Path(__file__).parents[1] / "tests" / "data" / "reference"
OUT = Path(__file__).parent / "out"
SIGMOID = {
    "sig2": 0.1,
    "q0_f": 0.01,
    "q1_f": 0.1,
    "B_f": 2.0,
    "M_f": 0.0,
    "q0_b": 0.2,
    "q1_b": 0.02,
    "B_b": 3.0,
    "M_b": 0.0,
}
QUADRATIC = {"c0_f": 2.75, "c1_f": -1.0, "c2_f": 0.1, "c0_b": 0.25, "c1_b": 1.0, "c2_b": -0.1}


def files(name):
    return CASES / name / "tree.nwk", CASES / name / "traits.csv"


def case(name):
    tree, traits = files(name)
    return jp.read_tree(tree), jp.read_traits(traits)


def sigmoid_data(seed, tips=200):
    tree = jp.simulate_tree(tips, height=100, seed=seed)
    return tree, jp.simulate(jp.ContinuousMk(tree), SIGMOID, seed=seed).traits


def quadratic_data(seed, tips=1000, tree=None):
    tree = tree or jp.simulate_tree(tips, seed=seed)
    return tree, jp.simulate(jp.OrderedMk(tree, states=range(11)), QUADRATIC, seed=seed, root_state=10).traits


def _sigmoids(forward, backward):
    return dict(zip(SIGMOID, [0.1, *forward, *backward], strict=True))


# The rate function and parameters of each truth that the default estimate is judged on.
TRUTHS = {
    "sigmoids": ("sigmoid", SIGMOID),
    "constant": ("constant", {"sig2": 0.1, "q_f": 0.035, "q_b": 0.045}),
    "log-linear": ("loglinear", {"sig2": 0.1, "a_f": -3.5, "b_f": 0.3, "a_b": -3.5, "b_b": -0.2}),
    "slow": ("sigmoid", _sigmoids([0.002, 0.02, 2.0, 0.0], [0.005, 0.005, 1.0, 0.0])),
    "step": ("sigmoid", _sigmoids([0.002, 0.15, 10.0, 1.5], [0.0002, 0.0002, 1.0, 0.0])),
}
_FEWEST_IN_A_STATE = 5


def truth_data(name, seed):
    """The generating model and traits on 100 to 400 tips, drawn again until both states occur in some tips."""
    rate, params = TRUTHS[name]
    generating = jp.ContinuousMk(jp.simulate_tree(100 + 100 * (seed % 4), height=100, seed=seed), rate=rate)
    for attempt in itertools.count():
        traits = jp.simulate(generating, params, seed=1000 * seed + attempt, root_state=0).traits
        if _FEWEST_IN_A_STATE <= traits["x"].sum() <= len(traits) - _FEWEST_IN_A_STATE:
            break
    return generating, traits


def truth_points(traits):
    return np.quantile(traits["y"], np.linspace(0.025, 0.975, 20))


def distance(fitted, true, tree):
    """The root mean square of log(fitted / true rate), after adding the rate of one change on the whole tree."""
    least = 1 / tree.total_length
    return float(np.sqrt(np.mean(np.log((fitted.to_numpy() + least) / (true.to_numpy() + least)) ** 2)))
