"""Reports, notebook displays and the rates' figure."""

import base64
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner
from scipy.stats import norm

import jaxphylo as jp
from jaxphylo.cli.main import main
from jaxphylo.report import findings, methods, reproduce
from jaxphylo.report.works import WORKS, citations

TREE = jp.simulate_tree(24, height=1, seed=1)
MARKUP = '<script>alert("$x$")</script>'
TRAITS = pd.DataFrame(
    {
        "x": list("aaabaaaabbbbabbbbbaabbbb"),
        "z": list("uuvvuuuvvvvuuvvvvuuuvvvu"),
        "count": [1, 1, 2, 2, 1, 3, 3, 2, 4, 4, 3, 3] * 2,
        "y": np.sin(np.arange(24) / 4),
    },
    TREE.tips,
)


def soup(path):
    return BeautifulSoup(Path(path).read_text(encoding="utf-8"), "html.parser")


def row(page, name):
    return [cell.text for cell in page.find("th", string=name).find_next_siblings("td")]


def works(page):
    return [re.match(r"([^,]+),.*?\((\d{4})\)", item.text).expand(r"\1 \2") for item in page.select(".works li")[:-1]]


@cache
def mk_fit():
    return jp.fit(jp.Mk(TREE, TRAITS["x"], rates="ARD"))


@cache
def curve_fit():
    """With draws from a known distribution: the log rates are normal at every y."""
    model = jp.ContinuousMk(TREE, TRAITS["x"], TRAITS["y"], rate="loglinear", error=None)
    params = {"sig2": 1.0, "a_f": 0.0, "b_f": 2.0, "a_b": -1.0, "b_b": 0.0}
    fit = replace(mk_fit(), model=model, params=params, priors=model.declared.priors, at_bounds={})
    even = norm.ppf((np.arange(2000) + 0.5) / 2000)
    draws = pd.DataFrame(params, range(2000)).assign(a_f=even, b_b=even + 0.1)
    return jp.Posterior(fit, draws, 2000.0, 0.1, True, 2000, 0)


def test_a_page_has_the_fits_numbers_and_needs_nothing_else(tmp_path):
    fit = mk_fit()
    fit.report(tmp_path / "fit.html", maps=10)
    page = soup(tmp_path / "fit.html")
    estimate, interval = row(page, "q_a_b")[:2]
    assert float(estimate) == pytest.approx(fit.params["q_a_b"], rel=1e-3)
    ends = [float(end.replace("∞", "inf")) for end in interval.split(" to ")]
    assert ends == pytest.approx(list(fit.intervals("q_a_b").iloc[0, 1:]), rel=5e-3)
    mean = jp.stochastic_maps(fit, maps=10, seed=0).summary().loc["changes a → b", "mean"]
    assert float(row(page, "changes a → b")[0]) == pytest.approx(mean, rel=5e-3)
    assert "x: a (10 tips), b (14)" in page.find(id="data").text
    assert works(page) == ["Felsenstein 1981", "Huelsenbeck 2003", "Lewis 2001"]
    rates, tree = (base64.b64decode(image["src"].split(";base64,")[1]) for image in page("img"))
    assert b"<svg" in rates and tree.startswith(b"\x89PNG")
    assert not page(["script", "link"]) and all(page.find(id=link["href"][1:]) for link in page("a"))
    assert plt.get_fignums() == []


def test_users_names_stay_text_and_pruning_is_told(tmp_path):
    column = TRAITS["x"].replace({"a": "<img src=x>"}).rename(MARKUP)[1:]
    fit = jp.fit(jp.Mk(TREE, column, rates="ARD", unmatched="prune"))
    fit.report(tmp_path / "fit.html", maps=0, intervals=False, command="</pre><b>")
    page, cell = soup(tmp_path / "fit.html"), BeautifulSoup(fit._repr_html_(), "html.parser")
    assert not page(["script", "b"]) and len(page("img")) == 1 and not cell(["script", "img"])
    assert all(MARKUP in part.text for part in (page.h1, page.title, page.find(id="methods"), cell))
    assert "pruned: 1" in page.find(id="data").text
    assert works(page) == ["Felsenstein 1981", "Lewis 2001"]


