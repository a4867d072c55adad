"""Polynomial rates, and what their cut at zero needs: a rounded corner, and starts on its far side."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.optimize import nnls

from jaxphylo.errors import require_count
from jaxphylo.models.parameters import Basis, Parameter, Restriction, Scales
from jaxphylo.models.priors import Prior
from jaxphylo.models.rates.base import CORNER_SOFTENING, Context, Rate

# How far below zero a start is pushed, in the search's coordinates: just under in a valley, further at an end.
_VALLEY_DEPTH, _END_DEPTH = (0.15, 1.2), (0.0, 4.0)
_USUAL_DEPTHS = 0.3, 0.9  # of a valley, which every search tries
_STEEP = 100.0  # the ratio of rates along the range beyond which one scale cannot serve them all
_MOST_STEEP_DEGREE = 3  # with more, points that crowd together leave the coefficients ill determined


def cut_at_zero(rates: Array, context: Context) -> Array:
    width = jnp.where(context.softness > 0, context.softness * context.rate, 1.0)
    total = jnp.hypot(rates, width) + jnp.abs(rates)
    sharp = jnp.where(rates >= 0, rates, 0.0)
    return jnp.where(context.softness > 0, jnp.where(rates >= 0, total, width**2 / total) / 2, sharp)


@dataclass(frozen=True)
class Polynomial(Rate):
    """c0 + c1·y + c2·y² + ..., with negative values cut to 0.

    Args:
        degree: the highest power.
    """

    degree: int = 2
    softening = CORNER_SOFTENING
    method = "a $label in y, with negative values set to 0"

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", require_count("degree", self.degree, 0, 20))

    @property
    def label(self) -> str:
        return f"degree-{self.degree} polynomial"

    def _coefficient(self, power: int, scales: Scales, unit: float) -> Parameter:
        size, most = scales.rate / unit, scales.parameter("q", "rate").bounds[1] / unit
        plausible = (size / 10, size * 4) if unit == 1 else (0.0, size / 3)
        usual = scales.rate_prior
        prior = Prior("sinh", usual.scale, usual.scale, usual.sd) if unit == 1 else None
        return Parameter(f"c{power}", "real", (-most, most), plausible, size / 2, 0, "sinh", prior)

    def parameters(self, scales: Scales) -> list[Parameter]:
        farthest = max(map(abs, scales.span))
        return [self._coefficient(power, scales, farthest**power) for power in range(self.degree + 1)]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        return cut_at_zero(jnp.polyval(values[::-1], y), context)

    def basis(self, scales: Scales) -> Basis:
        """The polynomial's values at Chebyshev points, or for a steep one at points that suit the data."""
        points = scales.middle + scales.range / 2 * np.polynomial.chebyshev.chebpts1(self.degree + 1)
        coordinates = [self._coefficient(power, scales, 1) for power in range(self.degree + 1)]
        if steep := self._steep_guess(scales):
            points = steep[0]
            coordinates = [
                replace(self._coefficient(power, replace(scales, rate=rate), 1), plausible=(rate / 2, rate * 2))
                for power, rate in enumerate(steep[1].tolist())
            ]
        return Basis(tuple(coordinates), np.linalg.inv(np.vander(points, increasing=True)))

    def _steep_guess(self, scales: Scales) -> tuple[NDArray, NDArray] | None:
        """Points at which the data tell the curve's values independently, and a guess at those values."""
        places, rates = np.reshape(scales.local_rates, (-1, 2)).T
        if self.degree > _MOST_STEEP_DEGREE or len(np.unique(places)) <= 2 * self.degree + 1:
            return None
        valleys = np.unique(places) if self.degree > 1 else np.zeros(0)

        def shapes(y: NDArray) -> NDArray:
            """None is negative within the range, so neither is a sum of them."""
            slopes = [y - scales.span[0], scales.span[1] - y] if self.degree else []
            return np.column_stack([np.ones(len(y)), *slopes, (y[:, None] - valleys) ** 2])

        weights = nnls(shapes(places) / rates[:, None], np.ones(len(rates)))[0]
        guess = shapes(places) @ weights
        if guess.max() < _STEEP * guess.min():
            return None
        # Gauss's points for the information, which is 1 / rate² from each place.
        orthogonal = np.linalg.qr(np.vander(places - np.median(places), self.degree + 1) / guess[:, None])[0]
        points = np.linalg.eigvalsh(orthogonal.T * places @ orthogonal)
        return points, shapes(points) @ weights

    def simpler(self, scales: Scales) -> list[Restriction]:
        powers = range(1, self.degree + 1)
        return [Restriction({f"c{power}": 0.0 for power in powers[degree:]}) for degree in range(self.degree)]

    def neighbours(self, best: NDArray) -> list[NDArray]:
        if len(best) < 2 or best.min() <= 0:
            return []
        return [np.where(np.arange(len(best)) == best.argmin(), -depth, best) for depth in _USUAL_DEPTHS]

    def restart(self, best: NDArray, fresh: NDArray, rng: np.random.Generator) -> NDArray:
        """A curve that is zero over part of the range is a peak of its own, which no climb from above reaches."""
        cut = rng.choice(["valley", "one end", "both ends", "none"])
        if len(best) < 2 or cut == "none":
            return fresh
        if cut == "valley":
            weights = np.exp(-2 * np.abs(best))  # most often where it is already lowest
            lowest = np.arange(len(best)) == rng.choice(len(best), p=weights / weights.sum())
            return np.where(lowest, -rng.uniform(*_VALLEY_DEPTH), best)
        ends = [0, -1] if cut == "both ends" else [rng.choice([0, -1])]
        fresh[ends] = -rng.uniform(*_END_DEPTH, len(ends))
        return fresh
