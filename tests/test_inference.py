"""Fits, their uncertainty, and saved fits."""

import json
from functools import cache

import numpy as np
import optax
import pytest
from cases import DATA, awkward, load, simulated
from scipy.optimize import minimize

import jaxphylo as jp

TREE, TRAITS = load("awkward")
QUADRATIC = {"c0_f": 2.75, "c1_f": -1.0, "c2_f": 0.1, "c0_b": 0.25, "c1_b": 1.0, "c2_b": -0.1}


@cache
def counts_fit():
    tree, traits = load("blog-quadratic")
    return jp.fit(jp.OrderedMk(tree, traits["count"]))


@cache
def sigmoid_fit():
    return jp.fit(awkward(levs=24), starts=16)


def simulated_counts(seed, tips):
    tree = jp.simulate_tree(tips, seed=seed)
    traits = jp.simulate(jp.OrderedMk(tree, states=range(11)), QUADRATIC, seed=seed, root_state=10).traits
    return jp.OrderedMk(tree, traits["x"], states=range(11))


def bug_report(name, **options):
    folder = DATA / "inputs" / name
    return jp.fit(jp.Mk(jp.read_tree(folder / "tree.nwk"), jp.read_traits(folder / "traits.csv")["x"], **options))


def test_units_only_rescale_the_fit():
    scaled = jp.fit(jp.ContinuousMk(TREE.scaled(1000), TRAITS["x"], TRAITS["y"] / 50 + 3, levs=24), starts=16)
    assert scaled.loglik - TREE.n_tips * np.log(50) == pytest.approx(sigmoid_fit().loglik, abs=1e-3)
    assert scaled.params["sig2"] * 1000 * 2500 == pytest.approx(sigmoid_fit().params["sig2"], rel=1e-2)


def test_a_model_scores_no_lower_than_one_inside_it():
    assert sigmoid_fit().loglik >= jp.fit(awkward(rate="constant")).loglik
    logliks = [jp.fit(jp.OrderedMk(TREE, TRAITS["count"], degree=degree)).loglik for degree in range(3)]
    assert (np.diff(logliks) > -1e-6).all()


def test_the_search_reaches_a_peak_with_very_fast_change_at_one_end():
    """Most starts end at least 1.4 below this peak, which a far longer search found."""
    tree, traits = simulated(1001, 200)
    model = jp.ContinuousMk(tree, traits["x"], traits["y"], levs=32)
    peak = dict(zip(model.names, [model.sig2, 0.013, 1540, 0.71, 14.9, 0.11, 5.9, 6.68, 6.88], strict=True))
    assert jp.fit(model, starts=48, check_grid=False).loglik > float(model.loglik(peak)) - 0.05


def test_the_search_reaches_a_peak_whose_valley_is_cut_to_zero():
    """Random starts all end on a smooth curve, 0.5 lower."""
    model = simulated_counts(2034, 1000)
    fit = jp.fit(model)
    assert fit.loglik > jp.fit(model, starts=0, start=QUADRATIC).loglik + 0.4 and fit.rates(5.5).iloc[0, 0] == 0


def test_a_sweep_over_steps_keeps_constraints_and_matches_a_scan():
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
    assert (tied.loglik, tied.n_params) == pytest.approx((jp.fit(model.replace(rates="ER")).loglik, 1))
    held = jp.fit(model, fixed={"q_0_1": 0.01}, bounds={"q_1_0": (5, 6)})
    assert held.params == pytest.approx({"q_0_1": 0.01, "q_1_0": 5})
    assert "at its lower bound" in str(held) and "fixed" in str(held)
    assert jp.fit(model, fixed=tied.params).loglik == pytest.approx(tied.loglik)
    with pytest.raises(jp.InputError, match="likelihood is 0"):
        jp.fit(model, fixed={"q_0_1": 0, "q_1_0": 0})


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam", optax.rmsprop(0.02)])
def test_optax_optimisers_find_the_same_peak(optimizer):
    model = jp.Mk(TREE, TRAITS["x"], rates="ARD")
    assert jp.fit(model, optimizer=optimizer, starts=4).loglik == pytest.approx(jp.fit(model).loglik, abs=0.01)


def test_an_optimiser_that_does_not_move_has_not_converged():
    fit = jp.fit(jp.Mk(TREE, TRAITS["x"]), optimizer=optax.sgd(0.0), starts=0, start={"q": 1e-3})
    assert not fit.converged and "NOT converged" in str(fit)


