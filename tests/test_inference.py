"""Fits and their uncertainty."""

from functools import cache

import numpy as np
import optax
import pytest
from cases import (
    SIGMOID,
    awkward,
    brownian,
    bug_report,
    constant_fit,
    counts_fit,
    load,
    mk_fit,
    sigmoid_fit,
    simulated,
    slow,
    unsearched,
)
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.stats import chi2

import jaxphylo as jp

TREE, TRAITS = load("awkward")
QUADRATIC = {"c0_f": 2.75, "c1_f": -1.0, "c2_f": 0.1, "c0_b": 0.25, "c1_b": 1.0, "c2_b": -0.1}
DROP = chi2(1).ppf(0.95) / 2


@cache
def highest_peak():
    return jp.fit(awkward(error=None), prior=None, starts=8, check_grid=False)


def simulated_counts(seed, tips):
    tree = jp.simulate_tree(tips, seed=seed)
    traits = jp.simulate(jp.OrderedMk(tree, states=range(11)), QUADRATIC, seed=seed, root_state=10).traits
    return jp.OrderedMk(tree, traits["x"], states=range(11))


def fit_of_report(name, **options):
    tree, traits = bug_report(name)
    return jp.fit(jp.Mk(tree, traits["x"], **options))


def band_at(axes, curve, place):
    """The lower and upper edge of a plot's band, at its point nearest to `place`."""
    y, heights = axes.collections[curve].get_paths()[0].vertices.T
    heights = heights[y == y[np.abs(y - place).argmin()]]
    return [heights.min(), heights.max()]


def test_units_only_rescale_the_fit():
    fit, points = sigmoid_fit(), np.array([3.0, 5.0, 7.0])
    scaled = jp.fit(jp.ContinuousMk(TREE.scaled(1000), TRAITS["x"], TRAITS["y"] / 50 + 3, error=None))
    assert scaled.loglik - TREE.n_tips * np.log(50) == pytest.approx(fit.loglik, abs=1e-3)
    assert scaled.params["sig2"] * 1000 * 2500 == pytest.approx(fit.params["sig2"], rel=1e-2)
    assert scaled.rates(points / 50 + 3).to_numpy() * 1000 == pytest.approx(fit.rates(points).to_numpy(), rel=1e-2)


def test_a_penalised_fit_reports_the_plain_likelihood():
    fit = sigmoid_fit()
    assert fit.penalised and not highest_peak().penalised and not mk_fit().penalised
    assert fit.loglik == pytest.approx(float(fit.model.loglik(fit.params)), abs=1e-9)
    assert fit.height < fit.loglik < highest_peak().loglik


def test_a_model_scores_no_lower_than_one_inside_it():
    assert highest_peak().loglik >= constant_fit().loglik


@pytest.mark.slow
def test_nor_does_a_polynomial():
    logliks = [jp.fit(jp.OrderedMk(TREE, TRAITS["count"], degree=degree)).loglik for degree in range(3)]
    assert (np.diff(logliks) > -1e-6).all()


@pytest.mark.slow
def test_the_default_fit_ignores_a_peak_with_very_fast_change_at_one_end():
    """The generating rates are at most 0.2. The likelihood is higher where one of them reaches 1,540."""
    tree, traits = simulated(1001, 200)
    fit = jp.fit(jp.ContinuousMk(tree, traits["x"], traits["y"]))
    spike = dict(zip(SIGMOID, [fit.params["sig2"], 0.013, 1540, 0.71, 14.9, 0.11, 5.9, 6.68, 6.88], strict=True))
    assert float(fit.model.loglik(spike)) > fit.loglik
    assert fit.converged and fit.rates().to_numpy().max() < 1


@pytest.mark.slow
def test_the_search_reaches_a_peak_whose_valley_is_cut_to_zero():
    """Random starts all end on a smooth curve, 0.5 lower."""
    model = simulated_counts(2034, 1000)
    fit = jp.fit(model)
    assert fit.loglik > jp.fit(model, starts=0, start=QUADRATIC).loglik + 0.4 and fit.rates(5.5).iloc[0, 0] == 0


