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
    mixing: NDArray  # (terms, terms) from z to independent scores of width 1
    lower_tail: NDArray

    @classmethod
    def of(cls, priors: Mapping[str, Prior], names: Sequence[str]) -> "Penalty":
        rows = [[(item.weights or {own: 1}).get(name, 0) for name in names] for own, item in priors.items()]
        sd, tail = np.reshape([(item.sd, item.lower_tail or _NORMAL_TAIL) for item in priors.values()], (-1, 2)).T
        weights, mixing = np.array(rows, float).reshape(len(priors), len(names)), np.diag(1 / sd)
        places = [names.index(name) for name in priors]
        wanted = [place + item.partner for place, item in zip(places, priors.values(), strict=True)]
        for one, item in enumerate(priors.values()):
            if item.partner > 0 and wanted[one] in places and wanted[other := places.index(wanted[one])] == places[one]:
                widths = np.sqrt(2 + 2 * item.correlation * np.array([[1], [-1]]))
                mixing[[one, other]] = np.array([[1, 1], [1, -1]]) / widths @ mixing[[one, other]]
                tail[other] = _NORMAL_TAIL
        return cls(weights, Transforms.of([*priors.values()]), sd, mixing, tail)

    @property
    def heavy(self) -> NDArray:
        """Which scores have a heavy lower tail."""
        return self.lower_tail < _NORMAL_TAIL

    def z(self, theta: Any, xp: Any = np) -> Any:
        return self.transforms.z(theta @ self.weights.T, xp)

    def _power(self, scores: Any, xp: Any) -> Any:
        return 1 + xp.where(scores < 0, self.lower_tail, _NORMAL_TAIL)

    def log_density(self, theta: Any, xp: Any = np) -> Any:
        """0 at the peak."""
        scores = self.z(theta, xp) @ self.mixing.T
        power = self._power(scores, xp)
        return -(power * xp.log1p(scores**2 / power)).sum(-1) / 2

    def gradient(self, theta: NDArray) -> NDArray:
        scores = (z := self.z(theta)) @ self.mixing.T
        by_score = -scores / (1 + scores**2 / self._power(scores, np))
        return by_score @ self.mixing / self.transforms.slope(z) @ self.weights