def test_a_misfit_is_shown_beside_the_result(tmp_path):
    frozen = replace(mk_fit(), params={"q_a_b": 0.01, "q_b_a": 0.01})
    frozen.report(tmp_path / "fit.html", maps=0, intervals=False, adequacy=True, seed=2)
    page, expected = soup(tmp_path / "fit.html"), jp.adequacy(frozen, seed=2).table.loc["changes by parsimony"]
    data, _, p_value = row(page, "changes by parsimony")
    assert [float(data), float(p_value)] == pytest.approx(list(expected[["observed", "p_value"]]), rel=5e-3)
    assert "differ from all simulations" in page.select_one(".doubt").text
    assert "adequacy=True, seed=2)" in page.pre.text


def test_the_priors_name_their_partners():
    model = jp.ContinuousMk(TREE)
    priors = {name: prior for name, prior in model.declared.priors.items() if name != "q1_b"}
    told = findings.priors(replace(mk_fit(), model=model, priors=priors)).cells["prior"]
    assert f"correlated {priors['q0_f'].correlation:.2g} with q1_f" in told["q0_f"] and "with q0_f" in told["q1_f"]
    assert "correlated" not in told["q0_b"]


@pytest.mark.slow
def test_a_tests_page(tmp_path):
    test = jp.pagel_test(TREE, TRAITS["x"], TRAITS["z"], progress=False)
    test.report(tmp_path / "test.html", maps=0, intervals=False)
    page = soup(tmp_path / "test.html")
    assert page.select_one(".finding").text == test.conclusion
    assert "Pagel 1994" in works(page) and "Akaike 1974" in works(page)
    assert 'jp.pagel_test(tree, first=traits["x"], second=traits["z"]' in page.pre.text
    for shown in (page, BeautifulSoup(test._repr_html_(), "html.parser")):
        assert float(row(shown, "both")[0]) == pytest.approx(test.fits["both"].loglik, abs=0.006)


def test_the_words_follow_the_draws():
    posterior = curve_fit()
    rises, unsettled = findings.in_words(posterior.fit, posterior)
    assert "a → b" in rises and "faster at high y (probability above 0.99)" in rises
    assert "do not settle" in unsettled and "0.54" in unsettled
    assert "failed their checks" not in posterior._repr_html_()
    assert "failed their checks" in replace(posterior, reliable=False)._repr_html_()
    assert "did not converge" in replace(mk_fit(), converged=False)._repr_html_()


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: jp.Mk(TREE), ["Lewis 2001"]),
        (
            lambda: jp.Mk(TREE, classes=2, root="fitzjohn"),
            ["Beaulieu et al. 2013", "FitzJohn et al. 2009", "Lewis 2001"],
        ),
        (lambda: jp.ContinuousMk(TREE), ["Revell 2024"]),
        (lambda: jp.ContinuousMk(TREE, levs=20, motion="ou"), ["Boucher & Démery 2016", "Hansen 1997", "Revell 2024"]),
        (lambda: jp.ContinuousMk(TREE, classes=2), ["Beaulieu et al. 2013", "Revell 2024"]),
        (lambda: jp.MultiBM(TREE), ["O'Meara et al. 2006"]),
        (lambda: jp.MultiOU(TREE), ["Hansen 1997"]),
        (lambda: jp.BoundedBM(TREE, limits=(0, 1)), ["Boucher & Démery 2016"]),
        (lambda: jp.FPK(TREE, limits=(0, 1)), ["Boucher et al. 2018"]),
        (lambda: jp.Threshold(TREE), ["Felsenstein 2005"]),
    ],
)
def test_methods_cite_what_was_used(build, expected):
    text = " ".join(methods.of_fit(replace(mk_fit(), model=build())))
    assert citations(text) == sorted([*expected, "Felsenstein 1981"])
    assert "$" not in text and set(re.findall(r" (\d{4})[);]", text)) == {key[-4:] for key in citations(text)}


