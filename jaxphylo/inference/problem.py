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

_REMEMBERED = 32  # evaluations; climbs and checks return to their last few points


@dataclass(frozen=True, eq=False)
class Problem:
    """A point's height is its log-likelihood plus its log-prior. Problems of one kernel share its compiled program."""

    model: Model
    constraints: Constraints = field(default_factory=Constraints)
    priors: Mapping[str, Prior] = field(default_factory=dict)
    softness: float = 0.0  # of the rate functions' corners
    surveyed: bool = True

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
        model = self.model.survey() if self.surveyed else self.model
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
        """Many fits repay compiling the survey, but one short search of a quick model does not."""
        return replace(self, surveyed=not (self.is_tame and self.model.is_quick))

    def on(self, model: Model) -> "Problem":
        return replace(self, model=model)

    def softened(self, softness: float) -> "Problem":
        return self if softness == self.softness else replace(self, softness=softness)

    def within(self, inner: Restriction) -> "Problem":
        """With more parameters held, and the same objective."""
        return replace(self, constraints=self.constraints.within(inner))

    @cached_property
    def _likelihood(self) -> Callable[[bytes], NDArray]:
        kernel = self.kernel
        return lru_cache(_REMEMBERED)(
            lambda theta: np.asarray(kernels.value_and_gradient(kernel, np.frombuffer(theta)))
        )

    def loglik(self, theta: NDArray) -> float:
        return float(self._likelihood(theta.tobytes())[0])

    def loss(self, z: NDArray) -> tuple[float, NDArray]:
        """Minus the height, and its gradient in the space's coordinates."""
        theta = self.space.theta(z)
        result = self._likelihood(theta.tobytes())
        if not np.isfinite(result).all():
            return np.inf, np.zeros_like(z)
        height, slope = result[0], result[1:]
        if self.priors:
            height, slope = height + self.penalty.log_density(theta), slope + self.penalty.gradient(theta)
        return -height, -slope @ self.space.jacobian(z)

    def loadings(self, z: NDArray) -> NDArray:
        """(priors, coordinates): how each prior's own z changes with the coordinates."""
        penalty = self.penalty
        slopes = penalty.transforms.slope(penalty.z(self.space.theta(z)))
        return penalty.weights @ self.space.jacobian(z) / slopes[:, None]

    def height(self, theta: NDArray) -> float:
        return -self.loss(self.space.z(theta))[0]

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
        return Problem, (self.model, self.constraints, self.priors, self.softness, self.surveyed)
