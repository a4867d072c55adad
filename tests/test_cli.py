import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from cases import DATA, SIGMOID, awkward, brownian, constant_fit, load
from click.testing import CliRunner
from matplotlib.image import imread

import jaxphylo as jp
from jaxphylo.cli.main import main
from jaxphylo.inference.problem import Problem


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "reference/awkward", tmp_path / "work"))


def run(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def test_help_does_not_import_jax():
    script = "import sys; from jaxphylo.cli.main import main\n"
    script += "main(['fit', '--help'], standalone_mode=False); print('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("False\n")


def test_simulate_then_fit_then_show():
    run("simulate sim --tips 60 --model mk --states a,b -p q=0.3 --seed 1")
    tree, fit = jp.read_tree("sim/tree.nwk"), "fit sim/tree.nwk sim/traits.csv --discrete x"
    expected = jp.fit(jp.Mk(tree, jp.read_traits("sim/traits.csv")["x"]))
    result = json.loads(run(f"{fit} --json --save fit.json --plot rates.png --ancestral nodes.nex").stdout)
    _, lower, upper = expected.intervals().loc["q"]
    assert result["params"] == expected.params and lower < 0.3 < upper
    assert jp.read_tree("nodes.nex").tips == tree.tips and imread("rates.png").std() > 0
    assert run("show fit.json").stdout == run(fit).stdout == f"{expected}\n"


@pytest.mark.slow
def test_a_simulated_polynomial_is_recovered():
    run("simulate sim --tips 600 --model polynomial --degree 0 --states 0,1,2,3 -p c0_f=0.6 -p c0_b=0.3")
    fit = "fit sim/tree.nwk sim/traits.csv --discrete x --model polynomial --degree 0"
    result = json.loads(run(f"{fit} --json --intervals --save fit.json --plot rates.png --ancestral nodes.nex").stdout)
    assert result["converged"] and result["params"] == pytest.approx({"c0_f": 0.6, "c0_b": 0.3}, rel=0.35)
    assert jp.read_tree("nodes.nex").n_tips == 600
    assert run("show fit.json").stdout == run(fit).stdout


@pytest.mark.slow
def test_logs_and_a_custom_function(tmp_path):
    """A level rate ignores y, so logs change only Brownian motion's part of the constant model's fit."""
    (tmp_path / "work/mine.py").write_text("def level(y, q=0.5):\n    return q\n")
    options = "--log --model mine.py:level --error none --prior none --starts 2 --save fit.json"
    text = run(f"fit tree.nwk traits.csv --discrete x --continuous y {options}").stdout
    assert "x and log(y)" in text and "level rates" in text
    fit, plain, (tree, traits) = json.loads((tmp_path / "work/fit.json").read_text()), constant_fit(), load("awkward")
    sig2 = brownian(tree, np.log(traits["y"]))[2]
    assert fit["params"] == pytest.approx(plain.params | {"sig2": sig2}, rel=0.01)
    assert fit["loglik"] == pytest.approx(plain.loglik - 20 * np.log(sig2 / plain.params["sig2"]), abs=1e-3)


def test_the_grid_the_root_and_fixed_values_reach_the_model():
    fixed = " ".join(f"--fix {name}={value}" for name, value in SIGMOID.items())
    grid = "--levs 20 --scheme binned --root fitzjohn"
    result = json.loads(run(f"fit tree.nwk traits.csv --discrete x --continuous y {grid} {fixed} --json").stdout)
    model = awkward(levs=20, scheme="binned", root="fitzjohn")
    assert (result["params"], result["n_params"], result["levs"]) == (SIGMOID, 0, 20)
    assert result["loglik"] == pytest.approx(Problem(model).loglik(model.vector(SIGMOID)), abs=1e-9)


def test_json_stays_valid_with_open_intervals():
    folder = DATA / "inputs/rate-runs-to-bound"
    output = run(
        ["fit", str(folder / "tree.nwk"), str(folder / "traits.csv"), "--discrete=x", "--intervals", "--json"]
    ).stdout
    assert json.loads(output, parse_constant=pytest.fail)["intervals"]["q"]["upper"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--discrete nope", "no column 'nope'"),
        ("--discrete z --continuous y", "two states"),
        ("--discrete x --save traits.csv", "already an input"),
        ("--discrete x --plot absent/rates.png", "does not exist"),
        ("--discrete x --plot rates.doc", "must end in"),
        ("--discrete x --levs 50", "--levs does not apply"),
        ("--discrete x --fix p=1", "Unknown parameters: p"),
        ("--discrete x --model cubic", "rate must be one of"),
        ("--continuous y", "needs all of"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(options, message, tmp_path):
    result = run(f"fit tree.nwk traits.csv --ancestral out.csv {options}")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert not (tmp_path / "work/out.csv").exists()
