"""A discrete trait whose rates depend on a continuous one that evolves by itself.

The fixed grid is from Boucher & Démery (2016), and the sigmoidal model from L. J. Revell.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.states import Discrete
from jaxphylo.engine import following
from jaxphylo.engine.following import Layout
from jaxphylo.engine.gaussian import Belief, along, ascend, descend
from jaxphylo.errors import InputError, require_choice, require_count
from jaxphylo.models.base import Model, compiled_tree, padded
from jaxphylo.models.discrete import curve_title, hidden_title
from jaxphylo.models.driver import Driver, ExactTips, Motion, Path
from jaxphylo.models.following_kernel import FollowingKernel
from jaxphylo.models.following_reconstruction import FollowingReconstruction
from jaxphylo.models.grid_kernels import CorrectedKernel, ExactKernel
from jaxphylo.models.gridded import GriddedModel
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.motion import Attracted
from jaxphylo.models.parameters import Parameter
from jaxphylo.models.priors import LogNormal
from jaxphylo.models.reconstruction import Reconstruction
from jaxphylo.models.several_predictors import SeveralPredictors
from jaxphylo.models.switching import add_mk_rates, add_speed_classes, add_transitions

_STOPS_PER_PIECE = 2  # more would save gathers, but round the edges' stops more coarsely and compile longer
_WIDEST = {False: 64, True: 4096}  # by whether on a GPU; on a CPU, a batch should stay in the cache
_MOST_QUICK_SIZE = 800  # tips times states, up to which a search of eight starts takes less than a compilation
_FEWEST_BINS = 4  # on which a fixed grid works, for likelihoods that are the same on every grid
_STRONGEST_PULL = 100.0  # alpha times the tree's height; exp of four times this must fit a float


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
        if self.automatic and self._is_exact and self.switching.phases > 2 and self.continuous and not self._pulled:
            return self._corrected(_FEWEST_BINS)  # one generator's powers serve all edges, unlike their exponentials
        if self.automatic:
            return (
                self._following(-2, 1, True) if self._is_exact else self._following(self.refinement, _STOPS_PER_PIECE)
            )[0]
        if self.scheme == "binned":
            return super()._build_kernel()
        kernel = self._corrected(len(self.grid.points))
        return ExactKernel(kernel, self._corrected(_FEWEST_BINS)) if self._is_exact else kernel

    @property
    def _is_exact(self) -> bool:
        """Rates that ignore y make p(x | y) the same on every grid."""
        return self.switching.constant and self.scheme == "corrected"

    def survey(self) -> Model:
        if self._is_exact:
            return self
        if self.automatic and self.refinement >= 0:
            return self.replace(**self.settled(), refinement=-1)
        return super().survey()

    @property
    def is_quick(self) -> bool:
        return self.automatic and not self.refinement and self.tree.n_tips * self.switching.phases <= _MOST_QUICK_SIZE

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


class MultiContinuousMk(SeveralPredictors, ContinuousMk):
    """What `ContinuousMk` gives for several predictors."""

    def replace(self, **changes: Any) -> Any:
        with jax.default_device(self.device):
            return ContinuousMk(**(self.arguments | changes))
