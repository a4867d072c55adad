"""A discrete trait whose rates depend on a continuous one that evolves by itself.

The fixed grid is from Boucher & Démery (2016), and the sigmoidal model from L. J. Revell.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from jaxphylo.data.continuous import Continuous
from jaxphylo.data.states import Discrete
from jaxphylo.engine import following
from jaxphylo.engine.following import Layout
from jaxphylo.engine.gaussian import Belief, along, ascend, descend
from jaxphylo.engine.multivariate import Tips
from jaxphylo.errors import InputError, listing, require_choice, require_count
from jaxphylo.models.base import LANDMARK_SHARES, Model, Params, compiled_tree, padded, parsimony_changes
from jaxphylo.models.discrete import curve_title, hidden_title
from jaxphylo.models.driver import Driver, ExactTips, Motion, Path
from jaxphylo.models.following_kernel import FollowingKernel
from jaxphylo.models.following_reconstruction import FollowingReconstruction
from jaxphylo.models.grid_kernels import CorrectedKernel, ExactKernel
from jaxphylo.models.gridded import ROOT_STRETCH, GriddedModel
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.motion import Attracted
from jaxphylo.models.parameters import Parameter
from jaxphylo.models.priors import LogNormal, Prior
from jaxphylo.models.reconstruction import Reconstruction
from jaxphylo.models.switching import Declaration, add_mk_rates, add_speed_classes, add_transitions
from jaxphylo.models.tip_error import read_with_error
from jaxphylo.models.weighted_sum import Evolution, Standard, SumDriver, SumMotion, Weights, normal, require_distinct

_STOPS_PER_PIECE = 2  # more would save gathers, but round the edges' stops more coarsely and compile longer
_WIDEST = {False: 64, True: 4096}  # by whether on a GPU; on a CPU, a batch should stay in the cache
_STRONGEST_PULL = 100.0  # alpha times the tree's height; exp of four times this must fit a float
_WEIGHT_PRIOR = Prior("sinh", 0.0, 1.0, 1.2)  # beside a weight of 1, this makes all directions about equally likely
_MOST_WEIGHT = 100.0  # beside which a weight of 1 is as good as 0


class ContinuousMk(GriddedModel):
    """y evolves at the rate `sig2`, and x changes at rates that are functions of y.

    Args:
        tree: a rooted tree with branch lengths.
        discrete: x, by species.
        continuous: y, by species. The columns of a DataFrame act through one weighted sum, with weights `w_<column>`.
        rate: a name, a function, a (forward, backward) pair, or a dict {(from, to): rate} of the allowed changes.
            More than two states need `states` or that dict.
        degree: of polynomials.
        motion: "bm", or "ou", which adds the pull `alpha` towards `theta`.
        classes: hidden rate classes. With constant rates each has its own; otherwise two scale the curves.
        error: y's standard error: "auto", "estimate", None, one number, or one per tip. Several predictors take
            one choice for all, or a dict or DataFrame by predictor.
        standard: the (means, covariance matrix) that standardise several predictors; by default the tips' own.
        levs: "auto" for the following grid, or the bins of a fixed one.
        refinement: of the following grid. Each unit doubles its points and stops.
        scheme: "corrected", or "binned" for phytools' numbers.
        root: "mle", "flat", "fitzjohn", "stationary", or probabilities by state.
        states: the states of x, in order.
        unmatched: for tips without a row: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
    """

    discrete: Discrete
    penalised = True
    binned_stretch = 1.5
    tolerance = 0.02
    tip_order = 1
    continuous_ignores_discrete = True
    kernel_type = CorrectedKernel
    method = (
        "The trait $continuous (y) evolved by Brownian motion, and $discrete changed at rates that could depend on y, "
        "as in a model of L. J. Revell's in phytools (Revell 2024)."
    )

    @classmethod
    def _kind_for(cls, arguments: Mapping[str, Any]) -> Any:
        several = isinstance(table := arguments.get("continuous"), pd.DataFrame) and table.shape[1] > 1
        return MultiContinuousMk if several and cls is ContinuousMk else cls

    def __init__(
        self,
        tree: Any,
        discrete: Any = None,
        continuous: Any = None,
        *,
        rate: Any = "sigmoid",
        degree: Any = 2,
        motion: str = "bm",
        levs: int | str = "auto",
        refinement: int = 0,
        scheme: str = "corrected",
        root: Any = "mle",
        states: Any = None,
        classes: int = 1,
        error: Any = "auto",
        standard: Any = None,
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__("discrete", "continuous")
        require_choice("motion", motion, ["bm", "ou"])
        self.discrete = self.data.discrete(states, "unordered" if isinstance(rate, dict) else "binary")
        own_rates = isinstance(rate, str) and rate == "constant"
        self.classes = require_count("classes", classes, 1, 4 if own_rates else 2)
        self._pulled = motion == "ou"
        self._add_motion()
        if own_rates and self.classes > 1:
            self.switching = add_mk_rates(self.declared, "ARD", self.states, self.classes)
        else:
            self.switching = add_transitions(self.declared, rate, degree, self.discrete)
            if self.classes > 1:
                self.switching = add_speed_classes(self.declared, self.switching)
        self.title = curve_title(self.declared) + hidden_title(self.classes) + ", Ornstein-Uhlenbeck y" * self._pulled
        self.axis = self.value_name
        self._finish()

    def _add_motion(self) -> None:
        if self.arguments["standard"] is not None:
            raise InputError("standard needs several predictors.")
        self._read_continuous()
        self._add_variance("sig2")
        if self._pulled:
            self._add_pull()

    def _add_pull(self) -> None:
        unit = 1 / self.tree.height
        bounds, plausible = (0, _STRONGEST_PULL * unit), (unit / 5, 5 * unit)
        alpha = Parameter("alpha", "pull", bounds, plausible, unit / 2, 0, "sinh", LogNormal(unit, 2.0))
        self.declared.add(alpha, self.declared.scales.parameter("theta", "location"))
        self.motion = Attracted()
        self.declared.methods.append("y was also pulled towards an optimum (Ornstein-Uhlenbeck; Hansen 1997).")

    @property
    def levs(self) -> int | None:
        return len(following.standard_chain(self.refinement).z) if self.automatic else super().levs

    def _driver(self, layout: Layout | None) -> Driver | ExactTips:
        tree, trait = self.tree, self.continuous
        assert trait is not None
        if not (self._pulled or trait.estimate_error or trait.error.any()):
            summary, tops = ascend(tree.parent, tree.length, trait.values, trait.error)
            if layout is None:
                return ExactTips(summary, None)
            nodes = layout.node
            bridges = jax.tree.map(lambda part: part[nodes], descend(tree.parent, tree.length, tops))
            return ExactTips(summary, Path(*along(bridges, layout.time, np)))
        schedule, rows = compiled_tree(tree, 4096, False)
        since = np.zeros(schedule.rows)
        since[rows] = tree.depth - tree.height
        since[1 : 1 + tree.n_tips] = since[rows[: tree.n_tips]]
        tips = Belief(*(padded(part, schedule, 0.0) for part in self._tip_beliefs()))
        layout = layout and layout._replace(node=rows[layout.node], dwell=None, end=None)
        return Driver(schedule, tips, since, layout, Motion(self._pulled, trait.estimate_error))

    def _following(
        self, refinement: int, stops: int, whole_edges: bool = False
    ) -> tuple[FollowingKernel, Layout, NDArray]:
        """The kernel, its layout, and each node's row."""
        tree, chain, phases = self.tree, following.standard_chain(refinement), self.switching.phases
        length, tips = tree.length[:-1], np.arange(tree.n_nodes - 1) < tree.n_tips
        wanted = following.stop_counts(length, tips, tree.height, refinement) * (not whole_edges)
        pieces = np.maximum(np.round(wanted / stops + 0.25), 1).astype(int)
        self._require_memory(pieces.sum() * phases * len(chain.z) / 2)
        shape = phases, len(chain.z)
        lanes, layout, rows = following.lay_out(tree.parent, length, tips, pieces, stops, _WIDEST[self.gpu], shape)
        limits = self.root_range if self.rule.averages else (self.span[0] - self._margin, self.span[1] + self._margin)
        evidence = following.by_lane(lanes, rows, self._node_states(), 1.0)
        parts = lanes, chain, evidence, layout.dwell, self._driver(layout), self.context, self.rule, np.array(limits)
        return FollowingKernel(*parts, self.switching), layout, rows  # type: ignore[arg-type]

    def _corrected(self, levs: int) -> CorrectedKernel:
        return self._on_grid(self._grid(levs), driver=self._driver(None))

    def _build_kernel(self) -> Kernel:
        if self.automatic:
            return (
                self._following(-2, 1, True) if self._is_exact else self._following(self.refinement, _STOPS_PER_PIECE)
            )[0]
        if self.scheme == "binned":
            return super()._build_kernel()
        kernel = self._corrected(len(self.grid.points))
        return ExactKernel(kernel, self._corrected(4)) if self._is_exact else kernel

    @property
    def _is_exact(self) -> bool:
        """Rates that ignore y make p(x | y) the same on every grid."""
        return self.switching.constant and self.switching.hidden is None and self.scheme == "corrected"

    def survey(self) -> Model:
        if self._is_exact:
            return self
        if self.automatic and self.refinement >= 0:
            return self.replace(**self.settled(), refinement=-1)
        return super().survey()

    def finer(self) -> Self | None:
        return None if self._is_exact else super().finer()

    def reconstruction(self, theta: NDArray) -> Reconstruction:
        if not (self.automatic and self.predictors):
            return super().reconstruction(theta)
        kernel, layout, rows = self._stop_by_stop
        return FollowingReconstruction(kernel, theta, self.tree, layout, rows)

    @cached_property
    def _stop_by_stop(self) -> tuple[FollowingKernel, Layout, NDArray]:
        """Kept, because a posterior is reconstructed at many draws."""
        kernel, layout, rows = self._following(self.refinement, 1)
        return jax.device_put(kernel, self.device), layout, rows


