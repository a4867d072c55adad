"""Standard errors from the Hessian, and intervals and bands from the profile, all of a fit's own objective."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.optimize
from numpy.typing import NDArray
from scipy.special import chdtri

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, listing, require_level
from jaxphylo.inference.climbing import Effort, curvature
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.problem import Problem
from jaxphylo.inference.search import Search
from jaxphylo.inference.space import coordinate
from jaxphylo.inference.threads import in_threads
from jaxphylo.inference.transforms import Transforms
from jaxphylo.models.parameters import Restriction

_PROFILE = Effort(60, 3e-5)  # places an end to about three digits
_CHECK_STARTS = 16  # of the new search at an end
_FLAT = 1 / 36  # a curvature that leaves a standard error of 6 in the optimiser's coordinates
_HESSIAN_STEP = 5e-4  # in coordinates; it leaves about seven digits, or three where gradients are differences too
_BAND_SLACK = 0.02  # in height: a constrained search ends just outside its constraint
_BAND_EFFORT = {"maxiter": 40, "ftol": 1e-3}  # places a band's edge to within a line's width
_SLIDING = 0.01  # a parameter with more of its variation along flat directions has no standard error
_RIDGES = 4  # that an end may move between
_PROFILE_STEPS, _FIRST_STEP, _CAUTIOUS_STEP = 40, 0.15, 0.02  # along one ridge; the steps are in coordinates
_LONGEST_FIRST_STEP = 1.0  # where the peak's curvature predicts the end; further out it says little
_AT_LIMIT, _NUDGE = 1e-3, 1e-4  # in coordinates: as good as on a bound; the step of a numerical slope
_BAND_POINTS = 11  # trait values at which a band is pushed outwards
_BAND_SOFTNESS = 1e-3, 1e-2  # of corners, for the objective and for the rate being pushed


def _drop(level: float) -> float:
    return float(chdtri(1, 1 - require_level(level))) / 2


def _hessian(problem: Problem, z: NDArray, regular: NDArray) -> NDArray:
    """Of the loss, by central differences of its gradient, which is far quicker than compiling second derivatives."""

    def column(axis: NDArray) -> NDArray:
        below, above = (problem.space.clip(z + step * axis) for step in (-_HESSIAN_STEP, _HESSIAN_STEP))
        return (problem.loss(above)[1] - problem.loss(below)[1])[regular] / ((above - below) @ axis)

    columns = np.array(in_threads(column, np.eye(len(z))[regular]))
    return (columns + columns.T) / 2


@in_float64
def standard_errors(fit: Estimate) -> pd.Series:
    space = fit.problem.space
    errors = np.full(len(fit.params), np.nan)
    regular = np.array([name not in fit.at_bounds and name not in fit.unidentified for name in space.free], bool)
    if regular.any():
        z = space.z(fit.theta)
        whole = space.jacobian(z)
        used = whole[:, regular].any(1)
        jacobian = whole[used][:, regular]
        curvatures, axes = np.linalg.eigh(_hessian(fit.problem, z, regular))
        loadings, firm = jacobian @ axes, curvatures > _FLAT
        slides = (loadings[:, ~firm] ** 2).sum(1) > _SLIDING * (loadings**2).sum(1)
        errors[used] = np.where(slides, np.nan, np.sqrt((loadings[:, firm] ** 2 / curvatures[firm]).sum(1)))
        errors[whole[:, ~regular].any(1)] = np.nan
    return pd.Series(errors, fit.model.names, name="standard error")


class _Profile:
    """One parameter's profile, in that parameter's own coordinate."""

    def __init__(self, fit: Estimate, name: str, drop: float, covariance: NDArray) -> None:
        self.fit, self.name, self.drop, self.covariance = fit, name, drop, covariance
        self.index = fit.model.names.index(name)
        self.parameter = fit.model.parameters[self.index]
        line = coordinate(self.parameter, fit.constraints, fit.priors.get(name))
        self.line = Transforms.of([line])
        self.bounds = self.line.z(line.bounds)
        self.peak, self.smooth = fit.theta, len(fit.model.softening) == 1

    def _value(self, z: float) -> float:
        return float(self.line.value(z)[0])

    def _holding(self, z: float) -> Problem:
        return self.fit.problem.within(Restriction({self.name: self._value(z)}))

    def _outlook(self, theta: NDArray) -> tuple[float, NDArray]:
        """The first step, and how the problem's coordinates move with this parameter's along the ridge."""
        space = self.fit.problem.space
        if not self.smooth or theta is not self.peak:  # next to a corner, the curvature misleads
            return _FIRST_STEP, np.zeros(len(space))
        row = space.jacobian(space.z(theta))[self.index] / self.line.slope(self.line.z(theta[self.index]))
        if (variance := row @ self.covariance @ row) == 0:
            return _FIRST_STEP, np.zeros(len(space))
        return min(np.sqrt(2 * self.drop * variance), _LONGEST_FIRST_STEP), self.covariance @ row / variance

    def _at(self, z: float, theta: NDArray, move: NDArray) -> tuple[float, NDArray]:
        """The root of the drop, as a share of the allowed one's (nearly linear in z), and the best point."""
        problem, space = self._holding(z), self.fit.problem.space
        start = max(theta, space.theta(space.clip(space.z(theta) + move)), key=problem.survey.height)
        (peak,) = Search().polish(problem, [start], _PROFILE, near=self.smooth)
        return float(np.sqrt(np.clip((self.fit.height - peak.height) / self.drop, 0, 25))), peak.theta

    def end(self, sign: int) -> float:
        fit = self.fit
        # Another peak inside the interval may reach further than the best one's slope.
        inside = [
            self.peak,
            *(np.array(theta) for height, theta in fit.other_peaks if height > fit.height - self.drop),
        ]
        theta = max(inside, key=lambda point: sign * point[self.index])
        for _ in range(_RIDGES):
            if np.isinf(z := self._follow(theta, sign)):
                return fit.constraints.end(self.parameter, sign)
            if self.smooth:
                break
            # A curve that is cut at zero stays so along a ridge, even where another cut has become better.
            height, theta, _ = Search().run(self._holding(z), min(fit.starts, _CHECK_STARTS), [], 0).best
            if height < fit.height - 0.98 * self.drop:
                break
        return self._value(z)

    def _follow(self, theta: NDArray, sign: int) -> float:
        """Where the ridge through this point leaves the interval, or infinity if it never does."""
        bound = self.bounds[int(sign > 0)]
        near, near_height = np.clip(self.line.z(theta[self.index])[0], *self.bounds), 0.0
        far, far_height = None, np.inf
        space, (step, heading) = self.fit.problem.space, self._outlook(theta)
        for _ in range(_PROFILE_STEPS):
            if far is None and abs(bound - near) < 1e-9:
                return np.inf
            if far is None:
                z = near + sign * min(step, abs(bound - near))
            elif abs(far - near) < 1e-3:  # a long step may have fallen off the ridge, so try `far` from close by
                z = far
            else:
                z = near + (far - near) * np.clip((1 - near_height) / (far_height - near_height), 0.05, 0.998)
            height, found = self._at(z, theta, heading * (z - near))
            if self.smooth and z != near:
                heading = (space.z(found) - space.z(theta)) / (z - near)
            if abs(height - 1) < 2e-3 or (z == far and height > 1):
                break
            if height < 1:
                step *= np.clip((1 - height) / max(height - near_height, 1e-3), 1e-3, 3)
                near, near_height, theta = z, height, found
                if z == far:
                    far, step = None, _CAUTIOUS_STEP
            else:
                far, far_height = z, height
        return np.inf if self._meets_a_limit(z, found, sign) else z

    def _meets_a_limit(self, z: float, theta: NDArray, sign: int) -> bool:
        """Whether the ridge falls here only because another rate, growing with this one, is at the search's limit."""
        problem = self._holding(z)
        space, point = problem.space, problem.space.z(theta)
        loss, slopes = problem.loss(point)
        gain = sum(
            max(-side * slopes[index], 0)
            for side, bound in ((-1, space.lower), (1, space.upper))
            for index, item in enumerate(space.coordinates)
            if item.kind in ("rate", "real") and abs(point[index] - bound[index]) < _AT_LIMIT
            if np.isinf(problem.constraints.end(item, side))
        )
        # Along a level ridge, what the others would gain equals what this one loses alone.
        return gain > 0 and gain > (self._holding(z + sign * _NUDGE).loss(point)[0] - loss) / _NUDGE / 2


