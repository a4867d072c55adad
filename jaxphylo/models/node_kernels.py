"""Kernels that hold a diffusing trait at a few points per node, placed at the current parameters.

Edges are crossed in closed form, so neither their lengths nor the parameters have to suit a grid.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxphylo.engine.bumps import Bumps, LogDensity, fit_bumps, log_normal, log_reflected, log_sum
from jaxphylo.engine.cells import Cells, log_between
from jaxphylo.engine.gaussian import Belief, by_forward_mode
from jaxphylo.engine.node_order import LOG_ZERO, NodeOrder
from jaxphylo.engine.occupation import Occupation, smoothed, tabulate
from jaxphylo.engine.placement import Cover, Move, cover_nodes, extremes
from jaxphylo.models.kernels import STATIC
from jaxphylo.models.motion import Brownian
from jaxphylo.models.rates.base import Context
from jaxphylo.models.root import RootRule
from jaxphylo.models.switching import Switching

ROOT_POINTS = 257  # on which the root rule is applied; they include its limits, where the best root may lie
SHARPEST = 1e-8  # the least standard deviation, in the trait's range, whose points float64 keeps apart
LEAST_RATE = 1e-120  # per longest edge; added to each rate, so that a rate of 0 has its one-sided derivatives


def log_table(table: Any) -> Any:
    """Of a table of probabilities that do not depend on the parameters."""
    return np.log(table, out=np.full(np.shape(table), LOG_ZERO), where=table > 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NodeKernel:
    """What these kernels share."""

    context: Context
    order: NodeOrder
    rule: RootRule
    root_limits: Array  # (2,) within which the root is uniform, or its best value is sought
    log_tip_states: Array  # (capacity, states)
    log_inner_states: Array  # (slots + 1, states)

    def _close(self, log_values: Array, prior: Array, weights: Array, even: bool) -> Array:
        """Apply the root rule to (phases, points), with these quadrature weights, and `even` or uneven steps."""
        counted = jnp.where(prior > 0, log_values, LOG_ZERO) if self.rule.averages else log_values
        largest = lax.stop_gradient(counted).max()
        mass = weights / (self.root_limits[1] - self.root_limits[0])
        total = largest + self.rule.log_total(jnp.exp(counted - largest), prior, mass, between=even)
        return jnp.where(largest > LOG_ZERO / 2, total, -jnp.inf)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TraitKernel(NodeKernel):
    """An observed continuous trait, whose motion a discrete trait may drive."""

    tips: Belief  # (capacity,) each
    unit: Any  # the data's range
    tip_guess: Array  # (capacity, states) rough shares of each edge's time, which only place the points
    inner_guess: Array  # (slots, states)
    reach: float  # standard deviations that each node's points cover
    switching: Switching = field(metadata=STATIC)
    motion: Brownian = field(metadata=STATIC)
    estimates_error: bool = field(metadata=STATIC)
    points: int = field(metadata=STATIC)  # per node
    tip_histories: int = field(metadata=STATIC)  # nodes of the Gauss rule for the changes along an edge
    inner_histories: int = field(metadata=STATIC)
    corrections: int = field(metadata=STATIC)  # of each node's bumps
    octaves: int = field(metadata=STATIC)

    @property
    def _density(self) -> LogDensity:
        return log_normal

    def _moves(self, theta: Array, tip_levels: Array, inner_levels: Array) -> tuple[Move, Move]:
        """For levels of shape (edges, ...). A tip's move includes its measurement error."""

        def along(levels: Array, lengths: Array) -> Move:
            return jax.vmap(partial(self.motion.move, theta, self.unit))(levels, _against(lengths, levels))

        tips = along(tip_levels, self.order.tips.length)
        noise = self.tips.variance + (theta[-1] ** 2 if self.estimates_error else 0.0)
        variance = tips.variance + _against(noise + (SHARPEST * self.unit) ** 2, tip_levels)
        return tips._replace(variance=variance), along(inner_levels, self.order.inner.length)

    def _cover(self, theta: Array, levels: Array) -> Cover:
        """From the Gaussian process at the guessed states, and those that hold the least or greatest level."""

        def candidates(guess: Array) -> Array:
            if len(levels) == 1:
                return guess * levels
            ends = jnp.broadcast_to(jnp.stack(extremes(levels)), (len(guess), 2))
            return jnp.concatenate([(guess @ levels)[:, None], ends], 1)

        tips, inner = self._moves(theta, candidates(self.tip_guess), candidates(self.inner_guess))
        data = self.tips.mean, self.tips.seen
        return cover_nodes(self.order, tips, *data, inner, self.root_limits, self.reach, self.motion.rates > 1)

    def _histories(self, theta: Array, levels: Array, switch: Array) -> list[tuple[Array, Array]]:
        """For tip edges and inner edges: log weights and levels, each (edges, first state, histories)."""
        edges = self.order.tips.length, self.order.inner.length
        if len(levels) == 1:
            return [(jnp.zeros((len(part), 1, 1)), jnp.full((len(part), 1, 1), levels[0])) for part in edges]
        longest = jnp.concatenate(edges).max()
        log_rates = jnp.where(np.array(self.switching.index) > 0, jnp.log(switch + LEAST_RATE / longest), LOG_ZERO)
        blend = partial(self.motion.blend, theta)
        table = tabulate(log_rates, levels, blend, longest, self.octaves, self.tip_histories)
        return [_listed(table, edges[0]), _listed(table.coarser(self.inner_histories), edges[1])]

    def loglik(self, theta: Array) -> Array:
        levels, density, order = self.motion.levels(theta, self.unit), self._density, self.order
        bumps_at = partial(fit_bumps, log_density=density, corrections=self.corrections)
        switch = self.switching.matrix(theta, self.context, jnp.zeros(1))
        cover = self._cover(theta, levels)
        points, spacing = cover.points(self.points)
        (tip_weights, tip_levels), (inner_weights, inner_levels) = self._histories(theta, levels, switch[..., 0])
        tip_moves, inner_moves = self._moves(theta, tip_levels, inner_levels)
        if len(levels) > self.motion.rates:
            tip_moves, inner_moves = _overlapping(tip_weights, tip_moves), _overlapping(inner_weights, inner_moves)
        tip_ends, inner_ends = (_last_states(len(levels), part.shape[2]) for part in (tip_levels, inner_levels))

        def from_tip(log_weight: Array, move: Move, tip: Belief, to: Array) -> Array:
            memory, shift, variance = (part[..., None] for part in move)
            return log_sum(log_weight[..., None] + tip.seen * density(memory * to + shift, tip.mean, variance), 1)

        def carry(log_values: Array, edge: tuple) -> Array:
            at, step, log_weight, move, to = edge
            bumps = Bumps(*(part[inner_ends][..., None] for part in bumps_at(at, step, log_values)))
            memory, shift, variance = (part[..., None, None] for part in move)
            terms = density(memory * to + shift, bumps.mean, bumps.variance + variance)
            return log_sum(log_weight[..., None, None] + bumps.log_mass + terms, (1, 2))

        tip_weights += self.log_tip_states[:, tip_ends]
        from_tips = jax.vmap(from_tip)(tip_weights, tip_moves, self.tips, points[order.tips.parent])
        edges = points[:-1], spacing[:-1], inner_weights, inner_moves, points[order.inner.parent]
        sums = order.upward(carry, from_tips, edges, self.log_inner_states[:, :, None])

        root = bumps_at(points[-1], spacing[-1], sums[-1])
        at, weights = Cover(*(part[-1] for part in cover)).within(self.root_limits).points_with_ends(ROOT_POINTS)
        log_mass, mean, variance = (part[..., None] for part in root)
        log_values = log_sum(log_mass + density(at, mean, variance), 1)
        return self._close(log_values, self.rule.prior(switch), weights, even=True)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WalledKernel(TraitKernel):
    """Brownian motion, reflected at the root's limits."""

    @property
    def _density(self) -> LogDensity:
        return partial(log_reflected, self.root_limits)

    def _cover(self, theta: Array, levels: Array) -> Cover:
        return super()._cover(theta, levels).within(self.root_limits)

    def loglik(self, theta: Array) -> Array:
        # For the rate and the tip error alone, forward mode compiles to about half as much.
        own = theta[np.array([0, *[-1] * self.estimates_error])]
        return by_forward_mode(lambda own, kernel: TraitKernel.loglik(kernel, own))(own, self)


