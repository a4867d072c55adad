"""Simulation studies. Each keeps a journal in benchmarks/out, so it can be stopped and resumed."""

from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np
import pandas as pd

import jaxphylo as jp
from benchmarks.experiments import OUT, QUADRATIC, TRUTHS, distance, quadratic_data, truth_data, truth_points
from benchmarks.scenarios import SCENARIOS, dataset
from jaxphylo.cli.cache import keep_compiled_programs
from jaxphylo.inference.batch import Runner
from jaxphylo.inference.flips import Flips
from jaxphylo.inference.sisters import sister_test
from jaxphylo.models import flippable
from jaxphylo.models.screen import SETS, Screen
from jaxphylo.results.correlation import REPLICATES
from jaxphylo.results.model_sets import LEVEL
from jaxphylo.results.pagel import pagel_verdict

UNSEEN = 5000  # priors and statistics were chosen on datasets with lower seeds


def estimates(truth, seed):
    """The default fit's distance from the truth, and the share of true rates within its 95% band."""
    generating, traits = truth_data(truth, seed)
    fit = jp.fit(jp.ContinuousMk(generating.tree, traits["x"], traits["y"]), progress=False)
    points, draws = truth_points(traits), jp.posterior(fit)
    true, band = generating.rates(TRUTHS[truth][1], points), draws.rates(points)
    inside = (band["lower"] <= true.to_numpy().T.ravel()) & (true.to_numpy().T.ravel() <= band["upper"])
    return {
        "error": distance(fit.rates(points), true, generating.tree),
        "coverage": inside.mean(),
        "reliable": draws.reliable,
        "agreeing starts": fit.starts_at_best / fit.starts,
    }


def quadratic(_, seed):
    """The fitted over the true rates, and the share of 95% profile intervals that hold the truth."""
    tree, traits = quadratic_data(seed, 300)
    fit, at = jp.fit(jp.OrderedMk(tree, traits["x"], states=range(11)), progress=False), [0.5, 5.5, 9.5]
    held = [row.lower <= QUADRATIC[name] <= row.upper for name, row in fit.intervals().iterrows()]
    ratios = (fit.rates(at) / fit.model.rates(QUADRATIC, at)).unstack()
    return {"coverage": np.mean(held)} | {f"{curve} at {y}": ratio for (curve, y), ratio in ratios.items()}


def _rejects(flips):
    """The verdict of the default flip test, without the batches that cannot change it."""
    statistics = []
    for batch in range(REPLICATES // SETS + 1):
        statistics = (statistics + flips(batch)["statistics"])[: REPLICATES + 1]
        if (np.array(statistics) >= statistics[0] - 1e-6).sum() > LEVEL * (REPLICATES + 1):
            return False
    return True


def tests(scenario, seed):
    """Whether the default test says "associated"."""
    tree, traits = dataset(scenario, seed)
    if "second" in traits:
        model = jp.Pagel(tree, traits["x"], traits["second"])
        sisters_reject = sister_test(tree, *model.traits).p_value <= LEVEL  # if not, the fits cannot matter
        return {"associated": sisters_reject and pagel_verdict(model, 0, False, ("neither", "both")).associated}
    if "other" in traits:
        model = jp.ContinuousMk(tree, traits["x"], traits[["y", "other"]])
        cause = flippable.predictors(model, None)[:1]
        return {"associated": _rejects(Flips(Screen(model), [flippable.residual(model, 1)], cause, 0))}
    model = jp.ContinuousMk(tree, traits["x"], traits["y"], rate="constant")
    # Without tip error, y's fitted rate cancels from the flips.
    theta = jp.fit(model, progress=False).theta if model.estimates_error else np.ones(len(model.names))
    return {"associated": _rejects(Flips(Screen(model), flippable.predictors(model, theta), [], 0))}


STUDIES = {
    "estimates": (estimates, TRUTHS, 8),
    "quadratic": (quadratic, ["11 states"], 30),
    "tests": (tests, SCENARIOS, 200),
}


@click.command(help=__doc__)
@click.argument("study", type=click.Choice(list(STUDIES)))
@click.argument("kinds", nargs=-1)
@click.option("--datasets", type=int, help="Of each kind.  [default: by study]")
@click.option("--first", default=UNSEEN, show_default=True, help="The first dataset's seed.")
@click.option("--threads", default=2, show_default=True)
def main(study, kinds, datasets, first, threads):
    OUT.mkdir(exist_ok=True)
    keep_compiled_programs()
    function, every, usual = STUDIES[study]
    for kind in kinds or every:
        with ThreadPoolExecutor(threads) as pool:
            runner = Runner(pool, OUT / f"{study}-{kind}-{first}.jsonl", progress=False)
            records = runner.run(
                lambda seed, kind=kind: {"found": {name: float(value) for name, value in function(kind, seed).items()}},
                range(first, first + (datasets or usual)),
                list,
            )
        table = pd.DataFrame([record["found"] for record in records if "found" in record])
        failures = {record["error"] for record in records if "error" in record}
        click.echo(f"\n{study}, {kind}: {len(table)} of {len(records)} datasets {failures or ''}")
        click.echo(table.agg(["mean", "median"]).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
