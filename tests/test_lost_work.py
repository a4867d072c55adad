"""Finished work survives, results of different procedures never mix, and bad settings get a plain error."""

import json
import os
import shutil
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from cases import DATA, command, load, mk_fit

import jaxphylo as jp
from jaxphylo.data.tree_files import parse_trees
from jaxphylo.inference import journal

TREE, TRAITS = load("awkward")
FIT = "fit", "tree.nwk", "traits.csv", "--discrete=x"
FOREIGN = parse_trees("(a:1,b:1);")  # a sample whose job ends at once, as it has none of the data's tips


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "reference/awkward", tmp_path / "work"))


def contents():
    return {name: open(name, "rb").read() for name in os.listdir() if not name.endswith(".lock")}  # noqa: SIM115


@pytest.mark.parametrize("option", ["--save", "--plot", "--ancestral", "--draws", "--table", "--checkpoint"])
@pytest.mark.parametrize("name", ["traits.csv/out.png", "x" * 300 + ".png"], ids=["under a file", "too long"])
def test_outputs_are_checked_before_the_fit(option, name, monkeypatch):
    monkeypatch.setattr(jp, "fit", lambda *_, **__: pytest.fail("The fit began."), raising=False)
    result = command(*FIT, "--bootstrap=2", option, name)
    assert result.exit_code == 2 and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "words",
    [
        (*FIT, "--report=traits.csv/out.html"),
        (*FIT, "--maps=traits.csv/out.nex"),
        (*FIT, "--adequacy-plot=traits.csv/out.png"),
        (*FIT, "--all-trees", "--table=traits.csv/out.csv"),
        *(
            ("test", *FIT[1:], "--continuous=y", f"--{option}=traits.csv/out{suffix}")
            for option, suffix in (("save", ""), ("plot", ".png"), ("report", ".html"), ("checkpoint", ""))
        ),
        ("show", DATA / "version-1/mk.json", "--plot=traits.csv/out.png"),
    ],
    ids=lambda words: f"{words[0]} {words[-1]}",
)
def test_every_command_checks_its_outputs_first(words, monkeypatch):
    for name in ("fit", "fit_trees", "correlation_test", "load_fit"):
        monkeypatch.setattr(jp, name, lambda *_, **__: pytest.fail("The work began."), raising=False)
    result = command(*words)
    assert (result.exit_code, result.stdout) == (2, "") and "traits.csv" in result.stderr


@pytest.mark.parametrize("output", [("--save", "fit.json"), ("--ancestral", "nodes.csv"), ("--table", "fits.csv")])
@pytest.mark.parametrize("style", [(), ("--json",)])
def test_a_finished_fit_is_printed_when_the_disk_is_full(output, style, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = contents()
    monkeypatch.setattr(os, "fsync", full)
    result = command(*FIT, "--bootstrap=1", *output, *style)
    assert result.exit_code == 2 and "No space left" in result.stderr and contents() == before
    if style:
        assert json.loads(result.stdout)["loglik"] == mk_fit().loglik
    else:
        assert result.stdout.startswith(str(mk_fit()))


@pytest.mark.parametrize("kind", ["fit", "journal"])
def test_no_output_replaces_a_result_of_another_kind(kind):
    """Whatever its name ends in."""
    fit = mk_fit()
    for name in ("kept.csv", "kept.png", "kept.nex", "kept.html"):
        fit.save(name) if kind == "fit" else jp.bootstrap(fit, 1, checkpoint=name)
    before, other = contents(), "--checkpoint" if kind == "fit" else "--save"
    for output in (
        "--table=kept.csv",
        "--draws=kept.csv",
        "--plot=kept.png",
        "--ancestral=kept.nex",
        "--maps=kept.nex",
        "--report=kept.html",
        f"{other}=kept.csv",
    ):
        result = command(*FIT, "--bootstrap=1", output)
        assert result.exit_code == 2 and f"is a jaxphylo {kind}" in result.stderr
    for write in (
        lambda: jp.write_table(TRAITS, "kept.csv"),
        lambda: fit.report("kept.html", maps=0, intervals=False),
        lambda: jp.write_tree(TREE, "kept.nex"),
        lambda: jp.write_nexus(TREE, jp.ancestral_states(fit), "kept.nex"),
        lambda: jp.bootstrap(fit, 1, checkpoint="kept.csv") if kind == "fit" else fit.save("kept.csv"),
    ):
        with pytest.raises(jp.InputError, match="kept"):
            write()
    assert contents() == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "is a folder"),
        ("traits.csv/run", "Cannot write"),
        ("x" * 300, "Cannot write"),
        ("traits.csv", "not a journal"),
    ],
    ids=["folder", "under a file", "too long", "another file"],
)
def test_a_checkpoint_that_cannot_be_used(name, message):
    before = contents()
    with pytest.raises(jp.InputError, match=message):
        jp.bootstrap(mk_fit(), 1, checkpoint=name)
    assert contents() == before


