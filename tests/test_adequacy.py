"""The check of adequacy: its statistics by hand, and its verdicts on right and wrong models."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from cases import awkward, load
from click.testing import CliRunner

import jaxphylo as jp
from jaxphylo.cli.main import main
from jaxphylo.data.tree_files import parse_trees
from jaxphylo.histories.patterns import clear_states, patterns

TREE = jp.simulate_tree(400, height=100, seed=1)
CLUSTERING = "clustering of changes in clades"


@cache
def mk_fit(seed, fast, slow):
    params = {"q_A": slow, "q_B": fast, "q_class_A_B": 0.008, "q_class_B_A": 0.008}
    x = jp.simulate(jp.Mk(TREE, classes=2, rates="ER"), params, seed=seed).traits["x"]
    return jp.fit(jp.Mk(TREE, x.astype(object).mask(np.arange(400) % 9 == 0), rates="ER"))


def test_statistics_by_hand():
    (tree,) = parse_trees("((((a:1,b:1):1,c:2):1,h:3):1,((d:1,e:1):2,(f:2,g:2):1):1);")
    x = pd.Series([0, 1, 0, None, 1, 1, 1, 1], list("abchdefg"), name="x")
    y = pd.Series([1, 3, 2, None, 5, 5, 4, 8], list("abchdefg"), name="y")
    model = jp.ContinuousMk(tree, x, y, error=None)
    found = patterns(model, clear_states(model)[None], model.continuous.values[None, :, None])
    variances = np.array([2, 3.5, 2, 4, 4.5, 2 + 1.5 * 2 / 3.5 + 1 + 2.5 * 2 / 4.5])
    sizes = np.array([2, 0, 0, 4, 1, 3 + 2.5 / 4.5]) / np.sqrt(variances)
    assert {name: one.values[0] for name, one in found.items()} == pytest.approx({
        "changes by parsimony": 2,
        "share of tips in 1": 5 / 7,
        CLUSTERING: 0.5**2 / 0.5 + 0.5**2 / 0.5,  # one change, and none, in two clades of length 9
        "y: mean in 1 minus 0": 5 - 1.5,
        "y: spread of tips": y.std(ddof=0),
        "y: unevenness of contrasts": sizes.std() / sizes.mean(),
        "y: contrasts against branch length": np.corrcoef(sizes, np.sqrt(variances))[0, 1],
    })  # fmt: skip


def test_hidden_classes_show_as_clustering_and_the_right_model_passes():
    wrong = [jp.adequacy(mk_fit(seed, 0.2, 0.001), replicates=100) for seed in range(5)]
    assert sum(check.table.loc[CLUSTERING, "misfit"] for check in wrong) >= 3
    assert any("hidden classes" in " ".join(check.advice) for check in wrong)
    right = [jp.adequacy(mk_fit(seed, 0.01, 0.01), replicates=100).table["misfit"] for seed in range(8)]
    assert np.mean(right) <= 0.1


@pytest.mark.slow
def test_a_posterior_is_checked_and_drawn_and_the_seed_decides():
    draws = jp.posterior(mk_fit(0, 0.01, 0.01), draws=3)
    one, again, other = (jp.adequacy(draws, replicates=41, seed=seed) for seed in (1, 1, 2))
    assert len(one.simulated) == 41
    assert one.table.equals(again.table)
    assert not one.table.equals(other.table)
    assert [ax.lines[0].get_xdata()[0] for ax in one.plot().axes] == one.table["observed"].tolist()


def test_the_command_line_checks_a_saved_fit(tmp_path):
    fit = mk_fit(0, 0.01, 0.01)
    fit.save(saved := tmp_path / "fit.json")
    result = CliRunner().invoke(main, ["show", str(saved), "--adequacy", "--json"], catch_exceptions=False)
    assert json.loads(result.stdout)["adequacy"] == jp.adequacy(fit).table.to_dict("index")


def test_bad_input_is_named():
    with pytest.raises(jp.InputError, match="needs a fit"):
        jp.adequacy(jp.Mk(TREE))
    with pytest.raises(jp.InputError, match="replicates"):
        jp.adequacy(mk_fit(0, 0.01, 0.01), replicates=5)


@pytest.mark.slow
def test_ignored_tip_error_shows_in_the_contrasts():
    params = {"sig2": 0.1, "q_f": 0.02, "q_b": 0.02, "error": 1.0}
    traits = jp.simulate(jp.ContinuousMk(TREE, rate="constant"), params).traits
    for error in (None, "auto"):
        fit = jp.fit(jp.ContinuousMk(TREE, traits["x"], traits["y"], rate="constant", error=error))
        assert jp.adequacy(fit).table.loc["y: contrasts against branch length", "misfit"] == (error is None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "statistics"),
    [
        (lambda tree, traits: jp.OrderedMk(tree, traits["count"], rate="constant"), 3),
        (lambda tree, traits: jp.Pagel(tree, traits["x"], traits["y"] > traits["y"].median()), 3),
        (lambda tree, traits: jp.Threshold(tree, traits["x"]), 3),
        (lambda tree, traits: jp.BoundedBM(tree, traits["y"]), 3),
        (lambda tree, traits: awkward(jp.MultiBM), 7),
    ],
)
def test_every_kind_of_model_is_checked(build, statistics):
    check = jp.adequacy(jp.fit(build(*load("awkward")), starts=1, check_grid=False), replicates=40)
    assert len(check.table) == statistics
    assert check.table["p_value"].between(0, 1).all()
