"""Traits simulated from the root to the tips, with all replicates and all edges of a level at once.

Discrete changes come at exact times. Where the two traits interact, each step moves the continuous
one for half its length, the discrete one for all of it, and the continuous one again.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.cells import as_number
from jaxphylo.data.tree import Tree
from jaxphylo.engine.halving import choose
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.histories.ancestral import model_and_theta
from jaxphylo.histories.history import History, Recorder
from jaxphylo.limits import MOST_CELLS
from jaxphylo.models.base import Dynamics, Model, Params
from jaxphylo.models.root import equilibrium


@dataclass(frozen=True, repr=False)
class Simulation:
    model: Model
    tips: dict[str, NDArray]  # (replicates, tips), by the model's name for the data: "discrete", ...
    histories: list[History]  # one per replicate, if asked for
    states: NDArray | None  # (replicates, nodes) the discrete trait's states, by number

    def __len__(self) -> int:
        return len(next(iter(self.tips.values())))

    def __getitem__(self, replicate: int) -> pd.DataFrame:
        """One replicate, as `read_traits` would give it."""
        names = self.model.trait_names
        columns = {names[role]: values[replicate].tolist() for role, values in self.tips.items()}
        if isinstance(several := self.values(replicate), pd.DataFrame):
            del columns[names["continuous"]]
            columns |= several.to_dict("list")
        return pd.DataFrame(columns, pd.Index(self.model.tree.tips, name="species"))

    def values(self, replicate: int) -> pd.Series | pd.DataFrame | None:
        """The continuous trait at the tips, if it is observed, or a column for each of several."""
        if "continuous" not in self.tips:
            return None
        values, tips = self.tips["continuous"][replicate], list(self.model.tree.tips)
        names = [trait.name for trait in self.model.predictors]
        return pd.Series(values, tips) if values.ndim == 1 else pd.DataFrame(values, tips, names)

    @property
    def traits(self) -> pd.DataFrame:
        """The first replicate."""
        return self[0]

    def __repr__(self) -> str:
        return f"Simulation({len(self):,} replicates on {self.model.tree!r})"


def _time_step(dynamics: Dynamics, height: float, detailed: bool) -> float:
    """Short against the tree, the distance over which rates change, and the time in which drift acts."""
    if dynamics.y is None or dynamics.variance is None or dynamics.drift is None:
        return np.inf
    spacing, switch = dynamics.y[1] - dynamics.y[0], dynamics.switch
    interacts = np.ptp(switch, axis=2).any() or np.ptp(dynamics.variance) or dynamics.drift.any()
    if not (interacts or detailed):
        return np.inf
    steepness = (np.abs(np.diff(switch)).max(2) / np.maximum(switch.max(2), 1e-300)).max() / spacing
    stiffness = np.abs(np.diff(dynamics.drift)).max() / spacing
    steps = max(
        400,
        min(1600, 100 * dynamics.variance.max() * steepness**2 * height),
        min(20_000, 100 * stiffness * height),
    )
    return height / steps


class _Walker:
    """Arrays have one row per edge and one column per replicate."""

    def __init__(
        self, dynamics: Dynamics, speeds: NDArray, rng: np.random.Generator, recorder: Recorder | None
    ) -> None:
        self.dynamics, self.speeds, self.rng, self.recorder = dynamics, speeds, rng, recorder
        self.leaving = dynamics.switch.sum(1)
        self.drifts = dynamics.drift is not None and dynamics.drift.any()

    def _point(self, value: NDArray) -> NDArray:
        if (y := self.dynamics.y) is None:
            return np.zeros(value.shape, int)
        return np.clip((value - y[0]) / (y[1] - y[0]) + 0.5, 0, len(y) - 1).astype(int)

    def _diffuse(self, phase: NDArray, value: NDArray, time: NDArray) -> None:
        _, y, variance, drift, walls = self.dynamics
        if y is None or variance is None or drift is None:
            return
        if self.drifts:
            value += drift[phase % len(drift), self._point(value)] * time
        value += np.sqrt((variance[phase] if np.ptp(variance) else variance[0]) * time) * self.rng.standard_normal(
            value.shape
        )
        if walls:
            width = y[-1] - y[0]
            value[:] = y[-1] - np.abs((value - y[0]) % (2 * width) - width)

    def _switch(
        self, nodes: NDArray, phase: NDArray, value: NDArray, clock: NDArray, time: NDArray, end: NDArray
    ) -> None:
        """Each lineage changes when the rate, summed over time, uses up its exponential `clock`."""
        point, speed = self._point(value), self.speeds[nodes[: len(phase)]]
        time = time * speed
        if len(self.leaving) == 2 and not self.recorder:
            # Two states forget where they began after 40 changes, so more would only take longer.
            time = np.minimum(time, 40 / np.maximum(self.leaving.sum(0), 1e-300)[point])
        clock -= self.leaving[phase, point] * time
        due = np.nonzero(clock < 0)
        while len(due[0]):
            left = -clock[due] / self.leaving[phase[due], point[due]]
            phase[due] = choose(self.dynamics.switch[phase[due], :, point[due]], self.rng)
            if self.recorder:
                when = end[due[0], 0] - left / np.broadcast_to(speed, phase.shape)[due]
                self.recorder.add(due[1], nodes[due[0]], when, phase[due], value[due])
            clock[due] = self.rng.standard_exponential(len(left)) - self.leaving[phase[due], point[due]] * left
            again = clock[due] < 0
            due = due[0][again], due[1][again]

    def walk(self, tree: Tree, phases: NDArray, values: NDArray) -> None:
        """Fill in every node's row from the root's."""
        steps = np.maximum(
            np.ceil(tree.length / _time_step(self.dynamics, tree.height, bool(self.recorder))), 1
        ).astype(int)
        level = tree.accumulate(np.ones(tree.n_nodes, int))
        order = np.lexsort((-steps, level))
        replicates = np.arange(phases.shape[1])
        for nodes in np.split(order, np.flatnonzero(np.diff(level[order])) + 1)[1:]:
            phase, value = phases[tree.parent[nodes]], values[tree.parent[nodes]]
            time, start = (tree.length[nodes] / steps[nodes])[:, None], tree.depth[tree.parent[nodes], None]
            clock = self.rng.standard_exponential(phase.shape)
            if self.recorder:
                self.recorder.add(replicates, nodes[:, None], start, phase, value)
            for step in range(steps[nodes[0]]):
                live = slice(np.count_nonzero(steps[nodes] > step))
                end = start[live] + (step + 1) * time[live]
                self._diffuse(phase[live], value[live], time[live] / 2)
                self._switch(nodes, phase[live], value[live], clock[live], time[live], end)
                self._diffuse(phase[live], value[live], time[live] / 2)
                if self.recorder:
                    self.recorder.add(replicates, nodes[live, None], end, phase[live], value[live])
            phases[nodes], values[nodes] = phase, value


def _root(model: Model, theta: NDArray, state: Any, value: Any, from_data: bool) -> tuple[NDArray, float, Dynamics]:
    """Probabilities of the root's phase, its value, and the dynamics around that value."""
    if value is not None and (as_number(value) is None or not model.value_name):
        raise InputError("root_value must be a number, and needs a model with a continuous trait.")
    if state is not None and not model.switching.curves:
        raise InputError("root_state needs a model with rates of change. Give root_value instead.")
    chances, walls = np.asarray(model.rule.probabilities), model.walls
    from_data = state is None and (from_data or not model.rule.averages)
    if model.data.columns and (from_data or (value is None and model.value_name)):
        marginals, values = model.reconstruction(theta).marginals()
        chances = marginals[-1].reshape(len(chances), -1).sum(1) if from_data else chances
        value = values.mean[-1] if value is None and values else value
    value = float(np.mean(walls or 0) if value is None else value)
    if walls and not walls[0] <= value <= walls[1]:
        raise InputError(f"root_value must lie within the limits {walls}.")
    dynamics = model.dynamics(theta, value)
    if state is not None and model.discrete:
        chances = 1.0 * (np.arange(len(chances)) % len(model.states) == model.discrete.position(state))
    elif model.rule.kind == "stationary" and not (from_data and model.data.columns):
        point = 0 if dynamics.y is None else np.abs(dynamics.y - value).argmin()
        chances = np.asarray(equilibrium(jnp.asarray(dynamics.switch[:, :, point, None])))[:, 0]
    return chances, value, dynamics