def _against(per_edge: Array, array: Array) -> Array:
    return jnp.broadcast_to(per_edge.reshape(-1, *[1] * (array.ndim - 1)), array.shape)


def _listed(table: Occupation, lengths: Array) -> tuple[Array, Array]:
    """For each first state: the history without a change, then those that end in each state in turn."""
    still, changed = table.along(lengths)
    log_weight, level = (
        jnp.concatenate([one[..., None], many.reshape(*one.shape, -1)], -1)
        for one, many in zip(still, changed, strict=True)
    )
    return log_weight, level


def _overlapping(log_weight: Array, move: Move) -> Move:
    """For histories in the order of `_listed`, whose moves differ in their shifts."""
    edges, states, _ = log_weight.shape
    rules = (part[..., 1:].reshape(edges, states, states, -1) for part in (log_weight, move.shift, move.variance))
    change, added = (jnp.pad(part.reshape(edges, states, -1), [(0, 0), (0, 0), (1, 0)]) for part in smoothed(*rules))
    return Move(move.memory, move.shift + change, move.variance + added)


def _last_states(states: int, histories: int) -> Any:
    """(first state, histories), in the order of `_listed`."""
    changed = np.repeat(np.arange(states), (histories - 1) // states)
    return np.array([[first, *changed] for first in range(states)])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LiabilityKernel(NodeKernel):
    """Brownian motion of rate 1, seen only as the interval that it lies in. `theta` holds the inner widths."""

    sharpness: Array  # (slots + 1,) the width of the steepest step in each node's message
    reach: float  # covered beyond the outer thresholds
    cells: int = field(metadata=STATIC)  # on each side of each threshold

    def _points(self, cuts: Array, sharpness: Array) -> Array:
        """Ends and middles of cells that widen away from each threshold, up to halfway to the next."""
        halves = jnp.diff(cuts) / 2
        extent = jnp.stack([jnp.append(self.reach, halves), jnp.append(halves, self.reach)], 1)
        ticks = np.stack([np.arange(-self.cells, 0), np.arange(self.cells)]) / self.cells
        ends = cuts[:, None, None] + sharpness * jnp.sinh(jnp.arcsinh(extent / sharpness)[..., None] * ticks)
        ends = jnp.append(ends, cuts[-1] + self.reach)
        return jnp.append(jnp.stack([ends[:-1], (ends[:-1] + ends[1:]) / 2], 1), ends[-1])

    def loglik(self, theta: Array) -> Array:
        order, cuts = self.order, jnp.cumsum(jnp.pad(theta, (1, 0)))
        points = jax.vmap(partial(self._points, cuts))(self.sharpness)
        state_of_cell = (np.arange(2 * len(cuts) * self.cells) // self.cells + 1) // 2
        limits = jnp.concatenate([cuts[:1] - 2 * self.reach, cuts, cuts[-1:] + 2 * self.reach])[:, None]
        least = (SHARPEST * self.reach) ** 2

        def from_tip(log_states: Array, length: Array, to: Array) -> Array:
            z = (limits - to) / jnp.sqrt(jnp.maximum(length, least))
            return log_sum(log_states[:, None] + log_between(z[:-1], z[1:]), 0)

        def carry(log_values: Array, edge: tuple) -> Array:
            at, log_factors, length, to = edge
            return Cells.through(at, log_values, log_factors).carried(jnp.maximum(length, least), to)

        factors = self.log_inner_states[:, state_of_cell]
        from_tips = jax.vmap(from_tip)(self.log_tip_states, order.tips.length, points[order.tips.parent])
        edges = points[:-1], factors[:-1], order.inner.length, points[order.inner.parent]
        root = Cells.through(points[-1], order.upward(carry, from_tips, edges)[-1], factors[-1])
        log_values, weights = root.sampled(self.root_limits if self.rule.averages else limits[np.array([0, -1]), 0])
        return self._close(log_values[None], jnp.ones((1, 1)), weights, even=False)
