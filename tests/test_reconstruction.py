"""Ancestral states, expected changes and maps on the following grid, against a fine fixed grid."""

import numpy as np
import pytest
from cases import SIGMOID, awkward, slow

import jaxphylo as jp

BINS, MAPS = 160, 1000
CLASSES = {"speed_ratio": 10.0, "q_class_A_B": 0.5, "q_class_B_A": 0.2}


@pytest.mark.parametrize(
    ("options", "more"),
    [
        pytest.param({}, {}, id="plain"),
        slow({"root": "flat", "error": 0.5}, {}, id="error"),
        slow({"classes": 2}, CLASSES, id="classes"),
        slow({"motion": "ou", "root": "flat"}, {"alpha": 0.6, "theta": 5.5}, id="ou"),
        slow(
            {"classes": 2, "motion": "ou", "error": "estimate"},
            CLASSES | {"alpha": 0.3, "theta": 4.5, "error": 0.4},
            id="all",
        ),
    ],
)
def test_the_following_grid_agrees_with_a_fine_fixed_one(options, more):
    model, params = awkward(**{"error": None} | options), SIGMOID | more
    fixed, edges = model.replace(levs=BINS), np.arange(model.tree.n_nodes - 1)
    found, expected = (jp.ancestral_states(one, params) for one in (model, fixed))
    values = ["mean", "lower", "upper"]
    changes = jp.expected_changes(fixed, params).to_numpy()
    assert found["P(1)"].to_numpy() == pytest.approx(expected["P(1)"].to_numpy(), abs=0.001)
    assert found[values].to_numpy() == pytest.approx(expected[values].to_numpy(), abs=0.015)
    assert jp.expected_changes(model, params).to_numpy() == pytest.approx(changes, rel=0.001)

    maps = jp.stochastic_maps(model, params, maps=MAPS)
    counts = maps.totals().to_numpy()[:, :2]
    assert (np.abs(counts.mean(0) - changes[[0, 1], [1, 0]]) < 4 * counts.std(0) / MAPS**0.5).all()
    shares, means = maps.at(edges, np.ones(len(edges)))
    assert shares[:, 1] == pytest.approx(expected["P(1)"].to_numpy()[:-1], abs=2 / MAPS**0.5)
    spread = (expected["upper"] - expected["lower"]).to_numpy()[:-1] / 3.92
    assert (np.abs(means - expected["mean"].to_numpy()[:-1]) <= 4 * spread / MAPS**0.5 + 1e-9).all()
