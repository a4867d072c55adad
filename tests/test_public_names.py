"""Every public name documents its arguments, and the package and its site hold what users need."""

import inspect
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import jaxphylo as jp

ROOT = Path(__file__).parents[1]
# Users call these classes' methods. Those of models and rate functions are mostly for the layers above them.
RESULTS = [jp.Fit, jp.Posterior, jp.CorrelationTest, jp.PagelTest]
METHODS = {
    f"{kind.__name__}.{name}": method
    for kind in RESULTS
    for name, method in inspect.getmembers(kind, callable)
    if not name.startswith("_")
} | {f"Model.{name}": getattr(jp.Model, name) for name in ("loglik", "rates")}
PUBLIC = {name: getattr(jp, name) for name in jp.__all__} | METHODS


def arguments(thing):
    if not inspect.isclass(thing):
        return inspect.signature(thing).parameters
    if thing in (*RESULTS, jp.History) or issubclass(thing, Exception):  # users do not build these
        return []
    return getattr(thing, "_fields", None) or inspect.signature(thing.__init__).parameters


def test_every_public_name_documents_its_arguments():
    gaps = {}
    for name, thing in PUBLIC.items():
        text = inspect.cleandoc(thing.__doc__ or "")
        section = re.split(r"^(?:Args|Attributes):$", text, maxsplit=1, flags=re.MULTILINE)[1:]
        listed = re.findall(r"^    \*{0,2}(\w+):", "".join(section), re.MULTILINE)
        missing = [argument for argument in arguments(thing) if argument not in ("self", *listed)]
        if missing or not text or text.startswith(f"{name}("):  # what a dataclass writes by itself
            gaps[name] = missing or "no docstring"
    assert gaps == {}


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from jaxphylo.cli.main import main; main(['fit', '--help'], standalone_mode=False);"
        "print(sorted({'jax', 'numpy', 'pandas', 'matplotlib', 'jinja2'} & set(sys.modules)))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--report" in printed and printed.endswith("[]\n")


def test_the_version_is_the_same_everywhere():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    cited = re.search(r"^version: (.*)", (ROOT / "CITATION.cff").read_text(encoding="utf-8"), re.MULTILINE)[1]
    assert jp.__version__ == project["version"] == cited


def test_the_wheel_holds_the_types_and_templates(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    needed = [*ROOT.glob("jaxphylo/report/templates/*"), ROOT / "jaxphylo/py.typed", ROOT / "jaxphylo/__init__.pyi"]
    with zipfile.ZipFile(wheel) as archive:
        assert {path.relative_to(ROOT).as_posix() for path in needed} <= set(archive.namelist())


@pytest.mark.slow
def test_the_site_has_every_page_and_name(tmp_path):
    pytest.importorskip("mkdocs")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-q", "-d", tmp_path], cwd=ROOT, check=True)
    front, reference = ((tmp_path / name).read_text(encoding="utf-8") for name in ("index.html", "api.html"))
    assert [page.name for page in ROOT.glob("docs/*.md") if f'href="{page.stem}.html"' not in front] == []
    assert [name for name in jp.__all__ if not re.search(rf'id="jaxphylo[\w.]*\.{name}"', reference)] == []
