"""Reference records as models, and the fits that tests share.

Simulated cases ship in `data/`; third parties' are used where present. Each new kind or size of model compiles a
program, which takes seconds, so a test should reuse one from here where it can.
"""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import multivariate_normal

import jaxphylo as jp
from jaxphylo.cli.main import main
from jaxphylo.inference.problem import Problem

DATA = Path(__file__).parent / "data"
SHARED = Path(os.environ.get("JAXPHYLO_SHARED", DATA / "shared"))  # third parties' data, which add minutes
FOLDERS = {path.parent.name: path.parent for top in (SHARED, DATA) for path in top.glob("reference/*/case.json")}


@cache
def load(case):
    folder = FOLDERS[case]
    return jp.read_tree(folder / "tree.nwk"), jp.read_traits(folder / "traits.csv")


def records(section):
    """(case, record) for each record in this section of every case."""
    found = []
    for case, folder in sorted(FOLDERS.items()):
        items = json.loads((folder / "case.json").read_text()).get(section, [])
        found += [(case, item) for item in (items if isinstance(items, list) else [items])]
    return [(case, record) for case, record in found if record.get("model") != "threshold"]


def _rates(model, matrix):
    index, first = np.array(model.switching.index), model.switching.curves[0].first
    return {model.names[first + number - 1]: matrix[a][b] for (a, b), number in np.ndenumerate(index) if number}


def build(case, record, **options):
    """The record's model, and its parameters under our names."""
    tree, traits = load(case)
    kind, given = record["model"], record["params"]
    options = {"root": record["root"], **options}
    if record.get("levs"):
        options = {"levs": record["levs"], "scheme": "binned", **options}
    if kind == "bounded_bm":
        return jp.BoundedBM(tree, traits[record["continuous"]], limits=record["limits"], **options), given
    if kind == "pagel":
        dependent = "neither" if record["variant"] == "independent" else "both"
        model = jp.Pagel(tree, *(traits[name] for name in record["discrete"]), dependent=dependent, **options)
        return model, _rates(model, given["Q"])
    discrete, options["states"] = traits[record["discrete"]], record["states"]
    if kind == "sigmoid":
        return jp.ContinuousMk(tree, discrete, traits[record["continuous"]], **options), given
    if kind == "polynomial":
        sides = {"f": given["forward"][::-1], "b": given["backward"][::-1]}
        model = jp.OrderedMk(tree, discrete, degree=[len(side) - 1 for side in sides.values()], **options)
        return model, {f"c{power}_{side}": c for side in sides for power, c in enumerate(sides[side])}
    options["rates"] = record.get("variant") or "ARD"
    if kind == "mk":
        model = jp.Mk(tree, discrete, **options)
        return model, _rates(model, given["Q"])
    model = jp.MultiBM(tree, discrete, traits[record["continuous"]], **options)
    return model, dict(zip(model.names, given["sig2"], strict=False)) | _rates(model, given["Q"])


SIGMOID = {
    "sig2": 1.0,
    "q0_f": 0.2,
    "q1_f": 0.9,
    "B_f": 1.5,
    "M_f": 5.0,
    "q0_b": 0.8,
    "q1_b": 0.1,
    "B_b": 2.0,
    "M_b": 4.5,
}


def awkward(kind=None, **options):
    """A model of the 40-tip case with polytomies, a zero-length branch and missing states."""
    tree, traits = load("awkward")
    return (kind or jp.ContinuousMk)(tree, traits["x"], traits["y"], **options)


def bug_report(name, tree="tree.nwk", traits="traits.csv"):
    return jp.read_tree(DATA / "inputs" / name / tree), jp.read_traits(DATA / "inputs" / name / traits)


@cache
def mk_fit(rates="ER"):
    tree, traits = load("awkward")
    return jp.fit(jp.Mk(tree, traits["x"], rates=rates))


