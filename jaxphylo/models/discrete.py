"""Models of discrete traits alone (Lewis 2001; Pagel 1994; Beaulieu, O'Meara & Donoghue 2013)."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.parsimony import parsimony_changes
from jaxphylo.data.states import Discrete
from jaxphylo.engine.pruning import Plan
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_choice, require_count
from jaxphylo.models import gamma as edge_gamma
from jaxphylo.models.base import Dynamics, Model, Params, padded, refilled
from jaxphylo.models.kernels import DiscreteKernel, discrete_curves, discrete_generator
from jaxphylo.models.reconstruction import Reconstruction
from jaxphylo.models.switching import Declaration, add_constant_rates, add_mk_rates, tying


class DiscreteModel(Model):
    discrete: Discrete
    _reach: Any = None  # (nodes,) the levels that the data suggest each edge crosses

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.states) * self.classes, 1

    def _build_kernel(self) -> DiscreteKernel:
        return self._kernel_on(self._plan(*self._shape, self._reach))

    def _kernel_on(self, plan: Plan) -> DiscreteKernel:
        tips = padded(self._leaf_states(), plan.schedule, 1.0).reshape(-1, *self._shape)
        return DiscreteKernel(plan, self.context, self.rule, tips, self.switching)  # type: ignore[arg-type]

    @property
    def _ignores_root(self) -> bool:
        """So it is for a chain that is reversible, and starts from its equilibrium."""
        index = np.array(self.switching.index)
        symmetric = self.switching.constant and (index == index.T).all()
        return bool(symmetric and self.rule.kind in ("flat", "stationary"))

    def _curves(self, theta: NDArray) -> Any:
        return discrete_curves(self.switching, theta, self.context, self._shape[1])

    def _generator(self, theta: NDArray, weights: Any = 1.0) -> Any:
        return discrete_generator(self.switching, theta, self._curves(theta) * weights, self._shape[1])

    @in_float64
    def _matrix(self, theta: NDArray, weights: Any = 1.0) -> NDArray:
        return np.asarray(self._generator(theta, weights).dense())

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

    Args:
        tree: the phylogeny.
        discrete: the trait, by species. Without it, the model can only simulate.
        rates: which rates are equal.
        classes: hidden rate classes.
        gamma: whether each edge draws its own speed from a gamma distribution of mean 1, with the parameter `shape`.
        root: "flat", "mle", "fitzjohn", "stationary", or a dict of probabilities by state.
        states: all the states, if some are not observed or their order matters.
        unmatched: what a tip without a row means: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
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
        gamma: bool = False,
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
        self.gamma = edge_gamma.checked(gamma)
        if self.gamma:
            self.title += ", gamma-distributed speeds"
            edge_gamma.declare(self.declared)
        self._finish()

    @property
    def _ignores_root(self) -> bool:
        """With gamma, a root cuts an edge into two of different speeds."""
        return not self.gamma and super()._ignores_root

    def _build_kernel(self) -> DiscreteKernel:
        plain = super()._build_kernel()
        if not self.gamma:
            return plain
        self._require_memory(edge_gamma.cells(plain.plan.schedule.rows, self._shape[0]))
        return edge_gamma.GammaKernel(**vars(plain))

    def reconstruction(self, theta: NDArray) -> Reconstruction:
        plain = super().reconstruction(theta)
        return edge_gamma.GammaReconstruction(**vars(plain)) if self.gamma else plain

    def edge_speeds(self, theta: NDArray, replicates: int, rng: np.random.Generator) -> NDArray:
        if self.gamma:
            return edge_gamma.speeds(theta, (self.tree.n_nodes, replicates), rng)
        return super().edge_speeds(theta, replicates, rng)

    def remarks(self, theta: NDArray, loglik: float) -> list[str]:
        return edge_gamma.remarks(theta) if self.gamma else []


def hidden_title(classes: int) -> str:
    return f", {classes} hidden classes" if classes > 1 else ""


def curve_title(declared: Declaration) -> str:
    return " and ".join(dict.fromkeys(curve.rate.label for curve in declared.curves)) + " rates"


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
