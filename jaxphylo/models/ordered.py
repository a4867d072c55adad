"""An ordered trait that moves to neighbouring states, and for counts may also jump."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.parsimony import parsimony_changes
from jaxphylo.engine.gaussian import reconstruct
from jaxphylo.engine.halving import choose
from jaxphylo.engine.runtime import in_float64
from jaxphylo.models import coarse
from jaxphylo.models import jumps as jumping
from jaxphylo.models.base import LANDMARK_SHARES, Model
from jaxphylo.models.discrete import DiscreteModel, curve_title
from jaxphylo.models.kernels import DiscreteKernel
from jaxphylo.models.rates.base import FEW_STARTS, Context
from jaxphylo.models.switching import Declaration, add_directions

_LONG_MOVE = 10  # steps on one edge, beyond which it is worth naming as a cause of a zero likelihood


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
            self.declared.methods.append(jumping.method(self.jumps, self.states))
            self.kinds = tuple(self.declared.labels)
        self.switching = self.declared.switching(index)
        self._finish()

    def _tip_moves(self) -> tuple[NDArray, NDArray, NDArray]:
        """The observed tips' states, and the moves and lengths of their edges."""
        seen = np.flatnonzero(self.discrete.informative)
        return self._level[seen], self._reach[seen], self.tree.length[seen]

    def _parsimony(self, kinds: Sequence[str]) -> jumping.Parsimony:
        return jumping.parsimony(self.tree, self._node_states(), jumping.Jumps.of(kinds, self.states))

    def _build_kernel(self) -> DiscreteKernel:
        if not self.jumps:
            return super()._build_kernel()
        plain = self._kernel_on(self._plan(*self._shape, self._reach, jumping.WIDEST))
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
        if self.jumps or isinstance(self.kernel, coarse.CoarseKernel):
            return self
        if (points := coarse.survey_points(*self._tip_moves()[:2], len(self.states))) is None:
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

    def kinds_of(self, theta: NDArray, first: NDArray, last: NDArray, rng: np.random.Generator) -> NDArray:
        """Where several kinds give the same change, as for 1 → 2, one is drawn by its rate."""
        rates = [self._matrix(theta, alone[:, None])[first, last] for alone in np.eye(len(self.kinds))]
        return choose(np.stack(rates, 1), rng)

    def expected_by_kind(self, theta: NDArray) -> NDArray:
        if not self.jumps:
            return super().expected_by_kind(theta)
        past: Any = self.reconstruction(theta)
        return past.changes_by_curve()

    @in_float64
    def remarks(self, theta: NDArray, loglik: float) -> list[str]:
        if self.jumps:
            return jumping.range_remarks(self.kernel, theta, loglik, self.states)
        if self.tree.n_tips * len(self.states) ** 2 > jumping.MOST_TRIAL_WORK or not self._looks_like_jumps():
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
