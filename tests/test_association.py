"""The flip test and the sister test. Their error rates are measured by `benchmarks.studies`."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from cases import DATA, awkward, bug_report, command, covariance, load

import jaxphylo as jp
from jaxphylo.engine.contrasts import Contrasts
from jaxphylo.inference.flips import Flips, climb_together
from jaxphylo.inference.sisters import sister_test
from jaxphylo.models import flippable
from jaxphylo.models.screen import SETS, Screen

TREE, TRAITS = load("awkward")
Y = TRAITS["y"][list(TREE.tips)].to_numpy()


def signs(sets, tree=TREE):
    return np.random.default_rng(0).choice([-1.0, 1.0], (tree.n_nodes, sets))


def test_unflipped_contrasts_give_the_conditional_means_with_errors_and_gaps():
    values, noise = np.where(np.arange(len(Y)) % 7 == 0, np.nan, Y), np.linspace(0, 0.5, len(Y))
    seen, shared = np.flatnonzero(~np.isnan(values)), covariance(TREE)
    inverse = np.linalg.inv(shared[np.ix_(seen, seen)] + np.diag(noise[seen]))
    root = inverse.sum(0) @ values[seen] / inverse.sum()
    contrasts = Contrasts.of(TREE.parent, TREE.length, values, noise)
    means = contrasts.means(TREE.parent, np.ones((TREE.n_nodes, 1)))[:, 0]
    assert means == pytest.approx(root + shared[:, seen] @ inverse @ (values[seen] - root))
    assert (contrasts.standardised**2).sum() == pytest.approx((values[seen] - root) @ inverse @ (values[seen] - root))


def test_flipped_tips_have_the_flipped_contrasts():
    contrasts = Contrasts.of(TREE.parent, TREE.length, Y, 0 * Y)
    tips = contrasts.means(TREE.parent, signs(1))[: TREE.n_tips, 0]
    assert Contrasts.of(TREE.parent, TREE.length, tips, 0 * Y).gap == pytest.approx(contrasts.gap * signs(1)[:, 0])


def test_a_flip_under_a_pull_is_as_likely_as_the_data():
    model = awkward(rate="constant", motion="ou", error=None)
    params = {"sig2": 1.3, "alpha": 0.7, "theta": 4.0, "q_f": 0.3, "q_b": 0.3}
    (trait,) = flippable.predictors(model, model.vector(params))
    tips = params["theta"] + trait.means(signs(1))[: TREE.n_tips, 0]
    shared, depth = covariance(TREE)[: len(Y), : len(Y)], TREE.depth[: len(Y)]
    spread = np.exp(-0.7 * (depth[:, None] + depth - 2 * shared)) * -np.expm1(-1.4 * shared)
    offsets = np.array([Y, tips]) - 4.0 - trait.contrasts.root * np.exp(0.7 * (TREE.height - depth))
    squares = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(spread), offsets)
    assert squares[0] == pytest.approx(squares[1]) and np.abs(tips - Y).max() > 1


def test_the_screen_is_mk_without_slopes_and_has_the_right_gradient():
    model = jp.Mk(TREE, TRAITS["x"], rates="ARD")
    screen = Screen(model)
    path = screen.standardised(Contrasts.of(TREE.parent, TREE.length, Y, 0 * Y).means(TREE.parent, signs(SETS)))
    likelihood, weights = screen.likelihood([path, path**2]), np.random.default_rng(1).normal(0, 0.5, (SETS, 2, 3))
    rates = model.declared.scales.rate * np.exp(weights[5, :, 0])
    expected = float(model.loglik(dict(zip(model.names, rates, strict=True)))) + np.log(2)
    assert likelihood(weights * [1, 0, 0])[0][5] == pytest.approx(expected, abs=1e-9)
    step = 1e-6 * weights[::-1]
    change = (likelihood(weights + step)[0] - likelihood(weights - step)[0]) / 2
    assert (likelihood(weights)[1] * step).sum((1, 2)) == pytest.approx(change, rel=1e-5, abs=1e-12)


def test_climbs_in_step_reach_each_sets_own_peak():
    centres = np.random.default_rng(0).normal(size=(5, 2, 2))

    def likelihood(weights):
        return -2 * ((weights - centres) ** 2).sum((1, 2)), -4 * (weights - centres)

    assert climb_together(likelihood, 0 * centres, [1, 0.5], 10, 12).weights == pytest.approx(centres * [0.8, 0.5])


def test_the_data_are_treated_like_any_flip():
    """So the test is exact: a flipped y, given as the data, gets the statistic that it had as a flip."""
    model = awkward(rate="constant", error=None)
    screen, (trait,) = Screen(model), flippable.predictors(model, np.ones(3))
    tips = trait.means(np.random.default_rng([0, 0]).choice([-1.0, 1.0], (TREE.n_nodes, SETS)))[: TREE.n_tips, 9]
    other = flippable.predictors(model.replace(continuous=pd.Series(tips, TREE.tips)), np.ones(3))
    expected = Flips(screen, [trait], [], 0)(0)["statistics"][9]
    assert Flips(screen, other, [], 0)(0)["statistics"][0] == pytest.approx(expected, abs=1e-4)


def test_a_residual_is_unrelated_to_the_other_predictors():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": Y, "b": 3 * Y + rng.normal(size=len(Y))}, TREE.tips)
    table.iloc[:4, 0] = np.nan
    model = jp.ContinuousMk(TREE, TRAITS["x"], table, error=None)
    left = flippable.residual(model, 1).contrasts.standardised
    other = Contrasts.of(TREE.parent, TREE.length, table["a"].to_numpy(), 0 * Y).standardised
    assert left @ other == pytest.approx(0, abs=1e-8) and np.count_nonzero(left) == len(Y) - 5


@pytest.mark.slow
def test_the_posts_effect_is_found_with_its_direction():
    tree, traits = load("blog-sigmoid")
    tables = []
    test = jp.correlation_test(tree, traits["x"], traits["y"], on_table=tables.append)
    assert test.associated and test.p_value == test.sigmoid.p_value < 0.02 and test.loglinear.p_value < 1e-6
    assert test.effect.loc["0 → 1", "median"] > 1 > test.effect.loc["1 → 0", "median"]
    # One dataset's 95% interval may miss the truth. Three standard deviations on the log scale should not.
    logs = np.log(test.effect)
    assert ((logs["median"] - np.log([10, 0.1])).abs() < 3 * (logs["upper"] - logs["lower"]) / 3.92).all()
    assert "are associated with y" in test.conclusion and repr(test).startswith(tables[0])
    assert set(test.table.index[:2]) == {"sigmoid", "loglinear"}


@pytest.mark.slow
def test_a_resumed_test_refits_nothing_and_can_add_flips(tmp_path, monkeypatch):
    data, options = (TREE, TRAITS["x"], TRAITS["y"]), {"checkpoint": tmp_path / "test.jsonl", "error": None}
    first = jp.correlation_test(*data, replicates=20, **options)
    monkeypatch.setattr("jaxphylo.results.model_sets.fit", None)
    again = jp.correlation_test(*data, replicates=200, **options)
    assert again.table.equals(first.table) and again.flips.statistic == first.flips.statistic
    assert list(again.flips.null_statistics[:20]) == list(first.flips.null_statistics)


@pytest.mark.slow
def test_a_coarse_grid_and_few_origins_are_named():
    tree, traits = load("blog-sigmoid")
    assert "grid is too coarse for" in jp.correlation_test(tree, traits["x"], traits["y"], levs=20).conclusion
    tree, traits = bug_report("notes-dropped")
    y = pd.Series(np.random.default_rng(0).normal(size=len(traits)), traits.index)
    assert "too few independent origins" in jp.correlation_test(tree, traits["a"], y, unmatched="prune").conclusion


@pytest.mark.slow
def test_the_reverse_models_share_the_tip_error_and_motion():
    test = jp.correlation_test(TREE, TRAITS["x"], TRAITS["y"], reverse=True, error="estimate", replicates=19)
    assert all("error" in fit.params for fit in test.fits.values())
    for null, reverse in (("constant", "multi-bm"), ("constant-ou", "multi-ou")):
        assert test.fits[reverse].loglik > test.fits[null].loglik - 0.1
        assert test.fits[reverse].n_params == test.fits[null].n_params + 1
    assert "With the same tip error and motion" in test.conclusion


@pytest.mark.slow
def test_only_the_cause_is_associated_given_the_other_predictor():
    tree, traits = load("blog-sigmoid")
    noise = jp.simulate(jp.ContinuousMk(tree, rate="constant"), {"sig2": 0.1, "q_f": 0, "q_b": 0}).traits["y"]
    test = jp.correlation_test(tree, traits["x"], traits[["y"]].assign(other=0.6 * traits["y"] + 0.8 * noise))
    assert test.associated and test.given_others["y"].p_value < 0.05 < test.given_others["other"].p_value


@pytest.mark.slow
def test_the_command_saves_plots_and_takes_a_sample_of_trees(tmp_path):
    folder = DATA / "reference" / "awkward"
    words = [folder / "traits.csv", "--discrete=x", "--continuous=y", "--error=none", "--json"]
    outputs = ["--save", tmp_path / "fits", "--plot", tmp_path / "rates.png"]
    found = json.loads(command("test", folder / "tree.nwk", *words, *outputs).stdout)
    assert found["p_value"] == jp.correlation_test(TREE, TRAITS["x"], TRAITS["y"], error=None).p_value
    assert jp.load_fit(tmp_path / "fits" / "sigmoid.json").loglik == found["fits"]["sigmoid"]["loglik"]
    assert (tmp_path / "rates.png").stat().st_size > 10_000
    (tmp_path / "two.nwk").write_text((folder / "tree.nwk").read_text() * 2)
    sample = json.loads(command("test", tmp_path / "two.nwk", *words, "--all-trees").stdout)
    assert [row["p_value"] for row in sample["trees"].values()] == [found["p_value"]] * 2


def test_the_sister_test_is_a_sign_test_on_pairs(tmp_path):
    (tmp_path / "pairs.nwk").write_text("(" + ",".join(f"(a{pair}:1,b{pair}:1):1" for pair in range(10)) + ");")
    tree = jp.read_tree(tmp_path / "pairs.nwk")
    first = pd.Series({f"{side}{pair}": int(side == "a") for pair, side in itertools.product(range(10), "ab")})
    second = first.where(~first.index.str.endswith("0"), 1 - first)
    assert sister_test(tree, *jp.Pagel(tree, first, second).traits) == (9, 1, pytest.approx(22 / 1024))


def test_one_shared_origin_counts_once():
    tree, traits = bug_report("notes-dropped")
    model = jp.Pagel(tree, traits["a"], traits["b"], unmatched="prune")
    assert sister_test(model.tree, *model.traits) == (1, 0, 1.0)


@pytest.mark.slow
def test_one_shared_origin_is_no_association_and_its_notes_are_printed():
    folder = DATA / "inputs" / "notes-dropped"
    words = [folder / "traits.csv", "--discrete=a", "--second=b", "--unmatched=prune", "--json"]
    found = json.loads(command("test", folder / "tree.nwk", *words).stdout)
    assert found["chi_square"]["p_value"] < 0.01 and found["p_value"] == 1 and not found["associated"]
    assert "too few independent origins" in found["conclusion"] and "Tips without a row, pruned: 6." in found["notes"]


@pytest.mark.slow
def test_pagels_independent_model_is_two_mk_models():
    second = TRAITS["y"] > 5
    test = jp.pagel_test(TREE, TRAITS["x"], second)
    apart = sum(jp.fit(jp.Mk(TREE, trait, rates="ARD")).loglik for trait in (TRAITS["x"], second))
    assert test.fits["neither"].loglik == pytest.approx(apart, abs=1e-3)
    assert test.table["loglik"].max() < test.fits["both"].loglik + 1e-3
