"""Root rules: from the likelihood L given each root state to one number.

mle: max L.  flat: mean L.  fitzjohn: ΣL²/ΣL.  stationary, or given probabilities: Σ π·L.
A continuous root is uniform over a stated range under the rules that average.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from jaxphylo.data.cells import as_number
from jaxphylo.data.states import Discrete
from jaxphylo.errors import InputError, require_choice

RULES = ("mle", "flat", "fitzjohn", "stationary")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RootRule:
    probabilities: Array  # (phases,) used by "flat" and "given"
    kind: str = field(metadata={"static": True})

    @property
    def averages(self) -> bool:
        return self.kind not in ("mle", "fitzjohn")

    def prior(self, switch: Array) -> Array:
        """Probabilities of the phases at each point, from their rates (phases, phases, points)."""
        if self.kind == "stationary":
            return equilibrium(switch)
        return jnp.broadcast_to(self.probabilities[:, None], switch.shape[1:])

    def weights(self, likelihood: Array, prior: Array, mass: Array) -> Array:
        """The root's prior in a reconstruction, for L of shape (phases, points).

        Under mle it is flat: the best root is an estimate, and what is reconstructed from it shares its doubt.
        """
        if self.kind == "fitzjohn":
            return likelihood * mass / (likelihood * mass).sum()
        return prior * mass

    def log_total(self, likelihood: Array, prior: Array, mass: Array, between: bool = False) -> Array:
        """With `between`, mle looks for the peak between evenly spaced points."""
        if self.kind == "mle" and between:
            return _vertex(likelihood).max()
        if self.kind == "mle":
            return jnp.log(likelihood.max())
        return jnp.log((self.weights(likelihood, prior, mass) * likelihood).sum())


def _vertex(likelihood: Array) -> Array:
    """Per phase, the height of the parabola through the three highest log values."""
    around = jnp.clip(likelihood.argmax(1)[:, None] + np.arange(-1, 2), 0, likelihood.shape[1] - 1)
    three = jnp.take_along_axis(likelihood, around, axis=1)
    usable = three > 1e-100 * likelihood.max()
    before, peak, after = jnp.log(jnp.where(usable, three, 1.0)).T
    bend = 2 * peak - before - after
    curved = usable.all(1) & (bend > 1e-12)
    offset = jnp.where(curved, (after - before) / (2 * jnp.where(curved, bend, 1.0)), 0.0)
    return jnp.where(usable[:, 1], peak + offset * (after - before) / 4, -jnp.inf)


def equilibrium(switch: Array) -> Array:
    """Where a uniform start ends up. Squaring stays non-negative, and copes with absorbing states."""
    rates = jnp.moveaxis(switch, -1, 0) * (1 - np.eye(len(switch)))
    leaving = rates.sum(-1, keepdims=True)
    clock = lax.stop_gradient(2 * leaving.max(1, keepdims=True))
    clock = jnp.where(clock > 1e-150, clock, 1.0)

    def square(matrix: Array, _: None) -> tuple[Array, None]:
        squared = matrix @ matrix
        return squared / squared.sum(-1, keepdims=True), None

    start = rates / clock + np.eye(len(switch)) * (1 - leaving / clock)
    return lax.scan(square, start, length=56)[0].mean(1).T


def root_rule(root: Any, trait: Discrete | None, classes: int = 1) -> RootRule:
    count = len(trait.states) if trait else 1
    if isinstance(root, str) or trait is None:
        require_choice("root", root, RULES)
        return RootRule(np.full(count * classes, 1 / (count * classes)), root)  # type: ignore[arg-type]
    if not isinstance(root, Mapping | pd.Series):
        raise InputError(f"root must be one of {', '.join(RULES)}, or a dict of probabilities by state.")
    probabilities = np.zeros(count)
    for state, probability in root.items():
        probabilities[trait.position(state)] = as_number(probability)
    if not ((probabilities >= 0).all() and abs(probabilities.sum() - 1) < 1e-6):
        raise InputError(f"The root's probabilities must be at least 0 and sum to 1, not {dict(root)}.")
    return RootRule(np.tile(probabilities, classes) / classes, "given")  # type: ignore[arg-type]
