"""Find the highest peak: survey many starts on a cheap likelihood, then polish the best on the real one."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.inference.newton import curvature, finish
from jaxphylo.inference.optimizers import (
    ROUGH,
    THOROUGH,
    Climber,
    Effort,
    Objective,
    Peak,
    climb_with_scipy,
    in_threads,
    softened,
)
from jaxphylo.inference.space import Constraints, Space
from jaxphylo.inference.starts import BATCH, Budget, Proposals, Steps
from jaxphylo.models.base import Model
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.parameters import Restriction

SAME_PEAK = 0.05  # log-likelihoods closer than this count as one peak
_SOFTNESS = (0.03, 3e-3, 3e-4, 3e-5, 0.0)  # corners are sharpened step by step
_DECISIVE = 50.0  # a gain in log-likelihood that dwarfs the differences between chance peaks
_CONFIRMED = 5  # a default search goes on until this many starts agree
_SAME_SHAPE = 0.015
_REFINE, _BRIEF = Effort(200, 1e-4), Effort(6, 5e-3)


class Found(NamedTuple):
    best: Peak
    starts: int
    starts_at_best: int
    others: list[Peak]  # lower peaks, which intervals must also cover


class Search:
    def __init__(
        self, model: Model, constraints: Constraints, climb: Climber, report: Callable[[int, int], object] = max
    ) -> None:
        """`report` is told the starts that are done, and those that are wanted."""
        self.model, self.constraints, self.report = model, constraints, report
        self.space = Space(model, constraints)
        self.has_corners = any(curve.rate.has_corners for curve in model.switching.curves)
        self._climber, self._steps, self.evaluations = climb, Steps(model), 0

    def _objective(self, kernel: Kernel, space: Space, softness: float) -> Objective:
        return Objective(softened(kernel, softness) if self.has_corners else kernel, space)

    def _climb(
        self, kernel: Kernel, space: Space, thetas: list[NDArray], effort: Effort, softness: float, near: bool = False
    ) -> list[Peak]:
        if not thetas:
            return []
        objective, starts = self._objective(kernel, space, softness), [space.z(theta) for theta in thetas]
        if near and self._climber is climb_with_scipy:
            guide = self._objective(self.survey[0], space, softness)
            peaks = in_threads(lambda z: finish(objective, z, curvature(guide, z), effort), starts)
        else:
            peaks = self._climber(objective, starts, effort)
        self.evaluations += sum(peak.evaluations for peak in peaks)
        return peaks

    def polish(
        self,
        kernel: Kernel,
        thetas: list[NDArray],
        space: Space | None = None,
        effort: Effort = THOROUGH,
        near: bool = False,
    ) -> list[Peak]:
        """`near` says that the points are close to their peaks, where the survey's curvature saves steps."""
        space = self.space if space is None else space
        stages = _SOFTNESS[1:] if effort == THOROUGH else (1e-3, 0.0)
        for softness in stages if self.has_corners else (0.0,):
            peaks = self._climb(kernel, space, thetas, effort, softness, near)
            thetas = [peak.theta for peak in peaks]
        return peaks

    def settle(self, kernel: Kernel, peak: Peak) -> tuple[Peak, bool]:
        """Restart from the peak until no nearby point is better, and say whether that happened."""
        objective, restarts = Objective(kernel, self.space), 4
        hessian = curvature(Objective(self.survey[0], self.space), self.space.z(peak.theta))
        while not (converged := objective.is_minimum(self.space.z(peak.theta), hessian)) and restarts:
            peak, restarts = max(peak, self.polish(kernel, [peak.theta])[0], key=_height), restarts - 1
        return peak, converged

    @cached_property
    def survey(self) -> tuple[Kernel, Space]:
        """The cheap likelihood, and the space in which it is valid."""
        constraints = self.constraints
        kernel, held = self.model.survey(constraints.fixed)
        if not {*constraints.bounds, *constraints.tied, *constraints.tied.values()}.isdisjoint(held):
            return self.model.kernel, self.space
        return kernel, Space(self.model, constraints.within(Restriction(held)))

    def _simpler_peaks(self, budget: Budget, rng: np.random.Generator) -> list[Peak]:
        """The middle of the space, then the best of each simpler model inside this one."""
        kernel, space = self.survey
        peaks = [Peak(-np.inf, space.theta(space.middle()), 0)]
        for restriction in self.model.declared.nested:
            inner = Space(self.model, space.constraints.within(restriction))
            draws = min(2 * len(inner), budget.usual if budget.decisive == budget.usual else budget.decisive // 4) - 1
            tries = [*(peak.theta for peak in peaks[-2:]), *(inner.theta(inner.draw(rng)) for _ in range(draws))]
            peaks.append(max(self._climb(kernel, inner, tries, ROUGH, _SOFTNESS[0]), key=_height))
        return peaks

    def _explore(self, budget: Budget, seed: int, thorough: bool) -> tuple[list[Peak], list[Peak]]:
        """A rough peak per start, and the best of each simpler model."""
        (kernel, space), rng = self.survey, np.random.default_rng(seed)
        # Starting from each simpler model's best keeps this one from scoring below it.
        simple = self._simpler_peaks(budget, rng)
        decisive = simple[1].loglik + _DECISIVE if len(simple) > 1 else np.inf
        peaks: list[Peak] = []
        proposals = Proposals(self.model, space, self._steps, rng, thorough)

        def wanted() -> int:
            if any(peak.loglik > decisive for peak in peaks):
                return budget.decisive
            return budget.unconfirmed if _agreeing(peaks) < _CONFIRMED else budget.usual

        while len(peaks) < wanted():
            leaders = self._unlike(peaks, 4, 5.0) if proposals.sweeps else _distinct(peaks, 4, 5.0)
            thetas = [peak.theta for peak in leaders]
            batch = [] if peaks else [peak.theta for peak in reversed(simple)]
            batch += [proposals.start(len(peaks) + slot, thetas) for slot in range(len(batch), BATCH)]
            effort = ROUGH._replace(target=leaders[0].loglik - 1.5) if proposals.sweeps and peaks else ROUGH
            peaks += self._climb(kernel, space, batch[: budget.unconfirmed - len(peaks)], effort, _SOFTNESS[0])
            self.report(len(peaks), max(len(peaks), wanted()))
        return peaks, simple[1:]

    def _unlike(self, peaks: list[Peak], most: int, within: float, apart: float = SAME_PEAK / 2) -> list[Peak]:
        """As `_distinct`. Steps have many peaks of about one height, so they are told apart by their shapes."""
        if not self._steps.curves:
            return _distinct(peaks, most, within, apart)
        chosen: list[tuple[Peak, NDArray]] = []
        for peak in _distinct(peaks, len(peaks), within, 0.0):
            shape = self._steps.shape(peak.theta)
            if all(np.abs(shape - other).mean() > _SAME_SHAPE for _, other in chosen):
                chosen.append((peak, shape))
            if len(chosen) == most:
                break
        return [peak for peak, _ in chosen]

    def survey_height(self, starts: int, seed: int) -> float:
        """The survey's best log-likelihood, for a test: rare chance peaks would only add to its noise."""
        kernel, space = self.survey
        best = max(self._explore(Budget.exactly(starts), seed, thorough=False)[0], key=_height)
        return self.polish(kernel, [best.theta], space, _REFINE)[0].loglik

    def _finalists(self, candidates: list[Peak]) -> list[NDArray]:
        """The candidates that deserve a whole polish."""
        if self._steps.curves and len(candidates) > 1 and self.survey[0] is not self.model.kernel:
            # A coarse grid misplaces a step by part of a bin, which a few moves mend.
            thetas = [peak.theta for peak in _distinct(candidates, 6, 1.0, 0.0)]
            moved = self.polish(self.model.kernel, thetas, effort=_BRIEF, near=True)
            return [peak.theta for peak in _distinct(moved, 3, 0.3)]
        return [peak.theta for peak in _distinct(candidates, 4, 1.5)]

    def run(self, starts: int | None, given: list[Mapping[str, float]], seed: int) -> Found:
        peaks: list[Peak] = []
        simple: list[Peak] = []
        leading = []
        if starts != 0:
            kernel, space = self.survey
            budget = Budget.exactly(starts) if starts else Budget.default(self.model, self.space, kernel)
            peaks, simple = self._explore(budget, seed, thorough=True)
            leaders = [peak.theta for peak in self._unlike(peaks, 12, 3.0, 0.01)]
            leading = self.polish(kernel, leaders, space, _REFINE, near=self.has_corners)
        objective = Objective(self.model.kernel, self.space)

        def scored(thetas: list[NDArray]) -> list[Peak]:
            return in_threads(lambda theta: Peak(-objective(self.space.z(theta))[0], theta, 1), thetas)

        candidates = scored([peak.theta for peak in self._unlike(leading, 8, 3.0, 0.003)])
        otherwise = simple[-1].theta if simple else self.space.theta(self.space.middle())
        own = [self.space.theta(self.space.completed(start, otherwise)) for start in given]
        finalists = self._finalists(candidates)
        finals = self.polish(self.model.kernel, own) + self.polish(self.model.kernel, finalists, near=True)
        inner = scored([peak.theta for peak in simple if peak.loglik > max(map(_height, peaks)) - _DECISIVE])
        missed = [peak.theta for peak in inner if peak.loglik > max(map(_height, finals)) - 0.5]
        finals += self.polish(self.model.kernel, missed)
        best, *others = _distinct(finals + candidates, 6, 4.0)
        agreeing = _agreeing(peaks) * any(peak.loglik > best.loglik - SAME_PEAK for peak in finals[len(own) :])
        agreeing += sum(peak.loglik > best.loglik - SAME_PEAK for peak in finals[: len(own)])
        return Found(best, len(peaks) + len(own), max(int(agreeing), 1), others)


def _height(peak: Peak) -> float:
    return peak.loglik


def _agreeing(peaks: list[Peak]) -> int:
    top = max(map(_height, peaks), default=np.inf)
    return sum(peak.loglik > top - 2 * SAME_PEAK for peak in peaks)


def _distinct(peaks: list[Peak], most: int, within: float, apart: float = SAME_PEAK / 2) -> list[Peak]:
    """The highest peaks, leaving out repeats and those far below the best."""
    chosen: list[Peak] = []
    for peak in sorted(peaks, key=_height, reverse=True):
        if not chosen or chosen[0].loglik - within < peak.loglik < chosen[-1].loglik - apart:
            chosen.append(peak)
    return chosen[:most]
