"""The following grid, against closed forms, a NumPy version with many points, and fine fixed grids."""

from dataclasses import replace

import jax
import numpy as np
import prototype
import pytest
from cases import SIGMOID, awkward, best_root, covariance, load, middling, sigmoid_fit, slow
from scipy.special import expit

import jaxphylo as jp
from jaxphylo.models import kernels
from jaxphylo.models.rates.smooth import Constant

POST = dict(zip(SIGMOID, [0.1, 0.01, 0.1, 2.0, 0.0, 0.2, 0.02, 3.0, 0.0], strict=True))
RATES = ["q0_f", "q1_f", "q0_b", "q1_b"]


def hard_points(y):
    steep = 4 / (0.1 * y.std())  # the tangent at the middle then rises over a tenth of the standard deviation
    return {
        "fast": POST | {name: 100 * POST[name] for name in RATES},
        "steep": POST | {"B_f": steep, "B_b": steep},
        "one way": POST | {"q0_b": 0.0, "q1_b": 0.0},
        "slow y": POST | {"sig2": 0.01},
        "fast y": POST | {"sig2": 1.0},
    }


def fresh(seed, tips, fossils, truth=POST):
    tree = jp.simulate_tree(tips, height=100, seed=seed)
    if fossils:
        rng = np.random.default_rng(seed)
        cut = (np.arange(tree.n_nodes) < tips) & (rng.random(tree.n_nodes) < 0.3)
        tree = jp.Tree(tree.parent, tree.length * np.where(cut, rng.uniform(0.02, 1, tree.n_nodes), 1), tree.tips)
    return tree, jp.simulate(jp.ContinuousMk(tree), truth, seed=seed, root_state=0).traits


def limit(tree, traits, params, points=64, steps=96):
    def curve(side):
        low, high, slope, middle = (params[f"{name}_{side}"] for name in ("q0", "q1", "B", "M"))
        return lambda y: low + (high - low) * expit(slope * (y - middle))

    x, y = (traits[name][list(tree.tips)].to_numpy() for name in "xy")
    return prototype.loglik(
        tree.parent, tree.length, np.eye(2)[x], y, params["sig2"], curve("f"), curve("b"), points, 4.5, steps
    )


@pytest.mark.parametrize(
    ("seed", "tips", "fossils"),
    [(700, 30, True), *(slow(701 + tips + fossils, tips, fossils) for tips in (30, 100, 300) for fossils in (0, 1))],
)
def test_hard_points_are_near_the_limit(seed, tips, fossils):
    for name, params in hard_points(fresh(seed, tips, fossils)[1]["y"]).items():
        tree, traits = fresh(seed, tips, fossils, params if name == "one way" else POST)
        model = jp.ContinuousMk(tree, traits["x"], traits["y"], error=None, states=[0, 1])
        assert float(model.loglik(params)) == pytest.approx(limit(tree, traits, params), abs=0.05), name


@pytest.mark.slow
def test_the_finer_grid_shows_when_x_drags_y_beyond_the_points():
    """Forbidding the reversals that gave these data pushes y's ancestors many standard deviations down."""
    tree, traits = fresh(1001, 300, False)
    model, params = jp.ContinuousMk(tree, traits["x"], traits["y"], error=None), hard_points(traits["y"])["one way"]
    assert abs(float(model.finer().loglik(params)) - float(model.loglik(params))) > model.tolerance


@pytest.mark.slow
def test_a_fine_fixed_grid_has_the_same_limit():
    tree, traits = fresh(700, 30, True)
    model = jp.ContinuousMk(tree, traits["x"], traits["y"], error=None, levs=1024)
    for name, params in hard_points(traits["y"]).items():
        assert float(model.loglik(params)) == pytest.approx(limit(tree, traits, params), abs=0.01), name


def test_an_outlying_tip_needs_no_finer_grid():
    tree, traits = load("outlier")
    assert float(jp.ContinuousMk(tree, traits["x"], traits["y"], error=None).loglik(POST)) == pytest.approx(
        -646.545, abs=0.02
    )


def test_level_sigmoids_are_exactly_brownian_motion_plus_mk():
    tree, traits = load("awkward")
    level = SIGMOID | {"q1_f": SIGMOID["q0_f"], "q1_b": SIGMOID["q0_b"]}
    y, shared = traits["y"][list(tree.tips)].to_numpy(), covariance(tree)[: tree.n_tips, : tree.n_tips]
    mk = jp.Mk(tree, traits["x"], rates="ARD", root="mle")
    apart = best_root(y, np.ones(len(y)), shared) + mk.loglik(dict(zip(mk.names, [0.2, 0.8], strict=True))).item()
    assert float(awkward(error=None).loglik(level)) == pytest.approx(apart, abs=1e-8)


def test_the_gradient_is_exact_and_finite_at_zero_and_equal_rates():
    model = awkward(error=None)  # it has an edge of length 0
    theta = model.vector(SIGMOID)
    steps = 1e-5 * np.diag(theta)
    numeric = [
        (float(kernels.value(model.kernel, theta + step)) - float(kernels.value(model.kernel, theta - step)))
        / (2 * step.sum())
        for step in steps
    ]
    assert np.asarray(kernels.value_and_gradient(model.kernel, theta))[1:] == pytest.approx(numeric, rel=1e-6)
    for change in ({"q0_b": 0.0, "q1_b": 0.0}, dict.fromkeys(RATES, 0.5), {"q0_f": 0.0, "B_b": 0.0}):
        assert np.isfinite(kernels.value_and_gradient(model.kernel, model.vector(SIGMOID | change))).all()


def test_a_batch_of_parameter_sets_runs_no_loop_of_its_own(x64):
    model = awkward(error=None)
    thetas = model.vector(SIGMOID) * np.array([[1], [1.5], [0.2]])
    batched = jax.vmap(model.kernel.loglik)
    assert all(
        equation.params["cond_jaxpr"].out_avals[0].shape == ()
        for equation in _equations(jax.make_jaxpr(batched)(thetas).jaxpr)
        if equation.primitive.name == "while"
    )
    alone = [float(kernels.value(model.kernel, theta)) for theta in thetas]
    assert np.asarray(kernels.values(model.kernel, thetas, True)) == pytest.approx(alone, abs=1e-10)


def _equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in equation.params.values():
            if hasattr(inner, "eqns"):
                yield from _equations(inner)


def test_points_are_never_passed_back_as_bins(tmp_path):
    fit = replace(sigmoid_fit(), model=sigmoid_fit().model.finer())
    fit.save(tmp_path / "fit.json")
    again = [jp.load_fit(tmp_path / "fit.json").model, fit.model.replace(root="flat"), fit.model.with_data({})]
    assert all(model.grid is None and model.levs == fit.levs > 12 for model in again)


@pytest.mark.parametrize("rate", ["constant", slow(Constant())])
def test_hidden_classes_that_ignore_y_are_the_same_on_either_grid(rate):
    model = awkward(rate=rate, classes=2, error="estimate")
    theta = model.vector(middling(model)) * np.linspace(1, 3, len(model.names))
    followed = model._following(0, 1)[0]
    assert float(kernels.value(model.kernel, theta)) == pytest.approx(float(kernels.value(followed, theta)), abs=1e-8)
