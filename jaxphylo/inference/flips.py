"""The flip test: hold x fixed, and flip the signs of y's independent contrasts at random.

If y has no effect, each flipped y is as likely as the real one, however x evolves. The statistic is a penalised
likelihood ratio of the `Screen`, summed over three kinds of effect. Between two states, y may shift the balance of
the two rates, or their common speed, or do both with a hump.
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


class Effect(NamedTuple):
    """Normal priors on the log rates' slopes, per standard deviation of y."""

    speed: float
    balance: float
    hump: float
    cost: float  # minus the log of its share in the statistic
    steps: int  # of the climb; every version of y gets the same


_HELD = 1e-4
# Chosen for power (docs/validation.md). A weak effect shows first in the balance, so that gets the largest share.
_BALANCE, _SPEED = Effect(_HELD, 0.5, _HELD, 0.0, 5), Effect(0.9, _HELD, _HELD, 0.6, 5)
_ANY, _NONE = Effect(0.9, 0.9, 0.35, 2.7, 5), Effect(_HELD, _HELD, _HELD, 0.0, 8)
_NUISANCE_SD = 0.7  # of the levels and of other predictors' slopes, around the null's
_LONGEST_STEP = 1.5  # in any one weight
_INFORMATION = 0.2  # about a weight, per change of state: the climb's first guess


def _hump(u: NDArray) -> NDArray:
    """Of a standard normal u, with mean 0 and variance 1."""
    return (np.exp(-(u**2)) - 3**-0.5) / np.sqrt(5**-0.5 - 1 / 3)


class Tops(NamedTuple):
    first: NDArray  # (sets,) the heights at the start
    heights: NDArray
    weights: NDArray  # (sets, curves, 1 + features)


def climb_together(
    likelihood: Callable, start: NDArray, sds: Sequence[float] | NDArray, changes: float, steps: int
) -> Tops:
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
        self.null = self._climb(likelihood, np.zeros((SETS, *self.null.shape)), _NONE).weights[0]
        self.null[:, 1 + len(given) :] = 0  # held, but not exactly; the data must have no head start

    def _likelihood(self, signs: NDArray) -> Callable:
        """Of each pair of states' speed and balance, relative to the null's."""
        trends = [self.screen.standardised(trait.means(signs)) for trait in self.tested]
        likelihood = self.screen.likelihood([*self.given, *trends, *map(_hump, trends)])
        mixing = np.kron(np.eye(self.screen.curves // 2), [[1, 1], [1, -1]])

        def mixed(weights: NDArray) -> tuple[NDArray, NDArray]:
            loglik, gradient = likelihood(mixing @ (self.null + weights))
            return loglik, mixing @ gradient

        return mixed

    def _climb(self, likelihood: Callable, start: NDArray, effect: Effect) -> Tops:
        counts = [1 + len(self.given), len(self.tested), len(self.tested)]
        sds = np.repeat([[_NUISANCE_SD, trend, effect.hump] for trend in (effect.speed, effect.balance)], counts, 1)
        return climb_together(likelihood, start, sds, self.screen.changes, effect.steps)

    def __call__(self, batch: int) -> Record:
        """The first set of the first batch is the data."""
        signs = np.random.default_rng([self.seed, batch]).choice([-1.0, 1.0], (self.nodes, SETS))
        if not batch:
            signs[:, 0] = 1
        likelihood, start = self._likelihood(signs), np.zeros((SETS, *self.null.shape))
        balance, speed = (self._climb(likelihood, start, effect) for effect in (_BALANCE, _SPEED))
        tops = {
            _BALANCE: balance,
            _SPEED: speed,
            _ANY: self._climb(likelihood, (balance.weights + speed.weights) / 2, _ANY),
        }
        gains = np.logaddexp.reduce([top.heights - effect.cost for effect, top in tops.items()]) - balance.first
        return {"statistics": (2 * gains).tolist()}


def flip_test(flips: Flips, replicates: int, run: Run, name: str) -> MonteCarloTest:
    records = run(flips, {f"{name} {batch}": batch for batch in range(replicates // SETS + 1)})
    statistics = np.concatenate([record["statistics"] for record in records.values()])
    return MonteCarloTest(float(statistics[0]), statistics[1 : 1 + replicates], [], "flip")
