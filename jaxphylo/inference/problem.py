"""What stands between a model and all inference: free coordinates, constraints, and one objective."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxphylo.inference.penalty import Penalty
from jaxphylo.inference.space import Constraints, Space
from jaxphylo.models import kernels
from jaxphylo.models.base import Model
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.parameters import Restriction
from jaxphylo.models.priors import Prior

_REMEMBERED = 256  # evaluations; climbs and checks return to their last few points
_STEP = 1e-6  # of a difference, in coordinates; the log-likelihood's rounding, near 1e-13, then hardly matters
_SEARCH, _POLISH = 600, 30  # about how many evaluations one fit makes of its survey, and of a finer model
_MANY_FITS = 20  # as many fits' work as intervals or replicates are, at least


@dataclass(frozen=True, eq=False)
class Problem:
    """A point's height is its log-likelihood plus its log-prior. Problems of one kernel share its compiled program."""

    model: Model
    constraints: Constraints = field(default_factory=Constraints)
    priors: Mapping[str, Prior] = field(default_factory=dict)
    softness: float = 0.0  # of the rate functions' corners
    surveyed: bool = True
    fits: int = _MANY_FITS  # how many fits' work is ahead

    @cached_property
    def space(self) -> Space:
        return Space(self.model, self.constraints, self.priors)

    @cached_property
    def penalty(self) -> Penalty:
        return Penalty.of(self.priors, self.model.names)

    @cached_property
    def kernel(self) -> Kernel:
        return kernels.softened(self.model.kernel, self.softness) if self.softness else self.model.kernel

    @cached_property
    def survey(self) -> "Problem":
        """A cheaper problem with about the same peaks, or this one."""
        model = self.model.kept_survey if self.surveyed else self.model
        return self if model is self.model else self.on(model)

    @property
    def is_tame(self) -> bool:
        """Whether priors hold every rate curve, which smooths away the likelihood's chance peaks."""
        names, curves = self.model.names, self.model.switching.curves
        free = {name for curve in curves for name in names[curve.first : curve.stop]}.intersection(self.space.free)
        return bool(self.priors) and free <= set(self.priors)

    @property
    def most_starts(self) -> int:
        """That a search should need. Few parameters leave room for few peaks."""
        return min(self.model.starts, 2 ** (len(self.space) + 1))

    def for_one_fit(self) -> "Problem":
        """Many fits repay compiling the survey and the gradient, but one short search may not."""
        return replace(self, surveyed=not (self.is_tame and self.model.is_quick), fits=1)

    def on(self, model: Model) -> "Problem":
        return replace(self, model=model)

    def softened(self, softness: float) -> "Problem":
        return self if softness == self.softness else replace(self, softness=softness)

    def within(self, inner: Restriction) -> "Problem":
        """With more parameters held, and the same objective."""
        return replace(self, constraints=self.constraints.within(inner))

    @cached_property
    def program(self) -> Any:
        """It gives the log-likelihood and, if compiling that is worth the time, its gradient."""
        evaluations = self.fits * (_SEARCH if self.survey is self else _POLISH)
        return kernels.value_and_gradient if self.model.repays_gradient(evaluations) else kernels.value

    @cached_property
    def _likelihood(self) -> Callable[[bytes], NDArray]:
        program, kernel = self.program, self.kernel
        return lru_cache(_REMEMBERED)(lambda theta: np.atleast_1d(program(kernel, np.frombuffer(theta))))

    def loglik(self, theta: NDArray) -> float:
        return float(self._likelihood(theta.tobytes())[0])

    def height_at(self, z: NDArray) -> float:
        theta = self.space.theta(z)
        if not np.isfinite(self._likelihood(theta.tobytes())).all():
            return -np.inf
        return self.loglik(theta) + (self.penalty.log_density(theta) if self.priors else 0.0)

    def loss(self, z: NDArray) -> tuple[float, NDArray]:
        """Minus the height, and its gradient in the space's coordinates."""
        theta, height, slope = self.space.theta(z), self.height_at(z), np.zeros_like(z)
        if np.isinf(height):
            return np.inf, slope
        if self.program is kernels.value:
            steps = np.where(z + _STEP > self.space.upper, -_STEP, _STEP)
            slope = (np.array([self.height_at(z + move) for move in np.diag(steps)]) - height) / steps
            return (-height, -slope) if np.isfinite(slope).all() else (np.inf, np.zeros_like(z))
        slope = self._likelihood(theta.tobytes())[1:] + (self.penalty.gradient(theta) if self.priors else 0.0)
        return -height, -slope @ self.space.jacobian(z)

    def loadings(self, z: NDArray) -> NDArray:
        """(priors, coordinates): how each prior's own z changes with the coordinates."""
        penalty = self.penalty
        slopes = penalty.transforms.slope(penalty.z(self.space.theta(z)))
        return penalty.weights @ self.space.jacobian(z) / slopes[:, None]

    def height(self, theta: NDArray) -> float:
        return self.height_at(self.space.z(theta))

    def log_posterior(self, points: NDArray) -> NDArray:
        """The density of each row of coordinates, up to a factor. A coordinate without a prior is uniform."""
        space, penalty = self.space, self.penalty
        thetas = space.theta(space.clip(points))
        has_prior = np.isin(space.free, list(self.priors))
        stretch = np.log(space.transforms.slope(space.clip(points))) @ has_prior
        stretch -= np.log(penalty.transforms.slope(penalty.z(thetas))).sum(1)
        density = (
            np.asarray(kernels.values(self.kernel, thetas, self.model.gpu)) + penalty.log_density(thetas) + stretch
        )
        return np.where((space.clip(points) == points).all(1) & np.isfinite(density), density, -np.inf)

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.model, self.constraints, self.priors, self.softness, self.surveyed, self.fits)