@in_float64
def simulate(
    source: Any,
    params: Params | None = None,
    *,
    replicates: int = 1,
    seed: int = 0,
    root_state: Any = None,
    root_value: float | None = None,
    root_from_data: bool = False,
    history: bool = False,
) -> Simulation:
    """Simulate from a fit, or from a model (which needs no data) and its parameters.

    The root's state follows the model's root rule: under "mle" and "fitzjohn", as estimated from the
    data, or uniformly without data. Its value is the estimate from the data, or else 0.

    Args:
        source: a fit, or a model.
        params: the model's parameters.
        replicates: how many datasets.
        seed: the same seed gives the same result.
        root_state: the root's state, in place of that rule.
        root_value: the root's continuous value, likewise.
        root_from_data: whether to draw the root's state from its reconstruction under every rule. From a flat
            prior, half the replicates of a one-way trait would never change.
        history: whether to record each replicate's changes along the branches.
    """
    model, theta = model_and_theta(source, params)
    tree, rng = model.tree, np.random.default_rng(require_count("seed", seed, 0))
    replicates = require_count("replicates", replicates, 1, MOST_CELLS // tree.n_nodes)
    chances, value, dynamics = _root(model, theta, root_state, root_value, root_from_data)
    phases, values = np.zeros((tree.n_nodes, replicates), int), np.full((tree.n_nodes, replicates), value)
    phases[-1] = choose(np.tile(chances, (replicates, 1)), rng)
    recorder = Recorder() if history else None
    _Walker(dynamics, model.edge_speeds(theta, replicates, rng), rng, recorder).walk(tree, phases, values)
    tips = model.observe(theta, phases[: tree.n_tips].T, values[: tree.n_tips].T, rng)
    states = model.state_of(theta, phases.T, values.T) if model.discrete else None
    return Simulation(model, tips, recorder.histories(model, theta, replicates, rng) if recorder else [], states)
