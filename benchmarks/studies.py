"""Simulation studies. Each keeps a journal in benchmarks/out, so it can be stopped and resumed."""

import click
import numpy as np
import pandas as pd
from jaxphylo.inference.correlation import chi_square_test, hidden_rates_suffice

import jaxphylo as jp
from benchmarks.experiments import OUT, QUADRATIC, SIGMOID, quadratic_data, sigmoid_data
from jaxphylo.inference.batch import Runner
from jaxphylo.inference.resampling import TEST_STARTS, likelihood_ratio, replicate_data
from tests import cases

MAIN_MODELS = {"sigmoid": "mle", "polynomial": "flat"}
UNSEEN = {"sigmoid": 2000, "quadratic": 2040}  # the search was tuned on datasets with lower seeds
QUIET = {"progress": False, "check_grid": False}
CONSTANT = {"sig2": 0.1, "q_f": 0.035, "q_b": 0.045}
HIDDEN = {"q_A": 0.005, "q_B": 0.15, "q_class_A_B": 0.01, "q_class_B_A": 0.01}


def experiment(kind, seed):
    if kind == "reference":  # the tests' sigmoid and polynomial cases in turn, with default settings
        records = [item for item in cases.records("evaluations") if item[1]["model"] in MAIN_MODELS]
        chosen = list({(name, record["model"]): (name, record) for name, record in records}.values())
        name, record = chosen[seed % len(chosen)]
        return cases.build(name, record | {"levs": None, "root": MAIN_MODELS[record["model"]]})
    if kind == "quadratic":
        tree, traits = quadratic_data(seed)
        return jp.OrderedMk(tree, traits["x"], states=range(11)), QUADRATIC
    tree, traits = sigmoid_data(seed)
    return jp.ContinuousMk(tree, traits["x"], traits["y"]), SIGMOID


def recovery(kind, seed):
    """The gain over the generating parameters, and the fitted over the true rate where the data are."""
    model, truth = experiment(kind, seed)
    fit = jp.fit(model, **QUIET)
    at = [0.5, 5.5, 9.5] if kind == "quadratic" else [-2, 0, 2]
    ratios = (fit.rates(at) / model.rates(truth, at)).unstack()
    return {"gain": fit.loglik - float(fit.model.loglik(truth)), "converged": fit.converged} | {
        f"{curve} at {y}": ratio for (curve, y), ratio in ratios.items()
    }


def starts(kind, seed):
    """Whether the default fit is within 0.05 of the best of 100 starts with another seed."""
    model, _ = experiment(kind, UNSEEN.get(kind, 2000) + seed)
    shortfall = jp.fit(model, seed=seed + 1000, starts=100, **QUIET).loglik - jp.fit(model, seed=seed, **QUIET).loglik
    return {"shortfall": shortfall, "within 0.05": shortfall < 0.05}


def coverage(kind, seed):
    """Whether each 95% profile interval holds the generating value."""
    if kind == "quadratic":
        tree, traits = quadratic_data(seed, 300)
        model, truth = jp.OrderedMk(tree, traits["x"], states=range(11)), QUADRATIC
    else:
        tree, traits = sigmoid_data(seed, 130)
        model, truth = jp.ContinuousMk(tree, traits["x"], traits["y"], levs=40), SIGMOID
    table = jp.fit(model, starts=16, **QUIET).intervals()
    return {name: bool(row.lower <= truth[name] <= row.upper) for name, row in table.iterrows()}


def tests(kind, seed):
    """The statistics of one dataset and, for the pooled null distribution, of one bootstrap replicate."""
    tree, traits = sigmoid_data(seed, 130)
    if kind != "dependent":
        traits = jp.simulate(jp.ContinuousMk(tree, rate="constant"), CONSTANT, seed=seed).traits
    if kind == "hidden":
        traits["x"] = jp.simulate(jp.Mk(tree, classes=2), HIDDEN, seed=seed + 10_000).traits["x"]
    x, y = traits["x"], traits["y"]
    models = {rate: jp.ContinuousMk(tree, x, y, rate=rate, levs=32) for rate in ("constant", "loglinear", "sigmoid")}
    null, loglinear = (jp.fit(models[rate], **QUIET) for rate in ("constant", "loglinear"))
    pair = [(models[rate], null.constraints) for rate in ("constant", "sigmoid")]
    record = {
        "loglinear p": chi_square_test(null, loglinear).p_value,
        "observed": likelihood_ratio(pair, null.model.inputs(), TEST_STARTS, seed),
    }
    if kind == "null":
        replicate = replicate_data(null.model, null.params, seed + 20_000, keep_continuous=True)
        return record | {"replicate": likelihood_ratio(pair, replicate, TEST_STARTS, seed + 1)}
    hidden = jp.fit(models["constant"].replace(classes=2), **QUIET)
    sigmoid_aic = null.aic - record["observed"] + 2 * (len(models["sigmoid"].names) - null.n_params)
    independent, dependent = (
        jp.fit(jp.Pagel(tree, x, y > y.median(), dependent=which), starts=8, **QUIET) for which in ("neither", "both")
    )
    return record | {
        "beats hidden": not hidden_rates_suffice(hidden.aic, loglinear.aic, sigmoid_aic),
        "Pagel p": chi_square_test(independent, dependent).p_value,
    }


def run(study, kind, datasets):
    runner = Runner(checkpoint=OUT / f"{study.__name__}-{kind}.jsonl")
    table = pd.DataFrame(runner.run(lambda seed: study(kind, seed), range(datasets), [study.__name__, kind]))
    failed = table.pop("error").dropna() if "error" in table else pd.Series()
    click.echo(f"\n{study.__name__}, {kind}: {datasets} datasets, {len(failed)} failed {set(failed) or ''}")
    return table.drop(failed.index).astype(float)


def report_tests(datasets):
    null = run(tests, "null", datasets)
    for kind in ("null", "hidden", "dependent"):
        table = null if kind == "null" else run(tests, kind, min(datasets, 30))
        exceeding = (null["replicate"].to_numpy() >= table["observed"].to_numpy()[:, None]).sum(1)
        rejects = table.assign(**{"sigmoid p": (1 + exceeding) / (1 + len(null))}).filter(like=" p") <= 0.05
        if "beats hidden" in table:
            rejects["concludes association"] = rejects[["loglinear p", "sigmoid p"]].any(axis=1) & (
                table["beats hidden"] > 0
            )
        click.echo(f"Share rejected at 5%, {kind} data:\n{rejects.mean().round(3).to_string()}")


@click.command(help=__doc__)
@click.argument("study", type=click.Choice(["recovery", "starts", "coverage", "tests"]))
@click.option("--datasets", type=int, help="[default: 200 for tests, else 50]")
@click.option(
    "--model",
    "kinds",
    multiple=True,
    type=click.Choice(["quadratic", "sigmoid", "reference"]),
    default=["quadratic", "sigmoid"],
)
def main(study, datasets, kinds):
    OUT.mkdir(exist_ok=True)
    if study == "tests":
        report_tests(datasets or 200)
        return
    for kind in kinds:
        table = run({"recovery": recovery, "starts": starts, "coverage": coverage}[study], kind, datasets or 50)
        summary = table.quantile(np.linspace(0, 1, 5)).T.assign(mean=table.mean())
        click.echo(summary.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
