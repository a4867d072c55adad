"""The flip test: hold x fixed, and flip the signs of y's independent contrasts at random.

If y has no effect, each flipped y is as likely as the real one, however x evolves. The statistic is a penalised
likelihood ratio of the `Screen`: the larger of that for a trend in each rate, and that for a trend with a hump.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.inference.batch import Run
from jaxphylo.inference.journal import Record
from jaxphylo.inference.resampling import MonteCarloTest
from jaxphylo.models.flippable import Flippable
from jaxphylo.models.screen import SETS, Screen

# Normal priors on the weights of the log rates, around the null's, chosen for power (docs/validation.md).
_LEVEL_SD, _TREND_SD, _HUMP_SD, _HELD = 1.0, 1.3, 0.5, 1e-4
_HUMP_COST = 1.5  # in log-likelihood; it keeps the hump from costing power against trends
_STEPS = {"null": 8, "trend": 9, "hump": 5}  # of each climb; every version of y gets the same
_LONGEST_STEP = 1.5  # in any one weight
_INFORMATION = 0.1  # about a weight, per change of state: the climb's first guess


def _hump(u: NDArray) -> NDArray:
    """Of a standard normal u, with mean 0 and variance 1."""
    return (np.exp(-(u**2)) - 3**-0.5) / np.sqrt(5**-0.5 - 1 / 3)


class Tops(NamedTuple):
    first: NDArray  # (sets,) the heights at the start
    heights: NDArray
    weights: NDArray  # (sets, curves, 1 + features)


def climb_together(likelihood: Callable, start: NDArray, sds: Sequence[float], changes: float, steps: int) -> Tops:
    """BFGS for all sets in step. A step that loses height is not taken, but still corrects the curvature."""
    precision = np.resize(np.array(sds) ** -2.0, start[0].size)

    def objective(z: NDArray) -> tuple[NDArray, NDArray]:
        loglik, gradient = likelihood(z.reshape(start.shape))
        return loglik - z**2 @ precision / 2, np.nan_to_num(gradient.reshape(z.shape)) - z * precision

    z, trust = start.reshape(len(start), -1).copy(), np.ones(len(start))
    height, slope = objective(z)
    first, inverse = height, np.tile(np.diag(1 / (precision + _INFORMATION * changes)), (len(z), 1, 1))
    for _ in range(steps):
        step = np.einsum("sij,sj->si", inverse, slope)
        step *= (trust / np.maximum(1, np.abs(step).max(1) / _LONGEST_STEP))[:, None]
        new_height, new_slope = objective(z + step)
        bend = (step * (slope - new_slope)).sum(1)
        scaled = (step / np.where(bend > 1e-12, bend, np.inf)[:, None])[:, :, None]
        turn = np.eye(z.shape[1]) - scaled * (slope - new_slope)[:, None]
        inverse = turn @ inverse @ turn.swapaxes(1, 2) + scaled * step[:, None]
        gained = new_height > height
        z[gained], slope[gained] = (z + step)[gained], new_slope[gained]
        height, trust = np.where(gained, new_height, height), np.where(gained, 1, trust / 2)
    return Tops(first, height, z.reshape(start.shape))


class Flips:
    """The statistic for batches of flips of the `tested` traits, beside trends in the `given` ones."""

    def __init__(self, screen: Screen, tested: Sequence[Flippable], given: Sequence[Flippable], seed: int) -> None:
        self.screen, self.tested, self.seed, self.nodes = screen, tested, seed, tested[0].tree.n_nodes
        self.given = [screen.standardised(trait.means(np.ones((self.nodes, 1)))) for trait in given]
        self.null = np.zeros((screen.curves, 1 + len(given) + 2 * len(tested)))
        likelihood = self._likelihood(np.ones((self.nodes, SETS)))
        self.null = self._climb(likelihood, np.zeros((SETS, *self.null.shape)), "null").weights[0]
        self.null[:, 1 + len(given) :] = 0  # held, but not exactly; the data must have no head start

    def _likelihood(self, signs: NDArray) -> Callable:
        """Of weights relative to the null's."""
        trends = [self.screen.standardised(trait.means(signs)) for trait in self.tested]
        likelihood = self.screen.likelihood([*self.given, *trends, *map(_hump, trends)])
        return lambda weights: likelihood(self.null + weights)

    def _climb(self, likelihood: Callable, start: NDArray, stage: str) -> Tops:
        free = [_HELD if stage == "null" else _TREND_SD, _HUMP_SD if stage == "hump" else _HELD]
        sds = [_LEVEL_SD, *[_TREND_SD] * len(self.given), *np.repeat(free, len(self.tested))]
        return climb_together(likelihood, start, sds, self.screen.changes, _STEPS[stage])

    def __call__(self, batch: int) -> Record:
        """The first set of the first batch is the data."""
        signs = np.random.default_rng([self.seed, batch]).choice([-1.0, 1.0], (self.nodes, SETS))
        if not batch:
            signs[:, 0] = 1
        likelihood, start = self._likelihood(signs), np.zeros((SETS, *self.null.shape))
        trend = self._climb(likelihood, start, "trend")
        hump = self._climb(likelihood, trend.weights, "hump")
        gains = np.maximum(trend.heights, hump.heights - _HUMP_COST) - trend.first
        return {"statistics": (2 * gains).tolist()}


def flip_test(flips: Flips, replicates: int, run: Run, name: str) -> MonteCarloTest:
    records = run(flips, {f"{name} {batch}": batch for batch in range(replicates // SETS + 1)})
    statistics = np.concatenate([record["statistics"] for record in records.values()])
    return MonteCarloTest(float(statistics[0]), statistics[1 : 1 + replicates], [], "flip")
