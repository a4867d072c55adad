"""Where a search climbs from: how many starts, and how the later ones follow from the best peaks so far."""

from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.inference.space import Space
from jaxphylo.models.base import Model, curves
from jaxphylo.models.rates import Polynomial

BATCH = 8  # starts that climb side by side, whatever the number of cores
_MOST_STARTS = 128
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over [0, 1), however many are taken


class Budget(NamedTuple):
    decisive: int  # starts that suffice if the data reject the simplest model decisively
    usual: int
    unconfirmed: int  # while few starts agree on the best peak

    @classmethod
    def exactly(cls, starts: int) -> "Budget":
        return cls(starts, starts, starts)

    @classmethod
    def default(cls, model: Model, space: Space, survey: Any) -> "Budget":
        usual = default_starts(model, space)
        # A likelihood costs about tips times states squared.
        states = len(model.switching.index) * len(survey.grid.points) if hasattr(survey, "grid") else len(model.states)
        affordable = max(BATCH, int(3e8 / (model.tree.n_tips * max(states, 1) ** 2)))
        if model.grid is None and not model.switching.constant:
            affordable = min(affordable, 2 * BATCH)
        return cls(min(usual, affordable), usual, _MOST_STARTS if _has_many_peaks(model) else usual)


def _has_many_peaks(model: Model) -> bool:
    return any(curve.rate.has_many_peaks for curve in model.switching.curves)


def default_starts(model: Model, space: Space) -> int:
    if _has_many_peaks(model):
        return 80 if model.grid and model.tree.n_tips > 100 else _MOST_STARTS  # small trees have more chance peaks
    if len(space) <= 3 or (model.grid and model.classes == 1):
        return 3 if len(space) <= 1 else 8
    return 64 if len(space) <= 12 else 24


class Steps:
    """For curves that step from one rate to another. Their peaks differ in where the steps lie, and the highest
    often has very fast change beyond one, which a random start hardly ever reaches."""

    def __init__(self, model: Model) -> None:
        self.model, self.scales = model, model.declared.scales
        self.curves = [(row, curve) for row, curve in enumerate(model.switching.curves) if curve.rate.has_step]

    @cached_property
    def _points(self) -> NDArray:
        """Across the trait's range, and denser where the tips are."""
        even, trait = np.linspace(*self.scales.span, 65), self.model.continuous
        return (even + np.nanquantile(trait.values, np.linspace(0, 1, 65))) / 2 if trait else even

    def _rates(self, theta: NDArray) -> NDArray:
        return np.asarray(curves(self.model.switching, theta[None], self.model.context, self._points))[0]

    def shape(self, theta: NDArray) -> NDArray:
        """About the root of each change's chance along a branch, which stays the same along a peak's ridges."""
        rates = self._rates(theta)
        return np.sqrt(rates / (rates.sum(0) + 1 / self.scales.mean_length))

    def start(self, theta: NDArray, number: int, rng: np.random.Generator) -> NDArray:
        """A peak with its steps moved to the next place of a sweep over the range, and new rates beyond them."""
        share, theta, rates = 0.01 + 0.98 * (number * _GOLDEN % 1), theta.copy(), self._rates(theta)
        place = np.interp(share, np.linspace(0, 1, len(self._points)), self._points)
        upward = (share > 0.5) == (rng.random() < 0.8)
        beyond = (self._points > place) == upward
        # Speeding all changes up together keeps the share of each state.
        together = number % 3 > 0
        speed = np.exp(rng.uniform(1, 8) if together else rng.choice([-3, 2, 7]))
        for row, (rate, first, stop) in self.curves if together else [self.curves[rng.integers(len(self.curves))]]:
            levels = [np.median(rates[row, side]) for side in (~beyond, beyond)]
            near, far = np.clip(levels, self.scales.rate / 3, self.scales.rate * 100)
            width = self.scales.range / 133 * np.exp(rng.uniform(0, 1.8))
            # A curve that rises far is felt well before its middle.
            middle = place + (1 if upward else -1) * width * max(np.log(speed) - 2, 0)
            below, above = (near, far * speed) if upward else (far * speed, near)
            theta[first:stop] = rate.stepping(below, above, middle, width)
        return theta


