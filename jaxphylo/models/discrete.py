"""Models of discrete traits alone (Lewis 2001; Pagel 1994; Beaulieu, O'Meara & Donoghue 2013)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.states import Discrete
from jaxphylo.engine.gaussian import reconstruct
from jaxphylo.engine.halving import choose
from jaxphylo.engine.pruning import Plan
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_choice, require_count
from jaxphylo.models import coarse
from jaxphylo.models import gamma as edge_gamma
from jaxphylo.models import jumps as jumping
from jaxphylo.models.base import (
    LANDMARK_SHARES,
    Dynamics,
    Model,
    Params,
    compiled_tree,
    padded,
    parsimony_changes,
    refilled,
)
from jaxphylo.models.kernels import DiscreteKernel, discrete_curves, discrete_generator
from jaxphylo.models.rates.base import FEW_STARTS, Context
from jaxphylo.models.reconstruction import Reconstruction
from jaxphylo.models.switching import Declaration, add_constant_rates, add_directions, add_mk_rates, tying

_LONG_MOVE = 10  # steps on one edge, beyond which it is worth naming as a cause of a zero likelihood


class DiscreteModel(Model):
    discrete: Discrete
    _reach: Any = None  # (nodes,) the levels that the data suggest each edge crosses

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

    def _rows(self, plan: Plan) -> NDArray:
        return compiled_tree(self.tree, plan.method.widest, plan.method.fixed, self._known_nodes)[1]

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


class OrderedMk(DiscreteModel):
    """Steps between neighbouring states, at rates that vary along the order, and for counts also jumps.

    With states numbered from 0, the rates i → i+1 (`_f`) and i+1 → i (`_b`) are the rate functions at i + 0.5.

    Args:
        tree: the phylogeny.
        discrete: the trait, by species. Without it, the model can only simulate.
        rate: a rate function, or a (forward, backward) pair.
        degree: of a polynomial, or a pair.
        jumps: "double" adds n → 2n at the rate `q_double`, and "demi" adds n → 1.5n at `q_demi`. One or a list.
        root: "flat", "mle", "fitzjohn", "stationary", or a dict of probabilities by state.
        states: in order. Counts default to their observed range, and with jumps to one from 1 to well above it.
        unmatched: what a tip without a row means: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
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
        jumps: Any = None,
        root: Any = "flat",
        states: Any = None,
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__("discrete")
        self.jumps = self.arguments["jumps"] = jumping.checked_kinds(jumps)
        self.discrete = trait = (
            jumping.read_counts(self.data, states) if self.jumps else self.data.discrete(states, "ordered")
        )
        count = len(self.states)
        self._level = level = np.where(trait.informative, trait.table @ np.arange(count) / trait.table.sum(1), np.nan)
        # A little noise keeps one short branch from setting the scale of all rates.
        noise = np.full(len(level), 0.1 * self.tree.total_length / self.tree.n_nodes)
        summary, _ = reconstruct(self.tree.parent, self.tree.length, level, noise)
        self._reach = np.abs(reconstruct(self.tree.parent, self.tree.length, level, 0 * noise)[1])
        changes, span = summary.squares / max(summary.contrasts, 1) * self.tree.total_length / 2, (0.0, count - 1.0)
        leaps = 0.0
        if self.jumps and self.data.columns:
            # Nothing in the search then depends on how far the states reach beyond the data.
            cheapest, lowest = self._parsimony(self.jumps), min(np.nanmin(level), count - 2)
            changes, leaps = cheapest.steps.sum(), cheapest.jumps.sum()
            span = (lowest, max(np.nanmax(level), lowest + 1))
        local = () if self.jumps else coarse.local_rates(*self._tip_moves(), count)
        self.declared = Declaration(replace(self._scales(changes, span), local_rates=local))
        index = add_directions(self.declared, rate, degree, ("up", "down")).index
        self.title, self.axis = f"ordered Mk, {curve_title(self.declared)}", trait.name
        if self.jumps:
            self.title += f", jumps ({', '.join(self.jumps)})"
            jumping.declare(self.declared, self.jumps, self._scales(leaps / len(self.jumps)))
        self.switching = self.declared.switching(index)
        self._finish()

    def _tip_moves(self) -> tuple[NDArray, NDArray, NDArray]:
        """The observed tips' states, and the moves and lengths of their edges."""
        seen = np.flatnonzero(self.discrete.informative)
        return self._level[seen], self._reach[seen], self.tree.length[seen]

    def _parsimony(self, kinds: Sequence[str]) -> jumping.Parsimony:
        return jumping.parsimony(self.tree, self._node_states(), jumping.Jumps.of(kinds, self.states))

    def _build_kernel(self) -> DiscreteKernel:
        plain = super()._build_kernel()
        if not self.jumps:
            return plain
        by_row = np.tile(plain.plan.schedule.reach, (2 ** len(self.jumps), 1))
        for reach, kinds in list(zip(by_row, jumping.subsets(self.jumps), strict=True))[1:]:
            reach[self._rows(plain.plan)] = np.add(*self._parsimony(kinds))
        return jumping.JumpKernel.of(plain, by_row, jumping.Jumps.of(self.jumps, self.states))

    def _generator(self, theta: NDArray, weights: Any = 1.0) -> Any:
        if not self.jumps:
            return super()._generator(theta, weights)
        return jumping.leaping(jumping.Jumps.of(self.jumps, self.states), self._curves(theta) * weights)

    @cached_property
    def context(self) -> Context:
        """Rates can differ a thousandfold along the order, and rounding off must not swamp the slow ones."""
        slow = max(parsimony_changes(self.tree, self.discrete), 1) / self.tree.total_length
        return super().context._replace(rate=np.minimum(slow, self.declared.scales.rate))

    @property
    def _shape(self) -> tuple[int, int]:
        return 1, len(self.states)

    @property
    def starts(self) -> int:
        return min(super().starts, FEW_STARTS) if self.jumps else super().starts

    def survey(self) -> Model:
        if isinstance(self.kernel, coarse.CoarseKernel):
            return self
        points = None if self.jumps else coarse.survey_points(*self._tip_moves()[:2], len(self.states))
        if points is None:
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        with jax.enable_x64(True):
            kernel = coarse.CoarseKernel.of(self.kernel, self.tree, self._node_states(), points)
            twin._kernel = jax.device_put(kernel, self.device)
        return twin

    def rate_points(self) -> NDArray:
        return np.arange(len(self.states) - 1) + 0.5

    def landmarks(self) -> dict[str, float]:
        levels = self.discrete.table[self.discrete.informative].argmax(1)
        below = np.minimum(np.quantile(levels, LANDMARK_SHARES, method="lower"), len(self.states) - 2)
        return {f"{self.states[level]} ↔ {self.states[level + 1]}": level + 0.5 for level in below.tolist()}

    @in_float64
    def expected_events(self, params: Params) -> pd.DataFrame:
        """The expected number of steps (`up`, `down`) and of each kind of jump on the edge above each node.

        Rows are node numbers, as in `ancestral_states`.

        Args:
            params: the parameters, such as `fit.params`.
        """
        past: Any = self.reconstruction(self.vector(params))
        return pd.DataFrame(past.changes_by_curve(), columns=self.declared.labels).rename_axis("node")

    @in_float64
    def label_changes(self, changes: pd.DataFrame, params: Params, *, seed: int = 0) -> pd.DataFrame:
        """A history's changes with a column `kind`: "up", "down", "double" or "demi".

        Args:
            changes: the `changes` of a stochastic map or of a simulated history.
            params: the parameters. Where several kinds give the same change, as 1 → 2, one is drawn by its rate.
            seed: of those draws.
        """
        theta, labels = self.vector(params), np.array(self.declared.labels)
        first, last = (np.array([*map(self.discrete.position, changes[end])], int) for end in ("from", "to"))
        rates = np.stack([self._matrix(theta, alone[:, None])[first, last] for alone in np.eye(len(labels))], 1)
        if not (rates.sum(1) > 0).all():
            raise InputError("Some of these changes cannot happen in this model with these parameters.")
        return changes.assign(kind=labels[choose(rates, np.random.default_rng(require_count("seed", seed, 0)))])

    @in_float64
    def remarks(self, theta: NDArray, loglik: float) -> list[str]:
        if self.jumps:
            return jumping.range_remarks(self.kernel, theta, loglik, self.states)
        if not self._looks_like_jumps():
            return []
        # Probabilities by state keep a flat root from paying for the wider range.
        root = dict.fromkeys(self.states, 1 / len(self.states)) if self.rule.kind == "flat" else self.arguments["root"]
        options = {"rate": "constant", "jumps": list(jumping.FACTORS), "states": jumping.default_states(self.states)}
        rival = self.replace(**self.inputs(), **options, root=root)
        return jumping.need_remarks(rival.kernel, [item.plausible for item in rival.parameters], loglik)

    def _looks_like_jumps(self) -> bool:
        return jumping.are_counts(self.states) and jumping.suggested(
            self._parsimony(()), self._parsimony(tuple(jumping.FACTORS))
        )

    def why_impossible(self) -> str:
        tree, advice = self.tree, super().why_impossible()
        pace = np.divide(self._reach, tree.length, out=np.zeros(tree.n_nodes), where=tree.length > 0)
        node = int(np.argmax(self._reach * np.log1p(pace / self.declared.scales.rate)))
        if self._reach[node] > _LONG_MOVE:
            advice = (
                f"{self.discrete.name} must cross about {self._reach[node]:.0f} states on the branch to "
                f"{tree.labels[node]}, of length {tree.length[node]:.3g}, which may be too unlikely to compute. "
                f"Check those values and that length. {advice}"
            )
        return f"{advice} {jumping.ADVICE}" if not self.jumps and self._looks_like_jumps() else advice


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
