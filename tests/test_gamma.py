"""Mk with gamma-distributed speeds, against phytools, closed forms and simulation."""

import dendropy
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm, logm

import jaxphylo as jp
from jaxphylo.engine.gamma import transition_matrices
from jaxphylo.models import kernels

TREE = jp.as_tree(
    dendropy.Tree.get(
        data="(((a:0.3,b:0.9):0.4,(c:0.05,d:1.7,e:0.6):0.8):0.2,((f:1.1,g:0.001):0.5,h:2.4):0.7);", schema="newick"
    )
)
TWO, THREE = (pd.Series(list(map(int, states)), list("abcdefgh")) for states in ("01101001", "01202112"))
OF_TWO = {"q_0_1": 0.4, "q_1_0": 1.3}
OF_THREE = {"q_0_1": 0.4, "q_0_2": 0.1, "q_1_0": 0.2, "q_1_2": 0.9, "q_2_0": 0.6, "q_2_1": 0.05}
# The likelihood that fitgammaMk maximises (phytools 2.5-2), by shape: of two states, and of three.
PHYTOOLS = {
    0.1: (-7.300792889972, -11.146840939230),
    0.7: (-6.333925798835, -9.230887319231),
    5.0: (-6.228635131937, -8.959042999484),
    1000.0: (-6.227433946274, -8.965561566939),
}


def model(trait, **options):
    return jp.Mk(TREE, trait, rates="ARD", **{"gamma": True, **options})


def with_gradient(model, params):
    return np.asarray(kernels.value_and_gradient(model.kernel, model.vector(params)))


def dense(model, matrix, shape):
    below = np.ones((TREE.n_nodes, len(matrix)))
    below[: TREE.n_tips] = model.discrete.table
    for node, length in enumerate(TREE.length[:-1]):
        below[TREE.parent[node]] *= expm(-shape * logm(np.eye(len(matrix)) - matrix * length / shape)) @ below[node]
    return np.log(below[-1].mean())


@pytest.mark.parametrize("shape", PHYTOOLS)
def test_it_matches_phytools(shape):
    for trait, rates, expected in zip((TWO, THREE), (OF_TWO, OF_THREE), PHYTOOLS[shape], strict=True):
        assert with_gradient(model(trait), rates | {"shape": shape})[0] == pytest.approx(expected, abs=1e-8)


def test_the_gradient_matches_differences():
    three, params = model(THREE), OF_THREE | {"shape": 0.7}
    for name, slope in zip(three.names, with_gradient(three, params)[1:], strict=True):
        ends = [with_gradient(three, params | {name: params[name] + step})[0] for step in (1e-5, -1e-5)]
        assert slope == pytest.approx((ends[0] - ends[1]) / 2e-5, abs=1e-6)


@pytest.mark.parametrize("shape", [0.01, 1.0, 1e6, 1e12])
@pytest.mark.parametrize("rate", [1e-9, 1.0, 1e4])
def test_extreme_shapes_and_rates_match_the_closed_form(x64, shape, rate):
    lengths = np.array([0.0, 1e-9, 1e-3, 1.0, 30.0])
    found = transition_matrices(rate * np.array([[0.0, 1.0], [3.0, 0.0]]), shape, lengths)
    assert found[:, 0, 1] == pytest.approx(-np.expm1(-shape * np.log1p(4 * rate * lengths / shape)) / 4, 1e-7, 0)


@pytest.mark.slow
def test_expected_changes_and_maps_agree_with_a_tilted_matrix():
    three, params = model(THREE), OF_THREE | {"shape": 0.7}
    matrix, expected = three.rate_matrix(params).to_numpy(), np.zeros((3, 3))
    for change in zip(*np.nonzero(matrix > 0), strict=True):
        tilt = np.zeros((3, 3))
        tilt[change] = 1e-5 * matrix[change]
        expected[change] = (dense(three, matrix + tilt, 0.7) - dense(three, matrix - tilt, 0.7)) / 2e-5
    assert jp.expected_changes(three, params).to_numpy() == pytest.approx(expected, abs=1e-6)
    maps = pd.concat(one.changes for one in jp.stochastic_maps(three, params, maps=600))
    assert pd.crosstab(maps["from"].to_numpy(), maps["to"].to_numpy()).to_numpy() / 600 == pytest.approx(expected, 0.15)


def test_simulated_tips_are_as_frequent_as_their_likelihood():
    params = OF_TWO | {"shape": 0.3}
    tips = jp.simulate(model(TWO), params, replicates=40_000).tips["discrete"].astype(int)
    chance = np.exp(with_gradient(model(0 * TWO, states=[0, 1]), params)[0])
    assert (tips.sum(1) == 0).mean() == pytest.approx(chance, abs=4 * np.sqrt(chance / 40_000))
    changes = jp.simulate(model(TWO), params | {"q_0_1": 9.0}, history=True).histories[0].changes
    assert changes["time"].between(TREE.depth[TREE.parent[changes["node"]]], TREE.depth[changes["node"]]).all()


def test_a_fit_is_saved(tmp_path):
    fit = jp.fit(model(TWO))
    fit.save(tmp_path / "fit.json")
    again = jp.load_fit(tmp_path / "fit.json")
    assert again.model.names == (*OF_TWO, "shape") and again.params == fit.params
    assert fit.loglik >= max(two for two, _ in PHYTOOLS.values())
    assert with_gradient(again.model, again.params)[0] == pytest.approx(fit.loglik)


def test_a_shape_in_place_of_true_is_refused():
    with pytest.raises(jp.InputError, match="True or False"):
        model(TWO, gamma=0.5)


@pytest.mark.slow
def test_the_shape_is_recovered():
    tree, truth = jp.simulate_tree(3000, height=8, seed=0), {"q": 0.3, "shape": 0.3}
    states = jp.simulate(jp.Mk(tree, gamma=True, states=["a", "b", "c", "d"]), truth).traits["x"]
    assert jp.fit(jp.Mk(tree, states, gamma=True)).params == pytest.approx(truth, rel=0.35)