def test_a_fit_of_steps_keeps_constraints_and_matches_a_scan():
    model = jp.OrderedMk(TREE, TRAITS["count"], rate="step")
    fit = jp.fit(model, tied={"M_b": "M_f"}, fixed={"q0_b": 0.5})
    scan = [
        jp.fit(model, fixed={"M_f": place, "M_b": place, "q0_b": 0.5}, starts=4).loglik for place in model.states[1:-1]
    ]
    assert fit.params["M_b"] == fit.params["M_f"] and fit.params["q0_b"] == 0.5
    assert fit.loglik == pytest.approx(max(scan), abs=0.01)


def test_fixed_tied_and_bounded_parameters():
    model = jp.Mk(TREE, TRAITS["x"], rates="ARD")
    tied = jp.fit(model, tied={"q_1_0": "q_0_1"})
    assert (tied.loglik, tied.n_params) == pytest.approx((mk_fit().loglik, 1))
    held = jp.fit(model, fixed={"q_0_1": 0.01}, bounds={"q_1_0": (5, 6)})
    assert held.params == pytest.approx({"q_0_1": 0.01, "q_1_0": 5})
    assert "at its lower bound" in str(held) and "fixed" in str(held)
    assert jp.fit(model, fixed=tied.params).loglik == pytest.approx(tied.loglik)
    with pytest.raises(jp.InputError, match="likelihood is 0"):
        jp.fit(model, fixed={"q_0_1": 0, "q_1_0": 0})


@pytest.mark.parametrize(
    ("optimizer", "starts"),
    [("lbfgs", 0), *(slow(optimizer, 4) for optimizer in ("lbfgs", "adam", optax.rmsprop(0.02)))],
)
def test_optax_optimisers_find_the_same_peak(optimizer, starts):
    expected, start = mk_fit("ARD"), None if starts else {"q_0_1": 0.1, "q_1_0": 0.1}
    fit = jp.fit(expected.model, optimizer=optimizer, starts=starts, start=start)
    assert fit.loglik == pytest.approx(expected.loglik, abs=0.01)


def test_an_optimiser_that_does_not_move_has_not_converged():
    fit = jp.fit(jp.Mk(TREE, TRAITS["x"]), optimizer=optax.sgd(0.0), starts=0, start={"q": 1e-3})
    assert not fit.converged and "NOT converged" in str(fit)


def test_rates_at_their_limits_are_named():
    fast = fit_of_report("rate-runs-to-bound")
    assert fast.loglik == pytest.approx(8 * np.log(0.5)) and "No upper limit for q" in str(fast)
    assert fast.intervals().loc["q", "upper"] == np.inf and np.isnan(fast.standard_errors()["q"])
    still = fit_of_report("invariant-trait", states=[0, 1])
    assert (still.params["q"], still.loglik) == (0, pytest.approx(np.log(0.5)))
    assert "Only one state" in str(still) and "too few changes" in " ".join(still.notes)


def test_a_step_is_called_a_step():
    assert "consistent with a step" in " ".join(highest_peak().notes)


def test_standard_error_of_sig2_is_the_textbook_one():
    fit = constant_fit()
    assert fit.standard_errors()["sig2"] == pytest.approx(fit.params["sig2"] * np.sqrt(2 / TREE.n_tips), rel=1e-3)


@pytest.mark.slow
def test_profile_ends_lose_the_right_likelihood():
    fit = counts_fit()
    others = [name for name in fit.params if name != "c1_f"]
    for end in fit.intervals("c1_f").iloc[0, 1:]:
        shift = end - fit.params["c1_f"]
        start = [
            (fit.params | {"c0_f": fit.params["c0_f"] - 2.5 * shift, "c2_f": fit.params["c2_f"] - 0.09 * shift})[name]
            for name in others
        ]
        best = minimize(
            lambda values, end=end: -float(fit.model.loglik(dict(zip(others, values, strict=True)) | {"c1_f": end})),
            start,
            method="Nelder-Mead",
            options={"fatol": 1e-4, "xatol": 1e-3},
        )
        assert fit.loglik + best.fun == pytest.approx(1.92, abs=0.03)


