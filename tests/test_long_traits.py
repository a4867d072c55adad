"""The survey of an ordered trait with many states, and the starts of steep polynomials."""

import jax
import numpy as np
import pytest
from cases import SHARED
from scipy.linalg import expm

import jaxphylo as jp
from jaxphylo.engine.rounded import RoundedTree, root_log_likelihoods
from jaxphylo.models import coarse

STEEP = {"c0_f": 0.15, "c1_f": -0.04, "c2_f": 0.004, "c0_b": 0.15, "c1_b": -0.04, "c2_b": 0.004}


def simulated(tips, states, params, root, **options):
    blank = jp.OrderedMk(jp.simulate_tree(tips, height=60, seed=1), states=range(states), **options)
    return blank.replace(discrete=jp.simulate(blank, params, root_state=root, seed=1).traits["x"])


def test_rounded_pruning_matches_dense_exponentials_and_differences(x64):
    rng = np.random.default_rng(0)
    # A polytomy, ambiguous tips and a known inner node, with lengths that need no rounding.
    parent, length = np.array([6, 6, 6, 7, 7, 8, 8, 8, -1]), np.array([1, 1, 0.375, 0.625, 2, 0.75, 0.5, 0.125, 0])
    data, rates = np.ones((9, 4)), rng.random((4, 4)) * (1 - np.eye(4))
    data[:5], data[7, 0] = np.eye(4)[[0, 0, 3, 1, 2]] + [[0], [0], [0], [0], [0.5]], 0
    below = data.copy()
    for node in range(8):
        below[parent[node]] *= expm((rates - np.diag(rates.sum(1))) * length[node]) @ below[node]
    tree, change = jax.device_put(RoundedTree.of(parent, length, 6, data)), 1e-5 * rates * rng.normal(size=(4, 4))
    found = jax.jit(jax.value_and_grad(lambda rates: root_log_likelihoods(tree, rates) @ np.arange(4.0)))
    assert found(rates)[0] == pytest.approx(np.log(below[-1]) @ np.arange(4), abs=1e-5)
    difference = float(found(rates + change)[0] - found(rates - change)[0]) / 2
    assert float((found(rates)[1] * change).sum()) == pytest.approx(difference, rel=1e-5)


def test_points_are_close_only_where_the_trait_is_slow():
    levels = np.repeat(np.arange(200.0), 5)
    gaps = np.diff(points := coarse.survey_points(levels, np.where(levels < 20, 0.1, 8.0), 200))
    assert (points[0], points[-1], gaps.max()) == (0, 199, 8) and (gaps[:18] == 1).all()
    assert coarse.survey_points(levels, 0 * levels, 200) is None


def test_a_steep_polynomial_starts_near_the_local_rates():
    places = np.linspace(0, 10, 30) ** 2
    rates = 0.01 + (places - places[8]) ** 2
    scales = jp.Scales(100.0, 1.0, 1.0, (0.0, 100.0), 50.0, 30.0, tuple(zip(places, rates, strict=True)))
    basis = jp.Polynomial().basis(scales)
    middle = basis.matrix @ [np.sqrt(np.prod(item.plausible)) for item in basis.coordinates]
    assert np.polyval(middle[::-1], places) == pytest.approx(rates)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("params", "root", "options"), [(STEEP, 25, {}), ({"q_f": 1.5, "q_b": 0.0}, 0, {"rate": "constant"})]
)
def test_the_survey_leads_to_the_peak_that_the_truth_does(monkeypatch, params, root, options):
    monkeypatch.setattr(coarse, "_LEAST_WORK", 0)
    monkeypatch.setattr(coarse, "_SPACING", 2.5)  # coarser than usual, to bring out its faults on a small case
    model = simulated(200, 130, params, root, **options)
    assert model.survey() is not model
    fit = jp.fit(model)
    assert fit.converged and fit.loglik > jp.fit(model, starts=0, start=params).loglik - 0.01


@pytest.mark.slow
@pytest.mark.skipif(not (SHARED / "real").exists(), reason="third parties' files are not shipped")
def test_vertebral_counts_reach_the_peak_without_drift():
    folder = SHARED / "real" / "squamate-vertebrae"
    tree, traits = jp.read_tree(folder / "Species_level_supertree.tre"), jp.read_traits(folder / "Vert_numbers.csv")
    fit = jp.fit(jp.OrderedMk(tree, traits["Presacral"]))
    assert fit.converged and fit.loglik == pytest.approx(-2690.579, abs=0.01)
