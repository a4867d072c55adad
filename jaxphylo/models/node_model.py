"""What the diffusion models share: by default, a kernel with points at each node."""

from copy import copy
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxphylo.engine.gaussian import Belief
from jaxphylo.engine.node_order import order_nodes
from jaxphylo.engine.occupation import octaves_for
from jaxphylo.engine.runtime import in_float64
from jaxphylo.models.grid import Grid, graded_grid
from jaxphylo.models.gridded import GriddedModel
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.node_kernels import TraitKernel, log_table

GROWTH = 1.5  # of the points per node with each refinement, which about doubles the cost
POINTS = 28  # per node: enough for states whose rates differ tenfold
SMALL_TREE_POINTS = 48  # enough for a thousandfold, which only few tips leave plausible, and cheap on them
SMALL_TREE = 70
REACH = 6.0  # in standard deviations; it grows with refinement, so that the check sees too short a reach
TIP_HISTORIES = 10  # tip edges are cheap, and an exact value can put them far into a tail
INNER_HISTORIES = 3  # inner edges cost the square of the points, and their messages are already blurred
MARGIN = 4.0  # of a fixed grid, in standard deviations from root to tip at the fastest rate


class NodeModel(GriddedModel):
    margin: float | None = None  # between the data and the fixed grid's walls, once parameters have set it

    @property
    def _fineness(self) -> float:
        return GROWTH**self.refinement

    @property
    def levs(self) -> int | None:
        if not self.automatic:
            return super().levs
        return round((SMALL_TREE_POINTS if self.tree.n_tips <= SMALL_TREE else POINTS) * self._fineness)

    def _build_kernel(self) -> Kernel:
        if not self.automatic:
            return super()._build_kernel()
        order, at_row, at_place = order_nodes(self.tree.parent, self.tree.length, self.tree.n_tips)
        log_states = log_table(self._node_states())
        shared = {
            "context": self.context,
            "order": order,
            "rule": self.rule,
            "root_range": np.array(self.root_range, float),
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
            span=np.array(self.span, float),
            walls=None if self.walls is None else np.array(self.walls, float),
            tip_guess=guess[at_row],
            inner_guess=guess[at_place[:-1]],
            reach=REACH + self.refinement,
            switching=self.switching,
            motion=self.motion,
            estimates_error=trait.estimate_error,
            points=self.levs or 0,
            tip_histories=TIP_HISTORIES + 3 * self.refinement,
            inner_histories=INNER_HISTORIES + 2 * self.refinement,
            octaves=octaves_for(self.tree.length),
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
    def for_reconstruction(self, theta: NDArray) -> Self:
        """The model on a fixed grid whose walls and bins suit these parameters, for reconstructions and maps.

        Its walls are not among its arguments, so `replace` and pickling lose them.
        """
        if not self.automatic or not self.data.columns:
            return self
        theta = np.asarray(theta, float)
        variance = np.asarray(self.motion.variance(jnp.asarray(theta)))
        model = copy(self)
        model.span, model.sig2 = self._busy_span(theta), float(variance.min())
        model.arguments = self.arguments | {"levs": model._auto_levs()}
        model.margin = MARGIN * np.sqrt(variance.max() * self.tree.height)
        model.grid = model._grid(model.arguments["levs"])
        model._kernel = jax.device_put(model._build_kernel(), self.device)
        return model

    def _busy_span(self, theta: NDArray) -> tuple[float, float]:
        """Where a fixed grid needs even bins at these parameters."""
        return self.span

    def _grid(self, levs: int) -> Grid:
        if self.margin is None or self.walls:
            return super()._grid(levs)
        return graded_grid(self.span, max(np.ptp(self.span) / 2, self.margin), levs)
