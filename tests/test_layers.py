"""Data flow one way: each layer imports only from those before it."""

import ast
from pathlib import Path

import pytest

import jaxphylo

PACKAGE = Path(jaxphylo.__file__).parent
LAYERS = ["engine", "data", "models", "histories", "inference", "report", "cli"]


def imports(layer):
    # A Fit's shortcuts, such as fit.plot(), are the one way back up.
    for path in set((PACKAGE / layer).glob("*.py")) - {PACKAGE / "inference/result.py"}:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_no_layer_imports_a_later_one(layer):
    later = tuple(f"jaxphylo.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :])
    assert [name for name in imports(layer) if name.startswith(later)] == []


def test_the_engine_needs_no_tables_plots_or_tree_toolkits():
    assert {name.split(".")[0] for name in imports("engine")}.isdisjoint({"pandas", "matplotlib", "dendropy", "ete3"})


def test_every_public_name_loads():
    assert all(callable(getattr(jaxphylo, name)) for name in jaxphylo.__all__)
