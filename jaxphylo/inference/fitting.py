"""A fit of any model, from its problem to its estimate."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxphylo import __version__
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.inference.anchoring import anchored
from jaxphylo.inference.diagnostics import diagnose, prior_shares
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.penalty import chosen_priors
from jaxphylo.inference.problem import Problem
from jaxphylo.inference.search import Search, climber
from jaxphylo.inference.space import Constraints
from jaxphylo.inference.threads import in_threads
from jaxphylo.models import kernels
from jaxphylo.models.base import Model

_ERROR_PER_CHANGE = 4 / 3  # refining cuts a grid's error about fourfold, so the change is three quarters of it


def pose(model: Model, prior: Any = "auto", fixed: Any = None, tied: Any = None, bounds: Any = None) -> Problem:
    if not isinstance(model, Model):
        raise InputError(f"fit needs a model such as ContinuousMk(tree, ...), not {type(model).__name__}.")
    constraints = Constraints.checked(model, fixed, tied, bounds)
    return anchored(Problem(model, constraints, chosen_priors(model, constraints, prior)))


@dataclass(frozen=True)
class Options:
    """How to search; see `fit`."""

    seed: int = 0
    starts: int | None = None
    start: Any = None
    optimizer: Any = "lbfgsb"
    check_grid: bool = True
    progress: bool = False

    def own_starts(self, model: Model) -> list[Mapping[str, float]]:
        """The starts that the user gave, after a check of all the options."""
        given = [] if self.start is None else [self.start] if isinstance(self.start, Mapping) else list(self.start)
        for point in given:
            model.check(point, complete=False)
        require_count("seed", self.seed, 0)
        if self.starts is not None:
            require_count("starts", self.starts, 0 if given else 1)
        return given


@cache
def _versions() -> dict[str, str]:
    return {"jaxphylo": __version__, **{name: version(name) for name in ("jax", "numpy", "scipy")}}


@in_float64
def solve(problem: Problem, options: Options) -> Estimate:
    given = options.own_starts(problem.model)
    with tqdm(desc="Fitting", unit=" starts", delay=2, leave=False, disable=None if options.progress else True) as bar:
        search = Search(climber(options.optimizer), lambda done: bar.update(done - bar.n))

        def compile_ahead() -> Model | None:
            """Compilation uses one core, so the last steps' programs compile while the survey's does."""
            theta = problem.space.theta(problem.space.middle())
            if problem.survey is not problem:
                problem.program.prepare(problem.kernel, theta)
            if finer := problem.model.finer() if options.check_grid else None:
                kernels.value.prepare(finer.kernel, theta)
            return finer

        tasks = [compile_ahead, lambda: search.run(problem, options.starts, given, options.seed)]
        finer, found = in_threads(lambda task: task(), tasks)
        if not np.isfinite(found.best.height):
            raise InputError(f"The likelihood is 0 at every start. {problem.model.why_impossible()}")
        bar.set_description("Checking the peak")
        best, converged = search.settle(problem, found.best)
        grid_error = None
        while finer:
            change = float(kernels.value(finer.kernel, best.theta)) - problem.loglik(best.theta)
            grid_error = _ERROR_PER_CHANGE * abs(change)
            if grid_error <= finer.tolerance or not finer.refines or not (next_finer := finer.finer()):
                break
            bar.set_description("Refining the grid")
            problem, finer = problem.on(finer), next_finer
            best, converged = search.settle(problem, search.polish(problem, [best.theta])[0])
    model, (theta, at_bounds, unidentified, notes) = problem.model, diagnose(problem, best.theta)
    if grid_error is not None and not grid_error <= model.tolerance:
        advice = "" if model.refines else " Raise levs to reduce it."
        notes.append(f"The grid leaves an error of about {grid_error:.2g} in the log-likelihood.{advice}")
    return Estimate(
        model=model,
        params=dict(zip(model.names, theta.tolist(), strict=True)),
        loglik=problem.loglik(theta),
        converged=converged,
        constraints=problem.constraints,
        priors=dict(problem.priors),
        prior_share=prior_shares(problem, theta),
        starts=found.starts,
        starts_at_best=found.starts_at_best,
        evaluations=search.evaluations,
        at_bounds=at_bounds,
        unidentified=unidentified,
        other_peaks=[(float(peak.height), peak.theta.tolist()) for peak in found.others],
        grid_error=grid_error,
        notes=notes,
        settings={
            "seed": int(options.seed),
            "starts": options.starts and int(options.starts),
            "start": [{name: float(value) for name, value in point.items()} for point in given],
            "optimizer": options.optimizer if isinstance(options.optimizer, str) else "optax",
        },
        versions=dict(_versions()),
    )
