"""A model's priors as one function of its parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.errors import InputError
from jaxphylo.inference.space import Constraints
from jaxphylo.inference.transforms import Transforms
from jaxphylo.models.base import Model
from jaxphylo.models.priors import Prior

_NORMAL_TAIL = 1e12  # degrees of freedom that make Student's curve the normal one


def chosen_priors(model: Model, constraints: Constraints, prior: Any) -> dict[str, Prior]:
    """By free parameter, from `fit`'s argument."""
    if prior is None:
        return {}
    own = {} if isinstance(prior, str) and prior == "auto" else prior
    if not isinstance(own, Mapping) or not all(item is None or isinstance(item, Prior) for item in own.values()):
        raise InputError(f'prior must be "auto", None, or a dict of Normal or LogNormal by parameter, not {prior!r}.')
    model.check(dict.fromkeys(own, 1.0), complete=False)
    held = {*constraints.fixed, *constraints.tied}
    if clashes := [name for name in own if name in held and own[name]]:
        raise InputError(f"{clashes[0]} is fixed or tied, so it cannot have a prior.")
    priors = {**(model.declared.priors if model.penalised else {}), **own}
    return {name: item for name, item in priors.items() if item and name not in held}


class Penalty(NamedTuple):
    """One term per prior. Each is a density of its own z, so the peak does not depend on units."""

    weights: NDArray  # (terms, parameters)
    transforms: Transforms
    sd: NDArray
    lower_tail: NDArray

    @classmethod
    def of(cls, priors: Mapping[str, Prior], names: Sequence[str]) -> "Penalty":
        rows = [[(item.weights or {own: 1}).get(name, 0) for name in names] for own, item in priors.items()]
        sd, tail = np.reshape([(item.sd, item.lower_tail or _NORMAL_TAIL) for item in priors.values()], (-1, 2)).T
        return cls(np.array(rows, float).reshape(len(priors), len(names)), Transforms.of([*priors.values()]), sd, tail)

    def z(self, theta: Any, xp: Any = np) -> Any:
        return self.transforms.z(theta @ self.weights.T, xp)

    def _power(self, z: Any, xp: Any) -> Any:
        return 1 + xp.where(z < 0, self.lower_tail, _NORMAL_TAIL)

    def log_density(self, theta: Any, xp: Any = np) -> Any:
        """0 at the peak."""
        z = self.z(theta, xp)
        power = self._power(z, xp)
        return -(power * xp.log1p((z / self.sd) ** 2 / power)).sum(-1) / 2

    def gradient(self, theta: NDArray) -> NDArray:
        z = self.z(theta)
        return -z / (self.sd**2 + z**2 / self._power(z, np)) / self.transforms.slope(z) @ self.weights
