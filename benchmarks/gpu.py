"""Time the likelihoods on a GPU, and check their values and gradients against the CPU's. Needs no R or network."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import click
import jax
import jax.numpy as jnp
import numpy as np

import jaxphylo as jp
from benchmarks.experiments import QUADRATIC, SIGMOID, case
from benchmarks.timing import Table, first_and_median, megabytes, require_agreement, times
from jaxphylo.engine.runtime import find_device, program

_TOGETHER = 1000  # parameter sets in flight at once, which bounds the memory of a larger batch
_CHECKED = 5  # parameter sets of a batch that the CPU repeats
_TOLERANCE = 1e-5  # on the log-likelihood, and on its derivatives by the parameters' logs relative to the largest
_BUDGET = 0.3  # seconds of calls per figure


class Work(NamedTuple):
    section: str
    levs: int | None = None
    sets: int = 1
    gradient: bool = True

    def __str__(self):
        names = {"following": "sigmoid, following grid", "quadratic": "quadratic, 1,000 tips"}
        return names.get(self.section) or f"sigmoid, binned, `levs` {self.levs:,}"


FULL = [
    *(Work("following", None, sets, gradient) for sets in (1, 100, 10_000) for gradient in (False, True)),
    *(Work("quadratic", None, sets, gradient) for sets in (1, 100) for gradient in (False, True)),
    Work("levs", 1000, gradient=False),
    *(Work("levs", levs) for levs in (1000, 4000, 10_000)),
]
SMALL = [Work("following", sets=3), Work("quadratic", gradient=False), Work("levs", 300, gradient=False)]


@cache
def model_and_theta(section, levs, device):
    if section == "quadratic":
        tree, traits = case("blog-quadratic")
        model = jp.OrderedMk(tree, traits["count"], device=device)
        return model, model.vector(QUADRATIC)
    tree, traits = case("blog-sigmoid")
    grid = {"levs": levs, "scheme": "binned"} if levs else {}
    model = jp.ContinuousMk(tree, traits["x"], traits["y"], device=device, **grid)
    return model, model.vector(SIGMOID)


def _evaluate(gradient, kernel, thetas):
    """Per parameter set: the log-likelihood, then any derivatives."""

    def one(theta):
        return jnp.append(*jax.value_and_grad(kernel.loglik)(theta)) if gradient else kernel.loglik(theta)[None]

    if len(thetas) == 1:
        return one(thetas[0])[None]
    return jax.lax.map(one, thetas, batch_size=min(len(thetas), _TOGETHER))


def compiled(work, device):
    """The program, with the compiler options that a fit uses, and its kernel."""
    model, theta = model_and_theta(work.section, work.levs, device)
    run = program(partial(_evaluate, work.gradient)).prepare(model.kernel, np.tile(theta, (work.sets, 1)))
    return run, model.kernel


def disagreement(found, expected, thetas):
    slopes, gaps = np.abs(expected[:, 1:] * thetas[:, : expected.shape[1] - 1]), np.abs(found - expected)
    relative = gaps[:, 1:] * np.abs(thetas[:, : slopes.shape[1]]) / slopes.max(initial=1.0)
    return np.append(gaps[:, 0], relative).max()


def measure(work, on_device, on_cpu):
    """One row. The times include sending the parameters and fetching the results."""
    theta = model_and_theta(work.section, work.levs, "cpu")[1]
    thetas = theta * np.linspace(1, 1.1, work.sets)[:, None]
    (run, kernel), (reference, cpu_kernel) = on_device, on_cpu
    found, seconds = first_and_median(lambda scale: np.asarray(run(kernel, thetas * scale)), _BUDGET)
    first, cpu_seconds = first_and_median(lambda scale: reference(cpu_kernel, thetas[:1] * scale), _BUDGET)
    checked = np.unique(np.linspace(0, work.sets - 1, _CHECKED).astype(int))
    expected = np.vstack([first, *(reference(cpu_kernel, thetas[[index]]) for index in checked[1:])])
    return {
        "ms": 1e3 * seconds,
        "ms per set": 1e3 * seconds / work.sets,
        "MB": megabytes(run),
        "CPU, ms per set": 1e3 * cpu_seconds,
        "Speed-up": times(cpu_seconds * work.sets / seconds),
        "Disagreement": disagreement(found[checked], expected, thetas[checked]) if np.isfinite(found).all() else np.nan,
    }


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(["following", "quadratic", "levs"]))
@click.option("--small", is_flag=True, help="Try a few small cases, making a GPU's choices on the CPU.")
def main(sections, small):
    jax.config.update("jax_enable_x64", True)
    device = "cpu-as-gpu" if small else "gpu"
    try:
        name = find_device(device)[0].device_kind
    except jp.InputError as error:
        raise click.ClickException(f"{error} --small needs none.") from None
    works = [work for work in (SMALL if small else FULL) if not sections or work.section in sections]
    wanted = dict.fromkeys(pair for work in works for pair in ((work, device), (work._replace(sets=1), "cpu")))
    # Compiling takes longer than all the runs, so it is done in parallel, and finished before any clock starts.
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        programs = {pair: pool.submit(compiled, *pair) for pair in reversed(wanted)}
    columns = "Model", "Sets", "Gradient", "ms", "ms per set", "MB", "CPU, ms per set", "Speed-up", "Disagreement"
    table = Table(f"On {name}, in float64, with JAX {jax.__version__}", *columns)
    for work in works:
        with table.row(str(work)) as cells:
            cells |= {"Sets": work.sets, "Gradient": "yes" if work.gradient else "no"}
            cells |= measure(work, programs[work, device].result(), programs[work._replace(sets=1), "cpu"].result())
            require_agreement(cells["Disagreement"], _TOLERANCE, "the CPU")
    sys.exit(table.failures > 0)


if __name__ == "__main__":
    main()
