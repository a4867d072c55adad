"""What every model offers to fitting, simulation, reconstruction and reports."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import NDArray

from jaxphylo.data.observations import Continuous, Observations
from jaxphylo.data.states import Discrete, Label
from jaxphylo.data.tree import Tree
from jaxphylo.engine.propagator import choose_method
from jaxphylo.engine.pruning import Plan
from jaxphylo.engine.runtime import find_device, in_float64, is_tracing
from jaxphylo.engine.schedule import bucket, compile_tree
from jaxphylo.errors import InputError, listing
from jaxphylo.limits import MOST_CELLS
from jaxphylo.models import kernels
from jaxphylo.models.grid import Grid
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.parameters import Parameter, Scales
from jaxphylo.models.rates import Context
from jaxphylo.models.root import RootRule, root_rule
from jaxphylo.models.switching import Declaration, Switching

Params = Mapping[str, Any]


class Survey(NamedTuple):
    """A cheaper likelihood with about the same peaks, valid while `held` stays fixed."""

    kernel: Kernel
    held: dict[str, float]


class Dynamics(NamedTuple):
    """The process itself, tabulated at evenly spaced values `y` (one value if it has no continuous trait)."""

    switch: NDArray  # (phases, phases, points)
    y: NDArray | None = None
    variance: NDArray | None = None  # (phases,)
    drift: NDArray | None = None  # (phases, points)
    walls: bool = False


@lru_cache(maxsize=8)
def _schedule(tree: Tree, widest: int, fixed: bool) -> tuple[Any, NDArray]:
    return compile_tree(tree.parent, tree.length, tree.n_tips, widest, fixed)


class Model:
    """A subclass declares its parameters and builds a kernel. Without data, a model can only simulate."""

    title: str
    declared: Declaration
    switching: Switching
    discrete: Discrete | None = None
    continuous: Continuous | None = None
    classes = 1  # hidden rate classes; phase number = class · states + state
    grid: Grid | None = None
    tolerance = 0.05  # the grid error that a fit accepts
    axis: str | None = None  # what the rates vary with, if anything
    continuous_ignores_discrete = False
    rule: RootRule
    _kernel: Kernel | None = None

    def __init__(self, arguments: dict[str, Any], *roles: str) -> None:
        """`arguments` are the constructor's locals, and `roles` name those that hold trait data."""
        self.arguments = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        columns = {role: arguments[role] for role in roles}
        if 0 < sum(column is None for column in columns.values()) < len(columns):
            raise InputError(f"{type(self).__name__} needs all of: {', '.join(roles)}.")
        if isinstance(arguments.get("error"), Mapping | pd.Series):
            columns["error"] = arguments["error"]
        self.device, self.gpu = find_device(arguments["device"])
        self.data = Observations(arguments["tree"], arguments["unmatched"], **columns)
        self.tree = self.data.tree

    @in_float64
    def _finish(self) -> None:
        self.parameters: tuple[Parameter, ...] = tuple(self.declared.parameters)
        self.names = tuple(parameter.name for parameter in self.parameters)
        if len(set(self.names)) < len(self.names):
            raise InputError(f"Two parameters get the same name in {listing(self.names)}. Rename the states.")
        self.rule = self._root_rule()
        if self.data.columns:
            self._kernel = jax.device_put(self._build_kernel(), self.device)

    def _root_rule(self) -> RootRule:
        return root_rule(self.arguments["root"], self.discrete, self.classes)

    def _build_kernel(self) -> Kernel:
        raise NotImplementedError

    def _plan(self, phases: int, levels: int, reach: NDArray | None = None) -> Plan:
        """`reach` is the number of levels that the data suggest each edge crosses."""
        if 3 * bucket(self.tree.n_tips) * phases * levels > MOST_CELLS:
            raise InputError(
                f"{self.tree.n_tips:,} tips with {phases * levels:,} states would not fit in memory. "
                "Use fewer levs, states or tips."
            )
        method = choose_method(phases, levels, self.gpu)
        schedule, rows = _schedule(self.tree, method.widest, method.fixed)
        by_row = np.zeros(schedule.rows)
        by_row[rows] = 0 if reach is None else reach
        return Plan(replace(schedule, reach=by_row), method)

    def _scales(self, changes: float, span: tuple[float, float] = (0.0, 1.0)) -> Scales:
        total = self.tree.total_length
        return Scales(total, total / (self.tree.n_nodes - 1), max(changes, 1.0) / total, span)

    @property
    def kernel(self) -> Kernel:
        if self._kernel is None:
            raise InputError("This model was built without trait data, so it can only simulate.")
        return self._kernel

    @property
    def context(self) -> Context:
        scales = self.declared.scales
        return Context(np.array(scales.span), np.float64(scales.rate), np.float64(0))  # type: ignore[arg-type]

    @property
    def node_rows(self) -> NDArray:
        """The engine's row of each node of the tree."""
        method = self.kernel.plan.method
        return _schedule(self.tree, method.widest, method.fixed)[1]

    @property
    def states(self) -> list[Label]:
        """The labels of the discrete trait, in order."""
        return list(self.discrete.states) if self.discrete else []

    @property
    def levs(self) -> int | None:
        return None if self.grid is None else len(self.grid.points)

    def check(self, params: Params, complete: bool = True) -> None:
        """Refuse wrong names and, unless they are being traced, values outside their domains."""
        if not isinstance(params, Mapping | pd.Series):
            raise InputError(f"Parameters must be a dict with the keys {listing(self.names, 20)}.")
        unknown = [name for name in params.keys() if name not in self.names]  # noqa: SIM118
        absent = [name for name in self.names if complete and name not in params]
        if unknown or absent:
            faults = [
                f"{kind}: {listing(names)}. "
                for kind, names in (("Unknown parameters", unknown), ("Missing parameters", absent))
                if names
            ]
            raise InputError(f"{''.join(faults)}This model has {listing(self.names, 20)}.")
        for parameter in self.parameters:
            value = params.get(parameter.name)
            if parameter.name in params and not isinstance(value, jax.core.Tracer):
                number = np.asarray(value)
                if number.ndim or number.dtype.kind not in "iuf" or not parameter.allows(number):
                    raise InputError(f"{parameter.name} must be one number, {parameter.domain}, not {value!r}.")

    def vector(self, params: Params) -> NDArray:
        self.check(params)
        return np.array([params[name] for name in self.names], dtype=float)

    def loglik(self, params: Params) -> Array:
        """The log-likelihood, in float64. It works under `jax.jit`, `grad`, `hessian` and `vmap`."""
        if not is_tracing(params):
            return kernels.value(self.kernel, self.vector(params))
        if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
            raise InputError(
                "The likelihood needs float64. Add this line before you trace it: "
                'jax.config.update("jax_enable_x64", True)'
            )
        self.check(params)
        return kernels.traceable_value(self.kernel, jnp.array([params[name] for name in self.names], dtype=jnp.float64))

    @in_float64
    def rates(self, params: Params, at: Any = None) -> pd.DataFrame:
        """Each rate (columns) at values of the trait that it depends on (rows)."""
        points = np.atleast_1d(np.asarray(self.rate_points() if at is None else at, dtype=float))
        rates = curves(self.switching, self.vector(params)[None], self.context, points)[0]
        return pd.DataFrame(np.asarray(rates).T, pd.Index(points, name=self.axis), self.declared.labels)

    def rate_points(self) -> NDArray:
        return np.linspace(*self.declared.scales.span, 301 if self.axis else 1)

    def replace(self, **changes: Any) -> Self:
        """The same model with some of its constructor's arguments changed."""
        return type(self)(**(self.arguments | changes))

    def survey(self, fixed: Params) -> Survey:
        return Survey(self.kernel, {})

    def finer(self) -> Self | None:
        """The model on a grid that is twice as fine, if a grid limits its accuracy."""
        return None

    def dynamics(self, theta: NDArray, root_value: float) -> Dynamics:
        raise NotImplementedError

    def observe(self, theta: NDArray, phases: NDArray, values: NDArray | None, rng: Any) -> dict[str, NDArray]:
        """The constructor's data arguments, from simulated phases and values."""
        return {"discrete": np.array(self.states, dtype=object)[self.state_of(theta, phases, values)]}

    def state_of(self, theta: NDArray, phases: NDArray, values: NDArray | None) -> NDArray:
        """The number of the observable state."""
        return phases % len(self.states)

    def state_probabilities(self, theta: NDArray, marginals: NDArray) -> NDArray:
        """Sum the columns for the engine's states into those for the observable states."""
        return marginals.reshape(len(marginals), self.classes, len(self.states), -1).sum((1, 3))

    @property
    def value_name(self) -> str | None:
        """Of the trait on the grid."""
        return self.continuous.name if self.continuous else "y" if self.grid else None

    @property
    def trait_names(self) -> dict[str, str]:
        """By the constructor's name for the data."""
        names = {"discrete": self.discrete and self.discrete.name, "continuous": self.value_name}
        return {role: name for role, name in names.items() if name and role in self.arguments}

    def inputs(self) -> dict[str, Any]:
        """The constructor's data arguments, matched to the tree and in one standard form."""
        inputs: dict[str, Any] = {"tree": self.tree}
        if self.discrete:
            inputs["discrete"] = self.discrete.frame(self.tree.tips)
        if self.continuous:
            inputs["continuous"] = pd.Series(self.continuous.values, self.tree.tips, name=self.continuous.name)
            if "error" in self.data.columns:
                inputs["error"] = pd.Series(self.continuous.error, self.tree.tips)
        return inputs

    def __reduce__(self) -> tuple:
        # Device arrays are rebuilt where the model lands.
        return _rebuild, (type(self), self.arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.title}; {self.tree.n_tips:,} tips; parameters {listing(self.names, 12)})"


def _rebuild(kind: type[Model], arguments: dict[str, Any]) -> Model:
    return kind(**arguments)  # type: ignore[call-arg]


@jax.jit(static_argnums=0)
def curves(switching: Switching, thetas: Array, context: Context, points: Array) -> Array:
    """(parameter sets, curves, points)"""
    return jax.vmap(lambda theta: switching.rates(theta, context, points))(thetas)


def parsimony_changes(tree: Tree, trait: Discrete) -> int:
    """Fitch's count, which overstates polytomies a little: only a scale for the rates."""
    likely = trait.table >= trait.table.max(1, keepdims=True) / 2
    sets = [int.from_bytes(row.tobytes()) for row in np.packbits(likely, axis=1)] + [-1] * (tree.n_nodes - tree.n_tips)
    changes = 0
    for node, above in enumerate(tree.parent[:-1].tolist()):
        shared = sets[above] & sets[node]
        changes += not shared
        sets[above] = shared or sets[above] | sets[node]
    return changes


def padded(per_tip: NDArray, plan: Plan, fill: float) -> NDArray:
    extra = plan.schedule.capacity - len(per_tip)
    return np.pad(per_tip, [(0, extra)] + [(0, 0)] * (per_tip.ndim - 1), constant_values=fill)
