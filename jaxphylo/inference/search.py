"""Find a problem's highest peak: choose starts, climb from each, and check the best."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.inference.climbing import (
    ROUGH,
    THOROUGH,
    Climber,
    Effort,
    Peak,
    climb_from_near,
    climb_with_scipy,
    is_peak,
)
from jaxphylo.inference.problem import Problem

SAME_PEAK = 0.05  # heights closer than this count as one peak
_ROUND = 8  # starts that climb side by side, whatever the number of cores; enough under a prior
_CONFIRMED = 3  # a search goes on until so many starts agree, for up to twice the model's usual starts
_DECISIVE = 50.0  # a gain over the simplest model that dwarfs chance peaks, so that two rounds are enough
_CONTENDERS, _CLOSE = 6, 3.0  # how many peaks, how far below the best, may still win or widen an interval
_RESTARTS = 4  # from a best point that is not yet a peak


class Found(NamedTuple):
    best: Peak
    starts: int
    starts_at_best: int
    others: list[Peak]  # lower peaks, which intervals must also cover


def climber(optimizer: Any) -> Climber:
    if isinstance(optimizer, str) and optimizer.lower() in ("lbfgsb", "l-bfgs-b"):
        return climb_with_scipy
    from jaxphylo.inference.on_device import OptaxClimber  # optax is slow to import

    return OptaxClimber(optimizer)


class Search:
    def __init__(self, climb: Climber = climb_with_scipy, report: Callable[[int], object] = int) -> None:
        """`report` is told how many starts are done."""
        self._climber, self._report, self.evaluations = climb, report, 0

    def _climb(self, problem: Problem, thetas: Sequence[NDArray], effort: Effort, near: bool = False) -> list[Peak]:
        climb = climb_from_near if near and self._climber is climb_with_scipy else self._climber
        peaks = climb(problem, [problem.space.z(theta) for theta in thetas], effort) if thetas else []
        self.evaluations += sum(peak.evaluations for peak in peaks)
        return peaks

    def polish(
        self, problem: Problem, thetas: Sequence[NDArray], effort: Effort = THOROUGH, near: bool = True
    ) -> list[Peak]:
        """Climb to the top, sharpening any corners on the way."""
        stages = problem.model.softening
        for softness in stages[1:] or stages:
            peaks = self._climb(problem.softened(softness), thetas, effort, near)
            thetas = [peak.theta for peak in peaks]
        return peaks

    def _simpler_peaks(self, problem: Problem, rng: np.random.Generator) -> list[Peak]:
        """The best of each simpler model inside this one. Starting there keeps this one from scoring below them."""
        peaks = [Peak(-np.inf, problem.space.theta(problem.space.middle()), 0)]
        for restriction in problem.model.declared.nested:
            inner = problem.within(restriction)
            count = min(len(inner.space), _ROUND // 2, problem.most_starts // 2)
            draws = [inner.space.theta(inner.space.draw(rng)) for _ in range(count)]
            peaks.append(_highest(self._climb(inner, [*(peak.theta for peak in peaks[-2:]), *draws], ROUGH)))
        return peaks[1:]

    def _explore(self, problem: Problem, starts: int | None, rng: np.random.Generator) -> tuple[list[Peak], list[Peak]]:
        """A rough peak per start, and the best of each simpler model."""
        space, most = problem.space, problem.most_starts
        simple = [] if problem.is_tame else self._simpler_peaks(problem, rng)
        peaks: list[Peak] = []

        def wanted() -> int:
            if simple and peaks and _highest(peaks).height > simple[0].height + _DECISIVE:
                return min(most, 2 * _ROUND)
            if peaks and _agreeing(peaks) < _CONFIRMED:
                return 2 * most
            return min(most, _ROUND) if problem.is_tame else most

        while (left := (starts or wanted()) - len(peaks)) > 0:
            leaders = [peak.theta for peak in _distinct(peaks)]
            thetas = [] if peaks else [*(peak.theta for peak in reversed(simple)), space.theta(space.middle())]
            thetas += _neighbours(problem, leaders[0])[: _ROUND // 2] if len(peaks) == _ROUND else []
            thetas += [
                _variant(problem, leaders[rng.integers(len(leaders))], rng) for _ in range(_ROUND // 2) if leaders
            ]
            thetas += [space.theta(space.draw(rng)) for _ in range(_ROUND - len(thetas))]
            peaks += self._climb(problem, thetas[:left], ROUGH)
            self._report(len(peaks))
        return peaks, simple

    def _on_real_grid(self, problem: Problem, peaks: list[Peak]) -> list[Peak]:
        """Only those of a survey's peaks that may be the highest need many digits."""
        if len(peaks) > 1:
            peaks = self.polish(problem, [peak.theta for peak in peaks], ROUGH)
        bar = max((peak.height for peak in peaks), default=0.0) - 2 * SAME_PEAK
        lower = [peak for peak in peaks if peak.height < bar]
        return self.polish(problem, [peak.theta for peak in peaks if peak.height >= bar]) + lower

    def _from_given(self, problem: Problem, thetas: list[NDArray]) -> list[Peak]:
        """The survey does the long part of each climb, unless it leads below the start."""
        peaks = self.polish(problem.survey, thetas, near=False)
        if problem.survey is problem:
            return peaks
        pairs = zip(thetas, peaks, strict=True)
        return self.polish(problem, [max(start, peak.theta, key=problem.height) for start, peak in pairs])

    def run(self, problem: Problem, starts: int | None, given: Sequence[Mapping[str, float]], seed: int) -> Found:
        """`starts` counts the automatic starts (None: as many as it takes), and `given` adds others."""
        space, survey = problem.space, problem.survey
        peaks, simple = [], []  # type: ignore[var-annotated]
        if starts != 0:
            rough = survey.softened(problem.model.softening[0])
            peaks, simple = self._explore(rough, starts, np.random.default_rng(seed))
        leaders = _distinct(peaks) + [peak for peak in simple if peak.height > _highest(peaks).height - SAME_PEAK]
        finals = self.polish(survey, [peak.theta for peak in leaders])
        if survey is not problem:
            finals = self._on_real_grid(problem, _distinct(finals))
        otherwise = simple[-1].theta if simple else space.theta(space.middle())
        own = self._from_given(problem, [space.theta(space.completed(start, otherwise)) for start in given])
        best, *others = _distinct(finals + own)
        agreeing = _agreeing(peaks) * any(peak.height > best.height - SAME_PEAK for peak in finals)
        agreeing += sum(peak.height > best.height - SAME_PEAK for peak in own)
        return Found(best, len(peaks) + len(own), max(int(agreeing), 1), others)

    def settle(self, problem: Problem, peak: Peak) -> tuple[Peak, bool]:
        """Restart from the peak until no nearby point is better, and say whether that happened."""
        restarts = _RESTARTS
        while not (converged := is_peak(problem, problem.space.z(peak.theta))) and restarts:
            peak, restarts = _highest([peak, *self.polish(problem, [peak.theta], near=False)]), restarts - 1
        return peak, converged


