"""No false certainty, no result about the wrong data, and nothing kept from the user."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from cases import (
    DATA,
    KINDS,
    SIGMOID,
    awkward,
    brownian,
    bug_report,
    command,
    load,
    middling,
    mk_fit,
    of_kind,
    slow,
    unsearched,
)
from scipy.stats import norm

import jaxphylo as jp
from jaxphylo.inference import resampling

TREE, TRAITS = load("awkward")
X_READ = "x: 0 (10 tips), 1 (25); 5 missing"
Y_READ = "y: 2.19451 to 8.0663 (40 tips)"
Z_READ = "z: 0 (19 tips), 1 (11), 2 (3); 2 missing, 5 ambiguous"


def files(name, tree="tree.nwk"):
    return DATA / "inputs" / name / tree, DATA / "inputs" / name / "traits.csv"


def test_the_best_root_state_is_as_doubtful_as_its_likelihoods_say():
    model, params = jp.Mk(TREE, TRAITS["x"], rates="ARD", root="mle"), {"q_0_1": 8.0, "q_1_0": 6.0}
    given = [float(model.replace(root={state: 1}).loglik(params)) for state in (0, 1)]
    expected = 1 / (1 + np.exp(given[0] - given[1]))
    assert float(model.loglik(params)) == pytest.approx(max(given)) and 0.55 < expected < 0.95
    assert jp.ancestral_states(model, params)["P(1)"].iloc[-1] == pytest.approx(expected)
    at_root = [one.path["state"][one.path["time"].idxmin()] for one in jp.stochastic_maps(model, params, maps=400)]
    assert np.mean(at_root) == pytest.approx(expected, abs=0.075)  # three standard errors


@pytest.mark.parametrize(
    ("kind", "options", "params"),
    [
        ("ContinuousMk", {}, SIGMOID | {"q1_f": 0.2, "q1_b": 0.8}),
        slow("ContinuousMk", {"levs": 100}, SIGMOID | {"q1_f": 0.2, "q1_b": 0.8}),
        slow("BoundedBM", {}, {"sig2": 1}),
        slow("FPK", {}, {"sig2": 1, "a": 0, "b": 0, "c": 0}),
        slow("MultiBM", {}, {"sig2_0": 1, "sig2_1": 1, "q_0_1": 0.2, "q_1_0": 0.8}),
        slow("MultiOU", {}, {"sig2": 1, "alpha": 0, "theta_0": 5, "theta_1": 5, "q_0_1": 0.2, "q_1_0": 0.8}),
    ],
)
def test_the_roots_interval_is_brownian_motions_where_the_model_is(kind, options, params):
    centre, variance, sig2 = brownian(TREE, TRAITS["y"])
    model = of_kind(kind, **options)
    root = jp.ancestral_states(model, params).iloc[-1]
    expected = norm(centre, np.sqrt(variance / sig2)).ppf([0.025, 0.5, 0.975])
    assert list(root[["lower", "mean", "upper"]]) == pytest.approx(expected, abs=0.05)
    if model.states:
        alone = jp.ancestral_states(mk_fit("ARD").model, {"q_0_1": 0.2, "q_1_0": 0.8}).iloc[-1]
        assert root["P(0)"] == pytest.approx(alone["P(0)"], rel=0.02) and root["P(0)"] > 0
    at_root = [one.path["value"][one.path["time"].idxmin()] for one in jp.stochastic_maps(model, params, maps=100)]
    assert np.std(at_root) == pytest.approx(np.sqrt(variance / sig2), rel=0.25)  # over three standard errors


@pytest.mark.parametrize(
    "kind", ["OrderedMk", *(pytest.param(k, marks=pytest.mark.slow) for k in ("Pagel", "Threshold"))]
)
def test_no_state_is_certain_at_the_root(kind):
    best, flat = (of_kind(kind, root=root) for root in ("mle", "flat"))
    found, expected = (jp.ancestral_states(one, middling(best)).filter(like="P(").iloc[-1] for one in (best, flat))
    assert list(found) == pytest.approx(list(expected), abs=1e-3) and found.max() < 1


@pytest.mark.slow
def test_a_root_that_a_pull_has_forgotten_has_a_wide_interval(tmp_path):
    """The data run from -4 to 9, and came from a root of 0."""
    options = "--discrete=x", "--continuous=y", "--model=multi-ou", "--error=none"
    result = command("fit", *files("root-interval"), *options, "--ancestral", tmp_path / "nodes.csv")
    assert result.exit_code == 0, result.stderr
    root = pd.read_csv(tmp_path / "nodes.csv").iloc[-1]
    assert root["upper"] - root["lower"] > 5 and root["lower"] < root["mean"] < root["upper"]
    assert 0.01 < root["P(0)"] < 0.99


@pytest.mark.parametrize(("bound", "upper"), [("0.01,", None), ("0.01,50", 50), (",50", 50)])
def test_an_interval_that_the_data_leave_open_ends_only_at_the_users_bound(bound, upper):
    def ends(*options):
        output = command("fit", *files("rate-runs-to-bound"), "--discrete=x", "--intervals", "--json", *options).stdout
        return json.loads(output)["intervals"]["q"]

    bounded = ends(f"--bound=q={bound}")
    assert bounded["upper"] == upper and bounded["lower"] == pytest.approx(ends()["lower"], rel=0.01)


@pytest.mark.parametrize("rate", ["constant", slow("loglinear"), slow("polynomial")])
def test_rates_that_can_grow_together_are_both_open(rate):
    """Whichever reaches the search's limit first must not end the other's interval."""
    level = {"constant": "q", "loglinear": "a", "polynomial": "c0"}[rate]
    model = awkward(rate=rate, degree=0, error=None)
    fit = jp.fit(model, prior=None, fixed={name: 0 for name in model.names if name.startswith("b_")})
    fast = {f"{level}_{side}": np.log(size) if level == "a" else size for side, size in (("f", 5e5), ("b", 2e5))}
    assert float(model.loglik(fit.params | fast)) > fit.loglik - 1.92
    assert list(fit.intervals(list(fast))["upper"]) == [np.inf, np.inf]


def test_a_users_bound_on_one_of_them_does_end_the_other():
    fit = jp.fit(awkward(rate="constant", error=None), prior=None, bounds={"q_f": (None, 1000)})
    assert 400 < fit.intervals("q_b").iloc[0]["upper"] < 1000


@pytest.mark.parametrize(("bounds", "upper"), [(None, np.inf), ({"q": (0.01, None)}, np.inf), ({"q": (0.01, 50)}, 50)])
def test_so_does_a_bootstrap_interval(bounds, upper):
    tree, traits = bug_report("rate-runs-to-bound")
    many = jp.bootstrap(jp.fit(jp.Mk(tree, traits["x"]), bounds=bounds), 12)
    assert list(many.intervals().loc["q"][1:]) == pytest.approx([many.params["q"].quantile(0.025), upper])


def test_replicates_of_a_one_way_trait_start_where_the_data_did():
    """From the other state nothing could change, and the rate would have no estimate."""
    fit = jp.fit(mk_fit("ARD").model, fixed={"q_0_1": 0})
    _, lower, upper = jp.bootstrap(fit, 12).intervals().loc["q_1_0"]
    assert fit.params["q_1_0"] / 4 < lower < fit.params["q_1_0"] < upper < 4 * fit.params["q_1_0"]


def test_intervals_over_trees_include_each_fits_own_uncertainty():
    fit = mk_fit()
    own = fit.intervals().loc["q"].to_numpy()
    alike = jp.fit_trees(fit.model, [TREE, TREE])
    assert alike.intervals().loc["q"].to_numpy() == pytest.approx(own, rel=1e-3)
    assert alike.spread().loc["q"].to_numpy() == pytest.approx(own[0], rel=1e-3)
    assert "not a confidence interval" in str(alike) and str(alike).startswith(X_READ)
    _, lower, upper = jp.fit_trees(fit.model, [TREE, TREE.scaled(4)]).intervals().loc["q"]
    assert own[1] / 4 < lower < own[0] / 4 and own[0] < upper <= own[2]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("holder", [dict, partial(pd.Series, dtype=object)], ids=["dict", "Series"])
def test_a_model_owns_its_data(kind, holder):
    columns = {name: holder(dict(column.astype(object))) for name, column in TRAITS.assign(w=TRAITS["y"] > 5).items()}
    model = KINDS[kind](TREE, columns)
    expected = [trait.census() for trait in model.observed]
    for column in columns.values():
        for tip in TREE.tips[:20]:
            column[tip] = np.nan
    assert [trait.census() for trait in model.replace(root="flat").observed] == expected
    assert [trait.census() for trait in KINDS[kind](TREE, columns).observed] != expected


def test_a_model_owns_its_other_arguments():
    rates, root, states, error = [[0, 1], [2, 0]], {0: 0.25, 1: 0.75}, [1, 0], dict.fromkeys(TREE.tips, 0.1)
    model = of_kind("MultiBM", rates=rates, root=root, states=states, error=error)
    rates[1][0], root[0], root[1], error["t1"] = 1, 1.0, 0.0, 9.0
    states.reverse()
    again = model.replace(unmatched="missing")
    assert (again.names, again.states, list(again.rule.probabilities)) == (model.names, [1, 0], [0.75, 0.25])
    assert again.continuous.error.max() == 0.1


@pytest.mark.parametrize("pagel_is_null", [False, True])
def test_both_models_of_a_bootstrap_test_get_each_replicate(pagel_is_null, monkeypatch):
    """The two name their data and order their states differently."""
    first, second = TRAITS["y"] > 5, pd.Series(np.arange(40) % 3 == 0, TRAITS.index)
    pairs = (2 * first + second).map(dict(enumerate(["west", "east", "south", "north"])))
    pagel = jp.Pagel(TREE, first, second)
    models = [pagel, jp.Mk(TREE, pairs, rates="ARD")] if pagel_is_null else [jp.Mk(TREE, pairs), pagel]
    seen = []

    def watch(pair, starts, seed):
        seen.append({type(problem.model): problem.model.discrete.table.argmax(1) for problem in pair})
        return 0.0

    monkeypatch.setattr(resampling, "_likelihood_ratio", watch)
    assert jp.bootstrap_test(*map(unsearched, models), 3).failures == []
    assert len({tuple(data[jp.Pagel]) for data in seen}) == 4
    for data in seen:  # Mk sorts its states: east, north, south, west
        assert data[jp.Mk].tolist() == np.array([3, 0, 2, 1])[data[jp.Pagel]].tolist()


def test_logs_convert_standard_errors():
    data = "--discrete=parity_mode", "--continuous=temperature", "--model=constant", "--log", "--error=se"
    result = json.loads(command("fit", *files("errors-and-logs"), *data, "--json").stdout)
    assert result["params"]["sig2"] == pytest.approx(0.0269, rel=0.01)


@pytest.mark.parametrize("kind", ["Mk", "MultiBM", "ContinuousMk"])
def test_states_named_f_and_m_are_not_taken_for_directions(kind):
    sexes = pd.Series(["f", "m"] * 20, TRAITS.index)
    text = str(unsearched(KINDS[kind](TREE, TRAITS.assign(x=sexes))))
    if kind == "ContinuousMk":
        assert "Forward (_f) is f → m" in text and "q0_f" in text and "_m" not in text
    else:
        assert "Forward" not in text and "q_m_f" in text


def test_fits_to_all_trees_keep_their_notes():
    options = *files("notes-dropped", "two.nwk"), "--discrete=a", "--unmatched=prune"
    single = json.loads(command("fit", *options, "--tree-index=0", "--json").stdout)
    assert "Tips without a row, pruned: 6." in single["notes"] and "too few changes" in single["notes"][-1]
    every = json.loads(command("fit", *options, "--all-trees", "--json").stdout)
    assert (every["notes"], every["data"]) == (single["notes"], single["data"])
    text = " ".join(command("fit", *options, "--all-trees").stdout.split())
    assert all(line in text for line in [*single["notes"], *single["data"]])


@pytest.mark.parametrize("kind", KINDS)
def test_every_summary_counts_what_was_read(kind):
    lines = {"OrderedMk": [Z_READ], "Threshold": [Z_READ], "BoundedBM": [Y_READ], "FPK": [Y_READ], "Mk": [X_READ]}
    lines["Pagel"] = [X_READ, "w: FALSE (13 tips), TRUE (27)"]
    shown = str(unsearched(of_kind(kind))).partition("\n\n")[0].splitlines()[1:]
    assert [line.strip() for line in shown] == lines.get(kind, [X_READ, Y_READ])


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_needs_a_root_refuses_an_unrooted_tree(kind):
    with pytest.raises(jp.InputError, match=r"unrooted.*rooted=True \(--rooted\)"):
        of_kind(kind, replace(TREE, unrooted=True))


def test_an_unrooted_tree_is_fitted_only_where_the_root_cannot_matter_or_is_accepted(tmp_path):
    data = *files("unrooted"), "--discrete=habitat"
    for words in (
        ("fit", *data, "--rates=ARD"),
        ("fit", *data, "--root=mle"),
        ("fit", *data, "--classes=2"),
        ("fit", *data, "--rates=ARD", "--all-trees"),
        ("test", *data, "--continuous=mass"),
    ):
        result = command(*words)
        assert result.exit_code == 2 and "--rooted" in result.stderr
    tree, traits = bug_report("unrooted")
    assert jp.Mk(tree, traits["habitat"]).names == ("q",)
    (tmp_path / "tree.nwk").write_text("[&U] " + (DATA / "reference/awkward/tree.nwk").read_text())
    data = tmp_path / "tree.nwk", DATA / "reference/awkward/traits.csv", "--discrete=x", "--rates=ARD"
    assert json.loads(command("fit", *data, "--rooted", "--json").stdout)["params"] == mk_fit("ARD").params
    many = jp.fit_trees(mk_fit("ARD").model, [replace(TREE, unrooted=True)])
    assert "unrooted" in many.failures[0]


def test_a_users_function_is_cut_at_zero_with_the_polynomials_care():
    """The backward line ends below zero, so the peak is on a corner."""
    folder = DATA / "version-1"
    expected = jp.load_fit(folder / "polynomial.json")
    fit = jp.fit(expected.model.replace(rate=lambda y, c0=0.2, c1=0.0: c0 + c1 * y), starts=8)
    assert fit.converged and fit.loglik == pytest.approx(expected.loglik, abs=1e-3)
    assert fit.rates(3.5).iloc[0, 1] == 0
    cut = awkward(rate=lambda y, c0, c1: c0 + c1 * y)
    assert cut.softening == awkward(rate="polynomial").softening


@pytest.mark.parametrize("kind", ["Threshold", "Mk", "MultiBM"])
def test_the_limit_on_parameters(kind):
    states = range(600 if kind == "Threshold" else 30)
    with pytest.raises(jp.InputError, match="more than 500 parameters"):
        KINDS[kind](TREE, TRAITS, states=states)