def test_citations_in_running_text():
    text = "Pagel's (1994) test is prone to this (Maddison and FitzJohn, 2015; Felsenstein 1985)."
    assert citations(text) == ["Felsenstein 1985", "Maddison & FitzJohn 2015", "Pagel 1994"]
    assert all(work.authors.startswith(key.split()[0]) for key, work in WORKS.items())


def test_the_python_on_the_page_repeats_the_fit(tmp_path):
    model = jp.Mk(TREE, TRAITS["x"], rates=np.array([[0, 1], [2, 0]]), root={"a": 0.3, "b": 0.7})
    fit = jp.fit(model, prior={"q1": jp.LogNormal(0.5, 1)}, bounds={"q2": (None, 0.4)}, seed=3, starts=2)
    jp.write_tree(TREE, tmp_path / "tree.nwk")
    jp.write_table(TRAITS, tmp_path / "traits.csv")
    fit.save(tmp_path / "fit.json")
    for one in (fit, jp.load_fit(tmp_path / "fit.json")):
        names = {"TREE_FILE": tmp_path / "tree.nwk", "TRAITS_FILE": tmp_path / "traits.csv"}
        exec(reproduce.of_fit(one), names)
        assert names["fit"].params == pytest.approx(fit.params) and names["fit"].settings == fit.settings


def test_the_command_line_checks_first_and_records_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mk_fit().save("my fit.json")
    Path("fit.html").write_bytes(Path("my fit.json").read_bytes())
    for name, fault in {"a.pdf": "must end in", "no/a.html": "does not exist", "fit.html": "would destroy"}.items():
        result = CliRunner().invoke(main, ["show", "my fit.json", "--report", name])
        assert result.exit_code == 2 and fault in result.stderr and not result.stdout
        with pytest.raises(jp.InputError, match=fault):
            mk_fit().report(name)
    assert "one saved fit" in CliRunner().invoke(main, ["show", "my fit.json", "fit.html", "--report", "a.html"]).stderr
    assert CliRunner().invoke(main, ["show", "my fit.json", "--report", "a.html"]).exit_code == 0
    assert soup("a.html").pre.text == "jaxphylo show 'my fit.json' --report a.html"


def test_the_figure_has_the_band_and_every_tip():
    ax = curve_fit().plot()
    y, fitted = ax.lines[0].get_data()
    assert fitted == pytest.approx(np.exp(2 * y)) and ax.get_yscale() == "log"
    for edge, z in zip(ax.lines[1:3], (-1.96, 1.96), strict=True):
        assert edge.get_ydata() == pytest.approx(np.exp(2 * y + z), rel=0.01)
    assert ax.lines[0].get_linestyle() != ax.lines[3].get_linestyle()
    (strip,) = ax.child_axes
    assert [label.get_text() for label in strip.get_yticklabels()] == ["a: 10 tips", "b: 14 tips"]
    for bars, state in zip(strip.containers, "ab", strict=True):
        places, heights = np.array([(bar.get_center()[0], bar.get_height()) for bar in bars]).T
        assert np.average(places, weights=heights) == pytest.approx(TRAITS["y"][TRAITS["x"] == state].mean(), abs=0.02)


def test_a_steep_curve_does_not_push_a_slow_one_off_the_axis():
    fit = curve_fit().fit
    low, high = jp.plot_rates(fit.model, fit.params | {"a_f": 3.0, "b_f": 10.0, "a_b": -3.0}).get_ylim()
    assert low < np.exp(-3) and high > np.exp(3 + 10 * TRAITS["y"].max())


def test_the_axis_is_linear_if_rates_are_alike_or_reach_zero():
    model = jp.OrderedMk(TREE, states=range(5), degree=1)
    for level, scale in ((2.0, "linear"), (0.0, "linear"), (0.02, "log")):
        assert jp.plot_rates(model, {"c0_f": 1.0, "c1_f": 1.0, "c0_b": level, "c1_b": 0.0}).get_yscale() == scale
