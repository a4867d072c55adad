"""Several predictors, hidden classes and a pull on y: against brute force, simpler models and simulation."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from cases import covariance
from click.testing import CliRunner
from paths import by_paths
from scipy.stats import multivariate_normal

import jaxphylo as jp
from jaxphylo.cli.main import main
from jaxphylo.data.tree_files import parse_trees
from jaxphylo.engine import multivariate
from jaxphylo.models import kernels

(TREE,) = parse_trees("(((a:0.3,b:0.3):0.4,(c:0.5,d:0.2):0.2):0.3,(e:0.6,f:0.6,g:0.4):0.4);")
TRAITS = pd.DataFrame(
    {
        "x": [1, 1, 0, 1, 0, 0, 1],
        "mass": [1.2, 0.7, -0.4, 0.5, -1.1, -0.3, 0.2],
        "rain": [14.0, 9.0, 8.0, 12.0, 5.0, 11.0, 6.0],
    },
    list(TREE.tips),
)
BOTH = TRAITS[["mass", "rain"]]
GAPS = BOTH.mask(np.array([[0, 0], [1, 0], [0, 0], [0, 1], [0, 0], [0, 0], [0, 0]], bool))
CURVES = {"a_f": -0.2, "b_f": 1.0, "a_b": 0.1, "b_b": -0.7}
CLASSES = {"speed_ratio": 6.0, "q_class_A_B": 0.8, "q_class_B_A": 0.3}
WEIGHTS = {"w_mass": 1.0, "w_rain": -0.7}
RAW = np.zeros(2), np.eye(2)
BRUTE = 0.02  # the grid's error and that of the average over paths, together


def build(y, **options):
    return jp.ContinuousMk(TREE, TRAITS["x"], y, **{"rate": "loglinear", "root": "flat", "error": None} | options)


def plain(y):
    return np.array([[0 * y, np.exp(-0.2 + y)], [np.exp(0.1 - 0.7 * y), 0 * y]])


def hidden(y):
    rates = np.zeros((4, 4, *y.shape))
    rates[:2, :2], rates[2:, 2:] = plain(y) / 6**0.5, plain(y) * 6**0.5
    rates[[0, 1], [2, 3]], rates[[2, 3], [0, 1]] = 0.8, 0.3
    return rates


def brute_one(switching, error=0.0, **pull):
    return by_paths(TREE, TRAITS["x"], TRAITS[["mass"]].to_numpy(), [[1.3]], [[error**2]], switching, **pull)


def test_hidden_classes_match_brute_force_and_reduce_to_one_class():
    model, params = build(TRAITS["mass"], classes=2), {"sig2": 1.3} | CURVES
    assert model.loglik(params | CLASSES) == pytest.approx(brute_one(hidden), abs=BRUTE)
    same_speed = params | CLASSES | {"speed_ratio": 1.0}
    assert model.loglik(same_speed) == pytest.approx(float(build(TRAITS["mass"]).loglik(params)), abs=1e-9)


def test_a_pull_matches_brute_force_and_reduces_to_brownian_motion():
    params = {"sig2": 1.3} | CURVES
    for error in (1e-9, 0.4):
        model = build(TRAITS["mass"], motion="ou", error=error)
        expected = brute_one(plain, error, alpha=1.5, optimum=0.6)
        assert model.loglik(params | {"alpha": 1.5, "theta": 0.6}) == pytest.approx(expected, abs=BRUTE)
    free = build(TRAITS["mass"], motion="ou").loglik(params | {"alpha": 0.0, "theta": 9.0})
    assert free == pytest.approx(float(build(TRAITS["mass"]).loglik(params)), abs=2e-3)


@pytest.mark.parametrize("classes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_predictors_with_gaps_and_unlike_errors_match_brute_force(classes):
    model = build(GAPS, error={"mass": 0.5, "rain": None}, classes=classes)
    standard, weights = model.standard, model.weights(np.array([[1.0, -0.7]])).to_numpy()[0]
    values, noise = (GAPS.to_numpy() - standard.mean) / standard.sd, np.diag(([0.5, 0] / standard.sd) ** 2)
    switching, params = (plain, CURVES) if classes == 1 else (hidden, CURVES | CLASSES)
    expected = by_paths(TREE, TRAITS["x"], values, model.evolution.rates, noise, switching, weights=weights)
    assert model.loglik(params | WEIGHTS) == pytest.approx(expected - GAPS.count() @ np.log(standard.sd), abs=BRUTE)


def test_complete_predictors_are_one_predictor_their_sum():
    model, weights = build(BOTH - BOTH.mean(), standard=RAW, root="mle"), np.array([0.96, 0.28])
    one = build((BOTH - BOTH.mean()) @ weights, root="mle")
    sig2, level = weights @ model.evolution.rates @ weights, CURVES | {"b_f": 0.0, "b_b": 0.0}
    gains = [
        float(each.loglik(CURVES | own) - each.loglik(level | own))
        for each, own in ((model, {"w_mass": 4.8, "w_rain": 1.4}), (one, {"sig2": sig2}))
    ]
    assert gains[0] == pytest.approx(gains[1], abs=1e-4)  # each finds the best root between its own points

    inverse = np.linalg.inv(shared := covariance(TREE)[:7, :7])
    centred = BOTH.to_numpy() - inverse.sum(0) @ BOTH.to_numpy() / inverse.sum()
    assert model.evolution.rates == pytest.approx(centred.T @ inverse @ centred / 6, rel=1e-5)
    of_y = multivariate_normal(cov=np.kron(shared, model.evolution.rates)).logpdf(centred.ravel())
    of_x = jp.Mk(TREE, TRAITS["x"], rates="ARD", root="mle").loglik({"q_0_1": np.exp(-0.2), "q_1_0": np.exp(0.1)})
    assert model.loglik(level | WEIGHTS) == pytest.approx(of_y + float(of_x), abs=1e-6)


def test_the_gradient_matches_finite_differences_and_ignores_units():
    model = build(GAPS)
    theta = model.vector(CURVES | WEIGHTS)
    found = np.asarray(kernels.value_and_gradient(model.kernel, theta))
    for slope, step in zip(found[1:], 1e-5 * np.eye(len(theta)), strict=True):
        above, below = (float(kernels.value_and_gradient(model.kernel, theta + sign * step)[0]) for sign in (1, -1))
        assert slope == pytest.approx((above - below) / 2e-5, abs=1e-6)
    rescaled = build(GAPS * [1e-6, 1e5] + [0, 3e7])
    assert np.asarray(kernels.value_and_gradient(rescaled.kernel, theta))[1:] == pytest.approx(found[1:], abs=1e-5)


def test_rates_and_errors_of_predictors_are_recovered():
    tree, rng = jp.simulate_tree(600, height=1, seed=1), np.random.default_rng(1)
    rates, noise = np.array([[1, 0.6], [0.6, 2]]), np.diag([0.09, 0])
    values = brownian(tree, rates, rng) + rng.standard_normal((600, 2)) * np.sqrt(noise.diagonal())
    tips = multivariate.Tips(np.where(rng.random((600, 2)) < 0.2, np.nan, values), np.zeros((600, 2)))
    found = multivariate.estimate(tree.parent, tree.length, tips, np.array([True, False]))
    assert found[0] == pytest.approx(rates, abs=0.3)
    assert found[1] == pytest.approx(noise, abs=0.025)
    order = multivariate.levels(tree.parent)
    for change in (0.99, 1.01):
        for moved in ((found[0] * change, found[1]), (found[0], found[1] * change)):
            assert multivariate.smooth(tree.parent, tree.length, order, tips, *moved).loglik < found[2].loglik


def test_simulated_predictors_have_the_estimated_covariance_and_drive_x():
    model = build(GAPS, error={"mass": 0.5, "rain": None})
    params = {"a_f": 3.0, "b_f": 2.0, "a_b": 3.0, "b_b": -2.0, "w_mass": 0.0, "w_rain": 1.0}
    found = jp.simulate(model, params, replicates=3000)
    assert list(found.traits) == ["x", "mass", "rain"]
    values, sd = found.tips["continuous"], model.standard.sd
    noise = np.diag((GAPS.notna().to_numpy() * [0.25, 0] / sd**2).ravel())
    expected = np.kron(covariance(TREE)[:7, :7], model.evolution.rates) + noise
    assert np.cov((values / sd).reshape(3000, -1).T) == pytest.approx(expected, abs=0.08 * expected.max())
    # Switching this fast keeps x at its equilibrium for the tip's own rain.
    chances = 1 / (1 + np.exp(-4 * (values[..., 1] - model.standard.mean[1]) / sd[1]))
    for group in (chances < 0.3, chances > 0.7):
        assert (found.tips["discrete"] == 1)[group].mean() == pytest.approx(chances[group].mean(), abs=0.03)


def test_a_fit_holds_one_weight_and_is_saved(tmp_path):
    model = build(GAPS, error={"mass": "estimate", "rain": pd.Series(0.5, TREE.tips)})
    fit = jp.fit(model, check_grid=False, starts=2)
    assert fit.n_params == 5
    assert "per standard deviation of each predictor" in repr(fit)
    assert "mass" in fit.plot(band=False).get_xlabel()
    assert [trait.name for trait in model.predictors] == ["mass", "rain"]
    assert model.predictors[1].error == pytest.approx(0.5 * GAPS["rain"].notna().to_numpy())
    fit.save(tmp_path / "fit.json")
    assert jp.load_fit(tmp_path / "fit.json").model.loglik(fit.params) == pytest.approx(fit.loglik, abs=1e-6)
    without = {name: jp.fit(model, fixed={name: 0}, check_grid=False, starts=2) for name in WEIGHTS}
    assert without["w_mass"].constraints.fixed == {"w_mass": 0.0, "w_rain": 1.0}
    assert fit.constraints.fixed == {min(WEIGHTS, key=lambda name: without[name].height): 1.0}
    assert len(jp.compare(fit, **without)) == 3


def test_one_column_is_that_column():
    for model in (build(TRAITS[["mass"]]), build(BOTH).replace(continuous=TRAITS["mass"])):
        assert (type(model), model.names) == (jp.ContinuousMk, build(TRAITS["mass"]).names)
        assert [trait.name for trait in model.predictors] == ["mass"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: build(BOTH, motion="ou"), "takes one predictor"),
        (lambda: build(BOTH, levs=50), "Leave out levs"),
        (lambda: build(BOTH.assign(grams=1000 * BOTH["mass"])), "mass, grams is a linear function"),
        (lambda: build(BOTH.assign(both=BOTH.sum(axis=1))), "linear function"),
        (lambda: build(BOTH.assign(rain=1.0)), "rain is constant"),
        (lambda: build(BOTH.assign(rain="wet")), "rain must hold finite numbers"),
        (lambda: build(BOTH.assign(rain=[1, 2, *[None] * 5])), "Too few tips have rain"),
        (lambda: build(TRAITS[["mass", "mass"]]), "different names"),
        (lambda: build(BOTH.iloc[1:]), "no row for mass, rain"),
        (lambda: build(BOTH, error=TRAITS["rain"]), "error by predictor"),
        (lambda: build(BOTH, standard=([0, 0], [[1, 2], [2, 1]])), "standard must be"),
        (lambda: build(TRAITS["mass"], error=BOTH), "one column of standard errors"),
        (lambda: build(BOTH).loglik(CURVES | dict.fromkeys(WEIGHTS, 0)), "cannot all be 0"),
        (lambda: jp.MultiBM(TREE, TRAITS["x"], BOTH), "takes one continuous trait"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(jp.InputError, match=message):
        attempt()


def run(folder, *arguments):
    """`fit` on the small tree, with mass and rain in different tables."""
    jp.write_tree(TREE, folder / "tree.nwk")
    jp.write_table(TRAITS[["x", "mass"]], folder / "one.csv")
    jp.write_table(GAPS[["rain"]][::-1], folder / "two.csv")
    files = [str(folder / name) for name in ("tree.nwk", "one.csv", "two.csv")]
    options = ["--discrete", "x", "--model", "loglinear", "--root", "flat", "--json"]
    result = CliRunner().invoke(main, ["fit", *files, *options, *arguments], catch_exceptions=False)
    return json.loads(result.stdout)


def test_the_command_line_takes_several_predictors(tmp_path):
    found = run(tmp_path, "--continuous", "mass", "--continuous", "log(rain)", "--error", "none", "--error", "2")
    both = BOTH.assign(rain=np.log(GAPS["rain"])).rename(columns={"rain": "log(rain)"})
    model = build(both, error={"mass": None, "log(rain)": 2 / GAPS["rain"]})
    assert found["loglik"] == pytest.approx(float(model.loglik(found["params"])), abs=0.03)
    assert list(found["weights"]) == ["mass", "log(rain)"]


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["--classes 2", "--motion ou", "--classes 2 --continuous rain"])
def test_posterior_saving_and_reconstruction_on_the_command_line(extra, tmp_path):
    saved, nodes = tmp_path / "fit.json", tmp_path / "nodes.csv"
    outputs = ["--posterior", "--adequacy", "--save", str(saved), "--ancestral", str(nodes)]
    found = run(tmp_path, "--continuous", "mass", *extra.split(), *outputs)
    fit = jp.load_fit(saved)
    assert fit.model.loglik(fit.params) == pytest.approx(found["loglik"], abs=1e-6)
    assert found["posterior"]["reliable"]
    assert set(fit.priors) == set(fit.params) - {"sig2", "error", *fit.constraints.fixed}
    table = pd.read_csv(nodes)
    assert table["P(1)"][:7].to_numpy() == pytest.approx(TRAITS["x"].to_numpy())
    assert table["P(0)"].to_numpy() == pytest.approx(1 - table["P(1)"].to_numpy())


def brownian(tree, rates, rng):
    shared = covariance(tree)[: tree.n_tips, : tree.n_tips]
    return np.linalg.cholesky(shared) @ rng.standard_normal((tree.n_tips, len(rates))) @ np.linalg.cholesky(rates).T


@cache
def large_tree(tips):
    return jp.simulate_tree(tips, height=100, seed=3)


def recovered(truth, tips, datasets, **options):
    """The median estimates."""
    tree, options = large_tree(tips), {"rate": "loglinear", **options}
    found = jp.simulate(jp.ContinuousMk(tree, **options), truth, replicates=datasets, seed=1)
    models = (jp.ContinuousMk(tree, found[n]["x"], found[n]["y"], error=None, **options) for n in range(datasets))
    return pd.DataFrame([jp.fit(model, starts=3, check_grid=False).params for model in models]).median()


@pytest.mark.slow
def test_a_pull_is_recovered():
    truth = {"sig2": 0.1, "alpha": 0.04, "theta": 1.0, "a_f": -4.3, "b_f": 0.8, "a_b": -3.0, "b_b": -0.5}
    found = recovered(truth, 400, 7, motion="ou")
    assert found[["sig2", "alpha"]].to_numpy() == pytest.approx([0.1, 0.04], rel=0.25)
    assert found.to_dict() == pytest.approx(truth, abs=0.4)


@pytest.mark.slow
def test_hidden_classes_are_recovered():
    curves = {"sig2": 0.1, "a_f": -4.0, "b_f": 0.3, "a_b": -4.0, "b_b": 0.0}
    classes = {"speed_ratio": 30.0, "q_class_A_B": 0.006, "q_class_B_A": 0.006}
    found = recovered(curves | classes, 500, 7, classes=2)
    assert found[["b_f", "b_b"]].to_numpy() == pytest.approx([0.3, 0.0], abs=0.12)
    assert found[["a_f", "a_b"]].to_numpy() == pytest.approx([-4, -4], abs=0.6)
    assert np.log(found[list(classes)].to_numpy()) == pytest.approx(np.log(list(classes.values())), abs=1.0)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.0, 0.6])
def test_weights_are_recovered(share):
    """x follows y. The predictors, which have gaps, are correlated 0.6, and y is `cause` + share·`other`."""
    tree, rng, ratios = large_tree(300), np.random.default_rng(2), []
    truth = {"sig2": 0.1, "q0_f": 0.01, "q1_f": 0.1, "B_f": 2, "M_f": 0, "q0_b": 0.2, "q1_b": 0.02, "B_b": 3, "M_b": 0}
    found = jp.simulate(jp.ContinuousMk(tree), truth, replicates=12, seed=2)
    variance = 1 + 1.2 * share + share**2  # of the sum, for predictors of variance 1
    slope = (0.6 + share) / variance
    for traits in (found[n] for n in range(12)):
        other = slope * traits["y"] + brownian(tree, [[0.1 * (1 / variance - slope**2)]], rng)[:, 0]
        both = pd.DataFrame({"other": other, "cause": traits["y"] - share * other}).mask(rng.random((300, 2)) < 0.1)
        fit = jp.fit(jp.ContinuousMk(tree, traits["x"], both), starts=3, check_grid=False)
        ratios.append(fit.params["w_other"] / fit.params["w_cause"] * both["cause"].std() / both["other"].std())
    print(np.round(ratios, 2))
    assert np.median(np.abs(np.array(ratios) - share)) < 0.25
