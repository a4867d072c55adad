"""The engine's entry points: a log-likelihood with exact derivatives, and posteriors at nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxphylo.engine.contour import Contour
from jaxphylo.engine.generator import Generator
from jaxphylo.engine.ladder import Ladder
from jaxphylo.engine.matrices import Matrices
from jaxphylo.engine.passes import PEAK, Inside, Outside, Passes
from jaxphylo.engine.propagator import Edges, Method, Propagator, trip_count
from jaxphylo.engine.schedule import Schedule


class Chain(NamedTuple):
    generator: Any  # a Generator, one that also leaps, or each edge's own Matrices
    tips: Array  # (capacity, phases, levels)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    method: Method = field(metadata={"static": True})


class Root(NamedTuple):
    """One chain's likelihood given each root state: `vector` · exp(`log_scale`)."""

    vector: Array  # (phases, levels), adding up to about one
    log_scale: Array


# Takes one Root per chain and gives the log-likelihood. A `jax.tree_util.Partial`, so that it can carry arrays.
Closing = Callable[[tuple[Root, ...]], Array]


class Sweep(NamedTuple):
    loglik: Array
    inside: tuple[Inside, ...]
    outside: tuple[Outside, ...]
    by_closing: Any


def _propagator(plan: Plan, generator: Any) -> Propagator:
    if isinstance(generator, Matrices):
        return generator  # type: ignore[return-value]
    if plan.method.propagator == "contour":
        return Contour(generator, plan.schedule, plan.method)
    return Ladder(generator, plan.schedule, plan.method)


class _Pruner:
    def __init__(self, plan: Plan, chains: tuple[Chain, ...], closing: Closing) -> None:
        self.plan, self.chains, self.closing = plan, chains, closing
        self.propagators = [_propagator(plan, chain.generator) for chain in chains]
        self.efforts = [propagator.effort() for propagator in self.propagators]

    def inside(self, efforts: list[Array]) -> tuple[list[Passes], tuple[Inside, ...], tuple[Root, ...]]:
        schedule, fixed = self.plan.schedule, self.plan.method.fixed
        passes, insides, roots = [], [], []
        for chain, propagator, effort in zip(self.chains, self.propagators, efforts, strict=True):
            passes.append(Passes(schedule, propagator, effort, fixed))
            inside = passes[-1].inside(chain.tips.reshape(len(chain.tips), -1))
            vector = inside.messages[schedule.root].reshape(chain.tips.shape[1:]) / PEAK
            insides.append(inside)
            roots.append(Root(vector, inside.log_scale()))
        return passes, tuple(insides), tuple(roots)

    def _sweep(self, efforts: list[Array], tally: bool) -> Sweep:
        passes, insides, roots = self.inside(efforts)
        loglik, (by_closing, by_roots) = jax.value_and_grad(
            lambda closing, roots: closing(roots), (0, 1), allow_int=True
        )(self.closing, roots)
        outsides = tuple(
            run.outside(inside, by_root.vector.ravel(), tally)
            for run, inside, by_root in zip(passes, insides, by_roots, strict=True)
        )
        return Sweep(loglik, insides, outsides, _floats(by_closing))

    def sweep(self, tally: bool) -> Sweep:
        """Both passes; if the method is checked, repeated until every edge passes."""
        if not self.plan.method.checked:
            return self._sweep(self.efforts, tally)

        def attempt(state: tuple) -> tuple:
            sweep, failed, efforts = self._sweep(state[0], tally), [], []
            for chain, (propagator, effort) in enumerate(zip(self.propagators, state[0], strict=True)):
                failed.append(propagator.failures(sweep.inside[chain], sweep.outside[chain], effort))
                efforts.append(jnp.where(failed[-1], propagator.harder(effort), effort))
            again = trip_count(jnp.abs(jnp.stack(efforts) - jnp.stack(state[0])) > 0) > 0
            loglik = jnp.where(jnp.stack(failed).any() & jnp.isfinite(sweep.loglik), jnp.nan, sweep.loglik)
            return efforts, again, sweep._replace(loglik=loglik)

        if self.plan.method.fixed:  # every edge already gets the greatest effort
            return attempt((self.efforts,))[2]
        shapes = jax.eval_shape(partial(self._sweep, tally=tally), self.efforts)
        blank = jax.tree.map(lambda array: jnp.zeros(array.shape, array.dtype), shapes)
        return lax.while_loop(lambda state: state[1], attempt, (self.efforts, jnp.array(True), blank))[2]


def _floats(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]