class Proposals:
    """The starts of one search. `thorough` adds those that seek rare, extreme peaks."""

    def __init__(self, model: Model, space: Space, steps: Steps, rng: np.random.Generator, thorough: bool) -> None:
        self.model, self.space, self.rng = model, space, rng
        self._steps, self._swept = steps, count()
        self.sweeps = thorough and bool(self._steps.curves)
        # The coordinates of each polynomial, which are its values from one end of the range to the other.
        self._polynomials = [
            places
            for rate, first, stop in model.switching.curves
            if thorough and isinstance(rate, Polynomial)
            if len(places := np.flatnonzero(np.isin(space.free, model.names[first:stop]))) > 2
        ]

    def start(self, number: int, leaders: list[NDArray]) -> NDArray:
        """The first starts are random. Most later ones alter one of the best peaks so far."""
        batch, slot = divmod(number, BATCH)

        def leader() -> NDArray:
            return leaders[self.rng.integers(len(leaders))]

        if self._polynomials and (slot % 2 if batch == 1 else batch and slot == 3):
            return self._dip(leader())
        if batch < 2 or slot % (8 if self.sweeps else 4) == 0:
            return self.space.theta(self.space.draw(self.rng))
        if self.sweeps and slot > 1:
            return self._steps.start(leader(), next(self._swept), self.rng)
        return self._hump() if self._polynomials and slot % 4 == 1 else self._variant(leader())

    def _dip(self, theta: NDArray) -> NDArray:
        """A peak with a polynomial pushed just below zero, most often where it is already lowest."""
        z, places = self.space.z(theta), np.concatenate(self._polynomials)
        weights = np.exp(-2 * np.abs(z[places]))
        z[self.rng.choice(places, p=weights / weights.sum())] = -self.rng.uniform(0.15, 1.2)
        return self.space.theta(self.space.clip(z))

    def _hump(self) -> NDArray:
        """A random start with a polynomial cut to zero at both ends."""
        z, places = self.space.draw(self.rng), self._polynomials[self.rng.integers(len(self._polynomials))]
        z[places[[0, -1]]] = -self.rng.uniform(0, 3, 2)
        return self.space.theta(self.space.clip(z))

    def _variant(self, theta: NDArray) -> NDArray:
        """A peak with one of its curves drawn afresh, or pushed to an extreme that few random starts reach."""
        model, space, rng, shapes = self.model, self.space, self.rng, self.model.switching.curves
        fresh, z = space.draw(rng), space.z(theta)
        kinds = np.array([item.kind for item in space.coordinates], str)
        rates = kinds == "rate"
        if not shapes or model.switching.constant:
            # Neighbouring rates are often the two directions of one change, so they move as a run.
            chosen = np.roll(np.arange(len(z)) <= rng.integers(max(len(z) // 2, 1)), rng.integers(max(len(z), 1)))
            faster = rates * rng.uniform(2, 5) * (rng.random() < 0.3)
            return space.theta(space.clip(np.where(chosen, fresh + faster, z)))
        shape, first, stop = shapes[rng.integers(len(shapes))]
        chosen = np.isin(space.free, model.names[first:stop])
        move = rng.random()
        if move < 0.15 and rates.any():  # the same equilibrium, reached much faster
            return space.theta(space.clip(z + rates * rng.uniform(2, 6)))
        slopes, locations = (kinds == kind for kind in ("slope", "location"))
        if move < 0.3 and locations.any():  # the same steps, in other gaps between the tips
            return space.theta(space.clip(z + locations * rng.normal(size=len(z)) * 1.5))
        z = np.where(chosen, fresh, z)
        if move < 0.8 and (chosen & rates).any():  # a wall, beyond which one state cannot last
            z[rng.choice(np.flatnonzero(chosen & rates))] += rng.uniform(2, 11)
            z = np.where(chosen & slopes & (move < 0.6), space.upper, z)
        elif move < 0.8 and shape.has_corners and chosen.any():  # a polynomial, cut to zero over part of its range
            places = np.flatnonzero(chosen)[:: rng.choice([-1, 1])]
            cut = places[: rng.integers(1, max(len(places), 2))]
            z[cut] = -np.sort(rng.uniform(0, 5, len(cut)))[::-1]
        return space.theta(space.clip(z))
