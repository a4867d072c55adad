"""Maximum-likelihood fits of any model."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxphylo import __version__
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.inference.diagnostics import diagnose
from jaxphylo.inference.optimizers import climber, in_threads
from jaxphylo.inference.result import Fit
from jaxphylo.inference.search import Search
from jaxphylo.inference.space import Constraints
from jaxphylo.models import kernels
from jaxphylo.models.base import Model

_MOST_REFINED_LEVS = 2048


@in_float64
def fit(
    model: Model,
    *,
    seed: int = 0,
    starts: int | None = None,
    start: Mapping[str, float] | Sequence[Mapping[str, float]] | None = None,
    fixed: Mapping[str, float] | None = None,
    tied: Mapping[str, str] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    optimizer: Any = "lbfgsb",
    check_grid: bool = True,
    progress: bool = True,
) -> Fit:
    """Search for the highest peak of the likelihood.

    `starts` counts the automatic starts, and `start` adds your own (whole or in part; with `starts=0`
    they are the only ones). `tied` maps a parameter to the one whose value it takes. `optimizer` is
    "lbfgsb", "lbfgs", "adam" or an optax optimiser. `check_grid` measures the grid's error at the peak
    and, under `levs="auto"`, refines the grid until the error is small.
    """
    if not isinstance(model, Model):
        raise InputError(f"fit needs a model such as ContinuousMk(tree, ...), not {type(model).__name__}.")
    constraints = Constraints.checked(model, fixed, tied, bounds)
    given = [] if start is None else [start] if isinstance(start, Mapping) else list(start)
    for point in given:
        model.check(point, complete=False)
    seed = require_count("seed", seed, 0)
    with tqdm(desc="Fitting", unit=" starts", delay=2, leave=False, disable=None if progress else True) as bar:

        def report(done: int, wanted: int) -> None:
            bar.total = wanted
            bar.update(done - bar.n)

        search = Search(model, constraints, climber(optimizer), report)
        count = starts if starts is None else require_count("starts", starts, 0 if given else 1)

        def compile_ahead() -> None:
            """Compilation uses one core, so the last steps' programs compile while the survey's does."""
            theta = search.space.theta(search.space.middle())
            kernels.value_and_gradient.prepare(model.kernel, theta)
            if check_grid and (finer := model.finer()):
                kernels.value.prepare(finer.kernel, theta)

        _, found = in_threads(lambda task: task(), [compile_ahead, lambda: search.run(count, given, seed)])
        if not np.isfinite(found.best.loglik):
            raise InputError(
                "The likelihood is 0 at every start. Check that the allowed changes, fixed values and root "
                "can produce the observed states."
            )
        bar.set_description("Checking the peak")
        best, converged = search.settle(model.kernel, found.best)
        grid_error = None
        while check_grid and (finer := model.finer()):
            # The error falls fourfold with each halving of the bins, so the change is three quarters of it.
            grid_error = 4 / 3 * abs(float(kernels.value(finer.kernel, best.theta)) - best.loglik)
            if grid_error <= model.tolerance or _levs_given(search.model) or (finer.levs or 0) > _MOST_REFINED_LEVS:
                break
            bar.set_description(f"Refining the grid to {finer.levs} bins")
            model = finer
            best, converged = search.settle(model.kernel, search.polish(model.kernel, [best.theta], near=True)[0])
    best, at_bounds, unidentified, notes = diagnose(model, search.space, search.survey[0], best, grid_error)
    return Fit(
        model=model,
        params=dict(zip(model.names, best.theta.tolist(), strict=True)),
        loglik=float(best.loglik),
        converged=converged,
        constraints=constraints,
        starts=found.starts,
        starts_at_best=found.starts_at_best,
        evaluations=search.evaluations,
        at_bounds=at_bounds,
        unidentified=unidentified,
        other_peaks=[(float(peak.loglik), peak.theta.tolist()) for peak in found.others],
        grid_error=grid_error,
        notes=notes,
        settings={
            "seed": seed,
            "starts": starts,
            "start": [{k: float(v) for k, v in point.items()} for point in given],
            "optimizer": optimizer if isinstance(optimizer, str) else "optax",
        },
        versions={"jaxphylo": __version__, **{name: version(name) for name in ("jax", "numpy", "scipy")}},
    )


def _levs_given(model: Model) -> bool:
    return model.arguments.get("levs") != "auto"