def _covariance(fit: Estimate) -> NDArray:
    """A rough one of the problem's coordinates, holding those at a bound."""
    problem = fit.problem
    loose = np.diag([name not in fit.at_bounds for name in problem.space.free])
    hessian = curvature(problem.survey, problem.space.z(fit.theta))
    return np.linalg.pinv(loose @ hessian @ loose, hermitian=True) * np.outer(*[loose.diagonal()] * 2)


@in_float64
def intervals(fit: Estimate, names: Any, level: float) -> pd.DataFrame:
    free, drop = fit.problem.space.free, _drop(level)
    names = free if names is None else [names] if isinstance(names, str) else list(names)
    if wrong := [name for name in names if name not in free]:
        raise InputError(f"{listing(wrong)} is not among the free parameters: {listing(free, 20)}.")
    needed = [(name, sign, level) for name in names for sign in (-1, 1) if (name, sign, level) not in fit.cache]
    covariance = _covariance(fit) if needed else np.zeros((0, 0))
    ends = in_threads(lambda key: _Profile(fit, key[0], drop, covariance).end(key[1]), needed)
    fit.cache.update(zip(needed, ends, strict=True))
    rows = [(fit.params[name], fit.cache[name, -1, level], fit.cache[name, 1, level]) for name in names]
    return pd.DataFrame(rows, pd.Index(names, name="parameter"), ["estimate", "lower", "upper"])


