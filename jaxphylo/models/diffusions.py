"""Other diffusions: between walls, in a potential, driven by a discrete trait, or seen through thresholds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxphylo.data.states import Discrete
from jaxphylo.errors import InputError
from jaxphylo.limits import MOST_PARAMETERS
from jaxphylo.models.grid import Grid, graded_grid, walled_grid, with_edges_at
from jaxphylo.models.grid_kernels import ExtrapolatedKernel, GridKernel, ThresholdKernel
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.motion import Attracted, Brownian, Quartic, Standard
from jaxphylo.models.node_kernels import LiabilityKernel, WalledKernel
from jaxphylo.models.node_model import SMALL_TREE, NodeModel
from jaxphylo.models.parameters import Parameter, Restriction
from jaxphylo.models.potential_kernels import PotentialKernel, RatioKernel
from jaxphylo.models.root import root_rule
from jaxphylo.models.switching import add_mk_rates

POTENTIAL_LEVS = 128  # these bins need only resolve the potential, not the edges
SURVEY_LEVS = 48  # enough to tell a potential's peaks apart
LIABILITY_REACH = 8.0  # beyond the outer thresholds, in standard deviations from root to tip
CELL_GROWTH = 0.6  # the most that the log of a cell's width exceeds its neighbour's
BINS_PER_STATE = 4  # at least, in a reconstruction
STARTS = 4  # the simpler models' peaks and a few others; a search doubles them unless three agree


class BoundedBM(NodeModel):
    """Brownian motion at rate `sig2` between reflecting `limits` (Boucher & Démery 2016).

    The default limits stretch the data's range 2-fold.

    Args:
        tree: a rooted tree with branch lengths.
        continuous: the continuous trait, by species.
        limits: the lower and upper wall.
        levs: "auto" for points placed at each node, or the bins of a fixed grid.
        refinement: of those points; each unit adds half as many again.
        scheme: "corrected", or "binned" for phytools' numbers.
        root: "mle", "flat" or "fitzjohn".
        error: the tips' standard error: "auto", "estimate", None, one number, or one per tip.
        unmatched: for tips without a row: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
    """

    command, title = "bounded-bm", "bounded Brownian motion"
    method = "The trait $continuous evolved by Brownian motion between reflecting limits (Boucher & Démery 2016)."

    def __init__(
        self,
        tree: Any,
        continuous: Any = None,
        *,
        limits: tuple[float, float] | None = None,
        levs: int | str = "auto",
        refinement: int = 0,
        scheme: str = "corrected",
        root: str = "mle",
        error: Any = "auto",
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__("continuous")
        if continuous is None and limits is None:
            raise InputError("Without data, this model needs its limits.")
        self._read_continuous()
        self._set_walls(limits)
        self._add_variance("sig2")
        self._add_potential()
        self.switching = self.declared.switching([[0]])
        self._finish()

    def _add_potential(self) -> None:
        """Between the walls, this model has none."""

    @property
    def starts(self) -> int:
        return STARTS

    def _node_kernel(self, shared: dict[str, Any], at_row: NDArray, at_place: NDArray) -> Kernel:
        return WalledKernel(**vars(super()._node_kernel(shared, at_row, at_place)))


class FPK(BoundedBM):
    """Diffusion in the potential V = a·u⁴ + b·u² + c·u (Boucher et al. 2018).

    u is the trait, rescaled to run from -1.5 to 1.5 between the limits. Its stationary density is exp(-V).

    Args:
        tree: a rooted tree with branch lengths.
        continuous: the continuous trait, by species.
        limits: the lower and upper wall.
        levs: "auto" for points placed at each node, or the bins of a fixed grid.
        refinement: of those points; each unit adds half as many again.
        scheme: "corrected", or "binned" for phytools' numbers.
        root: "mle", "flat" or "fitzjohn".
        error: the tips' standard error: "auto", "estimate", None, one number, or one per tip.
        unmatched: for tips without a row: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
    """

    command, title = "fpk", "diffusion in a potential"
    motion = Quartic()
    method = "The trait $continuous diffused in a quartic potential between limits (Boucher et al. 2018)."

    def _add_potential(self) -> None:
        self.declared.parameters += [Parameter(name, "real", (-200, 200), (-2, 4), 2.0, 0, "sinh") for name in "abc"]
        self.declared.nested += [Restriction(dict.fromkeys(names, 0.0)) for names in ("abc", "a")]

    @property
    def _survey_pays(self) -> bool:
        """One coarse grid compiles in a fraction of the time, so it pays on any tree."""
        return True

    def repays_gradient(self, evaluations: float) -> bool:
        """The survey's fixed grid has a cheap gradient."""
        return self._is_survey or super().repays_gradient(evaluations)

    def _node_kernel(self, shared: dict[str, Any], at_row: NDArray, at_place: NDArray) -> Kernel:
        def on_bins(levs: int) -> GridKernel:
            return self._on_grid(walled_grid(self.span, self.root_range, levs))

        def ratio(levs: int) -> RatioKernel:
            kernel = on_bins(levs)
            # The ladder keeps each probability's relative accuracy, which the contour loses in a steep potential.
            method = replace(kernel.plan.method, propagator="ladder")
            return RatioKernel(**vars(replace(kernel, plan=replace(kernel.plan, method=method))))

        if self._is_survey:
            return on_bins(SURVEY_LEVS)
        levs = round(POTENTIAL_LEVS * self._fineness)
        brownian = super()._node_kernel(shared, at_row, at_place)
        return PotentialKernel(**vars(brownian), ratio=ExtrapolatedKernel(ratio(levs), ratio(levs // 2)))


class MultiBM(NodeModel):
    """Brownian motion whose rate, `sig2_<state>`, depends on a discrete trait with constant `rates` as in Mk.

    Args:
        tree: a rooted tree with branch lengths.
        discrete: the discrete trait, by species.
        continuous: the continuous trait, by species.
        rates: of the discrete trait: "ER", "SYM", "ARD" or a matrix of indices, as in `Mk`.
        levs: "auto" for points placed at each node, or the bins of a fixed grid.
        refinement: of those points; each unit adds half as many again.
        scheme: "corrected", or "binned" for phytools' numbers.
        root: "mle", "flat", "fitzjohn", "stationary", or probabilities by state.
        states: the discrete states, in order.
        error: the tips' standard error: "auto", "estimate", None, one number, or one per tip.
        unmatched: for tips without a row: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
    """

    command, title = "multi-bm", "state-dependent Brownian rate"
    method = (
        "The trait $continuous evolved by Brownian motion with one rate for each state of $discrete (O'Meara et al. "
        "2006), which changed at constant rates. Both were fitted together."
    )

    def __init__(
        self,
        tree: Any,
        discrete: Any = None,
        continuous: Any = None,
        *,
        rates: Any = "ARD",
        levs: int | str = "auto",
        refinement: int = 0,
        scheme: str = "corrected",
        root: Any = "mle",
        states: Any = None,
        error: Any = "auto",
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__("discrete", "continuous")
        self.discrete = self.data.discrete(states, "unordered")
        self._read_continuous()
        shared = self._add_motion()
        self.switching = add_mk_rates(self.declared, rates, self.states, 1)
        self.declared.nested.append(Restriction(tied=dict.fromkeys(shared[1:], shared[0])))
        self._finish()

    @property
    def starts(self) -> int:
        return STARTS if len(self.states) == 2 and self.tree.n_tips > SMALL_TREE else super().starts

    def _add_motion(self) -> list[str]:
        """Declare the continuous trait's parameters, and return those that differ between states."""
        names = [f"sig2_{state}" for state in self.states]
        for name in names:
            self._add_variance(name)
        self.motion = Brownian(len(names))
        return names


class MultiOU(MultiBM):
    """An Ornstein-Uhlenbeck process, dy = alpha·(theta_<state> - y)·dt + √sig2·dW.

    Args:
        tree: a rooted tree with branch lengths.
        discrete: the discrete trait, by species.
        continuous: the continuous trait, by species.
        rates: of the discrete trait: "ER", "SYM", "ARD" or a matrix of indices, as in `Mk`.
        levs: "auto" for points placed at each node, or the bins of a fixed grid.
        refinement: of those points; each unit adds half as many again.
        scheme: "corrected", or "binned" for phytools' numbers.
        root: "mle", "flat", "fitzjohn", "stationary", or probabilities by state.
        states: the discrete states, in order.
        error: the tips' standard error: "auto", "estimate", None, one number, or one per tip.
        unmatched: for tips without a row: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
    """

    command, title = "multi-ou", "state-dependent Ornstein-Uhlenbeck optimum"
    method = (
        "The trait $continuous followed an Ornstein-Uhlenbeck process (Hansen 1997) with one optimum for each state "
        "of $discrete, which changed at constant rates. Both were fitted together."
    )

    def _add_motion(self) -> list[str]:
        self._add_variance("sig2")
        names, unit = [f"theta_{state}" for state in self.states], 1 / self.tree.height
        self.declared.parameters.append(
            Parameter("alpha", "pull", (0, 200 * unit), (unit / 5, 5 * unit), unit / 2, 0, "sinh")
        )
        self.declared.parameters += [self.declared.scales.parameter(name, "location") for name in names]
        self.motion = Attracted(optima=len(names))
        return names


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _AlignedKernel(ThresholdKernel):
    """On a grid with an edge at each threshold, so that every bin is in one state."""

    def shares_of_states(self, theta: Array) -> Array:
        state = jnp.searchsorted(jnp.cumsum(jnp.pad(theta, (1, 0))), self.grid.points)
        return 1.0 * (state == np.arange(len(theta) + 2)[:, None])


class Threshold(NodeModel):
    """Ordered states as intervals of an unseen Brownian liability of rate 1 (Felsenstein 2005).

    The first threshold is 0, and each inner state has a parameter `width_<state>`. A binary trait has none.

    Args:
        tree: a rooted tree with branch lengths.
        discrete: the discrete trait, by species.
        levs: "auto" for points placed at each node, or the bins of a fixed grid.
        refinement: of those points; each unit adds half as many again.
        root: "mle", "flat" or "fitzjohn".
        states: the discrete states, in order.
        unmatched: for tips without a row: "error", "prune" or "missing".
        device: "cpu" or "gpu"; by default JAX's own.
    """

    command, title = "threshold", "threshold"
    discrete: Discrete
    motion = Standard()
    kernel_type = ThresholdKernel
    method = "The states of $discrete were intervals of an unseen Brownian liability (Felsenstein 2005)."

    def __init__(
        self,
        tree: Any,
        discrete: Any = None,
        *,
        levs: int | str = "auto",
        refinement: int = 0,
        root: str = "mle",
        states: Any = None,
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__("discrete")
        if states is None and discrete is not None and len(labels := self.data.discrete(None, "unordered").states) == 2:
            states = labels  # two states have no order to get wrong
        self.discrete = self.data.discrete(states, "ordered")
        self._read_continuous()
        spread, inner = np.sqrt(self.tree.height), self.states[1:-1]
        self.sig2, self.span = 1.0, (-spread, spread * (1 + np.sqrt(len(inner))))
        if len(inner) > MOST_PARAMETERS:
            raise InputError(f"This model has more than {MOST_PARAMETERS} parameters, the limit. Merge some states.")
        for state in inner:
            width = self.declared.scales.parameter(f"width_{state}", "width", spread / np.sqrt(len(inner)) / 2)
            self.declared.parameters.append(replace(width, bounds=(spread / 1000, 4 * spread)))
        self.switching = self.declared.switching([[0]])
        self._finish()

    def _root_rule(self) -> Any:
        return root_rule(self.arguments["root"], None)

    def _grid(self, levs: int, span: tuple[float, float] | None = None) -> Grid:
        return graded_grid(span or self.span, (5 + len(self.states)) * np.sqrt(self.tree.height), levs)

    def _fixed_kernel(self, theta: NDArray) -> ThresholdKernel:
        cuts = np.cumsum(np.pad(theta, (1, 0)))
        span = self.span[0], cuts[-1] - self.span[0]
        grid = self._grid(max(self._bins(np.ptp(span), 1.0), BINS_PER_STATE * len(cuts)), span)
        return _AlignedKernel(**vars(self._on_grid(with_edges_at(grid, cuts))))

    @property
    def _reach(self) -> float:
        return LIABILITY_REACH * np.sqrt(self.tree.height)

    @property
    def _cells(self) -> int:
        """On each side of each threshold."""
        return 2 * int(np.ceil(np.arcsinh(self._reach / self._sharpness.min()) / CELL_GROWTH * self._fineness / 2))

    @property
    def _points(self) -> int:
        return 4 * self._cells * (len(self.states) - 1) + 1

    def _node_kernel(self, shared: dict[str, Any], at_row: NDArray, at_place: NDArray) -> Kernel:
        return LiabilityKernel(**shared, sharpness=self._sharpness[at_place], reach=self._reach, cells=self._cells)

    @cached_property
    def _sharpness(self) -> NDArray:
        """At each node, the standard deviation that exact values at the observed nodes below would leave."""
        tree, observed = self.tree, (np.ptp(self._node_states(), axis=1) > 0).tolist()
        # A step with no width needs only a cell that is too narrow to matter.
        least = min(1e-6 * tree.height, tree.length[tree.length > 0].min())
        precision = [1 / tree.height] * tree.n_nodes
        for node, (above, length) in enumerate(zip(tree.parent[:-1].tolist(), tree.length.tolist(), strict=False)):
            precision[above] += 1 / max(length + (0 if observed[node] else 1 / precision[node]), least)
        return np.array(precision) ** -0.5

    @property
    def root_range(self) -> tuple[float, float]:
        """The central 99% of the liability that a root at the first threshold gives a tip."""
        return -2.576 * np.sqrt(self.tree.height), 2.576 * np.sqrt(self.tree.height)

    def _leaf_states(self) -> NDArray:
        return np.vstack([self.discrete.table, *self.discrete.at_nodes.values()])

    @property
    def value_name(self) -> str:
        return "liability"

    def state_probabilities(self, theta: NDArray, marginals: NDArray) -> NDArray:
        kernel = self._fixed_kernel(theta) if self.automatic else cast(Any, self.kernel).fine
        probabilities = marginals @ np.asarray(kernel.shares_of_states(jnp.asarray(theta))).T
        # A given grid blurs each threshold over three bins, but a node is only in the states that its data allow.
        probabilities *= self._node_states() > 0
        return probabilities / probabilities.sum(1, keepdims=True)

    def state_of(self, theta: NDArray, phases: NDArray, values: NDArray | None) -> NDArray:
        assert values is not None
        return np.searchsorted(np.cumsum(np.pad(theta, (1, 0))), values)

    def observe(self, theta: NDArray, phases: NDArray, values: NDArray | None, rng: Any) -> dict[str, NDArray]:
        return {"discrete": super().observe(theta, phases, values, rng)["discrete"]}
