"""Which changes of a discrete trait are allowed, and the rate function of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxphylo.data.states import Discrete, Label
from jaxphylo.engine.exponential import exponential, times
from jaxphylo.errors import InputError, require_choice
from jaxphylo.limits import MOST_PARAMETERS
from jaxphylo.models.parameters import Basis, Parameter, Restriction, Scales
from jaxphylo.models.priors import Prior
from jaxphylo.models.rates import as_rate
from jaxphylo.models.rates.base import Context, Rate
from jaxphylo.models.rates.smooth import Constant

_SPEED_RATIO_PRIOR = Prior("log", 0.0, 10.0, 2.0)  # classes that can be told apart, up to some hundredfold
_CLASS_CHANGES = 0.3  # per change of state: classes that change faster than the trait would leave no trace
_SHARING = {
    "ER": "All changes had one rate.",
    "SYM": "Each change had the same rate as its reverse.",
    "ARD": "Each change had its own rate.",
    "index": "We specified which changes were allowed, and which shared a rate.",
}


class Curve(NamedTuple):
    rate: Rate
    first: int  # its parameters' place in the model's vector
    stop: int


@dataclass(frozen=True)
class Switching:
    """Free of labels and data, so that compiled programs are shared between datasets."""

    curves: tuple[Curve, ...]
    index: tuple[tuple[int, ...], ...]  # the curve (from 1) of each change; 0 forbids it
    # Where the parameters of two hidden classes start, if these scale all curves: B's speed, A to B, and B to A.
    hidden: int | None = None

    @property
    def phases(self) -> int:
        return len(self.index) * (1 if self.hidden is None else 2)

    @property
    def constant(self) -> bool:
        return all(isinstance(curve.rate, Constant) for curve in self.curves)

    def rates(self, theta: Array, context: Context, low: Array, high: Array | None = None) -> Array:
        """(curves, points): at the points `low`, or averaged over bins from `low` to `high`."""
        if self.constant:
            firsts = np.array([curve.first for curve in self.curves], dtype=int)
            return jnp.broadcast_to(theta[firsts, None], (len(firsts), len(low)))
        return jnp.stack([
            rate.at(theta[first:stop], low, context) if high is None
            else rate.mean(theta[first:stop], low, high, context)
            for rate, first, stop in self.curves
        ])  # fmt: skip

    def near(self, theta: Array, context: Context, y: Array, spacing: Array) -> list[Array]:
        """Each curve at the points of a following grid."""
        return [rate.near(theta[first:stop], y, spacing, context) for rate, first, stop in self.curves]

    def _classes(self, theta: Array) -> tuple[Array, Array]:
        """The classes' speeds, whose geometric mean is 1, and the rates between them."""
        assert self.hidden is not None
        ratio, up, down = theta[self.hidden : self.hidden + 3]
        return ratio ** np.array([-0.5, 0.5]), jnp.array([[0.0, up], [down, 0.0]])

    def arranged(self, theta: Array, rates: Array) -> Array:
        """From (curves, ...) to (phases, phases, ...), with a zero diagonal."""
        matrix = jnp.concatenate([jnp.zeros((1, *rates.shape[1:])), rates])[np.array(self.index)]
        if self.hidden is None:
            return matrix
        (speeds, between), trailing = self._classes(theta), (..., *[None] * (rates.ndim - 1))
        within = jnp.einsum("ab,ij...->aibj...", jnp.diag(speeds), matrix).reshape(
            self.phases, self.phases, *rates.shape[1:]
        )
        return within + jnp.kron(between, np.eye(len(matrix)))[trailing]

    def matrix(self, theta: Array, context: Context, low: Array, high: Array | None = None) -> Array:
        """(phases, phases, points), with a zero diagonal."""
        return self.arranged(theta, self.rates(theta, context, low, high))

    def switcher(
        self, theta: Array, context: Context, y: Array, spacing: Array, time: Array
    ) -> Callable[[int, list[Array]], list[Array]]:
        """See `engine.following.Switcher`."""
        curves = [jnp.zeros(()), *self.near(theta, context, y[..., :1] if self.constant else y, spacing)]
        rates: Any = [[curves[number] for number in row] for row in self.index]
        if self.constant and self.hidden is not None:  # one exponential then serves a whole edge
            rates = self.arranged(theta, jnp.stack(curves[1:]))

        def at(stop: int, matrix: Any) -> list[list[Array]]:
            return [[entry[stop] for entry in row] for row in matrix]

        if len(rates) == self.phases:
            matrix = exponential(rates, time)
            return lambda stop, vectors: times(at(stop, matrix), vectors)
        speeds, between = self._classes(theta)
        within, half = [exponential(rates, speed * time) for speed in speeds], exponential(list(between), time / 2)

        def switch(stop: int, vectors: list[Array]) -> list[Array]:
            """Classes change for half the time on either side: the same splitting as for the trait's moves."""
            classes = times(at(stop, half), list(jnp.stack(vectors).reshape(2, -1, *vectors[0].shape)))
            switched = [jnp.stack(times(at(stop, one), list(part))) for one, part in zip(within, classes, strict=True)]
            return list(jnp.concatenate(times(at(stop, half), switched)))

        return switch