@in_float64
def plausible_parameters(fit: Estimate, level: float) -> NDArray:
    """Parameter sets, each of which pushes one rate as far as the likelihood allows at one trait value.

    The envelope of their curves is the pointwise profile band. The search uses the survey's grid.
    """
    if ("band", level) in fit.cache:
        return fit.cache["band", level]
    model, drop = fit.model, _drop(level)
    survey, space = fit.problem.survey, fit.problem.space
    peaks = Search().polish(survey, [fit.theta, *(np.array(theta) for _, theta in fit.other_peaks)], _PROFILE)
    floor = peaks[0].height - drop
    objective = survey.softened(min(_BAND_SOFTNESS[0], model.softening[0])).loss
    origins = [space.z(peak.theta) for peak in peaks if peak.height > floor]
    points = model.rate_points()
    points = points[np.unique(np.linspace(0, len(points) - 1, _BAND_POINTS).round().astype(int))]
    nudges = 1e-6 * np.eye(len(space) + 1, len(space), -1)

    def push(task: tuple[int, int, int]) -> NDArray:
        curve, point, sign = task

        def rate(z: NDArray) -> tuple[float, NDArray]:
            rates = model.curves(space.theta(z + nudges), points, _BAND_SOFTNESS[1])[:, curve, point]
            heights = -sign * np.arcsinh(rates * model.tree.total_length)
            return heights[0], (heights[1:] - heights[0]) / 1e-6

        allowed = [min(origins, key=lambda z: rate(z)[0])]
        seen: dict[bytes, tuple[float, NDArray]] = {}

        def room(z: NDArray) -> tuple[float, NDArray]:
            if z.tobytes() not in seen:
                value, gradient = objective(space.clip(z))
                seen[z.tobytes()] = max(-value - floor, -1e3), -gradient
                if -value > floor - _BAND_SLACK:
                    allowed.append(space.clip(z))
            return seen[z.tobytes()]

        limit = {"type": "ineq", "fun": lambda z: room(z)[0], "jac": lambda z: room(z)[1]}
        bounds = scipy.optimize.Bounds(space.lower, space.upper)
        scipy.optimize.minimize(
            rate, allowed[0], jac=True, method="SLSQP", bounds=bounds, constraints=limit, options=_BAND_EFFORT
        )
        return space.theta(min(allowed, key=lambda z: rate(z)[0]))

    tasks = [
        (curve, point, sign)
        for curve in range(len(model.switching.curves))
        for point in range(len(points))
        for sign in (-1, 1)
    ]
    fit.cache["band", level] = np.array([fit.theta, *(in_threads(push, tasks) if len(space) else [])])
    return fit.cache["band", level]
