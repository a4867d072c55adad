"""Datasets for the tests' error rates and power. Trees are pure-birth, with 200 tips and height 100."""

import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxphylo as jp
from benchmarks.experiments import SIGMOID, TRUTHS

HIDDEN = {"q_A": 0.004, "q_B": 0.12, "q_class_A_B": 0.008, "q_class_B_A": 0.008}
_LEVEL = float(np.log(0.02))


def _hump(y, low, high):
    return low + high * jnp.exp(-(y**2) / 2)


def _simulated(rate, params):
    return lambda tree, seed: jp.simulate(jp.ContinuousMk(tree, rate=rate), params, seed=seed).traits


def _brownian(tree, seed, **params):
    model = jp.ContinuousMk(tree, rate="constant", motion="ou" if "alpha" in params else "bm")
    return jp.simulate(model, TRUTHS["constant"][1] | params, seed=seed + 1).traits["y"]


def _hidden(tree, seed):
    return jp.simulate(jp.Mk(tree, classes=2), HIDDEN, seed=seed).traits["x"]


def _hidden_beside(**params):
    return lambda tree, seed: pd.DataFrame({"x": _hidden(tree, seed), "y": _brownian(tree, seed, **params)})


def _shared_speed(tree, seed):
    """The classes of x are the states of a trait that sets the speed of y."""
    slow, fast, switch = HIDDEN["q_A"], HIDDEN["q_B"], HIDDEN["q_class_A_B"]
    index = [[0, 1, 3, 0], [1, 0, 0, 3], [3, 0, 0, 2], [0, 3, 2, 0]]
    model = jp.MultiBM(tree, states=range(4), rates=index)
    params = dict(zip(model.names, [0.1, 0.1, 1.0, 1.0, slow, fast, switch], strict=True))
    traits = jp.simulate(model, params, seed=seed).traits
    return traits.assign(x=traits["x"] % 2)


def _one_origin(tree, seed):
    """One clade with a tenth to a half of the tips."""
    within = np.eye(tree.n_nodes, tree.n_tips, dtype=int)
    for node, above in enumerate(tree.parent[:-1]):
        within[above] += within[node]
    clades = within[(within.mean(1) >= 0.1) & (within.mean(1) <= 0.5)]
    return pd.Series(np.random.default_rng(seed).choice(clades), tree.tips)


def _correlated(tree, seed):
    traits, noise = _simulated("sigmoid", SIGMOID)(tree, seed), _brownian(tree, seed)
    return traits.assign(other=0.6 * traits["y"] + 0.8 * noise)


def _pair(first, second):
    return lambda tree, seed: pd.DataFrame({"x": first(tree, seed), "second": second(tree, seed + 1)})


def _constant(tree, seed):
    return _simulated(*TRUTHS["constant"])(tree, seed)["x"]


def _shared_classes(tree, seed):
    """Two independent traits that are fast in the same clades."""
    flips = np.bitwise_xor.outer(np.arange(8), np.arange(8))
    index = np.where(flips == 4, 3, np.isin(flips, (1, 2)) * (1 + np.arange(8)[:, None] // 4))
    params = {"q1": HIDDEN["q_A"], "q2": HIDDEN["q_B"], "q3": HIDDEN["q_class_A_B"]}
    states = jp.simulate(jp.Mk(tree, states=range(8), rates=index), params, seed=seed).traits["x"]
    return pd.DataFrame({"x": states % 2, "second": states // 2 % 2})


def _dependent(tree, seed):
    """The first trait moves towards the state of the second five times as fast as away from it."""
    model = jp.Pagel(tree, dependent="first")
    rates = {"f_when_0": 0.01, "f_when_1": 0.05, "b_when_0": 0.05, "b_when_1": 0.01}
    params = {f"q_first_{name}": rate for name, rate in rates.items()} | {"q_second_f": 0.02, "q_second_b": 0.02}
    return jp.simulate(model, params, seed=seed).traits.set_axis(["x", "second"], axis=1)


SCENARIOS = {
    "constant": _simulated(*TRUTHS["constant"]),
    "hidden": _hidden_beside(),
    "hidden-shared": _shared_speed,
    "hidden-ou": _hidden_beside(alpha=0.05, theta=0.0),
    "hidden-error": _hidden_beside(error=1.0),
    "one-origin": lambda tree, seed: pd.DataFrame({"x": _one_origin(tree, seed), "y": _brownian(tree, seed)}),
    "sigmoids": _simulated("sigmoid", SIGMOID),
    "faster": _simulated("loglinear", {"sig2": 0.1, "a_f": _LEVEL, "b_f": 0.4, "a_b": _LEVEL, "b_b": 0.4}),
    "opposed": _simulated("loglinear", {"sig2": 0.1, "a_f": _LEVEL, "b_f": 0.15, "a_b": _LEVEL, "b_b": -0.1}),
    "hump": _simulated((_hump, "constant"), {"sig2": 0.1, "low_f": 0.005, "high_f": 0.12, "q_b": 0.03}),
    "bystander": _correlated,
    "pagel-constant": _pair(_constant, _constant),
    "pagel-hidden": _pair(_hidden, _hidden),
    "pagel-shared": _shared_classes,
    "pagel-one-origin": _pair(_one_origin, lambda tree, seed: _one_origin(tree, seed - 1)),
    "pagel-dependent": _dependent,
}


def dataset(scenario, seed):
    """A tree and its traits, drawn again until each discrete trait varies."""
    for attempt in itertools.count():
        own = int(np.random.SeedSequence([seed, attempt, *scenario.encode()]).generate_state(1)[0])
        tree = jp.simulate_tree(200, height=100, seed=own)
        traits = SCENARIOS[scenario](tree, own)
        if (traits.nunique() > 1).all():
            break
    return tree, traits