@dataclass
class Declaration:
    """A model's parameters as they are added, with what the search can use about them."""

    scales: Scales
    parameters: list[Parameter] = field(default_factory=list)
    bases: list[Basis] = field(default_factory=list)
    nested: list[Restriction] = field(default_factory=list)  # simplest first
    curves: list[Curve] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # one per curve
    priors: dict[str, Prior] = field(default_factory=dict)  # what prior="auto" and the posterior use
    legend: str = ""  # what the parameters' suffixes mean
    methods: list[str] = field(default_factory=list)  # a sentence for each option in use; see `Model.method`

    def add(self, *parameters: Parameter) -> None:
        """Declare parameters whose priors are part of the model's default."""
        self.parameters += parameters
        self.priors |= {item.name: item.prior for item in parameters if item.prior}

    def add_curve(self, rate: Rate, suffix: str, label: str) -> None:
        def renamed(parameters: Sequence[Parameter]) -> tuple[Parameter, ...]:
            return tuple(replace(item, name=item.name + suffix) for item in parameters)

        first = len(self.parameters)
        self.add(*renamed(rate.parameters(self.scales)))
        if len(self.parameters) > MOST_PARAMETERS:
            raise InputError(f"This model has more than {MOST_PARAMETERS} parameters, the limit. Share some rates.")
        self.curves.append(Curve(rate, first, len(self.parameters)))
        self.labels.append(label)
        if basis := rate.basis(self.scales):
            self.bases.append(Basis(coordinates := renamed(basis.coordinates), basis.matrix))
            names = [item.name for item in coordinates]
            for item, row in zip(coordinates, np.linalg.inv(basis.matrix).tolist(), strict=True):
                if item.prior:
                    self.priors[item.name] = replace(item.prior, weights=dict(zip(names, row, strict=True)))
        for depth, inner in enumerate(rate.simpler(self.scales)):
            fixed = {name + suffix: value for name, value in inner.fixed.items()}
            tied = {name + suffix: leader + suffix for name, leader in inner.tied.items()}
            self.nested[depth : depth + 1] = [(self.nested[depth:] or [Restriction()])[0] | Restriction(fixed, tied)]

    def switching(self, index: Any) -> Switching:
        return Switching(tuple(self.curves), tuple(map(tuple, np.asarray(index).tolist())))


