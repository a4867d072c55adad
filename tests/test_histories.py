"""Simulation and reconstruction against independent probabilities."""

import dendropy
import numpy as np
import pandas as pd
import pytest
from cases import SIGMOID, awkward, covariance, load
from scipy.linalg import expm

import jaxphylo as jp
from jaxphylo.data.tree_files import parse_trees

TREE, TRAITS = load("awkward")
(PAIR,) = parse_trees("((a:0.5,b:0.5):0.7,c:1.2);")
COUNT = 20_000
RATES = {"q_0_1": 0.5, "q_0_2": 0.1, "q_1_0": 0.9, "q_1_2": 0.3, "q_2_0": 0.2, "q_2_1": 0.6}


def close_to(share, count=COUNT):
    return pytest.approx(share, abs=2 / np.sqrt(count))  # four standard errors at most


def test_pure_birth_trees():
    tree = jp.simulate_tree(50, height=7, seed=1)
    assert tree.depth[:50] == pytest.approx(7) and tree.n_nodes == 99
    assert tree.newick() == jp.simulate_tree(50, height=7, seed=1).newick()
    heights = [jp.simulate_tree(10, birth=2, seed=seed).height for seed in range(500)]
    assert np.mean(heights) == pytest.approx(sum(1 / (2 * count) for count in range(2, 11)), abs=0.07)


def test_ordered_tips_follow_the_transition_probabilities():
    model = jp.OrderedMk(PAIR, states=range(4), degree=1)
    tips = jp.simulate(model, {"c0_f": 2, "c1_f": -0.5, "c0_b": -0.6, "c1_b": 1}, replicates=COUNT, root_state=3).tips[
        "discrete"
    ]
    rates = np.diag([1.75, 1.25, 0.75], 1) + np.diag([0, 0.9, 1.9], -1)
    stem, twig = (expm((rates - np.diag(rates.sum(1))) * time) for time in (0.7, 0.5))
    seen = np.bincount((4 * tips[:, 0] + tips[:, 1]).astype(int), minlength=16) / COUNT
    assert seen == close_to(np.einsum("n,na,nb->ab", stem[3], twig, twig).ravel())


def test_joint_tips_follow_a_fine_dense_chain():
    tips = jp.simulate(jp.ContinuousMk(PAIR), SIGMOID | {"B_f": 8}, replicates=COUNT, root_state=0, root_value=5).tips
    y = np.linspace(0, 10, 201)
    moves = (np.eye(201, k=1) + np.eye(201, k=-1)) / (2 * 0.05**2)
    forward, backward = 0.2 + 0.7 / (1 + np.exp(-8 * (y - 5))), 0.8 - 0.7 / (1 + np.exp(-2 * (y - 4.5)))
    rates = np.block([[moves, np.diag(forward)], [np.diag(backward), moves]])
    changed = expm((rates - np.diag(rates.sum(1))) * 1.2)[100, 201:]
    for low, high in ((0, 4.525), (4.525, 5.525), (5.525, 10)):
        seen = (tips["discrete"][:, 2] == 1) & (tips["continuous"][:, 2] > low) & (tips["continuous"][:, 2] < high)
        assert seen.mean() == close_to(changed[(y > low) & (y < high)].sum())
    assert np.cov(tips["continuous"].T) == pytest.approx(covariance(PAIR)[:3, :3], abs=0.05)


def test_other_diffusions_have_the_right_moments():
    still = {"q_0_1": 0, "q_1_0": 0}
    options = {"replicates": COUNT, "root_state": 1}
    ou = jp.simulate(jp.MultiOU(PAIR), {"sig2": 2, "alpha": 1, "theta_0": 0, "theta_1": 3} | still, **options).tips[
        "continuous"
    ]
    assert (ou.mean(), ou.var()) == pytest.approx((3 * (1 - np.exp(-1.2)), 1 - np.exp(-2.4)), abs=0.03)
    bm = jp.simulate(jp.MultiBM(PAIR), {"sig2_0": 9, "sig2_1": 1} | still, **options).tips["continuous"]
    assert bm.var() == pytest.approx(1.2, abs=0.04)
    walled = jp.simulate(jp.BoundedBM(PAIR, limits=(2, 3)), {"sig2": 50}, replicates=COUNT).tips["continuous"]
    assert np.histogram(walled, 4, (2, 3))[0] / walled.size == close_to([0.25] * 4)
    liable = jp.simulate(jp.Threshold(PAIR), {}, replicates=COUNT).tips["discrete"]
    assert (liable[:, 0] == liable[:, 1]).mean() == close_to(0.5 + np.arcsin(0.7 / 1.2) / np.pi)


