"""The commands and their help."""

import atexit
import gc
import shlex
import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

from jaxphylo import __version__
from jaxphylo.cli import input_options, options
from jaxphylo.errors import InputError
from jaxphylo.examples import LIOLAEMID

_OBJECTS_PER_COLLECTION = 200_000  # imports and traces make millions of objects that stay alive


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["jaxphylo", *args])  # for a report
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands)
@click.version_option(__version__)
def main() -> None:
    """Fit models of trait evolution on a phylogeny."""


def _run(command: str, given: dict[str, Any]) -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # or the last collection walks them all
    import_module("jaxphylo.cli.commands").run(command, SimpleNamespace(**given))


@main.command()
@input_options.data
@options.model
@options.settings
@click.option(
    "--prior",
    multiple=True,
    metavar="auto|none|NAME=PRIOR",
    help="none is maximum likelihood. A PRIOR is normal:MEAN,SD, lognormal:MEDIAN,SD or none.  [default: auto]",
)
@click.option("--fix", multiple=True, metavar="NAME=VALUE", help="Hold a parameter fixed.")
@click.option("--tie", multiple=True, metavar="NAME=OTHER", help="Give a parameter another's value.")
@click.option("--bound", multiple=True, metavar="NAME=LOW,HIGH", help="Bound a parameter.")
@click.option("--start", multiple=True, metavar="NAME=VALUE", help="Add a start with these values.")
@click.option("--starts", type=int, help="Automatic starts.  [default: by model]")
@click.option("--optimizer", type=click.Choice(["lbfgsb", "lbfgs", "adam"]), default="lbfgsb", show_default=True)
@options.seed
@click.option("--bootstrap", type=click.IntRange(1), metavar="N", help="Add intervals from N simulated datasets.")
@click.option("--all-trees", is_flag=True, help="Fit every tree of a sample.")
@click.option("--table", type=options.OUTPUT, help="Write the fits of --bootstrap or --all-trees as CSV.")
@options.many
@click.option("--save", type=options.OUTPUT, help="Save the fit as JSON.")
@options.reports
def fit(**given: Any) -> None:
    """Fit a model to a TREE file and one or more tables of TRAITS."""
    _run("fit", given)


@main.command()
@input_options.data
@options.settings
@click.option("--replicates", type=click.IntRange(1), default=499, show_default=True, help="Random flips.")
@options.classes
@click.option("--reverse", is_flag=True, help="Add the models in which the discrete trait drives the continuous one.")
@options.seed
@click.option("--all-trees", is_flag=True, help="Test on every tree of a sample.")
@click.option("--table", type=options.OUTPUT, help="Write the p-values of --all-trees as CSV.")
@options.many
@click.option("--save", "folder", type=click.Path(file_okay=False), help="Save each fit in this folder, as JSON.")
@options.plot
@options.report
@options.as_json
def test(**given: Any) -> None:
    """Test whether --continuous (or --second) affects --discrete."""
    _run("test", given)


@main.command()
@click.argument("folder", type=click.Path(file_okay=False))
@click.option("--fit", "saved", type=options.INPUT, help="Simulate from this saved fit.")
@click.option("--tree", type=options.INPUT, help="Simulate on this tree.")
@options.tree_index
@input_options.rooted
@click.option("--tips", type=int, help="Simulate a pure-birth tree with this many tips.")
@click.option("--height", type=float, help="Scale that tree to this height.")
@options.model
@options.motion
@options.states
@click.option("--param", "-p", multiple=True, metavar="NAME=VALUE", help="A parameter's value.")
@click.option("--root-state", metavar="STATE")
@click.option("--root-value", type=float)
@click.option("--replicates", type=click.IntRange(1), default=1, show_default=True)
@options.seed
def simulate(**given: Any) -> None:
    """Write a tree and simulated traits into FOLDER, ready for `fit`."""
    _run("simulate", given)


@main.command()
@click.argument("saved", type=options.INPUT, nargs=-1, required=True)
@click.option("--function", multiple=True, metavar="FILE.py:FUNCTION", help="A rate function that a fit uses.")
@options.seed
@options.reports
def show(**given: Any) -> None:
    """Print or plot a SAVED fit, compare several, or list the results in a journal."""
    _run("show", given)


@main.command()
@click.argument("folder", type=click.Path(file_okay=False))
def example(folder: str) -> None:
    """Copy the liolaemid lizards' tree and traits into FOLDER."""
    for source in LIOLAEMID.iterdir():
        target = Path(folder, source.name)
        if target.exists() and target.read_bytes() != source.read_bytes():
            raise InputError(f"{target} exists and is not the example's. Choose another folder.")
    shutil.copytree(LIOLAEMID, folder, dirs_exist_ok=True)
    click.echo(f"Wrote {Path(folder, 'tree.nwk')} and {Path(folder, 'traits.csv')}.", err=True)
