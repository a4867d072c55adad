"""The settings of the two experiments, and datasets for the benchmarks."""

from pathlib import Path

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
