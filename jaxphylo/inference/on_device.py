"""optax optimisers, with all starts in one batch and the whole climb in one compiled loop."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.runtime import program
from jaxphylo.errors import InputError, require_choice
from jaxphylo.inference.climbing import Effort, Peak
from jaxphylo.inference.penalty import Penalty
from jaxphylo.inference.problem import Problem
from jaxphylo.inference.space import Chart
from jaxphylo.models.kernels import Kernel

_PATIENCE = 10  # steps without a gain, times the optimiser's slowness


@cache
def _named(name: str) -> Any:
    require_choice("optimizer", name, ["lbfgsb", "lbfgs", "adam"])
    if name == "adam":
        return optax.adam(optax.exponential_decay(0.15, 400, 0.3, end_value=1e-3), b2=0.95)
    return optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(20, decrease_factor=0.4, increase_factor=3.0))


def _update(optimizer: Any, loss: Any, value: Array, gradient: Array, state: Any, z: Array) -> tuple[Array, Any]:
    extras = {"value": value, "grad": gradient, "value_fn": loss}
    return optax.with_extra_args_support(optimizer).update(gradient, state, z, **extras)


class OptaxClimber:
    def __init__(self, optimizer: Any) -> None:
        self.optimizer = _named(optimizer) if not hasattr(optimizer, "update") else optimizer
        try:
            state = jax.eval_shape(self.optimizer.init, jnp.zeros(1))
            jax.eval_shape(partial(_update, self.optimizer, jnp.sum), 0.0, jnp.zeros(1), state, jnp.zeros(1))
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"This optimiser cannot move one plain vector of parameters ({error}). Choose another."
            ) from None
        # Without a line search, an optimiser takes many more, cheaper steps.
        self.slowness = 1 if optax.tree.get(state, "value") is not None else 5

    def program_text(self) -> str:
        """What it computes, with all its settings."""
        z = jnp.zeros(2)
        step = jax.jit(
            lambda gradient, state: (self.optimizer.init(z), _update(self.optimizer, jnp.sum, z[0], gradient, state, z))
        )
        return step.lower(z, self.optimizer.init(z)).as_text()

    def __call__(self, problem: Problem, starts: list[NDArray], effort: Effort) -> list[Peak]:
        space = problem.space
        # Few batch sizes mean few compilations.
        batch = np.resize(starts, (4 ** int(np.ceil(np.log2(len(starts)) / 2)), len(space)))
        limits = (effort.iterations * self.slowness, _PATIENCE * self.slowness, effort.gain)
        values, points, steps = _climb(
            self.optimizer, problem.kernel, problem.penalty, space.chart, (space.lower, space.upper), batch, limits
        )
        return [Peak(-float(values[i]), space.theta(np.asarray(points[i])), int(steps)) for i in range(len(starts))]


@partial(program, static_argnums=(0,))
def _climb(
    optimizer: Any,
    kernel: Kernel,
    penalty: Penalty,
    chart: Chart,
    bounds: tuple[Array, Array],
    starts: Array,
    limits: tuple,
) -> tuple[Array, Array, Any]:
    most_steps, patience, gain = limits

    def loss(z: Array) -> Array:
        # optax knows no bounds: past one, the loss is level apart from a pull back to it.
        inside = jnp.where(z < bounds[0], bounds[0], jnp.where(z > bounds[1], bounds[1], z))
        theta = chart.theta(inside, jnp)
        value = ((z - inside) ** 2).sum() - kernel.loglik(theta) - penalty.log_density(theta, jnp)
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def advance(z: Array, state: Any, best: Array, best_z: Array) -> tuple[Array, Any, Array, Array]:
        value, gradient = jax.value_and_grad(loss)(z)
        usable = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        best, best_z = jnp.minimum(value, best), jnp.where(value < best, z, best_z)
        gradient = jnp.where(usable, gradient, 0.0)
        update, state = _update(optimizer, loss, value, gradient, state, z)
        return jnp.where(usable, z + jnp.nan_to_num(update), (z + best_z) / 2), state, best, best_z

    def step(loop: tuple) -> tuple:
        steps, idle, mark, climbers = loop
        climbers = jax.vmap(advance)(*climbers)
        gained = climbers[2] < mark - gain
        return steps + 1, jnp.where(gained.any(), 0, idle + 1), jnp.where(gained, climbers[2], mark), climbers

    worst = jnp.full(len(starts), jnp.inf)
    start = (0, 0, worst, (starts, jax.vmap(optimizer.init)(starts), worst, starts))
    steps, _, _, climbers = lax.while_loop(lambda loop: (loop[0] < most_steps) & (loop[1] < patience), step, start)
    return climbers[2], jnp.clip(climbers[3], *bounds), steps
