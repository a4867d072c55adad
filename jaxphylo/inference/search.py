"""Find the highest peak: survey many starts on a cheap likelihood, then polish the best on the real one."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.inference.optimizers import (
    ROUGH,
    THOROUGH,
    Climber,
    Effort,
    Objective,
    Peak,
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
_REFINE = Effort(200, 1e-4)


class Found(NamedTuple):
    best: Peak
    starts: int
    starts_at_best: int
    others: list[Peak]  # lower peaks, which intervals must also cover


def default_starts(model: Model, space: Space) -> int:
    shapes = [curve.rate for curve in model.switching.curves]
    if any(shape.has_many_peaks for shape in shapes):
        return 16 if model.grid is None else 64
    if len(space) <= 3 or (model.grid and model.classes == 1):
        return 3 if len(space) <= 1 else 8
    return 64 if len(space) <= 12 else 24


class Search:
    def __init__(
        self, model: Model, constraints: Constraints, climb: Climber, report: Callable[[int], object] = id
    ) -> None:
        self.model, self.constraints, self.report = model, constraints, report
        self.space = Space(model, constraints)
        self.has_corners = any(curve.rate.has_corners for curve in model.switching.curves)
        self._climber, self.evaluations = climb, 0

    def _climb(
        self, kernel: Kernel, space: Space, thetas: list[NDArray], effort: Effort, softness: float
    ) -> list[Peak]:
        objective = Objective(softened(kernel, softness) if self.has_corners else kernel, space)
        peaks = self._climber(objective, [space.z(theta) for theta in thetas], effort)
        self.evaluations += sum(peak.evaluations for peak in peaks)
        return peaks

    def polish(
        self, kernel: Kernel, thetas: list[NDArray], space: Space | None = None, effort: Effort = THOROUGH
    ) -> list[Peak]:
        space = self.space if space is None else space
        stages = _SOFTNESS[1:] if effort == THOROUGH else (1e-3, 0.0)
        for softness in stages if self.has_corners else (0.0,):
            peaks = self._climb(kernel, space, thetas, effort, softness)
            thetas = [peak.theta for peak in peaks]
        return peaks

    def _variant(self, space: Space, theta: NDArray, rng: np.random.Generator) -> NDArray:
        """A peak with one of its curves drawn afresh, or pushed to an extreme that few random starts reach."""
        curves = self.model.switching.curves
        fresh, z = space.draw(rng), space.z(theta)
        rates = np.array([item.kind == "rate" for item in space.coordinates])
        if not curves or self.model.switching.constant:
            # Neighbouring rates are often the two directions of one change, so they move as a run.
            chosen = np.roll(np.arange(len(z)) <= rng.integers(max(len(z) // 2, 1)), rng.integers(max(len(z), 1)))
            faster = rates * rng.uniform(2, 5) * (rng.random() < 0.3)
            return space.theta(space.clip(np.where(chosen, fresh + faster, z)))
        _, first, stop = curves[rng.integers(len(curves))]
        chosen = np.isin(space.free, self.model.names[first:stop])
        move = rng.random()
        if move < 0.15 and rates.any():  # the same equilibrium, reached much faster
            return space.theta(space.clip(z + rates * rng.uniform(2, 6)))
        z = np.where(chosen, fresh, z)
        if move < 0.7 and (chosen & rates).any():
            z[rng.choice(np.flatnonzero(chosen & rates))] += rng.uniform(2, 7)
        return space.theta(space.clip(z))

    def survey(self) -> tuple[Kernel, Space]:
        """The cheap likelihood, and the space in which it is valid."""
        constraints = self.constraints
        kernel, held = self.model.survey(constraints.fixed)
        if not {*constraints.bounds, *constraints.tied, *constraints.tied.values()}.isdisjoint(held):
            return self.model.kernel, self.space
        return kernel, Space(self.model, constraints.within(Restriction(held)))

    def _explore(self, kernel: Kernel, space: Space, starts: int, seed: int) -> tuple[list[Peak], list[NDArray]]:
        """A rough peak per start, and the best point of each simpler model inside this one."""
        rng, constraints = np.random.default_rng(seed), space.constraints

        def explore(within: Space, thetas: list[NDArray]) -> list[Peak]:
            return self._climb(kernel, within, thetas, ROUGH, _SOFTNESS[0])

        # Starting from each simpler model's best keeps this one from scoring below it.
        simple = [space.theta(space.middle())]
        for restriction in self.model.declared.nested if starts else []:
            inner = Space(self.model, constraints.within(restriction))
            tries = [
                *simple[-2:],
                *(inner.theta(inner.draw(rng)) for _ in range(min(2 * len(inner), starts) - 1)),
            ]
            simple.append(max(explore(inner, tries), key=_height).theta)
        peaks: list[Peak] = []
        while len(peaks) < starts:
            leaders = [peak.theta for peak in _distinct(peaks, 4, 5.0)]
            batch = [] if peaks else [*simple[:0:-1], simple[0]]
            while len(batch) < _BATCH:
                vary = len(peaks) > _BATCH and len(batch) % 4
                batch.append(
                    self._variant(space, leaders[rng.integers(len(leaders))], rng)
                    if vary
                    else space.theta(space.draw(rng))
                )
            peaks += explore(space, batch[: starts - len(peaks)])
            self.report(len(peaks))
        return peaks, simple

    def survey_height(self, starts: int, seed: int) -> float:
        """The survey's best log-likelihood, without the polish on the real grid."""
        kernel, space = self.survey()
        best = max(self._explore(kernel, space, starts, seed)[0], key=_height)
        return self.polish(kernel, [best.theta], space, _REFINE)[0].loglik

    def run(self, starts: int, given: list[Mapping[str, float]], seed: int) -> Found:
        peaks: list[Peak] = []
        simple, leading = [self.space.theta(self.space.middle())], []
        if starts:
            kernel, space = self.survey()
            peaks, simple = self._explore(kernel, space, starts, seed)
            leading = self.polish(kernel, [peak.theta for peak in _distinct(peaks, 6, 3.0)], space, _REFINE)
        objective = Objective(self.model.kernel, self.space)

        def scored(thetas: list[NDArray]) -> list[Peak]:
            return in_threads(lambda theta: Peak(-objective(self.space.z(theta))[0], theta, 1), thetas)

        candidates = scored([peak.theta for peak in _distinct(leading, 6, 3.0)])
        own = [self.space.theta(self.space.completed(start, simple[-1])) for start in given]
        finals = self.polish(
            self.model.kernel,
            own + [peak.theta for peak in _distinct(candidates, 2 if self.model.grid else 4, 1.5)],
        )
        if missed := [peak.theta for peak in scored(simple[1:]) if peak.loglik > max(map(_height, finals)) - 0.5]:
            finals += self.polish(self.model.kernel, missed)
        best, *others = _distinct(finals + candidates, 6, 4.0)
        top = max(map(_height, peaks), default=np.inf)
        agreeing = sum(peak.loglik > top - 2 * SAME_PEAK for peak in peaks) * any(
            peak.loglik > best.loglik - SAME_PEAK for peak in finals[len(own) :]
        )
        agreeing += sum(peak.loglik > best.loglik - SAME_PEAK for peak in finals[: len(own)])
        return Found(best, len(peaks) + len(own), max(int(agreeing), 1), others)


def _height(peak: Peak) -> float:
    return peak.loglik


def _distinct(peaks: list[Peak], most: int, within: float) -> list[Peak]:
    """The highest peaks, leaving out repeats and those far below the best."""
    chosen: list[Peak] = []
    for peak in sorted(peaks, key=_height, reverse=True):
        if not chosen or chosen[0].loglik - within < peak.loglik < chosen[-1].loglik - SAME_PEAK / 2:
            chosen.append(peak)
    return chosen[:most]
