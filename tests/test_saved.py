"""Saved fits and journals, this release's and those that 0.1.0 wrote into `data/version-1`."""

import json
import shutil
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import DATA, KINDS, command, load, mk_fit, of_kind, sigmoid_fit, slow, unsearched

import jaxphylo as jp
from jaxphylo.models.rates.base import Rate

TREE, TRAITS = load("awkward")
OLD = DATA / "version-1"


def rising(y, slope=0.3):
    return slope * y


SAVED = {
    "sigmoid": sigmoid_fit,
    "pagel": lambda: jp.fit(jp.Pagel(TREE, TRAITS["x"], TRAITS["y"] > 5, dependent="first"), starts=2),
    "custom": lambda: jp.fit(
        jp.OrderedMk(TREE, TRAITS["count"], rate=(rising, jp.Spline(2)), root={2: 1}),
        starts=2,
        bounds={"slope_f": (0.1, None)},
    ),
    "threshold": lambda: jp.fit(jp.Threshold(TREE, TRAITS["x"], levs=32), check_grid=False),
}


@pytest.mark.parametrize("name", ["sigmoid", *map(slow, ["pagel", "custom", "threshold"])])
def test_a_loaded_fit_is_like_a_fresh_one(name, tmp_path):
    fit = SAVED[name]()
    fit.save(tmp_path / "fit.json")
    loaded = jp.load_fit(tmp_path / "fit.json", functions=[rising])
    assert str(loaded) == str(fit) and loaded.plot(band=False).lines
    assert (loaded.priors, loaded.constraints, loaded.height) == (fit.priors, fit.constraints, fit.height)
    assert float(loaded.model.loglik(loaded.params)) == pytest.approx(fit.loglik)
    assert list(jp.compare(fit, loaded)["weight"]) == [0.5, 0.5]
    assert jp.ancestral_states(loaded).filter(like="P(").sum(axis=1).to_numpy() == pytest.approx(1)
    assert jp.simulate(loaded).traits.equals(jp.simulate(fit).traits)


def assert_same_likelihood(one, other):
    """Equal kernels are one program with the same inputs."""
    assert jax.tree.structure(one.kernel) == jax.tree.structure(other.kernel)
    jax.tree.map(np.testing.assert_array_equal, one.kernel, other.kernel)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in KINDS),
        ("OrderedMk", {"rate": (rising, jp.Spline(2)), "root": {2: 1}}),
        ("ContinuousMk", {"rate": {(0, 1): jp.Polynomial(1)}, "error": "estimate", "motion": "ou"}),
        ("MultiBM", {"levs": 20, "scheme": "binned", "error": 0.2}),
    ],
)
def test_every_model_is_rebuilt_exactly(kind, options, tmp_path):
    fit = unsearched(of_kind(kind, **options))
    fit.save(tmp_path / "fit.json")
    loaded = jp.load_fit(tmp_path / "fit.json", functions=[rising])
    assert_same_likelihood(loaded.model, fit.model)
    assert str(loaded) == str(fit)


@dataclass(frozen=True)
class Power(Rate):
    exponent: float = 1.0

    def parameters(self, scales):
        return [scales.parameter("q", "rate")]

    def at(self, values, y, context):
        return values[0] * jnp.abs(y) ** self.exponent


def test_a_subclass_of_rate_is_saved_with_its_settings(tmp_path):
    fit, path = unsearched(of_kind("OrderedMk", rate=Power(3.0))), tmp_path / "fit.json"
    fit.save(path)
    with pytest.raises(jp.InputError, match=r"functions=\[Power\]"):
        jp.load_fit(path)
    for given in (Power, Power()):
        assert jp.load_fit(path, functions=[given]).rates(2.0).iloc[0, 0] == pytest.approx(8 * fit.params["q_f"])
    assert command("show", path, "--function", f"{__file__}:Power").stdout == f"{fit}\n"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("edit", [{"params": {"q": 0.02}}, {"loglik": None}, {"loglik": -1.0}], ids=str)
