import json
import shutil
import subprocess
import sys

import pytest
from cases import DATA
from click.testing import CliRunner

import jaxphylo as jp
from jaxphylo.cli.main import main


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
    run("simulate sim --tips 600 --model polynomial --degree 0 --states 0,1,2,3 -p c0_f=0.6 -p c0_b=0.3")
    fit = "fit sim/tree.nwk sim/traits.csv --discrete x --model polynomial --degree 0"
    result = json.loads(run(f"{fit} --json --intervals --save fit.json --plot rates.png --ancestral nodes.nex").stdout)
    assert result["converged"] and result["params"] == pytest.approx({"c0_f": 0.6, "c0_b": 0.3}, rel=0.35)
    assert jp.read_tree("nodes.nex").n_tips == 600
    assert run("show fit.json").stdout == run(fit).stdout


def test_logs_and_a_custom_function(tmp_path):
    (tmp_path / "work/mine.py").write_text("def level(y, q=0.5):\n    return q\n")
    result = run(
        "fit tree.nwk traits.csv --discrete x --continuous y --log --model mine.py:level "
        "--levs 16 --scheme binned --starts 2"
    )
    assert "x and log(y)" in result.stdout and "level rates" in result.stdout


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
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (
        2,
        "",
        1,
    ) and message in result.stderr
    assert not (tmp_path / "work/out.csv").exists()