@cache
def constant_fit():
    return jp.fit(awkward(rate="constant", error=None), prior=None)


@cache
def sigmoid_fit():
    return jp.fit(awkward(error=None))


@cache
def counts_fit(rate="polynomial"):
    tree, traits = load("blog-quadratic")
    return jp.fit(jp.OrderedMk(tree, traits["count"], rate=rate))


def middling(model):
    """Plausible values of all the parameters."""
    space = Problem(model).space
    return dict(zip(model.names, space.theta(space.middle()).tolist(), strict=True))


def unsearched(model):
    """A fit whose numbers mean nothing, and which compiles nothing: for tests of what is done with a fit."""
    return replace(mk_fit(), model=model, params=middling(model), notes=list(model.notes), other_peaks=[])


# By name, each kind of model of a tree and a table with the binary x and w, the ordered z and the continuous y.
KINDS = {
    "Mk": lambda tree, traits, **options: jp.Mk(tree, traits["x"], rates="ARD", **options),
    "OrderedMk": lambda tree, traits, **options: jp.OrderedMk(tree, traits["z"], **options),
    "Pagel": lambda tree, traits, **options: jp.Pagel(tree, traits["x"], traits["w"], **options),
    "ContinuousMk": lambda tree, traits, **options: jp.ContinuousMk(tree, traits["x"], traits["y"], **options),
    "BoundedBM": lambda tree, traits, **options: jp.BoundedBM(tree, traits["y"], **options),
    "FPK": lambda tree, traits, **options: jp.FPK(tree, traits["y"], **options),
    "MultiBM": lambda tree, traits, **options: jp.MultiBM(tree, traits["x"], traits["y"], **options),
    "MultiOU": lambda tree, traits, **options: jp.MultiOU(tree, traits["x"], traits["y"], **options),
    "Threshold": lambda tree, traits, **options: jp.Threshold(tree, traits["z"], **options),
}


def of_kind(kind, tree=None, **options):
    own, traits = load("awkward")
    return KINDS[kind](tree or own, traits.assign(w=traits["y"] > 5), **options)


def slow(*values, **options):
    """A case of a parametrised test that only `pytest -m slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def simulated(seed, tips):
    """A new tree and traits, from the parameters that gave the blog's sigmoid case."""
    tree = jp.simulate_tree(tips, height=100, seed=seed)
    params = dict(zip(SIGMOID, [0.1, 0.01, 0.1, 2.0, 0.0, 0.2, 0.02, 3.0, 0.0], strict=True))
    return tree, jp.simulate(jp.ContinuousMk(tree), params, seed=seed).traits


def named(section, keep=lambda record: True):
    return [
        pytest.param(case, record, id=f"{case}-{record.get('model')}-{number}")
        for number, (case, record) in enumerate(records(section))
        if keep(record)
    ]


def covariance(tree):
    """Shared path lengths between all pairs of nodes."""
    on_path = np.eye(tree.n_nodes)
    for node in range(tree.n_nodes - 2, -1, -1):
        on_path[node] += on_path[tree.parent[node]]
    return (on_path[:, :-1] * tree.length[:-1]) @ on_path[:, :-1].T


def best_root(values, shape, spread, offset=0.0):
    """The normal log density, maximised over a root that enters the mean as root·shape."""
    weights = np.linalg.solve(spread, shape)
    root = weights @ (values - offset) / (weights @ shape)
    return multivariate_normal(offset + root * shape, spread).logpdf(values)


def brownian(tree, trait):
    """By generalised least squares: the root, its variance, and the rate that maximises the likelihood."""
    values, inverse = trait[list(tree.tips)].to_numpy(), np.linalg.inv(covariance(tree)[: tree.n_tips, : tree.n_tips])
    root = inverse.sum(0) @ values / inverse.sum()
    sig2 = (values - root) @ inverse @ (values - root) / tree.n_tips
    return root, sig2 / inverse.sum(), sig2
