"""From a start to the peak above it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
from numpy.typing import NDArray

from jaxphylo.inference.problem import Problem
from jaxphylo.inference.threads import in_threads

_PATIENCE = 4  # steps over which a climb's gain is judged
_DIFFERENCE = 0.02  # the step of a numerical Hessian, wide enough to smooth over a coarse grid's kinks
_LEAST_CURVATURE = 0.25  # so that no first step is much longer than 2
_NEGLIGIBLE_GAIN = 1e-3
_NEGLIGIBLE_SLOPE = 0.02  # per standard error, which leaves about that gain


class Peak(NamedTuple):
    height: float
    theta: NDArray
    evaluations: int


class Effort(NamedTuple):
    iterations: int
    gain: float  # stop once several steps together add less height than this


ROUGH = Effort(80, 2e-3)  # tells peaks apart
THOROUGH = Effort(400, 2e-6)  # gives five digits of most estimates


class Trail:
    """An objective that remembers its best point, and is finite everywhere once it has one."""

    def __init__(self, problem: Problem, start: NDArray) -> None:
        self.problem, self.lowest, self.best, self.calls = problem, np.inf, start, 0
        self(start)

    def __call__(self, z: NDArray) -> tuple[float, NDArray]:
        value, gradient = self.problem.loss(z)
        self.calls += 1
        if value < self.lowest:
            self.lowest, self.best = value, z.copy()
        if np.isinf(value) and np.isfinite(self.lowest):
            # A line search cannot use infinity. A bowl around the best point sends it back.
            away = z - self.best
            return self.lowest + 10 * (1 + away @ away), 20 * away
        return value, gradient

    def peak(self) -> Peak:
        return Peak(-self.lowest, self.problem.space.theta(self.best), self.calls)


def lbfgsb(problem: Problem, start: NDArray, effort: Effort) -> Peak:
    space, trail, history = problem.space, Trail(problem, start), []

    def stop_when_level(intermediate_result: Any) -> None:
        history.append(intermediate_result.fun)
        if len(history) > _PATIENCE and history[-1 - _PATIENCE] - history[-1] < effort.gain:
            raise StopIteration

    if len(space):
        # Within bounds, L-BFGS-B's first step is the whole gradient. Shrinking the coordinates keeps it local.
        stretch = np.sqrt(max(1.0, float(np.linalg.norm(problem.loss(start)[1]))))

        def stretched(point: NDArray) -> tuple[float, NDArray]:
            value, gradient = trail(space.clip(start + point / stretch))
            return value, gradient / stretch

        scipy.optimize.minimize(
            stretched,
            np.zeros(len(space)),
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds((space.lower - start) * stretch, (space.upper - start) * stretch),
            callback=stop_when_level,
            options={
                "maxiter": effort.iterations,
                "maxcor": 20,
                "ftol": 1e-14,
                "gtol": effort.gain / stretch,
                "maxls": 12,
            },
        )
    return trail.peak()


Climber = Callable[[Problem, list[NDArray], Effort], list[Peak]]


def climb_with_scipy(problem: Problem, starts: list[NDArray], effort: Effort) -> list[Peak]:
    return in_threads(lambda start: lbfgsb(problem, start, effort), starts)


def curvature(problem: Problem, z: NDArray, least: float = _LEAST_CURVATURE, step: float = _DIFFERENCE) -> NDArray:
    """The loss's Hessian by differences of the gradient, made positive definite."""
    steps = np.where(z + step > problem.space.upper, -step, step)
    slope = problem.loss(z)[1]
    changes = [problem.loss(z + move)[1] - slope for move in np.diag(steps)]
    hessian = np.reshape(changes, (len(z), len(z))) / steps[:, None]
    values, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return axes * np.maximum(np.abs(values), least) @ axes.T


def _newton(problem: Problem, start: NDArray, effort: Effort) -> Peak:
    """SLSQP starts from the identity as its Hessian, so it moves in coordinates that make that true."""
    space, trail = problem.space, Trail(problem, start)
    axes = np.linalg.inv(np.linalg.cholesky(curvature(problem.survey, start))).T

    def whitened(point: NDArray) -> tuple[float, NDArray]:
        value, gradient = trail(space.clip(start + axes @ point))
        return value, gradient @ axes

    if len(space) and np.isfinite(trail(start)[0]):
        scipy.optimize.minimize(
            whitened,
            np.zeros(len(space)),
            jac=True,
            method="SLSQP",
            constraints=scipy.optimize.LinearConstraint(axes, space.lower - start, space.upper - start),
            options={"maxiter": effort.iterations, "ftol": effort.gain},
        )
    return trail.peak()


def climb_from_near(problem: Problem, starts: list[NDArray], effort: Effort) -> list[Peak]:
    """For starts close to their peaks, where the survey's curvature saves most of the steps."""
    return in_threads(lambda start: _newton(problem, start, effort), starts)


def is_peak(problem: Problem, z: NDArray) -> bool:
    """The slope is slight for the curvature or, as at a corner, no small step finds a better value."""
    (value, gradient), hessian = problem.loss(z), curvature(problem.survey, z)
    downhill = np.where(np.abs(problem.space.clip(z - gradient) - z) > 1e-6, -gradient, 0.0)
    directions = [downhill / max(np.linalg.norm(downhill), 1e-300), *np.diag(np.sign(downhill))]
    return bool(np.isfinite(value)) and not any(
        problem.height_at(problem.space.clip(z + size * direction)) > _NEGLIGIBLE_GAIN - value
        for direction in directions
        if direction @ downhill > _NEGLIGIBLE_SLOPE * np.sqrt(max(direction @ hessian @ direction, 1))
        for size in (1e-3, 1e-2, 1e-1)
    )