def shaped(power):
    def rate(y, q=1.0):
        return q * y ** jnp.mean(power)

    return {"model": jp.OrderedMk(TREE, TRAITS["count"], rate=rate)}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(lambda: shaped(1), lambda: shaped(2), id="functions of one name"),
        pytest.param(lambda: shaped(np.ones(2000)), lambda: shaped(np.r_[np.ones(1999), 2]), id="their arrays"),
        pytest.param(lambda: {"optimizer": optax.adam(0.1)}, lambda: {"optimizer": optax.sgd(1.0)}, id="optimisers"),
        pytest.param(lambda: {"optimizer": optax.adam(0.1)}, lambda: {"optimizer": optax.adam(0.2)}, id="step sizes"),
        pytest.param(dict, lambda: {"prior": {"q": jp.LogNormal(1, 1)}}, id="priors"),
        pytest.param(dict, lambda: {"bounds": {"q": (0.01, None)}}, id="bounds"),
    ],
)
def test_a_journal_knows_its_procedure(first, second):
    def run(settings):
        return jp.fit_trees(**{"model": mk_fit().model} | settings(), trees=FOREIGN, checkpoint="run").records

    assert run(first) == run(first)
    before = contents()
    with pytest.raises(jp.InputError, match="other inputs or settings"):
        run(second)
    assert contents() == before


def test_a_journal_knows_the_code_that_wrote_it(monkeypatch):
    table = jp.bootstrap(mk_fit(), 2, checkpoint="run").table
    monkeypatch.setattr(journal, "_procedure", lambda: "another search")
    with pytest.raises(jp.InputError, match="another release"):
        jp.bootstrap(mk_fit(), 3, checkpoint="run")
    assert list(jp.read_journal("run")["q"]) == list(table["q"])


def test_an_optimiser_that_needs_other_parameters_is_refused():
    optimizer = optax.lookahead(optax.adam(0.1), 5, 0.5)
    with pytest.raises(jp.InputError, match="optimiser cannot"):
        jp.fit(mk_fit().model, optimizer=optimizer)
    with pytest.raises(jp.InputError, match="optimiser cannot"):
        jp.fit_trees(mk_fit().model, [TREE], optimizer=optimizer)


def test_a_process_pool_takes_an_optax_optimiser_and_a_local_function(process_pool):
    """The job fails in the worker, for its own reason, after both have arrived."""
    many = jp.fit_trees(**shaped(1), trees=FOREIGN, optimizer=optax.adam(0.1), executor=process_pool)
    assert many.records == jp.fit_trees(**shaped(1), trees=FOREIGN).records


def python(script, **environment):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


HEALING = """
import os, pathlib, jax
from jaxphylo.cli.cache import keep_compiled_programs

keep_compiled_programs()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

def run():
    events.clear()
    jax.clear_caches()
    print(float(jax.jit(lambda x: 3 * x)(2.0)), any(event.endswith("cache_hits") for event in events))

run(), run()
for entry in pathlib.Path(os.environ["JAXPHYLO_CACHE"]).rglob("*-cache"):
    entry.write_bytes(entry.read_bytes()[:20])
run(), run()
"""


def test_a_damaged_compile_cache_heals(tmp_path):
    done = python(HEALING, JAXPHYLO_CACHE=str(tmp_path / "cache"))
    assert done.stdout.splitlines() == ["6.0 False", "6.0 True"] * 2 and "Warning" not in done.stderr


ON_SECOND_DEVICE = """
import jax, jaxphylo as jp
from jaxphylo.inference.threads import in_threads

tree, traits = jp.read_tree("tree.nwk"), jp.read_traits("traits.csv")
with jax.default_device(jax.devices("cpu")[1]):
    model = jp.ContinuousMk(tree, traits["x"], traits["y"])
    derived = in_threads(lambda make: make(), [model.finer, lambda: model.on_tree(tree)])  # as fits make them
for one in (model, *derived):
    print({device.id for part in jax.tree.leaves(one.kernel) for device in part.devices()})
"""


def test_a_model_and_those_made_from_it_are_on_jaxs_default_device():
    assert python(ON_SECOND_DEVICE, JAX_NUM_CPU_DEVICES="2").stdout.split() == ["{1}"] * 3