@pytest.mark.slow
def test_an_interval_reaches_past_the_ridge_of_a_curve_cut_at_zero():
    model = simulated_counts(27, 300)
    fit = jp.fit(model, starts=16)
    for end in fit.intervals("c2_f").iloc[0, 1:]:
        assert fit.loglik - jp.fit(model, fixed={"c2_f": end}, starts=32).loglik == pytest.approx(1.92, abs=0.05)


@pytest.mark.parametrize(
    "build",
    [lambda: jp.fit(constant_fit().model, prior=None, fixed={"q_b": 0.5}), slow(lambda: counts_fit("constant"))],
    ids=["following", "ordered"],
)
def test_band_of_a_constant_rate_is_its_interval(build):
    fit = build()
    assert band_at(fit.plot(band=True, log=False), 0, 5) == pytest.approx(
        list(fit.intervals("q_f").iloc[0, 1:]), rel=0.005
    )


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(constant_fit, id="following"),
        slow(lambda: jp.fit(awkward(rate="constant", levs=24, error=None), prior=None), id="fixed"),
        slow(lambda: jp.fit(jp.BoundedBM(TREE, TRAITS["y"], limits=(-10, 20), error=None)), id="far walls"),
    ],
)
def test_interval_of_sig2_is_the_textbook_one(build):
    def excess(ratio):
        return TREE.n_tips / 2 * (np.log(ratio) + 1 / ratio - 1) - DROP

    expected = brownian(TREE, TRAITS["y"])[2] * np.array([1, brentq(excess, 0.1, 1), brentq(excess, 1, 10)])
    assert list(build().intervals("sig2").iloc[0]) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("levs", ["auto", slow(24)])
def test_interval_and_band_of_a_curve_lose_the_right_likelihood(levs):
    """With only its two levels free, a curve's band ends in their intervals, which a search of one level checks."""
    model = awkward(levs=levs, error=None)
    held = {
        name: value
        for name, value in (SIGMOID | {"B_f": 8.0, "M_f": 5.5, "q0_b": 0.5, "q1_b": 0.5}).items()
        if name not in ("q0_f", "q1_f")
    }
    fit = jp.fit(model, prior=None, fixed=held, starts=2, check_grid=False)
    ends = [*fit.intervals("q1_f").iloc[0, 1:], *band_at(fit.plot(band=True), 0, TRAITS["y"].max())]
    for end, tolerance in zip(ends, [0.02, 0.02, 0.04, 0.04], strict=True):  # a band is found on the coarser grid
        best = minimize_scalar(
            lambda q0, end=end: -float(model.loglik(held | {"q0_f": q0, "q1_f": end})), bounds=(0, 5)
        )
        assert fit.loglik + best.fun == pytest.approx(DROP, abs=tolerance)


def test_compare():
    fits = [mk_fit("ER"), mk_fit("ARD")]
    table = jp.compare(equal=fits[0], different=fits[1])
    assert table.loc["equal", "weight"] == pytest.approx(1 / (1 + np.exp(fits[1].loglik - fits[0].loglik - 1)))
    for change, reason in (
        ({"root": "mle"}, "root"),
        ({"tree": TREE.scaled(2)}, "branch lengths"),
        ({"discrete": TRAITS["z"]}, "data differ"),
    ):
        with pytest.raises(jp.InputError, match=reason):
            jp.compare(fits[0], unsearched(fits[0].model.replace(**change)))
    assert "grid_error" not in table
    assert jp.compare(sigmoid_fit(), sigmoid_fit())["grid_error"].iloc[0] == sigmoid_fit().grid_error > 0
    with pytest.raises(jp.InputError, match="continuous trait"):
        jp.compare(fits[0], sigmoid_fit())


def test_a_long_search_with_one_whole_curve_held():
    model = simulated_counts(27, 300)
    held = {name: value for name, value in QUADRATIC.items() if name.endswith("_b")}
    assert jp.fit(model, fixed=held, starts=12).loglik >= float(model.loglik(QUADRATIC))
