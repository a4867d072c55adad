"""Models of discrete traits alone (Lewis 2001; Pagel 1994; Beaulieu, O'Meara & Donoghue 2013)."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.states import Discrete
from jaxphylo.engine.gaussian import reconstruct
from jaxphylo.engine.generator import Generator
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_choice, require_count
from jaxphylo.models.base import LANDMARK_SHARES, Dynamics, Model, Params, padded, parsimony_changes, refilled
from jaxphylo.models.kernels import DiscreteKernel, discrete_generator
from jaxphylo.models.rates.base import Context
from jaxphylo.models.switching import Declaration, add_constant_rates, add_directions, add_mk_rates, tying


class DiscreteModel(Model):
    discrete: Discrete
    _reach: NDArray | None = None

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.states) * self.classes, 1

    def _build_kernel(self) -> DiscreteKernel:
        plan = self._plan(*self._shape, self._reach)
        tips = padded(self._leaf_states(), plan.schedule, 1.0).reshape(-1, *self._shape)
        return DiscreteKernel(plan, self.context, self.rule, tips, self.switching)  # type: ignore[arg-type]

    @property
    def _ignores_root(self) -> bool:
        """So it is for a chain that is reversible, and starts from its equilibrium."""
        index = np.array(self.switching.index)
        symmetric = self.switching.constant and (index == index.T).all()
        return bool(symmetric and self.rule.kind in ("flat", "stationary"))

    @in_float64
    def _matrix(self, theta: NDArray) -> NDArray:
        return np.asarray(Generator.dense(discrete_generator(self.switching, theta, self.context, self._shape[1])))

    def rate_matrix(self, params: Params) -> pd.DataFrame:
        """Q, with the state left in rows and the state entered in columns."""
        labels = self.states * self.classes
        return pd.DataFrame(self._matrix(self.vector(params)), labels, labels)

    def dynamics(self, theta: NDArray, root_value: float) -> Dynamics:
        return Dynamics(np.maximum(self._matrix(theta), 0)[..., None])


class Mk(DiscreteModel):
    """Constant rates between unordered states.

    `rates` is "ER" (parameter `q`), "SYM" or "ARD" (`q_<from>_<to>`), or a matrix of indices, where 0
    forbids a change and index i is the parameter `q<i>`. With `classes` above 1, each hidden class A,
    B, ... has its own copy of the rates (`q_A`), and lineages change class at rates `q_class_A_B`.
    """

    command = "mk"
    method = "The trait $discrete changed at constant rates, under an Mk model (Lewis 2001)."

    def __init__(
        self,
        tree: Any,
        discrete: Any = None,
        *,
        rates: Any = "ER",
        classes: int = 1,
        root: Any = "flat",
        states: Any = None,
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__("discrete")
        self.discrete = self.data.discrete(states, "unordered")
        self.classes = require_count("classes", classes, 1, 8)
        self.declared = Declaration(self._scales(parsimony_changes(self.tree, self.discrete) / (len(self.states) - 1)))
        self.switching = add_mk_rates(self.declared, rates, self.states, self.classes)
        self.title = f"Mk, {rates if isinstance(rates, str) else 'indexed'} rates" + hidden_title(self.classes)
        self._finish()


def hidden_title(classes: int) -> str:
    return f", {classes} hidden classes" if classes > 1 else ""


def curve_title(declared: Declaration) -> str:
    return " and ".join(dict.fromkeys(curve.rate.label for curve in declared.curves)) + " rates"


class OrderedMk(DiscreteModel):
    """Steps between neighbouring states, at rates that vary along the order.

    With states numbered from 0, the rates i → i+1 (`_f`) and i+1 → i (`_b`) are the rate functions at
    i + 0.5. `rate` and `degree` are one value or a (forward, backward) pair.
    """

    method = (
        "The trait $discrete moved up or down by one state at a time, at rates that could depend on the place (y) "
        "between states numbered from 0, as in a model of L. J. Revell's in phytools (Revell 2024)."
    )

    def __init__(
        self,
        tree: Any,
        discrete: Any = None,
        *,
        rate: Any = "polynomial",
        degree: Any = 2,
        root: Any = "flat",
        states: Any = None,
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__("discrete")
        self.discrete = trait = self.data.discrete(states, "ordered")
        count = len(self.states)
        level = np.where(trait.informative, trait.table @ np.arange(count) / trait.table.sum(1), np.nan)
        # A little noise keeps one short branch from setting the scale of all rates.
        noise = np.full(len(level), 0.1 * self.tree.total_length / self.tree.n_nodes)
        summary, _ = reconstruct(self.tree.parent, self.tree.length, level, noise)
        self._reach = np.abs(reconstruct(self.tree.parent, self.tree.length, level, 0 * noise)[1])
        changes = summary.squares / max(summary.contrasts, 1) * self.tree.total_length / 2
        self.declared = Declaration(self._scales(changes, (0.0, count - 1.0)))
        self.switching = add_directions(self.declared, rate, degree, ("up", "down"))
        self.title, self.axis = f"ordered Mk, {curve_title(self.declared)}", trait.name
        self._finish()

    @cached_property
    def context(self) -> Context:
        """Rates can differ a thousandfold along the order, and rounding off must not swamp the slow ones."""
        slow = max(parsimony_changes(self.tree, self.discrete), 1) / self.tree.total_length
        return super().context._replace(rate=np.minimum(slow, self.declared.scales.rate))

    @property
    def _shape(self) -> tuple[int, int]:
        return 1, len(self.states)

    def rate_points(self) -> NDArray:
        return np.arange(len(self.states) - 1) + 0.5

    def landmarks(self) -> dict[str, float]:
        levels = self.discrete.table[self.discrete.informative].argmax(1)
        below = np.minimum(np.quantile(levels, LANDMARK_SHARES, method="lower"), len(self.states) - 2)
        return {f"{self.states[level]} ↔ {self.states[level + 1]}": level + 0.5 for level in below.tolist()}


class Pagel(DiscreteModel):
    """Two binary traits that change one at a time, as an Mk model on the pairs `a|b`.

    Parameters are `q_first_f`, `q_second_b` and so on, followed by `_when_<state>` where they depend.

    Args:
        tree: a rooted tree with branch lengths.
        first: one trait, by species.
        second: the other.
        dependent: whose rates depend on the other trait: "neither", "first", "second" or "both".
        root: "mle", "flat", "fitzjohn", "stationary", or probabilities by state.
        unmatched: for tips without a row: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
    """

    command = "pagel"
    method = "The binary traits $first and $second changed one at a time, at constant rates (Pagel 1994)."

    def __init__(
        self,
        tree: Any,
        first: Any = None,
        second: Any = None,
        *,
        dependent: str = "both",
        root: Any = "flat",
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__("first", "second")
        require_choice("dependent", dependent, ["neither", "first", "second", "both"])
        self.traits = one, two = [self.data.discrete(None, "binary", role) for role in ("first", "second")]
        if len(one.states) + len(two.states) > 4:
            raise InputError("Pagel's model needs two traits with two states each.")
        table = (one.table[:, :, None] * two.table[:, None]).reshape(-1, 4)
        pairs = tuple(f"{a}|{b}" for a in one.states for b in two.states)
        known = {
            node: np.outer(*(trait.at_nodes.get(node, np.ones(2)) for trait in self.traits)).ravel()
            for node in one.at_nodes | two.at_nodes
        }
        self.discrete = Discrete(f"{one.name}|{two.name}", pairs, table, known)
        self.declared = Declaration(self._scales(parsimony_changes(self.tree, self.discrete) / 2))
        names = self._names(dependent)
        inner = {"both": ["neither", "first", "second"], "neither": []}.get(dependent, ["neither"])
        self.declared.nested += [tying(names, self._names(simpler)) for simpler in inner]
        self.switching = add_constant_rates(self.declared, names, pairs)
        whose = {"neither": "neither trait", "both": "each trait"}.get(dependent, f"${dependent} alone")
        self.declared.methods.append(f"The rates of {whose} depended on the other's state.")
        self.title = "Pagel, " + {"neither": "independent", "both": "both dependent"}.get(
            dependent, f"{dependent} dependent"
        )
        self._finish()

    def _names(self, dependent: str) -> NDArray:
        names = np.full((4, 4), None, object)
        for pair in range(4):
            for role, own, other, condition in (
                ("first", 2, 1, self.traits[1]),
                ("second", 1, 2, self.traits[0]),
            ):
                when = f"_when_{condition.states[bool(pair & other)]}" if dependent in (role, "both") else ""
                names[pair, pair ^ own] = f"_{role}_{'b' if pair & own else 'f'}{when}"
        return names

    def observe(self, theta: NDArray, phases: NDArray, values: NDArray | None, rng: Any) -> dict[str, NDArray]:
        one, two = (np.array(trait.states, dtype=object) for trait in self.traits)
        return {"first": one[phases // 2], "second": two[phases % 2]}

    @property
    def observed(self) -> list[Any]:
        return self.traits

    @property
    def trait_names(self) -> dict[str, str]:
        return {"first": self.traits[0].name, "second": self.traits[1].name}

    def inputs(self) -> dict[str, Any]:
        first, second = (trait.frame_with_nodes(self.tree) for trait in self.traits)
        return {"tree": self.tree, "first": first, "second": second}

    def data_like(self, states: pd.Series | None, values: pd.Series | None) -> dict[str, Any]:
        assert states is not None
        data = self.inputs()
        return data | {"first": refilled(data["first"], states // 2), "second": refilled(data["second"], states % 2)}