class MultiContinuousMk(ContinuousMk):
    """What `ContinuousMk` gives for several predictors: y is their weighted sum.

    How the predictors evolve is estimated from them alone when the model is built, so it has no parameters.
    """

    method = (
        "The traits $predictors evolved by correlated Brownian motion, estimated from them alone, and $discrete "
        "changed at rates that could depend on their weighted sum (y). This extends a model of L. J. Revell's in "
        "phytools (Revell 2024)."
    )

    def _add_motion(self) -> None:
        arguments, self.scheme = self.arguments, self.arguments["scheme"]
        if self._pulled:
            raise InputError('motion="ou" takes one predictor: a sum of traits with different pulls has no one pull.')
        if not self.automatic:
            raise InputError("Several predictors need the grid that follows their sum. Leave out levs and scheme.")
        self._read = self._read_predictors()
        require_distinct(self._read)
        values, errors = (np.column_stack([getattr(one, part) for one in self._read]) for part in ("values", "error"))
        self.standard = standard = Standard.of(values, arguments["standard"])
        self._tips = Tips((values - standard.mean) / standard.sd, (errors / standard.sd) ** 2)
        self.evolution = Evolution.of(self.tree, self._tips, [trait.estimate_error for trait in self._read])
        self.span = float(np.nanmin(self._tips.values)), float(np.nanmax(self._tips.values))
        changes = parsimony_changes(self.tree, self.discrete) / (len(self.states) - 1)
        self.declared = Declaration(replace(self._scales(changes, self.span), median=0.0, sd=1.0))
        self._note_evolution()

    def _read_predictors(self) -> list[Continuous]:
        names, error = list(map(str, self.data.columns["continuous"].columns)), self.arguments["error"]
        if len(set(names)) < len(names):
            raise InputError(f"The predictors need different names, but are {listing(names)}.")
        by_name = isinstance(error, Mapping | pd.Series | pd.DataFrame)
        errors = {str(name): one for name, one in error.items()} if by_name else dict.fromkeys(names, error)
        if unknown := [name for name in errors if name not in names]:
            raise InputError(f"Give error by predictor ({listing(names)}), not for {listing(unknown, 3)}.")
        self._errors = [errors.get(name, "auto") for name in names]
        traits = [read_with_error(self.data.predictor(place, one), one, "") for place, one in enumerate(self._errors)]
        return [trait for trait in traits if trait]

    def _note_evolution(self) -> None:
        rates, noise = (matrix.diagonal() * self.standard.sd**2 for matrix in self.evolution[:2])
        found = (
            f"{trait.name} at the rate {rate:.3g}" + f" with tip error {variance**0.5:.3g}" * trait.estimate_error
            for trait, rate, variance in zip(self._read, rates, noise, strict=True)
        )
        self.notes.append(
            f"The predictors evolve by correlated Brownian motion: {'; '.join(found)}. This is estimated from them "
            "alone, and is not counted among the parameters."
        )

    def _finish(self) -> None:
        self._weights = Weights(self.standard.correlation, not self.switching.constant)
        self.motion = SumMotion(weights=self._weights, matrix=self.evolution.rates)
        self.relative = tuple(f"w_{trait.name}" for trait in self._read if self._weights.free)
        weight = Parameter("w", "real", (-_MOST_WEIGHT, _MOST_WEIGHT), (-1.5, 1.5), 1.0, 0, "sinh", _WEIGHT_PRIOR)
        self.declared.add(*(replace(weight, name=name) for name in self.relative))
        if self.relative:
            self.declared.legend += (
                " Weights (w_) are per standard deviation, and only their ratios matter. Unless you fix one, that of "
                "the predictor which fits best alone is held at 1."
            )
        super()._finish()

    @property
    def _error_choice(self) -> None:
        """No error is a parameter."""

    @property
    def _margin(self) -> float:
        """Beyond any value of the sum at the root, so that its limits favour no weights."""
        return 1e6

    @property
    def root_range(self) -> tuple[float, float]:
        return self.span[0] - self._margin, self.span[1] + self._margin

    def _driver(self, layout: Layout | None) -> Any:
        assert layout is not None
        nodes, values = self.evolution.nodes, self._tips.values
        loglik = nodes.loglik - (~np.isnan(values)).sum(0) @ np.log(self.standard.sd)
        if self.rule.averages:
            loglik -= np.log(ROOT_STRETCH * (np.nanmax(values, axis=0) - np.nanmin(values, axis=0))).sum()
        else:
            loglik -= np.linalg.slogdet(2 * np.pi * nodes.covariance[-1])[1] / 2
        return SumDriver.on(self.tree, layout, self.evolution, self._weights, loglik, self.rule.averages)

    def check(self, params: Params, complete: bool = True) -> None:
        super().check(params, complete)
        weights = [params.get(name, 1) for name in self.relative]
        if weights and not any(isinstance(weight, jax.core.Tracer) or weight for weight in weights):
            raise InputError('The weights cannot all be 0. For rates that ignore the predictors, give rate="constant".')

    @property
    def value_name(self) -> str:
        return "weighted sum"

    @property
    def predictors(self) -> list[Continuous]:
        """Each with its tips' standard errors, whether given or estimated."""
        errors = np.sqrt(self._tips.variance + self.evolution.noise.diagonal()) * self.standard.sd
        return [
            replace(trait, error=np.where(np.isnan(trait.values), 0.0, error), estimate_error=False)
            for trait, error in zip(self._read, errors.T, strict=True)
        ]

    def tip_values(self, theta: NDArray) -> NDArray:
        """A tip that lacks only some predictors gets their expected values."""
        missing = np.isnan(self._tips.values)
        filled = np.where(missing, self.evolution.nodes.mean[: self.tree.n_tips], self._tips.values)
        return np.where(missing.all(1), np.nan, filled @ self._weights.of(theta))

    def weights(self, thetas: NDArray) -> pd.DataFrame:
        if not self.relative:
            return super().weights(thetas)
        return pd.DataFrame(self._weights.of(np.asarray(thetas)), columns=[trait.name for trait in self._read])

    def describe_axis(self, theta: NDArray) -> str:
        terms = (
            f"{weight:+.2f} {trait.name}" for weight, trait in zip(self._weights.of(theta), self._read, strict=True)
        )
        return f"{self.value_name}: {' '.join(terms)} (standardised)"

    def landmarks(self) -> dict[str, float]:
        return {f"{value:.3g}": value for value in ndtri(LANDMARK_SHARES).tolist()}

    def replace(self, **changes: Any) -> Any:
        return ContinuousMk(**(self.arguments | changes))

    def settled(self) -> dict[str, Any]:
        errors = {
            trait.name: ("estimate" if trait.estimate_error else None) if isinstance(given, str) else given
            for trait, given in zip(self._read, self._errors, strict=True)
        }
        return super().settled() | {"error": errors, "standard": self.standard.argument()}

    def inputs(self) -> dict[str, Any]:
        values = pd.DataFrame({trait.name: trait.values for trait in self._read}, list(self.tree.tips))
        errors = {
            trait.name: "estimate" if trait.estimate_error else pd.Series(trait.error, self.tree.tips)
            for trait in self._read
        }
        return super().inputs() | {"continuous": values, "error": errors}

    def observe(self, theta: NDArray, phases: NDArray, values: NDArray | None, rng: Any) -> dict[str, NDArray]:
        """The predictors are drawn given their sum: free draws, moved along their regression on it."""
        weights, (rates, noise, _) = self._weights.of(theta), self.evolution
        free = self.evolution.simulate(self.tree, len(phases), rng)
        exact = free + (values - free @ weights)[..., None] * (rates @ weights) / (weights @ rates @ weights)
        errors = normal(noise, phases.shape, rng) + np.sqrt(self._tips.variance) * rng.standard_normal(free.shape)
        measured = self.standard.mean + self.standard.sd * (exact + errors)
        return super().observe(theta, phases, values, rng) | {"continuous": measured}