def _neighbours(problem: Problem, theta: NDArray) -> list[NDArray]:
    """A peak with one curve at a time moved to where its rate function expects another."""
    model, space, found = problem.model, problem.space, []
    for rate, first, stop in model.switching.curves:
        own = np.isin(space.free, model.names[first:stop])
        for moved in rate.neighbours(space.z(theta)[own]):
            z = space.z(theta)
            z[own] = moved
            found.append(space.theta(space.clip(z)))
    return found


def _variant(problem: Problem, theta: NDArray, rng: np.random.Generator) -> NDArray:
    """A peak with about half of its curves started afresh, each as its rate function sees fit."""
    model, space, curves = problem.model, problem.space, problem.model.switching.curves
    z, fresh = space.z(theta), space.draw(rng)
    if len(curves) < 2:
        return space.theta(fresh)
    for number in rng.choice(len(curves), len(curves) // 2, replace=False):
        rate, first, stop = curves[number]
        own = np.isin(space.free, model.names[first:stop])
        z[own] = rate.restart(z[own], fresh[own], rng)
    return space.theta(space.clip(z))


def _highest(peaks: Sequence[Peak]) -> Peak:
    return max(peaks, key=lambda peak: peak.height)


def _agreeing(peaks: Sequence[Peak]) -> int:
    return sum(peak.height > _highest(peaks).height - SAME_PEAK for peak in peaks)


def _distinct(peaks: Sequence[Peak]) -> list[Peak]:
    """The highest peaks, leaving out repeats and those far below the best."""
    chosen: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.height):
        if not chosen or chosen[0].height - _CLOSE < peak.height < chosen[-1].height - SAME_PEAK / 2:
            chosen.append(peak)
    return chosen[:_CONTENDERS]
