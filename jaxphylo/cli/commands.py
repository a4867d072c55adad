"""What each command does."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import jax
import numpy as np
import pandas as pd
import platformdirs

import jaxphylo as jp
from jaxphylo.cli import arguments, inputs
from jaxphylo.data.files import replacing
from jaxphylo.errors import InputError, listing
from jaxphylo.report.summary import as_data

_PICTURES, _NEXUS = (
    (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff", ".eps"),
    (".nex", ".nexus", ".tre"),
)


def run(command: str, given: Any) -> None:
    # Output redirected on Windows cannot hold every character, which must not cost a finished fit.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    _keep_compiled_programs()
    {"fit": fit, "test": test, "simulate": simulate, "show": show}[command](given)


def _keep_compiled_programs() -> None:
    """The cache holds executable code, so only its owner may write to it. Without one, runs just compile."""
    folder = Path(os.environ.get("JAXPHYLO_CACHE") or platformdirs.user_cache_dir("jaxphylo")) / "compiled"
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        jax.config.update("jax_compilation_cache_max_size", 2**30)


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN; both become null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("index")
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _print(given: Any, data: dict[str, Any], text: object) -> None:
    click.echo(json.dumps(_plain(data), allow_nan=False) if given.as_json else str(text))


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


def _check_report_formats(given: Any) -> None:
    for path, suffixes in ((given.plot, _PICTURES), (given.ancestral, (".csv", *_NEXUS, *_PICTURES))):
        if path and Path(path).suffix.lower() not in suffixes:
            raise InputError(f"{path} must end in one of {listing(suffixes, 20)}.")


def _save_picture(draw: Any, path: str) -> None:
    import matplotlib  # slow to import, and needed only here

    matplotlib.use("agg")
    with replacing(path) as scratch:
        draw().figure.savefig(scratch, dpi=200)


def _report(given: Any, result: Any) -> tuple[dict[str, Any], str]:
    data, text = as_data(result), str(result)
    if given.intervals:
        data["intervals"] = table = result.intervals().join(result.standard_errors())
        text += f"\n\n95% profile-likelihood intervals:\n{table.to_string(float_format='{:.5g}'.format, na_rep='-')}"
    if given.plot:
        _save_picture(lambda: result.plot(band=given.intervals), given.plot)
    if given.ancestral:
        suffix = Path(given.ancestral).suffix.lower()
        if suffix in _PICTURES:
            _save_picture(lambda: jp.plot_ancestral(result), given.ancestral)
        elif suffix in _NEXUS:
            jp.write_nexus(result.model.tree, jp.ancestral_states(result), given.ancestral)
        else:
            jp.write_table(jp.ancestral_states(result), given.ancestral)
    return data, text


def _many_data(given: Any, many: Any) -> dict[str, Any]:
    if given.table:
        jp.write_table(many.table, given.table)
    return {"fits": many.table, "failed": len(many.failures), "intervals": many.intervals()}


def fit(given: Any) -> None:
    single = [given.save, given.plot, given.ancestral]
    scripts = [part.rpartition(":")[0] for part in (given.model or "").split(",")]
    arguments.check_outputs([given.tree, *given.traits, *scripts], [*single, given.table, given.checkpoint])
    _check_report_formats(given)
    if given.all_trees and any([*single, given.intervals, given.bootstrap]):
        raise InputError("--all-trees gives a table of fits. Use --tree-index to save, plot or bootstrap one.")
    if not (given.all_trees or given.bootstrap) and any([given.table, given.checkpoint, given.scheduler]):
        raise InputError("--table, --checkpoint and --scheduler need --bootstrap or --all-trees.")
    trees = inputs.trees(given)
    model = arguments.model(given, trees[0], inputs.columns(given, trees[0]), bool(given.continuous))
    options = {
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
    with _many_options(given) as running:
        if given.all_trees:
            many = jp.fit_trees(model, trees, **running, **options)
            medians = {"loglik": many.table["loglik"].median(), "params": many.params.median().to_dict()}
            converged = bool(many.table["converged"].eq(True).all())
            _print(given, medians | {"converged": converged} | _many_data(given, many), many)
            return
        result = jp.fit(model, **options)
        if given.save:
            result.save(given.save)
        data, text = _report(given, result)
        if given.bootstrap:
            many = jp.bootstrap(result, given.bootstrap, seed=given.seed, **running)
            data["bootstrap"], text = _many_data(given, many), f"{text}\n\nBootstrap: {many}"
    _print(given, data, text)


def test(given: Any) -> None:
    arguments.check_outputs([given.tree, *given.traits], [given.checkpoint])
    if not given.discrete or bool(given.continuous) == bool(given.second):
        raise InputError("Give --discrete, and either --continuous or --second.")
    (tree,) = inputs.trees(given)
    keywords = inputs.columns(given, tree) | arguments.settings(given)
    if given.second:
        arguments.require_applicable(
            jp.Pagel,
            [*keywords, *(name for name in ("reverse", "checkpoint", "scheduler") if getattr(given, name))],
        )
        result = jp.pagel_test(tree, seed=given.seed, **keywords)
        data = {"p_value": result.p_value}
    else:
        with _many_options(given) as running:
            result = jp.correlation_test(
                tree,
                replicates=given.replicates,
                seed=given.seed,
                reverse=given.reverse,
                **running,
                **keywords,
            )
        sigmoid = {
            name: getattr(result.sigmoid, name) for name in ("statistic", "p_value", "monte_carlo_error", "failures")
        }
        sigmoid["replicates"] = len(result.sigmoid.null_statistics)
        data = {"loglinear": result.loglinear._asdict(), "sigmoid": sigmoid, "conclusion": result.conclusion}
    _print(
        given,
        data | {"models": result.table, "fits": {name: as_data(one) for name, one in result.fits.items()}},
        result,
    )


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
    arguments.check_outputs(given.saved, [given.plot, given.ancestral])
    _check_report_formats(given)
    fits = [jp.load_fit(path, functions=map(arguments.rate, given.function)) for path in given.saved]
    if len(fits) == 1:
        _print(given, *_report(given, fits[0]))
    elif given.plot or given.ancestral or given.intervals:
        raise InputError("--plot, --ancestral and --intervals take one fit.")
    else:
        table = jp.compare(**dict(zip(given.saved, fits, strict=False)))
        _print(given, {"models": table}, table.to_string(float_format="{:.3f}".format, na_rep=""))
