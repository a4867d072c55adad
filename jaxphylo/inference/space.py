"""The coordinates that optimisers move, and their map to a model's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from jaxphylo.errors import InputError
from jaxphylo.inference.transforms import Transforms
from jaxphylo.models.base import Model
from jaxphylo.models.parameters import Parameter, Restriction
from jaxphylo.models.priors import Prior

_NEARLY_ZERO = 1e-9  # as a share of a prior's median, or of an upper bound


@dataclass(frozen=True)
class Constraints:
    fixed: dict[str, float] = field(default_factory=dict)
    tied: dict[str, str] = field(default_factory=dict)  # follower: leader
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)  # infinite where the user set none

    @classmethod
    def checked(cls, model: Model, fixed: Any, tied: Any, bounds: Any) -> "Constraints":
        fixed, tied, bounds = ({} if given is None else dict(given) for given in (fixed, tied, bounds))
        model.check(fixed, complete=False)
        model.check(dict.fromkeys([*tied, *tied.values(), *bounds], 1.0), complete=False)
        for name in tied:
            if name in fixed or name in bounds or name in tied.values():
                raise InputError(f"{name} is tied to {tied[name]}, so fix, bound or tie to {tied[name]} instead.")
        for parameter in model.parameters:
            if (name := parameter.name) in bounds:
                bounds[name] = low, high = _checked_bounds(parameter, bounds[name])
                if not low <= fixed.get(name, low) <= high:
                    raise InputError(f"{name} is fixed outside its bounds.")
        return cls({name: float(value) for name, value in fixed.items()}, tied, bounds)

    def leader(self, name: str) -> str:
        while name in self.tied:
            name = self.tied[name]
        return name

    def end(self, parameter: Parameter, sign: int) -> float:
        """How far up (1) or down (-1) the user and its domain let a parameter go. The search may stop sooner."""
        low, high = self.bounds.get(self.leader(parameter.name), (-np.inf, np.inf))
        return high if sign > 0 else max(low, parameter.least)

    def within(self, inner: Restriction) -> "Constraints":
        """With those parts of a further restriction that these constraints leave open."""
        result = self
        for name, value in inner.fixed.items():
            low, high = self.bounds.get(name, (value, value))
            if name not in self.tied and name not in self.fixed:
                result = replace(result, fixed=result.fixed | {name: min(max(value, low), high)})
        for pair in inner.tied.items():
            follower, leader = sorted(
                map(result.leader, pair), key=lambda name: name in result.fixed or name in self.bounds
            )
            if follower != leader and follower not in result.fixed and follower not in self.bounds:
                result = replace(result, tied=result.tied | {follower: leader})
        return result


def _checked_bounds(parameter: Parameter, given: Any) -> tuple[float, float]:
    fault = InputError(f"The bounds of {parameter.name} must be a rising pair, {parameter.domain}, not {given!r}.")
    try:
        low, high = (
            end if bound is None else float(bound) for bound, end in zip(given, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise fault from None
    least, most = _search_bounds(parameter, (low, high))
    if not (least < most and parameter.allows(least)):
        raise fault
    return low, high


def _search_bounds(parameter: Parameter, given: tuple[float, float]) -> tuple[float, float]:
    low, high = np.where(np.isinf(given), parameter.bounds, given).tolist()
    if low == 0 and parameter.domain != "finite":  # where the likelihood may vanish
        low = min(parameter.bounds[0], high * _NEARLY_ZERO)
    return low, high


def coordinate(parameter: Parameter, constraints: Constraints, prior: Prior | None) -> Parameter:
    """Within the user's bounds, and on the scale of a prior that is logarithmic."""
    low, high = _search_bounds(parameter, constraints.bounds.get(parameter.name, (-np.inf, np.inf)))
    if prior is None or prior.transform != "log":
        return replace(parameter, bounds=(low, high))
    bounds = max(low, min(prior.scale, high) * _NEARLY_ZERO), high
    plausible = prior.scale * np.exp(-prior.sd), prior.scale * np.exp(prior.sd)
    return replace(parameter, bounds=bounds, plausible=plausible, transform="log", centre=0.0, scale=prior.scale)


class Chart(NamedTuple):
    """theta = `matrix` @ values(z) + `offset`"""

    matrix: NDArray
    offset: NDArray
    transforms: Transforms

    def theta(self, z: Any, xp: Any = np) -> Any:
        return self.transforms.value(z, xp) @ self.matrix.T + self.offset


class Space:
    """One coordinate per free parameter, with bounds and a distribution of starts."""

    def __init__(self, model: Model, constraints: Constraints, priors: Mapping[str, Prior]) -> None:
        self.names, self.constraints = model.names, constraints
        leaders = [constraints.leader(name) for name in model.names]
        free = {
            item.name: coordinate(item, constraints, priors.get(item.name))
            for item, leader in zip(model.parameters, leaders, strict=True)
            if leader == item.name and leader not in constraints.fixed
        }
        self.free = list(free)
        copies = np.array([[leader == name for name in free] for leader in leaders], float)
        copies = copies.reshape(len(leaders), len(free))
        offset = np.array([constraints.fixed.get(leader, 0.0) for leader in leaders])
        self._readout = np.eye(len(leaders))[[self.names.index(name) for name in free]]
        for basis in model.declared.bases:
            block = [item.name for item in basis.coordinates]
            loose = [name for name in block if name in free]
            if not loose or any(
                name in constraints.tied or (name in constraints.bounds and name in free) for name in block
            ):
                continue
            # With some of the block fixed, keep the coordinates that best determine the rest.
            rows = np.linalg.inv(basis.matrix)
            ranked = scipy.linalg.qr(rows[:, np.isin(block, loose)].T, pivoting=True)[2]
            for name, row in zip(loose, sorted(ranked[: len(loose)]), strict=True):
                free[name] = replace(basis.coordinates[row], name=name)
                self._readout[self.free.index(name), [self.names.index(member) for member in block]] = rows[row]
        self.coordinates = list(free.values())
        matrix = copies @ np.linalg.inv(self._readout @ copies)
        self.transforms = Transforms.of(self.coordinates)
        self.chart = Chart(matrix, offset - matrix @ (self._readout @ offset), self.transforms)
        self.theta = self.chart.theta
        ends = np.array([(*item.bounds, *item.plausible) for item in self.coordinates], float).reshape(-1, 4)
        self.lower, self.upper, *plausible = self.transforms.z(ends.T)
        self._plausible = [self.clip(end) for end in plausible]

    def __len__(self) -> int:
        return len(self.free)

    def clip(self, z: NDArray) -> NDArray:
        return np.clip(z, self.lower, self.upper)

    def jacobian(self, z: NDArray) -> NDArray:
        return self.chart.matrix * self.transforms.slope(z)

    def z(self, theta: NDArray) -> NDArray:
        """The nearest coordinates within the bounds."""
        return self.clip(self.transforms.z(self._readout @ theta))

    def middle(self) -> NDArray:
        return (self._plausible[0] + self._plausible[1]) / 2

    def draw(self, rng: np.random.Generator) -> NDArray:
        return rng.uniform(*self._plausible)

    def completed(self, params: Mapping[str, float], otherwise: NDArray) -> NDArray:
        """Coordinates for some parameter values, with the rest taken from the vector `otherwise`."""
        return self.z(
            np.array([params.get(name, value) for name, value in zip(self.names, otherwise, strict=True)], float)
        )
