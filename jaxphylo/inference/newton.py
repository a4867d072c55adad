"""The last steps to a peak, with few evaluations: start from the curvature of a cheaper likelihood."""

import numpy as np
import scipy.optimize
from numpy.typing import NDArray

from jaxphylo.inference.optimizers import Effort, Objective, Peak, Trail

_STEP = 0.02  # wide enough to smooth over a coarse grid's kinks
_LEAST_CURVATURE = 0.25


def curvature(objective: Objective, z: NDArray) -> NDArray:
    """The Hessian by differences of the gradient, made positive definite."""
    steps = np.where(z + _STEP > objective.space.upper, -_STEP, _STEP)
    slope = objective(z)[1]
    hessian = np.reshape([objective(z + move)[1] - slope for move in np.diag(steps)], (len(z), len(z))) / steps[:, None]
    values, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return axes * np.maximum(np.abs(values), _LEAST_CURVATURE) @ axes.T


def finish(objective: Objective, start: NDArray, hessian: NDArray, effort: Effort) -> Peak:
    """SLSQP starts from the identity as its Hessian, so it moves in coordinates that make that true."""
    space, trail = objective.space, Trail(objective, start)
    axes = np.linalg.inv(np.linalg.cholesky(hessian)).T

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
