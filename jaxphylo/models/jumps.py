"""Counts that multiply, as chromosome numbers do (Mayrose, Barker & Otto 2010).

A jump takes n to 2n, or to 1.5n; a half is rounded down or up with equal chances. One that would pass the
highest state ends there.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path

from jaxphylo.data.observations import Observations
from jaxphylo.data.states import Discrete
from jaxphylo.data.tree import Tree
from jaxphylo.engine.leaps import Leaping, Targets
from jaxphylo.engine.pruning import Plan
from jaxphylo.engine.series import BandedSeries
from jaxphylo.errors import InputError, listing, require_choice
from jaxphylo.limits import MOST_ORDERED_STATES
from jaxphylo.models.kernels import STATIC, DiscreteKernel, stepping, value, value_and_gradient
from jaxphylo.models.parameters import Scales
from jaxphylo.models.rates.smooth import Constant
from jaxphylo.models.switching import Declaration

FACTORS = {"double": 2.0, "demi": 1.5}
# Above the highest count there is room for it to double, within these numbers of states, or for this share of it.
_HEADROOM, _HEADROOM_SHARE = (10, 40), 0.4
_JUMP_COST = 3  # in steps: parsimony then keeps small changes as steps
_TAG = 2.0**-12  # added to a jump's cost, so that a route's cost also tells how many jumps it has
_RARE = 0.01  # expected jumps on the whole tree, below which steps may have to explain what looks like one
_TELLING_SAVING = 0.15  # of the parsimony cost; with less, the likelihood of jumps is not worth compiling
_TELLING_GAIN = 4.0  # in log-likelihood: twice what AIC asks of two parameters
_TRIALS = (1 / 3, 1.0, 3.0)  # multiples of parsimony's rate of steps, at which jumps are tried
_RANGE_TOLERANCE = 0.05  # in log-likelihood
MOST_TRIAL_WORK = 1e8  # tips × states²; a larger trial of jumps would delay the fit by many seconds
WIDEST = 16  # edges in a batch; the terms of more would not stay in a CPU's cache
ADVICE = 'If the count can double, as chromosome numbers do, add jumps=["double", "demi"] (--jumps double,demi).'


def checked_kinds(jumps: Any) -> tuple[str, ...]:
    names = [] if jumps is None else [jumps] if isinstance(jumps, str) or not isinstance(jumps, Iterable) else [*jumps]
    for name in names:
        require_choice("Each of jumps", name, FACTORS)
    return tuple(kind for kind in FACTORS if kind in names)


def are_counts(states: Sequence[Any]) -> bool:
    first = states[0]
    return isinstance(first, int) and first >= 0 and list(states) == list(range(first, first + len(states)))


def read_counts(data: Observations, states: Any) -> Discrete:
    if states is None and not data.columns:
        raise InputError("Without data, jumps need the range of counts, such as states=range(1, 61) (--states 1..60).")
    trait = data.discrete(states, "ordered")
    if not are_counts(trait.states):
        raise InputError(
            f"Jumps need counts: the states of {trait.name} must be whole numbers of at least 0 that rise by 1, "
            f"not {listing(trait.states)}."
        )
    return data.discrete(default_states(trait.states), "ordered") if states is None else trait


def declare(declared: Declaration, kinds: Sequence[str], scales: Scales) -> None:
    """One constant curve for each kind, on a scale of its own."""
    of_steps, declared.scales = declared.scales, scales
    for kind in kinds:
        declared.add_curve(Constant(), f"_{kind}", kind)
    declared.scales = of_steps


def method(kinds: Sequence[str], counts: Sequence[Any]) -> str:
    ends = " or ".join(f"{FACTORS[kind]:g}n ({kind})" for kind in kinds)
    halves = ", with halves rounded up or down at equal rates" * any(FACTORS[kind] % 1 > 0 for kind in kinds)
    return (
        f"A count n could also jump to {ends}{halves} (Mayrose et al. 2010). "
        f"Counts ran from {counts[0]} to {counts[-1]}, and a jump that would pass the highest ended there."
    )


def default_states(counts: Sequence[Any]) -> range:
    room = max(int(np.clip(counts[-1], *_HEADROOM)), int(_HEADROOM_SHARE * counts[-1]))
    return range(min(counts[0], 1), max(counts[-1], min(counts[-1] + room, MOST_ORDERED_STATES - 1)) + 1)


class Jumps(NamedTuple):
    """Each kind as one leap, or as two that share its rate."""

    targets: Targets
    shares: tuple[tuple[float, ...], ...]  # (leaps, kinds)

    @classmethod
    def of(cls, kinds: Sequence[str], counts: Sequence[Any]) -> "Jumps":
        targets, shares = [], []
        for kind in kinds:
            roundings = [np.floor, np.ceil] if FACTORS[kind] % 1 else [np.floor]
            for rounding in roundings:
                ends = np.minimum(rounding(FACTORS[kind] * np.array(counts)), counts[-1]) - counts[0]
                targets.append(tuple(ends.astype(int).tolist()))
                shares.append(tuple((kind == other) / len(roundings) for other in kinds))
        return cls(tuple(targets), tuple(shares))


class Parsimony(NamedTuple):
    steps: NDArray  # (nodes,) on the edge above each
    jumps: NDArray

    @property
    def cost(self) -> float:
        return float(self.steps.sum() + _JUMP_COST * self.jumps.sum())


def parsimony(tree: Tree, likelihoods: NDArray, jumps: Jumps) -> Parsimony:
    """One cheapest history (Sankoff 1975), given the data at each node: (nodes, states)."""
    size = likelihoods.shape[1]
    moves = np.zeros((size, size))
    for targets in jumps.targets:
        moves[np.arange(size), targets] = _JUMP_COST + _TAG
    moves[np.abs(np.subtract.outer(*[np.arange(size)] * 2)) == 1] = 1
    routes, below = shortest_path(moves), np.where(likelihoods > 0, 0.0, np.inf)
    for node, above in enumerate(tree.parent[:-1].tolist()):
        open_ = np.flatnonzero(np.isfinite(below[node]))
        below[above] += (routes[:, open_] + below[node, open_]).min(1) if tree.length[node] else below[node]
    state = np.full(tree.n_nodes, below[-1].argmin())
    for node in range(tree.n_nodes - 2, -1, -1):
        start = state[tree.parent[node]]
        state[node] = (routes[start] + below[node]).argmin() if tree.length[node] else start
    cost = routes[state[tree.parent], state]
    count = np.round(cost % 1 / _TAG)
    return Parsimony(np.floor(cost) - _JUMP_COST * count, count)


def suggested(without: Parsimony, with_jumps: Parsimony) -> bool:
    return with_jumps.cost < (1 - _TELLING_SAVING) * without.cost


def need_remarks(rival: Any, plausible: Sequence[tuple[float, float]], loglik: float) -> list[str]:
    """For a fit without jumps. `rival` has constant steps and every jump, and any of its values is a lower bound."""
    usual = np.sqrt(np.prod(plausible, 1))
    tried = {
        (steps, *jumps): float(value(rival, usual * np.array([steps, steps, *jumps])))
        for steps, *jumps in product(_TRIALS, *[(0.0, 1.0)] * len(FACTORS))
    }
    # A fit can also be poor because of what the user fixed, so jumps must beat their own absence too.
    without = max(loglik, *(found for (_, *jumps), found in tried.items() if not any(jumps)))
    if not (gain := np.nanmax(list(tried.values())) - without) > _TELLING_GAIN:
        return []
    return [
        f"These counts seem to jump. Allowing n → 2n and n → 1.5n raises the log-likelihood by at least {gain:.0f}, "
        f"and without them the rates of single steps come out too high. {ADVICE}"
    ]


def range_remarks(kernel: Any, theta: NDArray, loglik: float, counts: Sequence[Any]) -> list[str]:
    """The highest state stands for all above it, which matters only to histories that come back from there."""
    barred = replace(kernel, way_back=jax.device_put(np.float64(0), kernel.way_back.sharding))
    if loglik - float(value_and_gradient(barred, theta)[0]) < _RANGE_TOLERANCE:
        return []
    return [
        f"Some likely histories come down from the highest state, {counts[-1]}, so the estimates may depend on it. "
        f"Try states=range({counts[0]}, {2 * counts[-1] + 1}) (--states {counts[0]}..{2 * counts[-1]})."
    ]


def subsets(kinds: Sequence[str]) -> list[tuple[str, ...]]:
    """In the order of binary numbers, with the first kind as the highest digit."""
    return [
        tuple(kind for kind, used in zip(kinds, digits, strict=True) if used)
        for digits in product([False, True], repeat=len(kinds))
    ]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class JumpKernel(DiscreteKernel):
    """The jumps' rates are the curves after the two of the steps."""

    reaches: Array  # (subsets, rows) the changes that each edge needs, with only those kinds of jump
    way_back: Array  # 1, or 0 to keep a lineage that reaches the highest state there
    jumps: Jumps = field(metadata=STATIC)

    @classmethod
    def of(cls, plain: DiscreteKernel, reaches: Any, jumps: Jumps) -> "JumpKernel":
        method = plain.plan.method
        if method.propagator != "powers":  # the contour needs a banded matrix
            far = bool(reaches[-1].max() > BandedSeries.terms)  # a jump is one move, however wide
            method = replace(method, propagator="ladder", contour_gradient=False, far_moves=far)
        plan = Plan(replace(plain.plan.schedule, reach=reaches.max(0)), method)
        own: dict[str, Any] = {"plan": plan, "reaches": reaches, "way_back": np.float64(1), "jumps": jumps}
        return cls(**vars(plain) | own)

    def generator(self, theta: Array, weights: Any = 1.0) -> Any:
        return leaping(self.jumps, self.curves(theta, weights).at[1, -1].multiply(self.way_back))

    def plan_at(self, theta: Array) -> Plan:
        """Crossing a jump's whole width by steps takes the ladder many more rungs, and seldom matters."""
        schedule = self.plan.schedule
        common = self.curves(theta)[2:, 0] * schedule.length.sum() > _RARE
        subset = (common * 2 ** np.arange(len(common))[::-1]).sum()
        return replace(self.plan, schedule=replace(schedule, reach=self.reaches[subset]))


def leaping(jumps: Jumps, curves: Array) -> Leaping:
    rates = jnp.array(jumps.shares) @ curves[2:, :1]
    return Leaping.from_rates(stepping(*curves[:2]), rates, jumps.targets)