def _chain_gradients(pruner: _Pruner, sweep: Sweep) -> list[Chain]:
    schedule = pruner.plan.schedule
    tip_rows = schedule.parent[1 : 1 + schedule.capacity]
    return [
        Chain(
            propagator.gradient(outside.tally),
            (PEAK * (PEAK * outside.cotangents[tip_rows]) * (tip_rows > 0)[:, None]).reshape(chain.tips.shape),
        )
        for chain, propagator, outside in zip(pruner.chains, pruner.propagators, sweep.outside, strict=True)
    ]


@jax.custom_jvp
def log_likelihood(plan: Plan, chains: tuple[Chain, ...], closing: Closing) -> Array:
    """Prune each chain on the tree, and close their root vectors into one number."""
    pruner = _Pruner(plan, chains, closing)
    if plan.method.checked:
        return pruner.sweep(tally=False).loglik
    return closing(pruner.inside(pruner.efforts)[2])


def _log_likelihood_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # A scalar's gradient gives every directional derivative, and unlike a custom VJP this rule
    # also serves forward mode.
    plan, chains, closing = primals
    if plan.method.contour_gradient and len(chains) == 1:  # compiling two contours takes longer than they save
        plan = replace(plan, method=replace(plan.method, propagator="contour"))
    pruner = _Pruner(plan, chains, closing)
    sweep = pruner.sweep(tally=True)
    gradient = _floats(_chain_gradients(pruner, sweep)) + sweep.by_closing
    change = jnp.zeros(())
    for slope, tangent in zip(gradient, _floats(tangents[1:]), strict=True):
        if not isinstance(tangent, jax.custom_derivatives.SymbolicZero):
            change += (slope * tangent).sum()
    return sweep.loglik, change


log_likelihood.defjvp(_log_likelihood_jvp, symbolic_zeros=True)


def _weighted_root(weights: Array, roots: tuple[Root, ...]) -> Array:
    return jnp.log((weights * roots[0].vector).sum()) + roots[0].log_scale


def root_vectors(plan: Plan, chains: tuple[Chain, ...]) -> tuple[Root, ...]:
    """Each chain's root vector from the inside pass alone, so without any check."""
    pruner = _Pruner(plan, chains, jax.tree_util.Partial(_fixed_prior))
    return pruner.inside(pruner.efforts)[2]


class Posterior(NamedTuple):
    below: Array  # (rows, states) likelihood of the data below each row, up to a factor
    marginals: Array  # (rows, states)
    by_generator: Any  # derivative of the log-likelihood by each entry of the generator, if tallied


def posterior(plan: Plan, chain: Chain, root_weights: Callable[[Root], Array], tally: bool) -> Posterior:
    """States at every row given all the data, with root prior `root_weights(root)` (a Partial)."""
    closing = jax.tree_util.Partial(_fixed_prior, root_weights)
    pruner = _Pruner(plan, (chain,), closing)
    sweep = pruner.sweep(tally)
    messages = sweep.inside[0].messages
    below = messages[plan.schedule.left] * messages[plan.schedule.right]
    by_generator = pruner.propagators[0].gradient(sweep.outside[0].tally) if tally else None
    return Posterior(below, below * sweep.outside[0].cotangents, by_generator)


def changes_by_edge(plan: Plan, chain: Chain, root_weights: Callable[[Root], Array], kinds: Generator) -> Array:
    """(kinds, rows) expected on each row's edge. `kinds` stacks parts of the generator, without their diagonals."""
    schedule = plan.schedule
    pruner = _Pruner(plan, (chain,), jax.tree_util.Partial(_fixed_prior, root_weights))
    sweep = pruner.sweep(tally=False)
    messages = sweep.inside[0].messages
    above = sweep.outside[0].cotangents[schedule.parent] * messages[schedule.sibling]
    below = messages[schedule.left] * messages[schedule.right]
    below = below / below.max(1, keepdims=True) * PEAK
    edges = Edges(schedule.length, schedule.reach, pruner.efforts[0])

    def likelihoods(generator: Generator) -> Array:
        return (above.T * _propagator(plan, generator).forward(below.T, edges)).sum(0)

    def count(kind: Generator) -> Array:
        total, slope = jax.jvp(likelihoods, (chain.generator,), (kind,))
        return jnp.where(schedule.length > 0, slope / total, 0.0)

    return lax.map(count, kinds)


def _fixed_prior(root_weights: Callable[[Root], Array], roots: tuple[Root, ...]) -> Array:
    return _weighted_root(lax.stop_gradient(root_weights(roots[0])), roots)
