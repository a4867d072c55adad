"""Models against closed forms, and their behaviour under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from cases import SIGMOID, awkward, best_root, covariance, load, simulated, slow
from scipy.stats import multivariate_normal, norm

import jaxphylo as jp
from jaxphylo.data.tree_files import parse_trees
from jaxphylo.inference.problem import Problem
from jaxphylo.models import kernels

TREE, TRAITS = load("awkward")
Y = TRAITS["y"][list(TREE.tips)].to_numpy()
SHARED_TIME = covariance(TREE)[: TREE.n_tips, : TREE.n_tips]


def mk(root="mle", forward=0.4, backward=0.7):
    return float(jp.Mk(TREE, TRAITS["x"], rates="ARD", root=root).loglik({"q_0_1": forward, "q_1_0": backward}))


@jp.rate_function(height="rate", centre="location", width="width")
def hump(y, height, centre, width):
    return height * jnp.exp(-(((y - centre) / width) ** 2))


SMOOTH = {
    "following": lambda: awkward(),
    "following with error": lambda: awkward(rate=("spline", hump), error="estimate", root="stationary"),
    "fixed": lambda: awkward(levs=24),
    "binned": lambda: awkward(levs=20, scheme="binned", root="fitzjohn"),
    "ordered": lambda: jp.OrderedMk(TREE, TRAITS["count"], rate=("loglinear", "polynomial"), root="stationary"),
}
SLOW_TO_COMPILE = {
    "fixed with error": lambda: awkward(levs=24, rate=("spline", hump), error="estimate", root="stationary"),
    "fixed ou": lambda: awkward(jp.MultiOU, levs=32, root="flat"),
    "fixed threshold": lambda: jp.Threshold(TREE, TRAITS["z"], levs=48),
}


@pytest.mark.parametrize("name", [*SMOOTH, *map(slow, SLOW_TO_COMPILE)])
def test_gradient_matches_finite_differences(name):
    model = (SMOOTH | SLOW_TO_COMPILE)[name]()
    space = Problem(model).space
    theta = space.theta(space.middle() + 0.1 * np.cos(np.arange(len(space))))
    gradient = np.asarray(kernels.value_and_gradient(model.kernel, theta))[1:]
    for slope, step in zip(gradient, np.diag(1e-6 * np.abs(theta)), strict=True):
        above, below = (float(kernels.value_and_gradient(model.kernel, theta + sign * step)[0]) for sign in (1, -1))
        assert slope * step.sum() == pytest.approx((above - below) / 2, rel=1e-6, abs=1e-12)


def test_gradient_is_right_at_equal_and_zero_rates(x64):
    model = jp.Mk(TREE, TRAITS["z"], rates="ARD")
    for rates in ([0.3] * 6, [0.3, 0, 0.2, 0, 0.1, 0.4]):
        params = dict(zip(model.names, map(float, rates), strict=True))
        for name, slope in jax.grad(model.loglik)(params).items():
            # One-sided, as a rate cannot go below zero, and of second order, as the curvature there is huge.
            here, near, far = (float(model.loglik(params | {name: params[name] + step})) for step in (0, 1e-8, 2e-8))
            assert float(slope) == pytest.approx((4 * near - 3 * here - far) / 2e-8, rel=1e-4)
    for model in (awkward(), awkward(levs=24)):
        gradient = kernels.value_and_gradient(model.kernel, np.array([1, 0.3, 0.3, 0, 5, 0, 0, 0, 5.0]))
        assert np.isfinite(np.asarray(gradient)).all()


@pytest.mark.parametrize("levs", ["auto", slow(24)])
def test_callers_transformations(x64, levs):
    model = awkward(levs=levs)

    def loglik(pair):
        return model.loglik(SIGMOID | {"sig2": pair[0], "M_f": pair[1]})

    point, slopes = jnp.array([1.0, 5.0]), jax.jit(jax.vmap(jax.grad(loglik)))
    differences = np.asarray(slopes(point + 1e-5 * jnp.eye(2)) - slopes(point - 1e-5 * jnp.eye(2))) / 2e-5
    assert np.asarray(jax.jit(jax.hessian(loglik))(point)) == pytest.approx(differences, rel=1e-5, abs=1e-6)
    batch = jnp.array([[0.1, 4.0], [30.0, 6.0]])
    assert np.asarray(jax.vmap(loglik)(batch)) == pytest.approx([float(loglik(pair)) for pair in batch])
    assert jax.jit(lambda: model.loglik(SIGMOID))() == pytest.approx(float(loglik(point)))


def test_float64_is_used_but_never_switched_on():
    model = jp.Mk(TREE, TRAITS["x"])
    assert model.loglik({"q": 1}).dtype == np.float64
    assert not jax.config.jax_enable_x64
    with pytest.raises(jp.InputError, match="jax_enable_x64"):
        jax.grad(model.loglik)({"q": 1.0})


@pytest.mark.parametrize("root", ["flat", "fitzjohn", "stationary", {0: 0.2, 1: 0.8}])
def test_root_rules_factorise_with_constant_rates(root):
    loglik = awkward(rate="constant", root=root).loglik({"sig2": 1.3, "q_f": 0.4, "q_b": 0.7})
    peak = best_root(Y, np.ones(len(Y)), 1.3 * SHARED_TIME)
    weights = np.linalg.solve(1.3 * SHARED_TIME, np.ones(len(Y)))
    root_value, width = norm(weights @ Y / weights.sum(), weights.sum() ** -0.5), 1.5 * np.ptp(Y)
    inside = np.ptp(root_value.cdf((Y.min() + Y.max()) / 2 + np.array([-width, width]) / 2))
    averaging = -np.log(2) / 2 if root == "fitzjohn" else np.log(inside / width / root_value.pdf(root_value.mean()))
    assert float(loglik) == pytest.approx(peak + averaging + mk(root), abs=1e-6)


def test_stationary_root_is_the_equilibrium():
    assert mk("stationary") == pytest.approx(mk({0: 7 / 11, 1: 4 / 11}))


def test_missing_values_and_measurement_error():
    y, errors = TRAITS["y"].copy(), pd.Series(np.linspace(0, 0.5, len(Y)), TREE.tips)
    y[list(TREE.tips[:3])] = np.nan
    rates = {"sig2": 0.8, "q_f": 0.4, "q_b": 0.7}
    for error, extra, noise in (
        (None, {}, 0 * Y),
        (errors, {}, errors.to_numpy()),
        ("estimate", {"error": 0.3}, 0 * Y + 0.3),
    ):
        model = jp.ContinuousMk(TREE, TRAITS["x"], y, rate="constant", error=error)
        expected = best_root(Y[3:], np.ones(len(Y) - 3), (0.8 * SHARED_TIME + np.diag(noise**2))[3:, 3:])
        assert float(model.loglik(rates | extra)) == pytest.approx(expected + mk(), abs=1e-7)


def test_measurement_error_agrees_between_schemes():
    corrected, binned = (
        float(awkward(error=0.4, levs=100, scheme=scheme).loglik(SIGMOID)) for scheme in ("corrected", "binned")
    )
    assert corrected == pytest.approx(binned, abs=0.02)


@pytest.mark.parametrize("levs", ["auto", slow(24)])
def test_rate_functions_agree_where_they_coincide(levs):
    constant = awkward(rate="constant").loglik({"sig2": 1, "q_f": 0.4, "q_b": 0.7})
    spline = {f"s{knot}_f": np.log(0.4) for knot in range(3)}
    assert float(
        awkward(rate=(jp.Spline(3), "polynomial"), degree=0, levs=levs).loglik({"sig2": 1, **spline, "c0_b": 0.7})
    ) == pytest.approx(float(constant))
    step = {name: value for name, value in SIGMOID.items() if name[0] != "B"}
    steep = awkward(levs=levs).loglik(SIGMOID | {"B_f": 1e6, "B_b": 1e6})
    assert float(awkward(rate="step", levs=levs).loglik(step)) == pytest.approx(float(steep))
    params = {"a_f": -1, "b_f": 0.2, "a_b": 0.1, "b_b": -0.3}
    named, custom = (
        jp.OrderedMk(TREE, TRAITS["count"], rate=rate) for rate in ("loglinear", lambda y, a, b: jnp.exp(a + b * y))
    )
    assert float(named.loglik(params)) == pytest.approx(float(custom.loglik(params)))


@pytest.mark.parametrize("levs", ["auto", slow(24)])
def test_three_states_with_chosen_transitions(levs):
    rate = {(0, 1): "loglinear", (1, 2): "constant", (2, 0): "constant"}
    model = jp.ContinuousMk(TREE, TRAITS["z"], TRAITS["y"], rate=rate, levs=levs)
    cycle = jp.Mk(TREE, TRAITS["z"], rates=[[0, 1, 0], [0, 0, 2], [3, 0, 0]], root="mle")
    expected = float(cycle.loglik({"q1": 1, "q2": 0.5, "q3": 0.2})) + best_root(Y, np.ones(len(Y)), SHARED_TIME)
    assert float(model.loglik({"sig2": 1, "a_0_1": 0, "b_0_1": 0, "q_1_2": 0.5, "q_2_0": 0.2})) == pytest.approx(
        expected
    )


def test_identical_hidden_classes_are_plain_mk():
    model = jp.Mk(TREE, TRAITS["x"], rates="ARD", classes=2)
    params = {name: 0.4 if "0_1" in name else 0.7 if "1_0" in name else 0.2 for name in model.names}
    assert float(model.loglik(params)) == pytest.approx(mk("flat"))


def test_single_optimum_ou_matches_its_closed_form():
    sig2, alpha, optimum = 1.4, 0.6, 5.5
    depth = np.diag(SHARED_TIME)
    spread = (
        sig2
        / (2 * alpha)
        * np.exp(-alpha * (depth[:, None] + depth - 2 * SHARED_TIME))
        * -np.expm1(-2 * alpha * SHARED_TIME)
    )
    memory = np.exp(-alpha * depth)
    loglik = awkward(jp.MultiOU).loglik(
        {"sig2": sig2, "alpha": alpha, "theta_0": optimum, "theta_1": optimum, "q_0_1": 0.4, "q_1_0": 0.7}
    )
    assert float(loglik) == pytest.approx(best_root(Y, memory, spread, optimum * (1 - memory)) + mk(), abs=0.05)


def test_flat_potential_matches_the_cosine_series():
    (tree,) = parse_trees("(a:0.2,b:0.5,c:0.1);")
    values, waves, roots = (
        {"a": 0.0, "b": 0.9, "c": 0.35},
        np.pi * np.arange(1, 60)[:, None],
        np.linspace(0, 1, 2001),
    )
    densities = [
        1 + 2 * (np.exp(-(waves**2) * 0.25 * time) * np.cos(waves * value) * np.cos(waves * roots)).sum(0)
        for value, time in zip(values.values(), tree.length, strict=False)
    ]
    loglik = jp.FPK(tree, values, limits=(0, 1)).loglik({"sig2": 0.5, "a": 0, "b": 0, "c": 0})
    assert float(loglik) == pytest.approx(np.log(np.prod(densities, 0).max()), abs=1e-3)


def test_long_branches_reach_the_potentials_stationary_density():
    (tree,) = parse_trees("(a:50,b:50);")
    loglik = jp.FPK(tree, {"a": -0.4, "b": 1.0}, limits=(-1.5, 1.5)).loglik({"sig2": 1, "a": 1, "b": -1.5, "c": 0.3})
    u, potential = np.linspace(-1.5, 1.5, 4001), np.poly1d([1, 0, -1.5, 0.3, 0])
    assert float(loglik) == pytest.approx(
        -potential(-0.4) - potential(1) - 2 * np.log(np.trapezoid(np.exp(-potential(u)), u)), abs=1e-3
    )


def test_threshold_matches_normal_probabilities():
    (tree,) = parse_trees("((a:0.4,b:0.4):0.6,(c:0.7,d:0.5):0.3);")
    states, cuts = np.array([0, 1, 2, 1]), np.array([-np.inf, 0, 0.8, np.inf])
    model = jp.Threshold(tree, dict(zip("abcd", states, strict=True)))
    chances = [
        multivariate_normal([root] * 4, covariance(tree)[:4, :4], seed=0).cdf(
            cuts[states + 1], lower_limit=cuts[states]
        )
        for root in np.linspace(0.2, 0.8, 13)
    ]
    assert float(model.loglik({"width_1": 0.8})) == pytest.approx(np.log(max(chances)), abs=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sig2": 0}, "above 0"),
        ({"q0_f": -1}, "at least 0"),
        ({"M_f": np.nan}, "finite"),
        ({"sigma": 1}, "Unknown.*sigma"),
    ],
)
def test_bad_parameters_are_refused(change, message):
    with pytest.raises(jp.InputError, match=message):
        awkward().loglik(SIGMOID | change)


def test_a_failed_coarse_grid_does_not_inflate_the_likelihood():
    """With this tiny sig2, a plain extrapolation from 12 and 24 bins would beat a sensible one by over 50."""
    tree, traits = simulated(0, 30)
    model = jp.MultiOU(tree, traits["x"], traits["y"])
    params = {"sig2": 0.0044, "alpha": 0.0017, "theta_0": -15.8, "theta_1": 12.9, "q_0_1": 0, "q_1_0": 0.012}
    assert float(model.replace(levs=24).loglik(params)) < float(model.loglik(params | {"sig2": 0.1}))
