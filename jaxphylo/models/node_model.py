"""What the diffusion models share: by default, a kernel with points at each node."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxphylo.engine.gaussian import Belief
from jaxphylo.engine.node_order import order_nodes
from jaxphylo.engine.occupation import octaves_for
from jaxphylo.engine.runtime import in_float64
from jaxphylo.engine.schedule import bucket
from jaxphylo.models.base import Model
from jaxphylo.models.grid import enough_levs, graded_grid, walled_grid
from jaxphylo.models.grid_kernels import GridKernel
from jaxphylo.models.gridded import GriddedModel
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.node_kernels import TraitKernel, log_table
from jaxphylo.models.reconstruction import ChainReconstruction, Reconstruction

GROWTH = 1.5  # of the points per node with each refinement, which about doubles the cost
POINTS = 28  # per node: enough for states whose rates differ tenfold
SMALL_TREE_POINTS = 48  # more are cheap on few tips, which leave extreme parameters plausible
UNEQUAL_POINTS = 96  # for a thousandfold difference in rates, where fewer leave a ripple that moves a flat peak
CHEAP_TERMS = 1.3e6  # tips·(states·points)², which limits those
SMALL_TREE = 70
REACH = 6.0  # in standard deviations; it grows with refinement, so that the check sees too short a reach
TIP_HISTORIES = 10  # tip edges are cheap, and an exact value can put them far into a tail
INNER_HISTORIES = 3  # inner edges cost the square of the points, and their messages are already blurred
CORRECTIONS = 6  # more change the log-likelihood less than more points do
SURVEY_FINENESS = 3 / 7  # of the usual points, at refinement -1; with fewer, its errors make peaks of their own
SURVEY_TIP_HISTORIES, SURVEY_CORRECTIONS = 3, 3
SURVEY_OCTAVES = 20  # edges below 1/256 of the longest then count as too short for a second change
MOST_UNSURVEYED_WORK = 2e6  # tips·(parameters·states·points)²; below it, a survey saves less than compiling it costs
GRADIENT_IN_VALUES = 3.6  # the time that a compiled gradient takes
COMPILING_IN_TERMS = 6e8  # compiling a gradient takes as long as values of so many tips·(states·points)²

# The fixed grid of reconstructions and maps
MARGIN = 4.0  # beyond the data and the optima, in standard deviations from root to tip at the fastest rate
BINS_PER_SPREAD = 4  # the standard deviation along a short tip edge
SHORT_EDGES = 0.02  # the share of tip edges that may be shorter than that
MOST_GRID_STATES = 1024  # bins times states; the cost of maps grows with its cube


class NodeModel(GriddedModel):
    """With `levs="auto"`, the likelihood needs no grid. Reconstructions get one that suits their parameters."""

    @property
    def _is_survey(self) -> bool:
        return self.refinement < 0

    @property
    def _fineness(self) -> float:
        return SURVEY_FINENESS if self._is_survey else GROWTH**self.refinement

    @property
    def _points(self) -> int:
        if self.tree.n_tips > SMALL_TREE:
            return round(POINTS * self._fineness)
        if self._is_survey:
            return POINTS
        affordable = np.sqrt(CHEAP_TERMS / bucket(self.tree.n_tips)) / self.switching.phases
        most = UNEQUAL_POINTS if self.motion.rates > 1 else SMALL_TREE_POINTS
        return round(float(np.clip(affordable, SMALL_TREE_POINTS, most)) * self._fineness)

    @property
    def levs(self) -> int | None:
        return self._points if self.automatic else super().levs

    def describe_grid(self) -> str:
        return f"{self.levs} points at each node" if self.automatic else super().describe_grid()

    def survey(self) -> Model:
        if not self.automatic:
            return super().survey()
        return self.replace(**self.settled(), refinement=-1) if self._survey_pays and not self._is_survey else self

    @property
    def _survey_pays(self) -> bool:
        return self.tree.n_tips * (len(self.names) * self.switching.phases * self._points) ** 2 > MOST_UNSURVEYED_WORK

    def repays_gradient(self, evaluations: float) -> bool:
        if not self.automatic:
            return True
        terms = self.tree.n_tips * (self.switching.phases * self._points) ** 2
        return evaluations * terms * (len(self.names) + 1 - GRADIENT_IN_VALUES) > COMPILING_IN_TERMS

    @property
    def _root_limits(self) -> tuple[float, float]:
        """A strong pull leaves the best root free to run off. It stops where ContinuousMk's does, so the two nest."""
        if self.rule.averages or self.walls:
            return self.root_range
        return self.span[0] - self._margin, self.span[1] + self._margin

    def _build_kernel(self) -> Kernel:
        if not self.automatic:
            return super()._build_kernel()
        order, at_row, at_place = order_nodes(self.tree.parent, self.tree.length, self.tree.n_tips)
        log_states = log_table(self._node_states())
        shared = {
            "context": self.context,
            "order": order,
            "rule": self.rule,
            "root_limits": np.array(self._root_limits, float),
            "log_tip_states": log_states[at_row],
            "log_inner_states": log_states[at_place],
        }
        return self._node_kernel(shared, at_row, at_place)

    def _node_kernel(self, shared: dict[str, Any], at_row: NDArray, at_place: NDArray) -> Kernel:
        """`at_row` and `at_place` give the tree's node for each tip row and inner place."""
        trait, guess = self.continuous, self._guess_edge_states()
        assert trait is not None
        tips = np.nan_to_num(trait.values), trait.error**2, 1.0 * self._counted_tips()
        return TraitKernel(
            **shared,
            tips=Belief(*(part[at_row] for part in tips)),
            unit=float(np.ptp(self.span)),
            tip_guess=guess[at_row],
            inner_guess=guess[at_place[:-1]],
            reach=REACH + self.refinement,
            switching=self.switching,
            motion=self.motion,
            estimates_error=trait.estimate_error,
            points=self._points,
            tip_histories=SURVEY_TIP_HISTORIES if self._is_survey else TIP_HISTORIES + 3 * self.refinement,
            inner_histories=INNER_HISTORIES + 2 * self.refinement,
            corrections=SURVEY_CORRECTIONS if self._is_survey else CORRECTIONS,
            octaves=SURVEY_OCTAVES if self._is_survey else octaves_for(self.tree.length),
        )

    def _counted_tips(self) -> NDArray:
        """Those with a value. Exact values at distance 0 from each other are one observation."""
        tree, trait = self.tree, self.continuous
        assert trait is not None
        counted, top = ~np.isnan(trait.values), np.arange(tree.n_nodes)
        if not trait.estimate_error:
            for node in np.flatnonzero(tree.length[:-1] == 0)[::-1]:
                top[node] = top[tree.parent[node]]
            exact = np.flatnonzero(counted & (trait.error == 0))
            counted[exact] = False
            counted[exact[np.unique(top[exact], return_index=True)[1]]] = True
        return counted

    def _guess_edge_states(self) -> NDArray:
        """(nodes, states): the mean over each edge's ends of the states' probabilities, if all rates were equal."""
        parent, below = self.tree.parent, self._node_states()
        change = -np.expm1(-self.declared.scales.rate * below.shape[1] * self.tree.length) + 1e-9

        def across(node: int, vector: NDArray) -> NDArray:
            return (1 - change[node]) * vector / vector.sum() + change[node] / len(vector)

        for node, above in enumerate(parent[:-1]):
            product = below[above] * across(node, below[node])
            below[above] = product / product.max()
        known = below / below.sum(1, keepdims=True)
        for node in range(len(parent) - 2, -1, -1):
            product = below[node] * across(node, known[parent[node]] / across(node, below[node]))
            known[node] = product / product.sum()
        return (known + known[parent]) / 2

    @in_float64
    def reconstruction(self, theta: NDArray) -> Reconstruction:
        if not (self.automatic and self.data.columns):
            return super().reconstruction(theta)
        kernel = self._fixed_kernel(theta)
        rows = self._rows(kernel.plan)
        return ChainReconstruction(jax.device_put(kernel, self.device), theta, self.tree, rows, kernel.grid)

    def _fixed_kernel(self, theta: NDArray) -> GridKernel:
        """On a grid whose bins suit the slowest state at these parameters, and whose walls suit the fastest."""
        theta_on_device, unit = jnp.asarray(theta), jnp.ones(())
        levs = self._bins(np.ptp(self.span), float(self.motion.variance(theta_on_device).min()), self.tip_error(theta))
        if self.walls:
            return self._on_grid(walled_grid(self.span, self.walls, levs))
        levels = self.motion.levels(theta_on_device, unit)
        spread = np.sqrt(self.motion.move(theta_on_device, unit, levels, unit * self.tree.height).variance.max())
        optima = self.motion.optima_of(theta)
        beyond = np.abs(optima - np.clip(optima, *self.span)).max(initial=0.0)
        return self._on_grid(graded_grid(self.span, max(self._margin, beyond + MARGIN * spread), levs))

    def _bins(self, busy: float, rate: float, error: float = 0.0) -> int:
        """For a fixed grid that spends about half of its bins on a stretch of the width `busy`."""
        lengths = self.tree.length[: self.tree.n_tips]
        lengths = lengths[lengths > 0] if lengths.any() else self.tree.length[self.tree.length > 0]
        spread = np.sqrt(rate * np.quantile(lengths, SHORT_EDGES) + error**2)
        return enough_levs(2 * BINS_PER_SPREAD * busy / spread, MOST_GRID_STATES // self.switching.phases)
