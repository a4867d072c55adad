"""Fits to simulated replicates, for intervals and tests."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.files import FilePath
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.histories.simulation import simulate
from jaxphylo.inference.batch import Runner, job_seed
from jaxphylo.inference.comparison import require_comparable
from jaxphylo.inference.encoding import encode
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.fitting import Options, solve
from jaxphylo.inference.journal import Record, identity
from jaxphylo.inference.many import ManyFits, record
from jaxphylo.inference.problem import Problem
from jaxphylo.inference.search import Search
from jaxphylo.models.base import Model

_TIE = 1e-6  # statistics closer than this are equal but for rounding


def _identity(fit: Estimate) -> list[Any]:
    """Estimates are rounded, since a rerun on another machine reproduces only their leading digits."""
    return [identity(fit.model), encode([vars(fit.constraints), fit.priors]), f"{fit.loglik:.4f}"]


def _simulated(model: Model, params: dict[str, float], seed: int) -> tuple[pd.Series | None, Any]:
    """The states' numbers and the continuous values of one replicate, by node name."""
    found = simulate(model, params, seed=seed, root_from_data=True)
    return None if found.states is None else pd.Series(found.states[0], model.tree.names), found.values(0)


def _refit(problem: Problem, params: dict[str, float], starts: int, seed: int) -> Record:
    model = problem.model
    replicate = model.with_data(model.data_like(*_simulated(model, params, seed)))
    return record(solve(problem.on(replicate), Options(seed, starts, params, check_grid=False)))


def bootstrap(
    fit: Estimate,
    replicates: int = 199,
    *,
    seed: int = 0,
    starts: int = 4,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
) -> ManyFits:
    """The parametric bootstrap: simulate from the fit, and refit under the same constraints and priors.

    Each replicate's root is drawn from its reconstruction, given the data.

    Args:
        fit: the result of `fit`.
        replicates: simulated datasets.
        seed: the same seed gives the same replicates.
        starts: of each refit, beside the fit's own estimates.
        executor: a `concurrent.futures.Executor` or a Dask client; threads by default.
        checkpoint: a journal to record each result in, and to resume from.
        progress: whether to show a progress bar.
    """
    seeds = [job_seed(seed, job) for job in range(require_count("replicates", replicates))]
    task = partial(_refit, fit.problem, fit.params, require_count("starts", starts, 0))
    records = Runner(executor, checkpoint, progress).run(
        task, seeds, lambda: ["bootstrap", _identity(fit), seed, starts]
    )
    return ManyFits(records, fit.model.names, "replicate")


@dataclass(frozen=True, repr=False)
class MonteCarloTest:
    statistic: float  # by the procedure that the replicates go through
    null_statistics: NDArray
    failures: list[str]
    method: str = "bootstrap"

    @property
    def p_value(self) -> float:
        return float((1 + (self.null_statistics >= self.statistic - _TIE).sum()) / (1 + len(self.null_statistics)))

    @property
    def monte_carlo_error(self) -> float:
        return float(np.sqrt(self.p_value * (1 - self.p_value) / max(len(self.null_statistics), 1)))

    def __repr__(self) -> str:
        failed = f"; {len(self.failures)} more failed, first with {self.failures[0]}" if self.failures else ""
        return (
            f"statistic {self.statistic:.2f}, {self.method} p = {self.p_value:.3g} "
            f"(Monte Carlo error {self.monte_carlo_error:.2g}; {len(self.null_statistics)} replicates{failed})"
        )


@in_float64
def _likelihood_ratio(pair: list[Problem], starts: int, seed: int) -> float:
    """The test's one procedure: the same short search of each model's survey, whatever the data."""
    logliks = []
    for problem in pair:
        best = Search().run(problem.survey, min(starts, problem.most_starts), [], seed).best
        logliks.append(problem.survey.loglik(best.theta))
    if not np.isfinite(logliks).all():
        raise ArithmeticError("no start had a likelihood above 0")
    return max(0.0, 2 * (logliks[1] - logliks[0]))


def _matching_states(one: Model, other: Model) -> NDArray:
    """For each state of one model, the other's that the same tips are in. Unseen states go by label, or in order."""
    if not (one.discrete and other.discrete):
        return np.zeros(0, int)
    mine, theirs = (model.discrete.frame(model.tree.tips).sort_index().to_numpy().T for model in (one, other))  # type: ignore[union-attr]
    matches: list[int] = []
    for label, column in zip(one.states, mine, strict=True):
        alike = [state for state, found in enumerate(theirs) if np.allclose(found, column) and state not in matches]
        if not alike:
            raise InputError(
                f"The null model can reach the state {label}, which the alternative lacks. Give both the same states."
            )
        matches.append(next((state for state in alike if other.states[state] == label), alike[0]))
    return np.array(matches)


def _null_ratio(pair: list[Problem], params: dict[str, float], matches: NDArray, starts: int, seed: int) -> Record:
    null, alternative = (problem.model for problem in pair)
    states, values = _simulated(null, params, seed)
    if null.continuous_ignores_discrete and alternative.continuous_ignores_discrete and null.switching.constant:
        values = None  # the traits are independent, so the test can be conditional on the observed values
    renamed = None if states is None else pd.Series(matches[states], states.index)
    replicates = [
        problem.on(problem.model.with_data(problem.model.data_like(own, values)))
        for problem, own in zip(pair, (states, renamed), strict=True)
    ]
    return {"statistic": _likelihood_ratio(replicates, starts, seed)}


def bootstrap_test(
    null: Estimate,
    alternative: Estimate,
    replicates: int = 99,
    *,
    seed: int = 0,
    starts: int = 16,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
) -> MonteCarloTest:
    """A likelihood-ratio test of nested models, with the null distribution simulated from the null's fit.

    Args:
        null: the fit of the simpler model.
        alternative: the fit of the other, to the same data.
        replicates: simulated datasets.
        seed: the same seed gives the same replicates.
        starts: of each search, at most.
        executor: a `concurrent.futures.Executor` or a Dask client; threads by default.
        checkpoint: a journal to record each result in, and to resume from.
        progress: whether to show a progress bar.
    """
    require_comparable([null, alternative])
    if null.n_params >= alternative.n_params:
        raise InputError("The null model comes first, and must have fewer parameters than the alternative.")
    seeds = [job_seed(seed, job) for job in range(require_count("replicates", replicates))]
    pair, matches = [null.problem, alternative.problem], _matching_states(null.model, alternative.model)
    statistic = _likelihood_ratio(pair, require_count("starts", starts), seed)
    records = Runner(executor, checkpoint, progress).run(
        partial(_null_ratio, pair, null.params, matches, starts),
        seeds,
        lambda: ["test", _identity(null), _identity(alternative), seed, starts],
    )
    statistics = np.array([one["statistic"] for one in records if "error" not in one])
    return MonteCarloTest(statistic, statistics, [one["error"] for one in records if "error" in one])
