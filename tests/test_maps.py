"""Sets of maps: their summaries, files and pictures, against histories small enough to count by hand."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from cases import SIGMOID, awkward, command, mk_fit
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgba
from scipy.optimize import brentq
from scipy.stats import norm

import jaxphylo as jp
from jaxphylo.data.tree_files import parse_trees

(TREE,) = parse_trees("((a:1,'b c':1):3,d:4);")
FORK = TREE.mrca("a", "b c")


def history(edges):
    """From each edge's (time, state) points."""
    rows = [(node, time, state, float(time)) for node, points in sorted(edges.items()) for time, state in points]
    path = pd.DataFrame(rows, columns=["node", "time", "state", "value"])
    path["state"] = pd.Categorical.from_codes(path["state"], pd.Index(["off", "on"], dtype=object))
    return jp.History(TREE, ["off", "on"], ("x", "y"), path)


ON, OFF = [(3, 1), (4, 1)], [(0, 0), (4, 0)]
EARLY = history({0: ON, 1: ON, 2: OFF, FORK: [(0, 0), (0.5, 1), (3, 1)]})
LATE = history({0: ON, 1: ON, 2: [(0, 0), (1, 1), (3.5, 0), (4, 0)], FORK: [(0, 0), (2.5, 1), (3, 1)]})
MAPS = jp.Maps([EARLY, LATE])


def test_summaries_by_hand():
    assert MAPS.totals().to_dict("list") == {
        "changes off → on": [1, 2],
        "changes on → off": [0, 1],
        "changes in all": [1, 3],
        "time in off": [4.5, 4.0],
        "time in on": [4.5, 5.0],
    }
    assert MAPS.summary().loc["changes in all", ["mean", "lower", "upper"]].tolist() == [2, 1, 3]
    slices = MAPS.through_time(2)
    assert slices["mean"].tolist() == [1, 0.5, 0, 0.5, 1, 1]
    assert slices.loc["all", "rate"].tolist() == pytest.approx([1 / 4, 1 / 5])
    shares, values = MAPS.at(np.array([FORK] * 3), np.array([0.1, 0.5, 0.9]))
    assert shares[:, 1].tolist() == [0, 0.5, 1] and values == pytest.approx([0.3, 1.5, 2.7])
    assert jp.plot_changes(MAPS, slices=2).patches[1].get_data().values.tolist() == [1, 0.5]


def test_an_edge_of_length_zero_keeps_its_own_value():
    (tree,) = parse_trees("((a:0,b:1):3,d:4);")
    path = EARLY.path.copy()
    path.loc[:1, ["time", "value"]] = 3.0, 7.0
    assert replace(EARLY, tree=tree, path=path).at(np.zeros(3, int), np.array([0, 0.5, 1]))[1].tolist() == [7, 7, 7]


def test_simmap_lists_each_edge_from_its_younger_end(tmp_path):
    jp.write_simmap(LATE, tmp_path / "map.nwk")
    expected = "((a:{on,1},b_c:{on,1}):{on,0.5:off,2.5},d:{off,0.5:on,2.5:off,1});\n"
    assert (tmp_path / "map.nwk").read_text() == expected


def test_apes_numbers():
    (tree,) = parse_trees("(((a:1,b:1):1,c:2):1,(d:1,e:1):2);")
    nodes = [tree.mrca(*pair) for pair in ("ad", "ac", "ab", "de")]
    assert jp.ape_nodes(tree)[nodes].tolist() == [6, 7, 8, 9]
    # ((e,d),((c,extra),(b,a)));
    edges = [[7, 8], [8, 1], [8, 2], [7, 9], [9, 10], [10, 3], [10, 4], [9, 11], [11, 5], [11, 6]]
    ape = {"edge": np.array(edges), "tip.label": ["e", "d", "c", "extra", "b", "a"], "edge.length": np.ones(10)}
    assert jp.ape_nodes(tree, ape)[[*range(5), *nodes]].tolist() == [6, 5, 3, 2, 1, 7, 9, 11, 8]
    assert jp.as_tree(ape).newick() == parse_trees("((e:1,d:1):1,((c:1,extra:1):1,(b:1,a:1):1):1);")[0].newick()
    with pytest.raises(jp.InputError, match="another shape"):
        jp.ape_nodes(tree, ape | {"tip.label": ["a", "d", "c", "extra", "b", "e"]})


def colour_at(ax, point):
    """Of the stretch of branch that passes through the point."""
    (lines,) = (one for one in ax.collections if isinstance(one, LineCollection) and len(one.get_segments()))
    ends = np.array([(line[0], line[-1]) for line in lines.get_segments()])
    detour = np.linalg.norm(ends - point, axis=2).sum(1) - np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)
    assert detour.min() < 1e-9
    return lines.get_colors()[detour.argmin()]


