"""What each command does."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

import jaxphylo as jp
from jaxphylo.cli import arguments, histories, inputs, outputs
from jaxphylo.cli.cache import keep_compiled_programs
from jaxphylo.cli.outputs import Printout, printing
from jaxphylo.data.files import JOURNAL, own_format
from jaxphylo.errors import InputError, listing
from jaxphylo.report.summary import as_data, census, comparison_text
from jaxphylo.text import table_text

_OF_ONE_FIT = ("plot", "report", "ancestral", "maps", "intervals", "posterior", "draws", "adequacy", "adequacy_plot")


def _flags(given: Any, *names: str) -> str:
    """Those of these options that were given."""
    return ", ".join(f"--{name.replace('_', '-')}" for name in names if getattr(given, name))


def run(command: str, given: Any) -> None:
    # Output redirected on Windows cannot hold every character, which must not cost a finished fit.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    keep_compiled_programs()
    {"fit": fit, "test": test, "simulate": simulate, "show": show}[command](given)


@contextmanager
def _many_options(given: Any) -> Iterator[dict[str, Any]]:
    if not given.scheduler:
        yield {"checkpoint": given.checkpoint}
        return
    try:
        from distributed import Client  # optional

        client = Client(given.scheduler, timeout=10)
    except ImportError:
        raise InputError("--scheduler needs Dask. Install jaxphylo's dask extra.") from None
    except (OSError, ValueError):
        raise InputError(f"No Dask scheduler answers at {given.scheduler}.") from None
    with client:
        yield {"checkpoint": given.checkpoint, "executor": client}


def _report(given: Any, result: Any, out: Printout) -> None:
    out.data, out.texts = as_data(result), [result]
    if getattr(given, "save", None):
        result.save(given.save)
    draws = None
    if given.posterior or given.draws or ((given.plot or given.report) and result.penalised):
        draws = jp.posterior(result, seed=given.seed)
        out.data, out.texts = as_data(result, draws), [draws]
        if given.draws:
            jp.write_table(draws.draws, given.draws)
    if given.intervals:
        out.data["intervals"] = table = result.intervals().join(result.standard_errors())
        out.texts.append(
            f"95% profile intervals of the {'penalised ' * result.penalised}likelihood:\n{table_text(table)}"
        )
    source = draws if draws and (given.posterior or given.draws) else result
    if given.adequacy or given.adequacy_plot:
        check = jp.adequacy(source, seed=given.seed)
        out.data["adequacy"] = check.table
        out.texts.append(check)
        if given.adequacy_plot:
            outputs.save_picture(check.plot, given.adequacy_plot)
    if given.report:
        outputs.save_report(source, given, adequacy="adequacy" in out.data)
    if given.plot:
        outputs.save_picture(lambda: result.plot(band=draws or given.intervals), given.plot)
    histories.write(given, draws if given.posterior else result, out)


def _many_data(many: Any) -> dict[str, Any]:
    return {"fits": many.table, "failed": len(many.failures), "intervals": many.intervals()}


def fit(given: Any) -> None:
    scripts = [part.rpartition(":")[0] for part in (given.model or "").split(",")]
    outputs.check(given, [given.tree, *given.traits, *scripts])
    if given.all_trees and (flags := _flags(given, "save", "bootstrap", *_OF_ONE_FIT)):
        raise InputError(f"--all-trees gives a table of fits. For {flags}, choose one tree with --tree-index.")
    if not (given.all_trees or given.bootstrap) and any([given.table, given.checkpoint, given.scheduler]):
        raise InputError("--table, --checkpoint and --scheduler need --bootstrap or --all-trees.")
    trees = inputs.trees(given)
    model = arguments.model(given, trees[0], inputs.columns(given, trees[0]), bool(given.continuous))
    histories.check(given, model)
    options = {
        "prior": arguments.prior(given.prior),
        "seed": given.seed,
        "starts": given.starts,
        "start": arguments.assignments(given.start) or None,
        "fixed": arguments.assignments(given.fix),
        "tied": arguments.assignments(given.tie, str.strip),
        "bounds": arguments.assignments(
            given.bound, lambda pair: [arguments.number(end) if end else None for end in pair.split(",")]
        ),
        "optimizer": given.optimizer,
    }
    with _many_options(given) as running, printing(given) as out:
        if given.all_trees:
            many: Any = jp.fit_trees(model, trees, **running, **options)
            medians = {"loglik": many.table["loglik"].median(), "params": many.params.median().to_dict()}
            about = {
                "converged": bool(many.table["converged"].eq(True).all()),
                "notes": many.notes,
                "data": census(model),
            }
            out.data = medians | about | _many_data(many) | {"spread": many.spread()}
            out.texts = [many]
        else:
            result = jp.fit(model, **options)
            _report(given, result, out)
            if given.bootstrap:
                many = jp.bootstrap(result, given.bootstrap, seed=given.seed, **running)
                out.data["bootstrap"] = _many_data(many)
                out.texts.append(f"Bootstrap: {many}")
        if given.table:
            jp.write_table(many.table, given.table)


def _check_folder(folder: str) -> None:
    try:
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror or error}.") from None
    for path in [Path(folder, "sigmoid.json"), *Path(folder).expanduser().glob("*.json")]:
        outputs.check(SimpleNamespace(save=path), [])


def test(given: Any) -> None:
    outputs.check(given, [given.tree, *given.traits])
    if not given.discrete or bool(given.continuous) == bool(given.second):
        raise InputError("Give --discrete, and either --continuous or --second.")
    if given.all_trees and any([given.reverse, given.folder, given.plot, given.report]):
        raise InputError("--all-trees gives a table of p-values. Use --tree-index to compare, save or plot fits.")
    if given.table and not given.all_trees:
        raise InputError("--table needs --all-trees.")
    trees = inputs.trees(given)
    keywords = inputs.columns(given, trees[0]) | arguments.settings(given)
    if given.second:
        unused = ["reverse"] if given.all_trees else ["reverse", "checkpoint", "scheduler"]
        arguments.require_applicable(jp.Pagel, [*keywords, *(name for name in unused if getattr(given, name))])
    if given.folder:
        _check_folder(given.folder)
    result: Any
    text: Any
    with _many_options(given) as running, printing(given) as out:
        running |= {"replicates": given.replicates, "seed": given.seed}
        if given.all_trees:
            text = result = jp.association_on_trees(trees, **running, **keywords)
        elif given.second:
            text = result = jp.pagel_test(trees[0], seed=given.seed, **keywords)
        else:
            early = None if given.as_json else lambda table: click.echo(f"{table}\n")
            result = jp.correlation_test(trees[0], reverse=given.reverse, on_table=early, **running, **keywords)
            text = result.verdict()
        out.data, out.texts = result.as_data(), [text]
        if given.table:
            jp.write_table(result.table, given.table)
        if given.folder:
            result.save(given.folder)
        if given.plot:
            outputs.save_picture(result.plot, given.plot)
        if given.report:
            outputs.save_report(result, given)


def simulate(given: Any) -> None:
    if sum(source is not None for source in (given.saved, given.tree, given.tips)) != 1:
        raise InputError("Give one of --fit, --tree and --tips.")
    if given.height is not None and given.tips is None:
        raise InputError("--height needs --tips.")
    params = arguments.assignments(given.param)
    if given.saved:
        saved = jp.load_fit(
            given.saved,
            functions=[arguments.rate(part) for part in (given.model or "").split(",") if ":" in part],
        )
        model, params = saved.model, saved.params | params
    else:
        tree = (
            inputs.trees(given)[0] if given.tree else jp.simulate_tree(given.tips, height=given.height, seed=given.seed)
        )
        model = arguments.model(given, tree, {}, "sig2" in params)
    simulation = jp.simulate(
        model,
        params,
        replicates=given.replicates,
        seed=given.seed,
        root_state=given.root_state,
        root_value=given.root_value,
    )
    numbers = (
        [""]
        if given.replicates == 1
        else [f"-{number:0{len(str(given.replicates))}}" for number in range(1, given.replicates + 1)]
    )
    paths = [Path(given.folder, name) for name in ["tree.nwk", *(f"traits{number}.csv" for number in numbers)]]
    if existing := [path for path in paths if path.exists()]:
        raise InputError(f"{existing[0]} exists. Choose a new folder.")
    Path(given.folder).mkdir(parents=True, exist_ok=True)
    jp.write_tree(model.tree, paths[0])
    for replicate, path in enumerate(paths[1:]):
        jp.write_table(simulation[replicate], path)
    click.echo(f"Wrote {listing(paths, 3)}, with the columns {listing(simulation.traits)}.", err=True)


def show(given: Any) -> None:
    outputs.check(given, given.saved)
    is_journal = own_format(given.saved[0]) == JOURNAL
    if (is_journal or len(given.saved) > 1) and (flags := _flags(given, *_OF_ONE_FIT)):
        raise InputError(f"For {flags}, give one saved fit.")
    with printing(given) as out:
        if is_journal and len(given.saved) == 1:
            table = jp.read_journal(given.saved[0])
            out.data, out.texts = {"jobs": table}, [table_text(table)]
            return
        fits = [jp.load_fit(path, functions=map(arguments.rate, given.function)) for path in given.saved]
        if len(fits) == 1:
            histories.check(given, fits[0].model)
            _report(given, fits[0], out)
        else:
            table = jp.compare(**dict(zip(given.saved, fits, strict=False)))
            out.data, out.texts = {"models": table}, [comparison_text(table)]
