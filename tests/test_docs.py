"""The manual's Python and the notebooks run as written, and give the right values."""

import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from cases import DATA, best_root, command, covariance, slow
from scipy.linalg import expm
from scipy.optimize import minimize

import jaxphylo as jp
from jaxphylo.data.parsimony import parsimony_changes

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: "\n".join(blocks)
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL))
}
QUICK = ["input.md", "phytools.md", "reports.md"]
TREE, TRAITS = jp.liolaemid()
PARITY = np.array([TRAITS["parity_mode"][list(TREE.tips)] == state for state in "OV"], float).T


def at_root(forward, backward):
    """The likelihood of the lizards' parity given each state of the root, by plain pruning."""
    vectors, rates = np.ones((TREE.n_nodes, 2)), np.array([[-forward, forward], [backward, -backward]])
    vectors[: TREE.n_tips] = PARITY
    for node, matrix in enumerate(expm(rates * TREE.length[:-1, None, None])):
        vectors[TREE.parent[node]] *= matrix @ vectors[node]
    return vectors[-1]


def temperature(sig2, error):
    values, shared = TRAITS["temperature"][list(TREE.tips)].to_numpy(), covariance(TREE)[: TREE.n_tips, : TREE.n_tips]
    return best_root(values, np.ones(len(values)), sig2 * shared + error**2 * np.eye(len(values)))


def assert_is_the_fit_of_parity(params, loglik):
    best = minimize(lambda rates: -np.log(at_root(*rates).mean()), [0.05, 0.05], bounds=[(1e-9, 1)] * 2)
    assert loglik == pytest.approx(-best.fun, abs=1e-3) and list(params) == pytest.approx(best.x, abs=1e-4)


def readme(fit, **_):
    """Live birth arises in the cold, and temperature's own parameters are near their peak without parity."""
    cold, warm = fit.rates([5, 20])["O → V"]
    assert fit.converged and 10 > fit.rates().to_numpy().max() >= cold > 5 * warm
    sig2, error = fit.params["sig2"], fit.params["error"]
    for factor in (0.7, 1.4):
        assert temperature(sig2, error) > max(temperature(sig2 * factor, error), temperature(sig2, error * factor))


def reading(tree, traits, model, **_):
    assert tree.newick() == TREE.newick() and traits.equals(TRAITS)
    assert set(model.tree.tips) == set(TREE.tips) & set(TRAITS.index[10:])


def fitting(fit, replicates, **_):
    assert_is_the_fit_of_parity(fit.params.values(), fit.loglik)
    assert jp.load_fit("fit.json").params == fit.params
    median, lower, upper = replicates.intervals().loc["q_O_V"]
    assert 0.01 < lower < fit.params["q_O_V"] < 2 * median < 0.15
    assert upper == np.inf  # in a fifth of replicates both basal lineages change, which leaves no egg-layer


def histories(model, traits, states, maps, **_):
    tips = states[states["is_tip"]].set_index("label")
    assert len(maps) == 10 and list(tips["P(1)"]) == pytest.approx(list(traits["x"][tips.index]))
    assert list(tips["mean"]) == pytest.approx(list(traits["y"][tips.index]))
    assert (states["lower"] < states["upper"]).sum() == model.tree.n_nodes - model.tree.n_tips


def models(model, **_):
    """So wide a hump is level."""
    params = {"sig2": 4, "height_f": 0.05, "centre_f": 10, "width_f": 1e6, "q_b": 0.02}
    expected = temperature(4, 0) + np.log(at_root(0.05, 0.02).max())
    assert float(model.loglik(params)) == pytest.approx(expected, abs=1e-3)


def phytools(model, **_):
    """Classes that are alike change nothing."""
    params = dict(zip(model.names, [0.05, 0.3, 0.02, 0.1, 0.2, 0.05, 0.4, 0.02], strict=True))
    assert float(model.loglik(params)) == pytest.approx(np.log(at_root(0.05, 0.02).mean()))


def reports(fit, **_):
    assert_is_the_fit_of_parity(fit.params.values(), fit.loglik)
    assert f"{fit.params['q_O_V']:.3g}" in Path("parity.html").read_text(encoding="utf-8")