@pytest.mark.parametrize("layout", ["rectangular", "fan"])
def test_branches_show_the_probability_in_the_users_colours(layout):
    ax = jp.plot_history(MAPS, layout=layout, colours=["black", "white"], labels={"on": "$lit$"}, pies=True, unit="Ma")
    for time, grey in ((0.25, 0), (1.5, 0.5), (2.75, 1)):
        angle = np.radians(7 + 346 / 3)
        point = time * np.array([np.cos(angle), np.sin(angle)]) if layout == "fan" else (time, 0.5)
        assert colour_at(ax, point) == pytest.approx([grey, grey, grey, 1], abs=0.01)
    texts = {text.get_text() for text in ax.findobj(lambda artist: hasattr(artist, "get_text"))}
    assert {"a", "b c", "d", "Time before present (Ma)", r"P(x = \$lit\$)"} <= texts
    wedges = next(one for one in ax.collections if isinstance(one, PathCollection))
    assert wedges.get_facecolors()[:, 0].tolist() == [1, 1, 0, 1, 0]
    ax.figure.canvas.draw()


def test_one_map_changes_colour_where_it_changes_state():
    ax = jp.plot_history(LATE, colours={"on": "red", "off": "blue"})
    found = [tuple(colour_at(ax, (time, 2))) for time in (0.99, 1.01, 3.49, 3.51)]
    assert found == [to_rgba(name) for name in ("blue", "red", "red", "blue")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colours": {"dim": "red"}}, "states are off, on"),
        ({"colours": ["red", "reddish"]}, "Not a colour"),
        ({"labels": ["one"]}, "a list in the order"),
        ({"layout": "star"}, "layout must be"),
        ({"pies": [9]}, "node numbers from 0 to 4"),
        ({"trait": "continuous", "pies": True}, "only to a discrete trait"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(jp.InputError, match=message):
        jp.plot_history(MAPS, **options)


def test_a_posterior_mixes_its_draws():
    model, sets = mk_fit().model, [{"q": 0.05}, {"q": 2.0}]
    posterior = SimpleNamespace(model=model, draws=pd.DataFrame(sets))
    each = [jp.ancestral_states(model, params)["P(1)"] for params in sets]
    assert jp.ancestral_states(posterior)["P(1)"].to_numpy() == pytest.approx(np.mean(each, axis=0))
    counts = [jp.expected_changes(model, params).to_numpy().sum() for params in sets]
    assert jp.expected_changes(posterior).to_numpy().sum() == pytest.approx(np.mean(counts))
    drawn = jp.stochastic_maps(posterior, maps=100).totals()["changes in all"].to_numpy()
    assert drawn.reshape(2, -1).mean(1) == pytest.approx(counts, rel=0.06)


def test_a_posteriors_interval_is_that_of_the_mixture():
    """With level rates, each draw gives a normal curve."""
    model, level = awkward(error=None), SIGMOID | {"q1_f": SIGMOID["q0_f"], "q1_b": SIGMOID["q0_b"]}
    sets, node = [level | {"sig2": 0.3}, level | {"sig2": 5.0}], model.tree.n_nodes - 3
    each = pd.DataFrame([jp.ancestral_states(model, params).loc[node] for params in sets])
    curves = norm(each["mean"], (each["upper"] - each["lower"]) / 3.92)
    ends = [brentq(lambda y, share=share: curves.cdf(y).mean() - share, -50, 50) for share in (0.025, 0.975)]
    pooled = jp.ancestral_states(SimpleNamespace(model=model, draws=pd.DataFrame(sets))).loc[node]
    assert [pooled["lower"], pooled["upper"]] == pytest.approx(ends, abs=0.005 * np.ptp(ends))


def test_the_command_line_writes_the_same_maps_in_each_form(tmp_path):
    mk_fit().save(saved := tmp_path / "fit.json")
    outputs = [word for suffix in ("csv", "nex", "svg") for word in ("--maps", tmp_path / f"maps.{suffix}")]
    result = command("show", saved, *outputs, "--map-count", 5, "--layout", "fan", "--colour", "1=#123456", "--json")
    maps = jp.stochastic_maps(mk_fit(), maps=5)
    assert json.loads(result.stdout)["maps"] == maps.summary().to_dict("index")
    assert pd.read_csv(tmp_path / "maps.csv")["mean"].to_numpy() == pytest.approx(maps.summary()["mean"].to_numpy())
    jp.write_simmap(maps, tmp_path / "own.nex")
    assert (tmp_path / "maps.nex").read_text() == (tmp_path / "own.nex").read_text()
    assert "#123456" in (tmp_path / "maps.svg").read_text(encoding="utf-8")
    assert "need a picture" in command("show", saved, "--layout", "fan").stderr
