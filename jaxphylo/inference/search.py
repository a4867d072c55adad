"""Find the highest peak: survey many starts on a cheap likelihood, then polish the best on the real one."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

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
from jaxphylo.models.base import Model
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.parameters import Restriction

SAME_PEAK = 0.05  # log-likelihoods closer than this count as one peak
_SOFTNESS = (0.03, 3e-3, 3e-4, 3e-5, 0.0)  # corners are sharpened step by step
_BATCH = 8
_DECISIVE = 50.0  # a gain in log-likelihood that dwarfs the differences between chance peaks
_MOST_STARTS, _CONFIRMED = 128, 5  # a default search goes on until this many starts agree
_REFINE = Effort(200, 1e-4)


class Found(NamedTuple):
    best: Peak
    starts: int
    starts_at_best: int
    others: list[Peak]  # lower peaks, which intervals must also cover


def _has_many_peaks(model: Model) -> bool:
    return any(curve.rate.has_many_peaks for curve in model.switching.curves)


def default_starts(model: Model, space: Space) -> int:
    if _has_many_peaks(model):
        return 64 if model.grid and model.tree.n_tips > 100 else _MOST_STARTS  # small trees have more chance peaks
    if len(space) <= 3 or (model.grid and model.classes == 1):
        return 3 if len(space) <= 1 else 8
    return 64 if len(space) <= 12 else 24


def _affordable(model: Model, kernel: Any, starts: int) -> int:
    """The starts that suffice for clear-cut data. A likelihood costs about tips times states squared."""
    if model.grid is None and not model.switching.constant:
        starts = min(starts, 2 * _BATCH)
    states = len(model.switching.index) * len(kernel.grid.points) if hasattr(kernel, "grid") else len(model.states)
    return min(starts, max(_BATCH, int(3e8 / (model.tree.n_tips * max(states, 1) ** 2))))


class Search:
    def __init__(
        self, model: Model, constraints: Constraints, climb: Climber, report: Callable[[int], object] = id
    ) -> None:
        self.model, self.constraints, self.report = model, constraints, report
        self.space = Space(model, constraints)
        self.has_corners = any(curve.rate.has_corners for curve in model.switching.curves)
        self._climber, self.evaluations = climb, 0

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

    def _variant(self, space: Space, theta: NDArray, rng: np.random.Generator) -> NDArray:
        """A peak with one of its curves drawn afresh, or pushed to an extreme that few random starts reach."""
        curves = self.model.switching.curves
        fresh, z = space.draw(rng), space.z(theta)
        kinds = np.array([item.kind for item in space.coordinates], str)
        rates = kinds == "rate"
        if not curves or self.model.switching.constant:
            # Neighbouring rates are often the two directions of one change, so they move as a run.
            chosen = np.roll(np.arange(len(z)) <= rng.integers(max(len(z) // 2, 1)), rng.integers(max(len(z), 1)))
            faster = rates * rng.uniform(2, 5) * (rng.random() < 0.3)
            return space.theta(space.clip(np.where(chosen, fresh + faster, z)))
        shape, first, stop = curves[rng.integers(len(curves))]
        chosen = np.isin(space.free, self.model.names[first:stop])
        move = rng.random()
        if move < 0.15 and rates.any():  # the same equilibrium, reached much faster
            return space.theta(space.clip(z + rates * rng.uniform(2, 6)))
        slopes, locations = (kinds == kind for kind in ("slope", "location"))
        if move < 0.3 and locations.any():  # the same steps, in other gaps between the tips
            return space.theta(space.clip(z + locations * rng.normal(size=len(z)) * 1.5))
        z = np.where(chosen, fresh, z)
        if move < 0.8 and (chosen & rates).any():  # a wall, beyond which one state cannot last
            z[rng.choice(np.flatnonzero(chosen & rates))] += rng.uniform(2, 11)
            z = np.where(chosen & slopes & (move < 0.6), space.upper, z)
        elif move < 0.8 and shape.has_corners and chosen.any():  # a polynomial, cut to zero over part of its range
            places = np.flatnonzero(chosen)[:: rng.choice([-1, 1])]
            cut = places[: rng.integers(1, max(len(places), 2))]
            z[cut] = -np.sort(rng.uniform(0, 5, len(cut)))[::-1]
        return space.theta(space.clip(z))

    @cached_property
    def survey(self) -> tuple[Kernel, Space]:
        """The cheap likelihood, and the space in which it is valid."""
        constraints = self.constraints
        kernel, held = self.model.survey(constraints.fixed)
        if not {*constraints.bounds, *constraints.tied, *constraints.tied.values()}.isdisjoint(held):
            return self.model.kernel, self.space
        return kernel, Space(self.model, constraints.within(Restriction(held)))

    def _explore(
        self, kernel: Kernel, space: Space, starts: int, enough: int, seed: int, most: int = 0
    ) -> tuple[list[Peak], list[Peak]]:
        """A rough peak per start, and the best of each simpler model inside this one.

        `enough` starts suffice if the data reject the simplest model decisively. Otherwise the search goes on to
        `most` while few starts agree on the best peak.
        """
        rng, constraints = np.random.default_rng(seed), space.constraints

        def explore(within: Space, thetas: list[NDArray]) -> list[Peak]:
            return self._climb(kernel, within, thetas, ROUGH, _SOFTNESS[0])

        # Starting from each simpler model's best keeps this one from scoring below it.
        simple = [Peak(-np.inf, space.theta(space.middle()), 0)]
        for restriction in self.model.declared.nested:
            inner = Space(self.model, constraints.within(restriction))
            draws = min(2 * len(inner), starts if enough == starts else enough // 4) - 1
            tries = [*(peak.theta for peak in simple[-2:]), *(inner.theta(inner.draw(rng)) for _ in range(draws))]
            simple.append(max(explore(inner, tries), key=_height))
        decisive = simple[1].loglik + _DECISIVE if len(simple) > 1 else np.inf
        peaks: list[Peak] = []

        def wanted() -> int:
            if any(peak.loglik > decisive for peak in peaks):
                return enough
            return max(starts, most) if _agreeing(peaks) < _CONFIRMED else starts

        while len(peaks) < wanted():
            leaders = [peak.theta for peak in _distinct(peaks, 4, 5.0)]
            batch = [] if peaks else [peak.theta for peak in reversed(simple)]
            while len(batch) < _BATCH:
                vary = len(peaks) > _BATCH and len(batch) % 4
                batch.append(
                    self._variant(space, leaders[rng.integers(len(leaders))], rng)
                    if vary
                    else space.theta(space.draw(rng))
                )
            peaks += explore(space, batch[: max(starts, most) - len(peaks)])
            self.report(len(peaks))
        return peaks, simple[1:]

    def survey_height(self, starts: int, seed: int) -> float:
        """The survey's best log-likelihood, without the polish on the real grid."""
        kernel, space = self.survey
        best = max(self._explore(kernel, space, starts, starts, seed)[0], key=_height)
        return self.polish(kernel, [best.theta], space, _REFINE)[0].loglik

    def run(self, starts: int | None, given: list[Mapping[str, float]], seed: int) -> Found:
        peaks: list[Peak] = []
        simple: list[Peak] = []
        leading = []
        if starts != 0:
            kernel, space = self.survey
            usual = starts or default_starts(self.model, self.space)
            most = _MOST_STARTS if starts is None and _has_many_peaks(self.model) else usual
            enough = starts or _affordable(self.model, kernel, usual)
            peaks, simple = self._explore(kernel, space, usual, enough, seed, most)
            leaders = [peak.theta for peak in _distinct(peaks, 12, 3.0, 0.01)]
            leading = self.polish(kernel, leaders, space, _REFINE, near=self.has_corners)
        objective = Objective(self.model.kernel, self.space)

        def scored(thetas: list[NDArray]) -> list[Peak]:
            return in_threads(lambda theta: Peak(-objective(self.space.z(theta))[0], theta, 1), thetas)

        candidates = scored([peak.theta for peak in _distinct(leading, 8, 3.0, 0.003)])
        otherwise = simple[-1].theta if simple else self.space.theta(self.space.middle())
        own = [self.space.theta(self.space.completed(start, otherwise)) for start in given]
        finalists = [peak.theta for peak in _distinct(candidates, 4, 1.5)]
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
