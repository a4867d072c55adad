"""Counts that jump, against a rate matrix written out by hand and dense exponentials."""

from functools import cache

import dendropy
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm, expm_frechet

import jaxphylo as jp
from jaxphylo.models import kernels

BOTH = ["double", "demi"]
RATES = {"q_f": 0.5, "q_b": 0.7, "q_double": 0.12, "q_demi": 0.08}
TREE = jp.simulate_tree(30, height=2, seed=1)


def parts(params, counts):
    """The rates of each kind of change, by the documented conventions."""
    kinds = {kind: np.zeros((len(counts),) * 2) for kind in ("up", "down", *BOTH)}
    for n in counts:
        moves = [("up", n + 1, params["q_f"]), ("down", n - 1, params["q_b"]), ("double", 2 * n, params["q_double"])]
        moves += [("demi", end, params["q_demi"] / 2) for end in (3 * n // 2, (3 * n + 1) // 2)]
        for kind, end, rate in moves:
            if counts[0] <= min(end, counts[-1]) != n:
                kinds[kind][n - counts[0], min(end, counts[-1]) - counts[0]] += rate
    return kinds


def generator(params, counts):
    rates = sum(parts(params, counts).values())
    return rates - np.diag(rates.sum(1))


def exponential(matrix):
    """By squaring a series of non-negative terms, which keeps the far tails."""
    shift = -matrix.diagonal().min()
    small, term, total = (matrix + shift * np.eye(len(matrix))) / 64, np.eye(len(matrix)), 0
    for order in range(1, 25):
        total, term = total + term, term @ small / order
    return np.linalg.matrix_power(total * np.exp(-shift / 64), 64)


def pruned(model, matrices):
    """The likelihood given each root state."""
    tree, below = model.tree, np.ones((model.tree.n_nodes, len(model.states)))
    below[: tree.n_tips] = model.discrete.table
    for node, matrix in enumerate(matrices):
        below[tree.parent[node]] *= matrix @ below[node]
    return below[-1]


def dense(model, params, exponential=expm):
    matrix = generator(params, model.states)
    return np.log(pruned(model, [exponential(matrix * t) for t in model.tree.length[:-1]]).mean())


@cache
def example():
    blank = jp.OrderedMk(TREE, rate="constant", jumps=BOTH, states=range(1, 61))
    counts = jp.simulate(blank, RATES, root_state=9, seed=3).traits["x"]
    return blank.replace(discrete=counts), counts


def test_the_rate_matrix_follows_the_conventions():
    model = example()[0]
    assert model.names == tuple(RATES)
    matrix = model.rate_matrix(RATES)
    assert matrix.to_numpy() == pytest.approx(generator(RATES, model.states))
    assert matrix.loc[7, [6, 8, 10, 11, 14]].tolist() == pytest.approx([0.7, 0.5, 0.04, 0.04, 0.12])
    assert matrix.loc[45, 60] == pytest.approx(0.2)


@pytest.mark.parametrize(
    "changed", [{}, {"q_f": 40.0, "q_b": 55.0}, {"q_double": 9.0}, {"q_demi": 0.0}, {"q_double": 0.0, "q_demi": 0.0}]
)
def test_likelihood_and_gradient_match_dense_exponentials(changed):
    model, params = example()[0], RATES | changed
    found = np.asarray(kernels.value_and_gradient(model.kernel, model.vector(params)))
    assert found[0] == pytest.approx(dense(model, params, exponential), abs=1e-7)
    for name, slope in zip(params, found[1:], strict=True):
        if params[name]:
            ends = [dense(model, params | {name: params[name] * (1 + step)}, exponential) for step in (1e-5, -1e-5)]
            assert slope * params[name] == pytest.approx((ends[0] - ends[1]) / 2e-5, abs=1e-4)


@pytest.mark.parametrize(("states", "device"), [(range(0, 9), "cpu"), (range(2, 25), "cpu-as-gpu")])
def test_few_states_and_a_gpu_agree_too(states, device):
    counts = example()[1].clip(upper=states[-1] + 3) - 3
    model = jp.OrderedMk(TREE, counts, rate="constant", jumps=BOTH, states=states, device=device)
    assert model.loglik(RATES) == pytest.approx(dense(model, RATES, exponential), abs=1e-7)


def test_events_tell_jumps_from_steps():
    model = example()[0]
    kinds, matrix = parts(RATES, model.states), generator(RATES, model.states)
    events = jp.ancestral_states(model, RATES)[list(kinds)]
    matrices = [expm(matrix * t) for t in TREE.length[:-1]]
    for kind, part in kinds.items():
        node, length = int(events[kind].argmax()), TREE.length[events[kind].argmax()]
        counting = [*matrices[:node], expm_frechet(matrix * length, part * length)[1], *matrices[node + 1 :]]
        assert events[kind][node] == pytest.approx(pruned(model, counting).sum() / pruned(model, matrices).sum())
    changes = jp.expected_changes(model, RATES).to_numpy()
    assert changes.sum() == pytest.approx(events.to_numpy().sum())
    assert np.tril(changes).sum() == pytest.approx(events["down"].sum())
    assert jp.expected_changes(model, RATES, by_kind=True)["changes"].to_dict() == pytest.approx(events.sum().to_dict())
    mapped = jp.stochastic_maps(model, RATES, maps=200).totals()[[f"changes {kind}" for kind in kinds]]
    assert mapped.mean().to_numpy() == pytest.approx(events.sum().to_numpy(), rel=0.1, abs=0.25)


def test_a_simulated_history_names_its_changes():
    model = example()[0]
    kinds, histories = parts(RATES, model.states), jp.simulate(model, RATES, replicates=20, history=True).histories
    changes = pd.concat(history.changes for history in histories)
    assert set(changes["kind"]) == set(kinds)
    assert all(kinds[kind][first - 1, last - 1] for first, last, kind in changes[["from", "to", "kind"]].to_numpy())


def test_a_fit_is_saved_and_a_narrow_range_is_noted(tmp_path):
    model, counts = example()
    fit = jp.fit(model)
    assert fit.converged and fit.loglik >= float(model.loglik(RATES))
    assert not any("highest" in note for note in fit.notes)
    fit.save(tmp_path / "fit.json")
    again = jp.load_fit(tmp_path / "fit.json")
    assert again.model.jumps == tuple(BOTH) and again.model.states == model.states
    assert float(again.model.loglik(again.params)) == pytest.approx(fit.loglik)
    crowded = model.replace(discrete=counts - counts.max() + 58)
    assert "--states 1..120" in crowded.remarks(model.vector(RATES), float(crowded.loglik(RATES)))[0]


def test_the_default_range_leaves_room():
    counts = example()[1]
    assert jp.OrderedMk(TREE, counts, jumps="double").states == list(range(1, 2 * counts.max() + 1))
    assert jp.OrderedMk(TREE, counts, jumps="double").names[-1] == "q_double"
    assert jp.OrderedMk(TREE, counts, jumps=[]).states == list(range(counts.min(), counts.max() + 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jumps": ["triple"]}, "double, demi"),
        ({"jumps": True}, "double, demi"),
        ({"jumps": "demi", "states": range(-1, 70)}, "need counts"),
        ({"jumps": "demi", "states": range(70, 0, -1)}, "need counts"),
        ({"jumps": "demi", "discrete": None}, "range of counts"),
    ],
)
def test_bad_jumps_are_refused(options, message):
    with pytest.raises(jp.InputError, match=message):
        jp.OrderedMk(TREE, **{"discrete": example()[1], **options})


def test_steps_alone_say_when_the_counts_need_jumps():
    tips = np.arange(TREE.n_tips)
    doubled = jp.OrderedMk(TREE, pd.Series(np.where(tips % 5, 15, 30), TREE.tips), rate="constant")
    (note,) = doubled.remarks(np.ones(2), -np.inf)
    assert "--jumps double,demi" in note and "--jumps" in doubled.why_impossible()
    blank = jp.OrderedMk(TREE, rate="constant", states=range(1, 31))
    for seed in range(5):
        model = blank.replace(discrete=jp.simulate(blank, {"q_f": 3, "q_b": 3}, root_state=15, seed=seed).traits["x"])
        assert model.remarks(np.ones(2), -np.inf) == []


def test_a_zero_likelihood_names_the_branch():
    tree = jp.as_tree(dendropy.Tree.get(data="((a:1e-9,b:1e-9):1,c:1);", schema="newick"))
    advice = jp.OrderedMk(tree, pd.Series({"a": 50, "b": 100, "c": 50}, name="n")).why_impossible()
    assert "n must cross about 25 states" in advice and "length 1e-09" in advice and "--jumps" in advice


@pytest.mark.slow
def test_rates_are_recovered_and_a_wider_range_changes_nothing():
    tree, truth = jp.simulate_tree(1000, height=4, seed=2), RATES | {"q_double": 0.04, "q_demi": 0.03}
    blank = jp.OrderedMk(tree, rate="constant", jumps=BOTH, states=range(1, 201))
    simulated = jp.simulate(blank, truth, root_state=8, seed=0, history=True)
    fit = jp.fit(jp.OrderedMk(tree, simulated.traits["x"], rate="constant", jumps=BOTH))
    assert 0 < 2 * (fit.loglik - float(fit.model.loglik(truth))) < 13.3  # χ² on 4 degrees of freedom, at 1%
    happened = simulated.histories[0].changes["kind"].value_counts(sort=False) / tree.total_length
    assert list(fit.params.values()) == pytest.approx(happened.tolist(), rel=0.25)
    wider = jp.fit(fit.model.replace(states=range(1, 2 * fit.model.states[-1])), starts=0, start=fit.params)
    assert wider.params == pytest.approx(fit.params, rel=1e-3)


def test_a_trees_colours_span_the_counts_that_are_drawn():
    counts = dict(zip(TREE.tips, np.resize([20, 21, 22, 23], TREE.n_tips), strict=True))
    ax = jp.plot_ancestral(
        jp.OrderedMk(TREE, counts, rate="constant", jumps=BOTH), RATES | {"q_demi": 0, "q_double": 0}
    )
    low, high = (int(label.get_text()) for label in np.array(ax.child_axes[0].get_xticklabels())[[0, -1]])
    assert 19 <= low <= 20 and 23 <= high <= 24