def test_an_edited_fit_shows_the_likelihood_of_its_parameters(version, edit, tmp_path):
    path = tmp_path / "fit.json"
    if version == 1:
        shutil.copy(OLD / "mk.json", path)
    else:
        mk_fit().save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    fit, shown = jp.load_fit(path), command("show", path).stdout
    assert fit.loglik == float(fit.model.loglik(fit.params)) and not fit.converged
    assert "was edited" in shown and "Converged" not in shown and f"{fit.loglik:.4f}" in shown


def test_later_versions_and_broken_files_are_refused(tmp_path):
    text = (OLD / "mk.json").read_text()
    for content, message in (
        (json.dumps(json.loads(text) | {"version": 99}), "Upgrade"),
        (text[:500], "not a whole fit"),
        (json.dumps(json.loads(text) | {"params": None}), "must be a dict"),
        (json.dumps(json.loads(text) | {"constraints": None}), "not a whole fit"),
    ):
        (tmp_path / "fit.json").write_text(content)
        with pytest.raises(jp.InputError, match=message):
            jp.load_fit(tmp_path / "fit.json")


@pytest.mark.parametrize(
    "name",
    ["mk", "polynomial", "sigmoid", *map(slow, ["spline", "spike", "multi-bm", "multi-ou", "fpk", "threshold"])],
)
def test_a_version_1_fit_opens_whole(name, tmp_path):
    written, fit = json.loads((OLD / f"{name}.json").read_text()), jp.load_fit(OLD / f"{name}.json")
    results = written.keys() - {"format", "version", "model", "constraints"}
    assert {key: getattr(fit, key) for key in results} == {key: written[key] for key in results}
    assert float(fit.model.loglik(fit.params)) == pytest.approx(written["loglik"], abs=1e-6)
    assert not fit.penalised and fit.levs == written["model"]["arguments"].get("levs")
    fit.save(tmp_path / "fit.json")
    again = jp.load_fit(tmp_path / "fit.json")
    assert json.loads((tmp_path / "fit.json").read_text())["version"] == 2 and str(again) == str(fit)
    assert_same_likelihood(again.model, fit.model)


def test_a_version_1_bound_that_was_left_open_is_open():
    """The file has the search's own limit, 11,045, in place of None."""
    fit = jp.load_fit(OLD / "mk.json")
    assert fit.constraints.bounds == {"q": (0.01, np.inf)}
    assert list(fit.intervals().iloc[0, 1:]) == pytest.approx([0.071672, np.inf], rel=0.005)


@pytest.mark.parametrize("name", ["bootstrap.jsonl", "test.jsonl"])
def test_a_version_1_journal_is_read_but_never_changed_or_mixed(name, tmp_path):
    """The calls are those that wrote the journals."""
    path = shutil.copy(OLD / name, tmp_path / name)
    model = jp.Mk(jp.read_tree(OLD / "tree.nwk"), jp.read_traits(OLD / "traits.csv")["x"])
    with pytest.raises(jp.InputError, match="another release.*jaxphylo show.*read_journal"):
        if name == "test.jsonl":
            jp.bootstrap_test(jp.fit(model), jp.fit(model.replace(rates="ARD")), 3, starts=2, checkpoint=path)
        else:
            jp.bootstrap(jp.fit(model), 3, checkpoint=path)
    for option in ("--checkpoint", "--table", "--save"):
        result = command("fit", OLD / "tree.nwk", OLD / "traits.csv", "--discrete=x", "--bootstrap=3", option, path)
        assert result.exit_code == 2 and name in result.stderr
    assert path.read_bytes() == (OLD / name).read_bytes()

    written = {entry["job"]: entry["result"] for entry in map(json.loads, path.read_text().splitlines()[1:])}
    table, shown = jp.read_journal(path), json.loads(command("show", path, "--json").stdout)["jobs"]
    assert list(table.index) == [0, 1, 2]
    for job, result in written.items():
        flat = result.pop("params", {}) | result
        assert table.loc[job].to_dict() == shown[str(job)] == flat
