"""Draws from a fit's posterior, and what they say about its rates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.inference import importance
from jaxphylo.inference.climbing import curvature
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.many import central
from jaxphylo.inference.problem import Problem
from jaxphylo.inference.search import Search
from jaxphylo.inference.threads import in_threads
from jaxphylo.models import kernels
from jaxphylo.models.base import Model

_BATCH = 64  # parameter sets per call on a CPU; a GPU takes a whole round
_SURVEY_ERROR = 0.15  # the survey may move the draws about as much as chance moves an interval's end
_WIDEST = 3.0  # standard deviation of the first proposal, in the problem's coordinates
_TAIL_DEPTH, _TAIL_HOLD = -4.0, 10.0  # in the prior's widths from the peak, and the spring that holds a climb there
_TAIL_SHARE, _MOST_TAILS = 0.25, 4  # of the first proposal, beside the peaks' 1; more tails would crowd them out
_CAUTION = 1.2  # the first proposal is this much wider than the peak


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    fit: Estimate
    draws: pd.DataFrame  # one row per equally weighted draw, one column per parameter
    effective_size: float
    pareto_k: float
    reliable: bool  # whether both checks passed
    evaluations: int
    seed: int

    @property
    def model(self) -> Model:
        return self.fit.model

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """The median and the central interval of each parameter.

        Args:
            level: the share of the draws inside each interval.
        """
        return central(self.draws, level).rename_axis("parameter")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """`intervals`, with each parameter's mean and standard deviation.

        Args:
            level: the share of the draws inside each interval.
        """
        return self.intervals(level).assign(mean=self.draws.mean(), sd=self.draws.std())

    def rates(self, at: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The median and the central interval of each rate, at values `at` of the trait that it depends on.

        Args:
            at: the trait's values; by default its whole range.
            level: the share of the draws inside each interval.
        """
        model = self.model
        points = np.atleast_1d(np.asarray(model.rate_points() if at is None else at, dtype=float))
        curves = model.curves(self.draws.to_numpy(), points).reshape(len(self.draws), -1)
        index = pd.MultiIndex.from_product([model.declared.labels, points], names=["rate", model.axis])
        return central(pd.DataFrame(curves), level).set_axis(index)

    def probability_of_rise(self) -> pd.Series:
        """For each rate, that it is higher at a high value of the trait than at a low one."""
        model = self.model
        if not (points := list(model.landmarks().values())):
            raise InputError(f"The rates of the {model.title} model do not vary with a trait.")
        curves = model.curves(self.draws.to_numpy(), np.array(points))
        rising = (1 + np.sign(curves[..., -1] - curves[..., 0])).mean(0) / 2
        return pd.Series(rising, model.declared.labels, name="P(rise)")

    def to_arviz(self) -> Any:
        """The draws as one chain of ArviZ's. They are resampled, so use `effective_size` here, not ArviZ's."""
        try:
            import arviz  # optional
        except ImportError:
            raise InputError("This needs ArviZ. Install jaxphylo's arviz extra.") from None
        return arviz.convert_to_inference_data({name: column.to_numpy()[None] for name, column in self.draws.items()})


@in_float64
def draw(fit: Estimate, count: int, seed: int) -> Draws:
    if not isinstance(fit, Estimate):
        raise InputError(f"posterior needs a fit, not {type(fit).__name__}.")
    if not fit.n_params:
        raise InputError("This fit has no free parameters to draw.")
    count, rng = require_count("draws", count), np.random.default_rng(require_count("seed", seed, 0))
    if seed not in fit.cache.setdefault("samples", {}):
        fit.cache["samples"][seed] = _sample(fit, np.random.default_rng([seed, 1]))
    space, found = fit.cache["samples"][seed]
    draws = pd.DataFrame(space.theta(found.resampled(count, rng)), columns=fit.model.names).rename_axis("draw")
    return Draws(fit, draws, found.effective, found.pareto_k, found.reliable, len(found.points), seed)


def _sample(fit: Estimate, rng: np.random.Generator) -> tuple[Any, importance.Sample]:
    problem, model = fit.problem, fit.model
    defaults = {name: prior for name, prior in model.declared.priors.items() if name in problem.space.free}
    peaks = [(fit.height, fit.theta), *fit.other_peaks]
    if missing := {name: prior for name, prior in defaults.items() if name not in fit.priors}:
        problem = replace(problem, priors=missing | fit.priors)
        tops = Search().run(problem, None, [fit.params], 0)
        peaks = [(peak.height, peak.theta) for peak in (tops.best, *tops.others)]
    centres = np.array([problem.space.z(np.array(theta)) for _, theta in peaks])
    rough = problem.for_one_fit().survey  # whose gradient the fit has compiled
    covariances = np.linalg.inv([curvature(rough, z, least=_WIDEST**-2) for z in centres])
    shares = softmax([height / 2 for height, _ in peaks])  # a lower peak may be wider
    parts = [*zip(shares, centres, _CAUTION**2 * covariances, strict=True), *_tails(rough, centres[0])]
    shares, centres, covariances = map(np.array, zip(*parts, strict=True))
    first = importance.Mixture(shares / shares.sum(), centres, np.linalg.cholesky(covariances))

    found = importance.sample(partial(_log_density, problem.survey), first, rng)
    if problem.survey is not problem and not _survey_error(problem, found.resampled(_BATCH, rng)) <= _SURVEY_ERROR:
        found = importance.sample(partial(_log_density, problem), found.proposal, rng)
    return problem.space, found


def _tails(problem: Problem, z: NDArray) -> Iterator[tuple[float, NDArray, NDArray]]:
    """A share, centre and covariance far down each heavy tail of the prior.

    Without one of its rates, a model can have a broad, low plateau that no draw near the peak would find.
    """
    space, penalty = problem.space, problem.penalty
    if penalty.heavy.sum() > _MOST_TAILS:
        return
    loadings = penalty.mixing @ problem.loadings(z)
    for direction, row in zip(np.linalg.pinv(loadings).T[penalty.heavy], loadings[penalty.heavy], strict=True):
        unit = row / np.linalg.norm(row)
        across = np.eye(len(z)) - np.outer(unit, unit)
        score = row @ z + _TAIL_DEPTH

        def loss(point: NDArray, row: NDArray = row, score: float = score) -> tuple[float, NDArray]:
            value, gradient = problem.loss(space.clip(point))
            stretch = row @ point - score
            return min(value, 1e300) + _TAIL_HOLD * stretch**2 / 2, gradient + _TAIL_HOLD * stretch * row

        centre = space.clip(minimize(loss, z + _TAIL_DEPTH * direction, jac=True, options={"maxiter": 20}).x)
        spread = across @ np.linalg.inv(curvature(problem, centre, least=_WIDEST**-2)) @ across
        yield _TAIL_SHARE, centre, _CAUTION**2 * spread + np.outer(direction, direction) * _TAIL_DEPTH**2 / 4


def _log_density(problem: Problem, points: NDArray) -> NDArray:
    batches = np.split(points, 1 if problem.model.gpu else len(points) // _BATCH)
    return np.concatenate(in_threads(problem.log_posterior, batches))


def _survey_error(problem: Problem, points: NDArray) -> float:
    """How unevenly the survey differs from the real likelihood over these draws. No mean of the posterior is off by
    more than so many of its standard deviations."""
    thetas = problem.space.theta(points)
    surveyed = kernels.values(problem.survey.kernel, thetas, problem.model.gpu)
    return float(np.std(in_threads(problem.loglik, thetas) - np.asarray(surveyed)))