def test_a_history_ends_in_its_tips():
    simulation = jp.simulate(jp.ContinuousMk(TREE), SIGMOID, history=True, root_value=5, replicates=2)
    ends = simulation.histories[1].path.groupby("node").last()[: TREE.n_tips]
    assert list(ends["state"]) == list(simulation[1]["x"]) and list(ends["value"]) == list(simulation[1]["y"])


def test_continuous_ancestors_match_gaussian_conditioning():
    y = TRAITS["y"][list(TREE.tips)].copy()
    y.iloc[0] = np.nan
    table = jp.ancestral_states(jp.ContinuousMk(TREE, TRAITS["x"], y, rate="constant"), {"sig2": 1, "q_f": 1, "q_b": 1})
    shared, seen = covariance(TREE), slice(1, TREE.n_tips)
    weights = np.linalg.solve(shared[seen, seen], np.ones(TREE.n_tips - 1))
    root, gain = weights @ y[1:] / weights.sum(), shared[:, seen] @ np.linalg.inv(shared[seen, seen])
    assert list(table["mean"]) == pytest.approx(root + gain @ (y[1:] - root), abs=0.02)
    spread = np.sqrt(shared[0, 0] - gain[0] @ shared[seen, 0])
    assert table.loc[0, "upper"] - table.loc[0, "lower"] == pytest.approx(3.92 * spread, rel=0.03)


def test_expected_changes_without_information_are_rate_times_time():
    vague = pd.DataFrame([[1, 1 - 1e-9]] * 3, PAIR.tips, [0, 1])
    assert jp.expected_changes(jp.Mk(PAIR, vague), {"q": 2}).loc[0, 1] == pytest.approx(PAIR.total_length)


@pytest.mark.parametrize(
    ("build", "params"),
    [(lambda: jp.Mk(TREE, TRAITS["z"], rates="ARD"), RATES), (lambda: awkward(levs=24), SIGMOID)],
)
def test_maps_agree_with_marginals_and_expected_changes(build, params):
    model = build()
    maps = jp.stochastic_maps(model, params, maps=400)
    changes = pd.concat(history.changes for history in maps)
    assert pd.crosstab(changes["from"], changes["to"]).to_numpy() / 400 == pytest.approx(
        jp.expected_changes(model, params).to_numpy(), rel=0.06, abs=0.25
    )
    in_first = np.mean([history.path.groupby("node")["state"].last() == 0 for history in maps], axis=0)
    assert in_first == close_to(jp.ancestral_states(model, params)["P(0)"][:-1].to_numpy(), 400)


def test_maps_place_a_change_on_a_tiny_branch():
    model = jp.Mk(parse_trees("((a:1e-12,b:1e-12):1,c:1);")[0], {"a": 0, "b": 1, "c": 0})
    assert all(
        history.changes["node"].isin([0, 1]).sum() == 1 for history in jp.stochastic_maps(model, {"q": 0.1}, maps=20)
    )


def test_exports_keep_awkward_labels_as_text(tmp_path):
    (tree,) = parse_trees("(('it''s [a]':1,'$x^$':1):1,'=1+1':2);")
    model = jp.Mk(tree, dict(zip(tree.tips, ["$\\bad$", "a,b]", "$\\bad$"], strict=True)))
    table = jp.ancestral_states(model, {"q": 0.3})
    jp.write_nexus(tree, table, tmp_path / "tree.nex")
    read = dendropy.Tree.get(path=tmp_path / "tree.nex", schema="nexus")
    assert jp.as_tree(read).tips == tree.tips
    assert float(read.seed_node.annotations.get_value("p_a_b_")) == pytest.approx(table["P(a,b])"].iloc[-1])
    annotated = jp.to_ete3(tree, table)
    assert annotated.get_leaf_names() == list(tree.tips) and annotated.p_a_b_ == table["P(a,b])"].iloc[-1]
    jp.write_table(table.set_index("label"), tmp_path / "table.csv")
    assert "\n'=1+1," in (tmp_path / "table.csv").read_text()
    assert "=1+1" in jp.read_traits(tmp_path / "table.csv").index
    ax = jp.plot_ancestral(model, {"q": 0.3})
    ax.figure.canvas.draw()
    assert len(ax.get_yticklabels()) == 3


def test_plots_draw_the_models_numbers():
    model = awkward(levs=24)
    ax = jp.plot_rates(model, SIGMOID, truth=SIGMOID | {"q1_f": 2})
    y, rate = ax.lines[0].get_data()
    assert rate == pytest.approx(0.2 + 0.7 / (1 + np.exp(-1.5 * (y - 5)))) and ax.get_xlabel() == "y"
    left, right = jp.plot_facing(jp.simulate(model, SIGMOID, history=True).histories[0])
    assert right.xaxis_inverted() and not left.xaxis_inverted()
    assert jp.plot_convergence(model, SIGMOID, levs=[24]).lines[0].get_ydata()[0] == float(model.loglik(SIGMOID))
