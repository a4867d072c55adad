"""Data flow one way: each layer imports only from those before it, at the top of a file or inside a function."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import jaxphylo

PACKAGE = Path(jaxphylo.__file__).parent
BASICS = ["errors", "limits", "text"]
LAYERS = [*BASICS, "engine", "data", "examples", "models", "histories", "inference", "report", "results", "cli"]
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(source, package):
    """Every module that this code may import. A public name stands for the module that defines it."""
    nodes, names, aliases = list(ast.walk(ast.parse(source))), [], set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
            aliases |= {alias.asname or alias.name for alias in node.names if alias.name == "jaxphylo"}
        elif isinstance(node, ast.ImportFrom):
            start = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            names += [".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names += [argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant)]
    attributes = (node for node in nodes if isinstance(node, ast.Attribute))
    names += [f"jaxphylo.{node.attr}" for node in attributes if ast.unparse(node.value) in aliases]
    return set(map(home, names))


def home(name):
    if (public := name.removeprefix("jaxphylo.")) != name and public in jaxphylo.__all__:
        return getattr(jaxphylo, public).__module__
    while name not in FILES and "." in name:
        name = name.rpartition(".")[0]
    return name


# The package's own file loads its names on first use, so it imports nothing.
IMPORTS = {
    name: imports(path.read_text(encoding="utf-8"), name if path.stem == "__init__" else name.rpartition(".")[0])
    for name, path in FILES.items()
    if name not in ("jaxphylo", "jaxphylo.__main__")
}


def rank(module):
    return LAYERS.index(module.split(".")[1])


def test_imports_are_found_however_they_are_written():
    source = """
import jaxphylo as jp
from jaxphylo.models import kernels, rates
from . import space
from ..data.tree import Tree

def later():
    import matplotlib.pyplot
    import_module("jaxphylo.cli.commands")
    return jp.fit
"""
    inner = ["models.kernels", "models.rates", "inference.space", "data.tree", "cli.commands", "results.fits"]
    assert imports(source, "jaxphylo.inference") == {"jaxphylo", "matplotlib", *(f"jaxphylo.{name}" for name in inner)}


def test_no_layer_imports_a_later_one():
    pairs = [(user, used) for user in IMPORTS for used in IMPORTS[user] if used in IMPORTS]
    assert [(user, used) for user, used in pairs if rank(used) > rank(user)] == []


def test_no_import_circle():
    try:
        TopologicalSorter(IMPORTS).prepare()
    except CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))


def test_the_engine_needs_no_tables_plots_or_tree_toolkits():
    used = {name for user in IMPORTS if user.startswith("jaxphylo.engine") for name in IMPORTS[user]}
    assert "jax" in used and used.isdisjoint({"pandas", "matplotlib", "dendropy", "ete3"})


def test_every_public_name_loads():
    assert all(callable(getattr(jaxphylo, name)) for name in jaxphylo.__all__)
