"""The manual's Python and the notebooks run as written."""

import re
from pathlib import Path

import jax
import nbclient
import nbformat
import pytest
from click.testing import CliRunner
from conftest import CACHE

from jaxphylo.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: "\n".join(blocks)
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(main, ["example", "lizards"])
    names = {}
    try:
        exec(PAGES[page], names)
    finally:
        jax.config.update("jax_enable_x64", False)
    assert names["model"].names


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, monkeypatch):
    monkeypatch.setenv("JAXPHYLO_QUICK", "1")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(Path(CACHE, "notebooks")))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=path.parent, timeout=600)
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