def many_trees(many, **_):
    assert_is_the_fit_of_parity(many.params.iloc[0], many.table["loglik"][0])
    assert list(1.1 * many.params.iloc[1]) == pytest.approx(list(many.params.iloc[0]), rel=0.01)


def adequacy(check, **_):
    assert check.table["observed"].iloc[0] == parsimony_changes(TREE, jp.Mk(TREE, TRAITS["parity_mode"]).discrete)
    assert check.table["median"].iloc[0] > 0 and not check.table["misfit"].any()


def counts(fit, model, truth, **_):
    assert 0 < fit.loglik - float(model.loglik(truth)) < 6.7  # half the 99th percentile of chi-square on 4 df


def predictors(hidden, pulled, **_):
    """Without an effect, a pull or unequal classes, both are Brownian motion plus Mk."""
    expected, alike = temperature(4, 0) + np.log(at_root(0.05, 0.02).max()), dict.fromkeys(hidden.names, 1.0)
    curves = {"sig2": 4, "error": 0, "a_f": np.log(0.05), "b_f": 0, "a_b": np.log(0.02), "b_b": 0}
    assert float(hidden.loglik(alike | curves)) == pytest.approx(expected, abs=1e-3)
    level = {"sig2": 4, "alpha": 0, "theta": 10, "q_f": 0.05, "q_b": 0.02}
    assert float(pulled.loglik(level)) == pytest.approx(expected, abs=1e-3)


# Each takes the variables that its page leaves. Any other page must assert a value itself.
CHECKS = {
    "README.md": readme,
    "adequacy.md": adequacy,
    "counts.md": counts,
    "predictors.md": predictors,
    "fitting.md": fitting,
    "histories.md": histories,
    "input.md": reading,
    "models.md": models,
    "phytools.md": phytools,
    "reports.md": reports,
    "testing.md": many_trees,
}


def test_every_page_has_its_values_checked():
    assert [page for page, code in PAGES.items() if page not in CHECKS and "assert " not in code] == []


@pytest.mark.parametrize("page", [page if page in QUICK else slow(page) for page in PAGES])
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("example", "lizards")
    names = {}
    try:
        exec(PAGES[page], names)
    finally:
        jax.config.update("jax_enable_x64", False)
    if page in CHECKS:
        CHECKS[page](**names)


RECORDS = pd.read_csv(DATA / "phytools.tsv", sep="\t", keep_default_na=False)
CALLS = dict(re.findall(r"^\| `(.+?)` \| `(.+?)`", (ROOT / "docs/phytools.md").read_text("utf-8"), re.MULTILINE))


@pytest.mark.slow
@pytest.mark.parametrize("record", list(RECORDS.itertuples()), ids=list(RECORDS["call"]))
def test_the_manuals_call_gives_phytools_number(record):
    """On the data of `record_phytools.R`."""
    tree, traits = jp.read_tree(DATA / "version-1/tree.nwk"), jp.read_traits(DATA / "version-1/traits.csv")
    x, count = traits["x"], traits["count"].astype(int)
    names = {"jp": jp, "pd": pd, "tree": tree, "x": x, "y": traits["y"], "w": count > 2, "z": count.clip(1, 3)}
    exec("\n".join(re.findall(r"^(?:hidden|index) = .*", PAGES["phytools.md"], re.MULTILINE)), names)
    model = eval(CALLS[record.call], names)
    model = model.replace(levs=record.levs) if record.levs else model
    if values := list(map(float, record.parameters.split())):
        order = sorted(model.names, key=lambda name: name[-1]) if "fitfnMk" in record.call else model.names
        params = dict(zip(order, values[::-1] if "fitfnMk" in record.call else values, strict=True))
        assert float(model.loglik(params)) == pytest.approx(record.loglik, abs=1e-6)
    else:
        tolerance = 0.05 if "fitThresh" in record.call else 1e-6
        assert jp.fit(model, prior=None).loglik == pytest.approx(record.loglik, abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, monkeypatch):
    import nbclient  # slow to import
    import nbformat

    monkeypatch.setenv("JAXPHYLO_QUICK", "1")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", f"{jax.config.jax_compilation_cache_dir}-notebooks")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=path.parent, timeout=600)
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