def test_rates_at_their_limits_are_named():
    fast = bug_report("rate-runs-to-bound")
    assert fast.loglik == pytest.approx(8 * np.log(0.5)) and "No upper limit for q" in str(fast)
    assert fast.intervals().loc["q", "upper"] == np.inf and np.isnan(fast.standard_errors()["q"])
    still = bug_report("invariant-trait", states=[0, 1])
    assert (still.params["q"], still.loglik) == (0, pytest.approx(np.log(0.5)))
    assert "Only one state" in str(still) and "too few changes" in " ".join(still.notes)


def test_a_step_is_called_a_step():
    assert "consistent with a step" in " ".join(sigmoid_fit().notes)


def test_standard_error_of_sig2_is_the_textbook_one():
    fit = jp.fit(awkward(rate="constant"))
    assert fit.standard_errors()["sig2"] == pytest.approx(fit.params["sig2"] * np.sqrt(2 / TREE.n_tips), rel=1e-3)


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


def test_an_interval_reaches_past_the_ridge_of_a_curve_cut_at_zero():
    model = simulated_counts(27, 300)
    fit = jp.fit(model, starts=16)
    for end in fit.intervals("c2_f").iloc[0, 1:]:
        assert fit.loglik - jp.fit(model, fixed={"c2_f": end}, starts=32).loglik == pytest.approx(1.92, abs=0.05)


def test_band_of_a_constant_rate_is_its_interval():
    fit = jp.fit(counts_fit().model.replace(rate="constant"))
    heights = fit.plot(band=True).collections[0].get_paths()[0].vertices[:, 1]
    assert [heights.min(), heights.max()] == pytest.approx(list(fit.intervals("q_f").iloc[0, 1:]), rel=0.005)


def test_compare():
    fits = [jp.fit(jp.Mk(TREE, TRAITS["x"], rates=rates)) for rates in ("ER", "ARD")]
    table = jp.compare(equal=fits[0], different=fits[1])
    assert table.loc["equal", "weight"] == pytest.approx(1 / (1 + np.exp(fits[1].loglik - fits[0].loglik - 1)))
    for change, reason in (
        ({"root": "mle"}, "root"),
        ({"tree": TREE.scaled(2)}, "branch lengths"),
        ({"discrete": TRAITS["z"]}, "data differ"),
    ):
        with pytest.raises(jp.InputError, match=reason):
            jp.compare(fits[0], jp.fit(fits[0].model.replace(**change)))
    assert "grid_error" not in table
    assert jp.compare(sigmoid_fit(), sigmoid_fit())["grid_error"].iloc[0] == sigmoid_fit().grid_error > 0
    with pytest.raises(jp.InputError, match="continuous trait"):
        jp.compare(fits[0], sigmoid_fit())


def rising(y, slope=0.3):
    return slope * y


SAVED = {
    "sigmoid": sigmoid_fit,
    "pagel": lambda: jp.fit(jp.Pagel(TREE, TRAITS["x"], TRAITS["y"] > 5, dependent="first"), starts=2),
    "custom": lambda: jp.fit(
        jp.OrderedMk(TREE, TRAITS["count"], rate=(rising, jp.Spline(2)), root={2: 1}),
        starts=2,
        bounds={"slope_f": (0.1, None)},
    ),
    "threshold": lambda: jp.fit(jp.Threshold(TREE, TRAITS["x"], levs=32), check_grid=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_loaded_fit_is_like_a_fresh_one(name, tmp_path):
    fit = SAVED[name]()
    fit.save(tmp_path / "fit.json")
    loaded = jp.load_fit(tmp_path / "fit.json", functions=[rising])
    assert str(loaded) == str(fit) and loaded.plot().lines
    assert float(loaded.model.loglik(loaded.params)) == pytest.approx(fit.loglik)
    assert list(jp.compare(fit, loaded)["weight"]) == [0.5, 0.5]
    assert jp.ancestral_states(loaded).filter(like="P(").sum(axis=1).to_numpy() == pytest.approx(1)
    assert jp.simulate(loaded).traits.equals(jp.simulate(fit).traits)


def test_format_version_1_opens_and_later_ones_are_refused(tmp_path):
    fit = jp.load_fit(DATA / "fit-version-1.json")
    assert float(fit.model.loglik(fit.params)) == pytest.approx(fit.loglik, abs=0.02)
    text = (DATA / "fit-version-1.json").read_text()
    for content, message in (
        (json.dumps(json.loads(text) | {"version": 99}), "Upgrade"),
        (text[:500], "not a whole fit"),
    ):
        (tmp_path / "fit.json").write_text(content)
        with pytest.raises(jp.InputError, match=message):
            jp.load_fit(tmp_path / "fit.json")