def _pair(value: Any, what: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise InputError(f"{what} must be one value or a (forward, backward) pair, not {value!r}.")
    return value[0], value[1]


def add_directions(declared: Declaration, rate: Any, degree: Any, labels: tuple[str, str]) -> Switching:
    """A forward and a backward curve."""
    for shape, power, suffix, label in zip(_pair(rate, "rate"), _pair(degree, "degree"), "fb", labels, strict=True):
        declared.add_curve(as_rate(shape, power), f"_{suffix}", label)
    declared.legend = "Forward (_f) is {}; backward (_b) is {}.".format(*labels)
    return declared.switching([[0, 1], [2, 0]])


def add_transitions(declared: Declaration, rate: Any, degree: Any, trait: Discrete) -> Switching:
    """One curve per change: all of them, or those that a dict {(from, to): rate} lists."""
    states = trait.states
    if not isinstance(rate, Mapping):
        if len(states) == 2:
            return add_directions(declared, rate, degree, (arrow(*states), arrow(*states[::-1])))
        rate = {(a, b): rate for a in states for b in states if a != b}
    index = np.zeros((len(states),) * 2, int)
    for change, shape in rate.items():
        if not isinstance(change, tuple) or len(change) != 2 or change[0] == change[1]:
            raise InputError(f"Each key of rate must be a pair of different states, not {change!r}.")
        start, end = map(trait.position, change)
        declared.add_curve(as_rate(shape, degree), f"_{states[start]}_{states[end]}", arrow(states[start], states[end]))
        index[start, end] = len(declared.curves)
    return declared.switching(index)


def add_speed_classes(declared: Declaration, switching: Switching) -> Switching:
    """Two hidden classes that scale every curve. B is the faster, by the factor `speed_ratio`."""
    scales, first = declared.scales, len(declared.parameters)
    ratio = Parameter("speed_ratio", "positive", (1, 1e5), (2, 100), 1, 0, "log", _SPEED_RATIO_PRIOR)
    prior = replace(scales.rate_prior, scale=_CLASS_CHANGES * scales.rate, lower_tail=None)
    declared.add(ratio, *(replace(scales.parameter(f"q_class_{pair}", "rate"), prior=prior) for pair in ("A_B", "B_A")))
    same = {"speed_ratio": 1.0, "q_class_A_B": scales.rate, "q_class_B_A": scales.rate}
    declared.nested.append(Restriction(same))
    declared.legend += " Hidden class B is speed_ratio times as fast as A, and the rates are their geometric mean."
    declared.methods.append("Two hidden rate classes (Beaulieu et al. 2013) scaled all of these rates.")
    return replace(switching, hidden=first)


def arrow(start: Label, end: Label) -> str:
    return f"{start} → {end}"


def rate_names(rates: Any, states: Sequence[Label]) -> NDArray:
    """The suffix of the rate of each change, or None: from "ER", "SYM", "ARD" or an index matrix."""
    count = len(states)
    names = np.full((count, count), None, object)
    changes = [(a, b) for a in range(count) for b in range(count) if a != b]
    if isinstance(rates, str):
        require_choice("rates", rates, ["ER", "SYM", "ARD"])
        distinct = len({f"{states[a]}_{states[b]}" for a, b in changes}) == len(changes)
        labels = states if distinct else range(count)
        for change in changes:
            a, b = sorted(change) if rates == "SYM" else change
            names[change] = "" if rates == "ER" else f"_{labels[a]}_{labels[b]}"
        return names
    try:
        index = np.where(np.eye(count), 0, np.nan_to_num(np.array(rates, dtype=float).reshape(count, count)))
    except (ValueError, TypeError):
        index = -np.ones(1)
    if (index < 0).any() or (index % 1).any() or not index.any():
        raise InputError(f"rates must be ER, SYM, ARD or a {count} by {count} matrix of whole numbers (0 forbids).")
    for change in changes:
        names[change] = str(int(index[change])) if index[change] else None
    return names


def with_hidden_classes(names: NDArray, classes: int) -> NDArray:
    """Each class has its own copy of the rates, and classes change at rates that ignore the state."""
    count = len(names)
    letters = [chr(ord("A") + number) for number in range(classes)]
    joint = np.full((classes, count, classes, count), None, object)
    for a, letter in enumerate(letters):
        joint[a, :, a] = [[None if name is None else f"{name}_{letter}" for name in row] for row in names]
        for b, other in enumerate(letters):
            if a != b:
                joint[a, range(count), b, range(count)] = f"_class_{letter}_{other}"
    return joint.reshape(classes * count, -1)


def add_constant_rates(declared: Declaration, names: NDArray, phases: Sequence[Label]) -> Switching:
    """One parameter `q<suffix>` for each distinct suffix in the matrix."""
    index, numbers = np.zeros(names.shape, int), {}
    for (a, b), suffix in np.ndenumerate(names):
        if suffix is not None:
            if suffix not in numbers:
                shared = (names == suffix).sum() > 1
                declared.add_curve(Constant(), suffix, f"q{suffix}" if shared else arrow(phases[a], phases[b]))
                numbers[suffix] = len(declared.curves)
            index[a, b] = numbers[suffix]
    return declared.switching(index)


def tying(names: NDArray, simpler: NDArray) -> Restriction:
    """Tie the rates of `names` that are one rate in `simpler`."""
    leaders: dict[str, str] = {}
    tied = {
        f"q{name}": f"q{leaders.setdefault(group, name)}"
        for name, group in zip(names.flat, simpler.flat, strict=True)
        if name is not None
    }
    return Restriction(tied={name: leader for name, leader in tied.items() if name != leader})


def add_mk_rates(declared: Declaration, rates: Any, states: Sequence[Label], classes: int) -> Switching:
    names = rate_names(rates, states)
    declared.methods.append(_SHARING[rates if isinstance(rates, str) else "index"])
    if classes == 1:
        simpler = ["ER", "SYM"] if isinstance(rates, str) and rates == "ARD" and len(states) > 2 else ["ER"]
        inner = [tying(names, rate_names(kind, states)) for kind in simpler]
        declared.nested += [restriction for restriction in inner if restriction.tied]
        return add_constant_rates(declared, names, states)
    joint = with_hidden_classes(names, classes)
    declared.methods.append(f"Each of {classes} hidden classes (Beaulieu et al. 2013) had its own such rates.")
    plain = np.where(np.kron(np.eye(classes), np.ones(names.shape)), np.tile(names, (classes, classes)), "class")
    declared.nested.append(tying(joint, plain))
    phases = [f"{state} ({chr(ord('A') + number)})" for number in range(classes) for state in states]
    return add_constant_rates(declared, joint, phases)
