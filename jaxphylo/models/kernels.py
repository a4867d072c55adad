"""A kernel is the part of a model that JAX sees: a pytree of arrays with pure methods.

Its arrays are arguments of the compiled program, and its static fields hold no labels or data.
`theta` is the vector of parameter values, in the order declared.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxphylo.engine.generator import Generator
from jaxphylo.engine.pruning import Chain, Plan, Root, log_likelihood
from jaxphylo.engine.runtime import program
from jaxphylo.models.rates.base import Context
from jaxphylo.models.root import RootRule
from jaxphylo.models.switching import Switching

STATIC = {"static": True}


class Kernel(Protocol):
    def loglik(self, theta: Array) -> Array: ...


class ChainKernel(Kernel, Protocol):
    """One that prunes a Markov chain."""

    @property
    def plan(self) -> Plan: ...

    def chain(self, theta: Array) -> Chain: ...

    def root_weights(self, chain: Chain, root: Root) -> Array:
        """The root's prior in a reconstruction: (phases, levels)."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DiscreteKernel:
    """Unordered states are phases of one level; ordered states are levels of one phase."""

    plan: Plan
    context: Context
    rule: RootRule
    tips: Array  # (capacity, phases, levels)
    switching: Switching = field(metadata=STATIC)

    def curves(self, theta: Array, weights: Any = 1.0) -> Array:
        return discrete_curves(self.switching, theta, self.context, self.tips.shape[2]) * weights

    def generator(self, theta: Array, weights: Any = 1.0) -> Generator:
        """With each curve multiplied by its weight: (curves, 1)."""
        return discrete_generator(self.switching, theta, self.curves(theta, weights), self.tips.shape[2])

    def chain(self, theta: Array) -> Chain:
        return Chain(self.generator(theta), self.tips)

    def plan_at(self, theta: Array) -> Plan:
        """`plan`, or a cheaper one that is enough at these parameters."""
        return self.plan

    def _prior(self, chain: Chain) -> Array:
        return self.rule.prior(chain.generator.dense()[..., None])

    def loglik(self, theta: Array) -> Array:
        chain = self.chain(theta)
        return log_likelihood(self.plan_at(theta), (chain,), Partial(_close, self.rule, self._prior(chain)))

    def root_weights(self, chain: Chain, root: Root) -> Array:
        weights = self.rule.weights(root.vector.reshape(-1, 1), self._prior(chain), jnp.ones(1))
        return weights.reshape(root.vector.shape)


def discrete_curves(switching: Switching, theta: Any, context: Context, levels: int) -> Array:
    """(curves, points): between each two levels, or at one point."""
    return switching.rates(jnp.asarray(theta), context, jnp.arange(max(levels - 1, 1)) + 0.5)


def stepping(up: Array, down: Array) -> Generator:
    return Generator.from_rates(jnp.zeros((1, 1, len(up) + 1)), jnp.pad(up, (0, 1)), jnp.pad(down, (1, 0)))


def discrete_generator(switching: Switching, theta: Any, curves: Array, levels: int) -> Generator:
    return Generator.from_rates(switching.arranged(theta, curves)) if levels == 1 else stepping(*curves)


def _close(rule: RootRule, prior: Array, roots: tuple[Root, ...]) -> Array:
    return rule.log_total(roots[0].vector.reshape(-1, 1), prior, jnp.ones(1)) + roots[0].log_scale


def softened(kernel: Kernel, softness: float) -> Kernel:
    """With the corners of its rate functions rounded off."""

    def soften(part: Any) -> Any:
        if not isinstance(part, Context):
            return part
        return part._replace(softness=jax.device_put(np.float64(softness), part.rate.sharding))

    return jax.tree.map(soften, kernel, is_leaf=lambda part: isinstance(part, Context))


@program
def value(kernel: Kernel, theta: Array) -> Array:
    return kernel.loglik(theta)


@partial(program, static_argnums=(2,))
def values(kernel: Kernel, thetas: Array, together: bool) -> Array:
    """A GPU takes the parameter sets `together`. A CPU is quicker with one at a time, which stays in its cache."""
    return jax.vmap(kernel.loglik)(thetas) if together else jax.lax.map(kernel.loglik, thetas)


@jax.jit
def traceable_value(kernel: Kernel, theta: Array) -> Array:
    # In a caller's program the kernel is a constant, and folding it would make compile time grow with the tree.
    return jax.lax.optimization_barrier(kernel).loglik(theta)


@program
def value_and_gradient(kernel: Kernel, theta: Array) -> Array:
    """As one vector, which is one transfer from the device."""
    loglik, gradient = jax.value_and_grad(kernel.loglik)(theta)
    return jnp.append(loglik, gradient)
