"""The coordinates that optimisers move, and their map to a model's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from jaxphylo.errors import InputError
from jaxphylo.models.base import Model
from jaxphylo.models.parameters import Parameter, Restriction


@dataclass(frozen=True)
class Constraints:
    fixed: dict[str, float] = field(default_factory=dict)
    tied: dict[str, str] = field(default_factory=dict)  # follower: leader
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)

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
    """None or infinity leaves that side at its default."""
    fault = InputError(f"The bounds of {parameter.name} must be a rising pair, {parameter.domain}, not {given!r}.")
    try:
        low, high = (
            default if bound is None or np.isinf(bound) else float(bound)
            for bound, default in zip(given, parameter.bounds, strict=True)
        )
    except (TypeError, ValueError):
        raise fault from None
    if low == 0 and parameter.domain != "finite":
        low = min(parameter.bounds[0], high * 1e-6)
    if not (low < high and parameter.allows(low)):
        raise fault
    return low, high


class Chart(NamedTuple):
    """theta = `matrix` @ values(z) + `offset`, where each value is a `Parameter`'s own transform of z."""

    matrix: NDArray
    offset: NDArray
    centre: NDArray
    scale: NDArray
    log: NDArray
    sinh: NDArray

    def theta(self, z: Any, xp: Any = np) -> Any:
        curved = xp.where(self.log | self.sinh, z, 0.0)
        u = xp.where(self.log, xp.exp(curved), xp.where(self.sinh, xp.sinh(curved), z))
        return self.matrix @ (self.centre + self.scale * u) + self.offset


class Space:
    """One coordinate per free parameter, with bounds and a distribution of starts."""

    def __init__(self, model: Model, constraints: Constraints) -> None:
        self.names, self.constraints = model.names, constraints
        leaders = [constraints.leader(name) for name in model.names]
        free = {
            item.name: replace(item, bounds=constraints.bounds.get(item.name, item.bounds))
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
        self.chart = Chart(
            matrix,
            offset - matrix @ (self._readout @ offset),
            np.array([item.centre for item in self.coordinates], float),
            np.array([item.scale for item in self.coordinates], float),
            np.array([item.transform == "log" for item in self.coordinates], bool),
            np.array([item.transform == "sinh" for item in self.coordinates], bool),
        )
        self.theta = self.chart.theta
        self.lower, self.upper = (self._to_z([item.bounds[side] for item in free.values()]) for side in (0, 1))
        self._plausible = [self.clip(self._to_z([item.plausible[side] for item in free.values()])) for side in (0, 1)]

    def __len__(self) -> int:
        return len(self.free)

    def _to_z(self, values: Any) -> NDArray:
        u = (np.asarray(values, dtype=float) - self.chart.centre) / self.chart.scale
        return np.where(self.chart.log, np.log(np.maximum(u, 1e-300)), np.where(self.chart.sinh, np.arcsinh(u), u))

    def clip(self, z: NDArray) -> NDArray:
        return np.clip(z, self.lower, self.upper)

    def jacobian(self, z: NDArray) -> NDArray:
        curved = np.where(self.chart.log | self.chart.sinh, z, 0.0)
        return self.chart.matrix * (self.chart.scale * np.where(self.chart.log, np.exp(curved), np.cosh(curved)))

    def z(self, theta: NDArray) -> NDArray:
        """The nearest coordinates within the bounds."""
        return self.clip(self._to_z(self._readout @ theta))

    def middle(self) -> NDArray:
        return (self._plausible[0] + self._plausible[1]) / 2

    def draw(self, rng: np.random.Generator) -> NDArray:
        return rng.uniform(*self._plausible)

    def completed(self, params: Mapping[str, float], otherwise: NDArray) -> NDArray:
        """Coordinates for some parameter values, with the rest taken from the vector `otherwise`."""
        return self.z(
            np.array([params.get(name, value) for name, value in zip(self.names, otherwise, strict=True)], float)
        )
