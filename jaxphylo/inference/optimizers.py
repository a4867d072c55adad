"""Climb from several starts at once: L-BFGS-B in threads, or any optax optimiser on the device."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from jaxphylo.engine.runtime import in_float64
from jaxphylo.inference.space import Space
from jaxphylo.models import kernels
from jaxphylo.models.kernels import Kernel


class Peak(NamedTuple):
    loglik: float
    theta: NDArray
    evaluations: int


class Effort(NamedTuple):
    iterations: int
    gain: float  # stop once several steps together add less log-likelihood than this
    target: float = -np.inf  # or once ten times their gain would not reach this height


ROUGH, THOROUGH = Effort(60, 5e-3), Effort(400, 2e-6)


class _SerialBlas:
    """While any climb runs, keep BLAS to one thread: waking its pool for L-BFGS-B's tiny matrices
    takes longer than a likelihood. The setting is per process, so the last climb to end restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._libraries = Lock(), 0, ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


_SERIAL_BLAS = _SerialBlas()


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Compiled code releases the interpreter's lock, so threads use all cores and share one compilation."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
    try:
        with _SERIAL_BLAS:
            return list(pool.map(in_float64(function), items))
    finally:
        pool.shutdown(cancel_futures=True)


def softened(kernel: Any, softness: float) -> Kernel:
    if hasattr(kernel, "fine"):
        return kernel
    context = kernel.context
    return replace(
        kernel, context=context._replace(softness=jax.device_put(np.float64(softness), context.rate.sharding))
    )


class Objective:
    """The negative log-likelihood in a space's coordinates. Its compiled part is the same for every space."""

    def __init__(self, kernel: Kernel, space: Space) -> None:
        self.kernel, self.space = kernel, space
        self._evaluate = lru_cache(16)(
            lambda theta: np.asarray(kernels.value_and_gradient(kernel, np.frombuffer(theta)))
        )

    def __call__(self, z: NDArray) -> tuple[float, NDArray]:
        result = self._evaluate(self.space.theta(z).tobytes())
        if not np.isfinite(result).all():
            return np.inf, np.zeros_like(z)
        return -result[0], -result[1:] @ self.space.jacobian(z)

    def is_minimum(self, z: NDArray, hessian: NDArray) -> bool:
        """The slope is slight for this curvature or, as at a corner, no small step finds a better value."""
        value, gradient = self(z)
        downhill = np.where(np.abs(self.space.clip(z - gradient) - z) > 1e-6, -gradient, 0.0)
        directions = [downhill / max(np.linalg.norm(downhill), 1e-300), *np.diag(np.sign(downhill))]
        return bool(np.isfinite(value)) and not any(
            self(self.space.clip(z + size * direction))[0] < value - 1e-3
            for direction in directions
            if direction @ downhill > 0.02 * np.sqrt(max(direction @ hessian @ direction, 1))
            for size in (1e-3, 1e-2, 1e-1)
        )


class Trail:
    """An objective that remembers its best point, and is finite everywhere once it has one."""

    def __init__(self, objective: Objective, start: NDArray) -> None:
        self.objective, self.lowest, self.best, self.calls = objective, np.inf, start, 0
        self(start)

    def __call__(self, z: NDArray) -> tuple[float, NDArray]:
        value, gradient = self.objective(z)
        self.calls += 1
        if value < self.lowest:
            self.lowest, self.best = value, z.copy()
        if np.isinf(value) and np.isfinite(self.lowest):
            # A line search cannot use infinity. A bowl around the best point sends it back.
            away = z - self.best
            return self.lowest + 10 * (1 + away @ away), 20 * away
        return value, gradient

    def peak(self) -> Peak:
        return Peak(-self.lowest, self.objective.space.theta(self.best), self.calls)


def lbfgsb(objective: Objective, start: NDArray, effort: Effort) -> Peak:
    space, trail, history = objective.space, Trail(objective, start), []

    def stop_when_level(intermediate_result: Any) -> None:
        history.append(intermediate_result.fun)
        if len(history) > 4 and history[-5] - history[-1] < max(effort.gain, (effort.target + history[-1]) / 10):
            raise StopIteration

    if len(space):
        # Within bounds, L-BFGS-B's first step is the whole gradient. Shrinking the coordinates keeps it local.
        stretch = np.sqrt(max(1.0, float(np.linalg.norm(objective(start)[1]))))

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


Climber = Callable[[Objective, list[NDArray], Effort], list[Peak]]


def climb_with_scipy(objective: Objective, starts: list[NDArray], effort: Effort) -> list[Peak]:
    return in_threads(lambda start: lbfgsb(objective, start, effort), starts)


def climber(optimizer: Any) -> Climber:
    if isinstance(optimizer, str) and optimizer.lower() in ("lbfgsb", "l-bfgs-b"):
        return climb_with_scipy
    from jaxphylo.inference.on_device import OptaxClimber  # optax is slow to import

    return OptaxClimber(optimizer)
