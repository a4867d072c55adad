"""What every model offers to fitting, simulation, reconstruction and reports."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from types import MethodType
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpy.typing import NDArray

from jaxphylo.data.observations import Continuous, Observations
from jaxphylo.data.states import Discrete, Label
from jaxphylo.data.tree import Tree, as_tree
from jaxphylo.engine.propagator import choose_method
from jaxphylo.engine.pruning import Plan
from jaxphylo.engine.runtime import find_device, in_float64, is_tracing
from jaxphylo.engine.schedule import Schedule, bucket, compile_tree
from jaxphylo.errors import InputError, listing
from jaxphylo.limits import MOST_CELLS
from jaxphylo.models import kernels
from jaxphylo.models.grid import Grid
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.parameters import Parameter, Scales
from jaxphylo.models.rates.base import FEW_STARTS, MANY_STARTS, Context, Rate
from jaxphylo.models.reconstruction import ChainReconstruction, Reconstruction
from jaxphylo.models.root import RootRule, root_rule
from jaxphylo.models.switching import Declaration, Switching

Params = Mapping[str, Any]
LANDMARK_SHARES = (0.1, 0.5, 0.9)  # of the tips, below the low, middle and high values at which a summary gives rates
_MOST_SIMPLE_RATES = 3  # with more constant rates than this, the likelihood often has several peaks


class Dynamics(NamedTuple):
    """The process itself, tabulated at evenly spaced values `y` (one value if it has no continuous trait)."""

    switch: NDArray  # (phases, phases, points)
    y: NDArray | None = None
    variance: NDArray | None = None  # (phases,)
    drift: NDArray | None = None  # (phases, points)
    walls: bool = False


@lru_cache(maxsize=8)
def compiled_tree(tree: Tree, widest: int, wide: bool, known: tuple[int, ...] = ()) -> tuple[Any, NDArray]:
    """The schedule and each node's row. The `known` inner nodes get a leaf each, at distance 0, after the tips."""
    tips, extra = tree.n_tips, len(known)
    parent = np.insert(tree.parent, tips, known) + extra
    schedule, rows = compile_tree(parent, np.insert(tree.length, tips, [0.0] * extra), tips + extra, widest, wide)
    return schedule, np.delete(rows, np.s_[tips : tips + extra])


def _own_copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return copy.deepcopy(value) if isinstance(value, list | np.ndarray | pd.Series | pd.DataFrame) else value


class Model:
    """The base of all models. A subclass declares its parameters and builds a kernel.

    A model does not change, and keeps its own copy of its arguments. Without data, it can only simulate.

    Args:
        *roles: the names of a subclass's arguments that hold trait data.
    """

    KINDS: ClassVar[dict[str, type["Model"]]] = {}  # every subclass, by name, for saved fits and the command line
    command: ClassVar[str | None] = None  # its name after --model
    # For a methods paragraph. It may use $title, $predictors and `trait_names`, and cite `report/works.py`.
    method: ClassVar[str] = "The model was: $title."
    penalised: ClassVar[bool] = False  # whether prior="auto" applies its default priors
    arguments: dict[str, Any]  # of the constructor
    title: str
    declared: Declaration
    switching: Switching
    discrete: Discrete | None = None
    continuous: Continuous | None = None
    classes = 1  # hidden rate classes; phase number = class · states + state
    grid: Grid | None = None
    walls: tuple[float, float] | None = None  # reflecting limits that belong to the model
    tolerance = 0.05  # the grid error that a fit accepts
    axis: str | None = None  # what the rates vary with, if anything
    continuous_ignores_discrete = False
    relative: tuple[str, ...] = ()  # parameters of which only the ratios matter
    kinds: tuple[str, ...] = ()  # of change, if they say more than the two states do: "up", "double" and so on
    rule: RootRule
    _kernel: Kernel | None = None

    def __init_subclass__(cls) -> None:
        Model.KINDS[cls.__name__] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        given = inspect.signature(MethodType(cls.__init__, cls)).bind(*args, **kwargs)
        given.apply_defaults()
        model = super().__new__(cls._kind_for(given.arguments))
        model.arguments = {name: _own_copy(value) for name, value in given.arguments.items()}
        model.arguments["tree"] = as_tree(model.arguments["tree"])
        return model

    @classmethod
    def _kind_for(cls, arguments: Mapping[str, Any]) -> Any:
        """This class, or the subclass that these arguments need."""
        return cls

    def __init__(self, *roles: str) -> None:
        arguments = self.arguments
        columns = {role: arguments[role] for role in roles}
        if 0 < sum(column is None for column in columns.values()) < len(columns):
            raise InputError(f"{type(self).__name__} needs all of: {', '.join(roles)}.")
        if isinstance(arguments.get("error"), Mapping | pd.Series | pd.DataFrame):
            columns["error"] = arguments["error"]
        self.device, self.gpu = find_device(arguments["device"])
        self.data = Observations(arguments["tree"], arguments["unmatched"], **columns)
        self.tree = self.data.tree
        self.notes = self.data.notes  # what a summary must say about the data and the model's choices

    @in_float64
    def _finish(self) -> None:
        self.parameters: tuple[Parameter, ...] = tuple(self.declared.parameters)
        self.names = tuple(parameter.name for parameter in self.parameters)
        if len(set(self.names)) < len(self.names):
            raise InputError(f"Two parameters get the same name in {listing(self.names)}. Rename the states.")
        self.rule = self._root_rule()
        if self.data.columns:
            self._require_root()
            self._kernel = jax.device_put(self._build_kernel(), self.device)

    @property
    def _ignores_root(self) -> bool:
        """Whether the likelihood is the same wherever the tree is rooted."""
        return False

    def _require_root(self) -> None:
        if self.tree.unrooted and not self._ignores_root:
            raise InputError(
                "The tree is marked as unrooted ([&U]), and this model's result depends on the root. Root it, or if "
                "its outermost node is the true root, read it with rooted=True (--rooted)."
            )

    def _root_rule(self) -> RootRule:
        return root_rule(self.arguments["root"], self.discrete, self.classes)

    def _build_kernel(self) -> Kernel:
        raise NotImplementedError

    def _require_memory(self, cells: float) -> None:
        if cells > MOST_CELLS:
            raise InputError(
                f"This model would not fit in memory with {self.tree.n_tips:,} tips. Use fewer levs, states or tips."
            )

    @property
    def _known_nodes(self) -> tuple[int, ...]:
        return tuple(self.discrete.at_nodes) if self.discrete else ()

    def _leaf_states(self) -> NDArray:
        """(leaves, phases): the likelihood of the data at the tips, and then at the known inner nodes."""
        if not self.discrete:
            return np.ones((self.tree.n_tips, 1))
        return np.tile(np.vstack([self.discrete.table, *self.discrete.at_nodes.values()]), self.classes)

    def _node_states(self) -> NDArray:
        """The same for every node, with ones where nothing is known."""
        leaves = self._leaf_states()
        table = np.ones((self.tree.n_nodes, leaves.shape[1]))
        table[[*range(self.tree.n_tips), *self._known_nodes]] = leaves
        return table

    def _plan(self, phases: int, levels: int, reach: NDArray | None = None, widest: int | None = None) -> Plan:
        """`reach` is the number of levels that the data suggest each edge crosses. `widest` is a CPU's batch."""
        self._require_memory(3 * bucket(self.tree.n_tips) * phases * levels)
        method = choose_method(phases, levels, self.gpu, 0 if reach is None else np.max(reach))
        if widest and not self.gpu:
            method = replace(method, widest=widest)
        schedule, rows = compiled_tree(self.tree, method.widest, method.wide, self._known_nodes)
        by_row = np.zeros(schedule.rows)
        by_row[rows] = 0 if reach is None else reach
        return Plan(replace(schedule, reach=by_row), method)

    def _rows(self, plan: Plan) -> NDArray:
        """The engine's row of each node."""
        return compiled_tree(self.tree, plan.method.widest, plan.method.wide, self._known_nodes)[1]

    def _scales(self, changes: float, span: tuple[float, float] = (0.0, 1.0)) -> Scales:
        total = self.tree.total_length
        values = self.continuous.values if self.continuous else np.linspace(*span)
        spread = float(np.nanmedian(values)), float(np.nanstd(values))
        return Scales(total, total / (self.tree.n_nodes - 1), max(changes, 1.0) / total, span, *spread)

    @property
    def kernel(self) -> Kernel:
        if self._kernel is None:
            raise InputError("This model was built without trait data, so it can only simulate.")
        return self._kernel

    @property
    def context(self) -> Context:
        scales = self.declared.scales
        return Context(np.array(scales.span), np.float64(scales.rate), np.float64(0))

    @property
    def states(self) -> list[Label]:
        """The labels of the discrete trait, in order."""
        return list(self.discrete.states) if self.discrete else []

    @property
    def observed(self) -> list[Discrete | Continuous]:
        """The traits, as they were read."""
        return [trait for trait in (self.discrete, *self.predictors) if trait]

    @property
    def predictors(self) -> list[Continuous]:
        """The continuous traits."""
        return [self.continuous] if self.continuous else []

    def tip_values(self, theta: NDArray) -> NDArray | None:
        """The continuous value that the rates see at each tip; NaN where it is missing."""
        return self.continuous.values if self.continuous else None

    def weights(self, thetas: NDArray) -> pd.DataFrame:
        """With several predictors: each one's weight (columns) on a common scale, for each parameter set (rows)."""
        return pd.DataFrame()

    @property
    def levs(self) -> int | None:
        """The bins of a fixed grid, or the points of one that follows the trait."""
        return None if self.grid is None else len(self.grid.points)

    def describe_grid(self) -> str:
        return ""

    @property
    def binning(self) -> NDArray | None:
        """The edges of the bins, if the likelihood is defined by them and does not approach a limit."""
        return None

    def accepting(self, params: Params) -> Self:
        """This model, or its twin that also has a parameter that `params` gives."""
        return self

    def tip_error(self, theta: NDArray) -> float:
        """The estimated standard error of every tip's continuous value."""
        return 0.0

    def describe_axis(self, theta: NDArray) -> str | None:
        """What the rates vary with, in full."""
        return self.axis

    def check(self, params: Params, complete: bool = True) -> None:
        """Refuse wrong names and, unless they are being traced, values outside their domains."""
        if not isinstance(params, Mapping | pd.Series):
            raise InputError(f"Parameters must be a dict with the keys {listing(self.names, 20)}.")
        unknown = [name for name in params.keys() if name not in self.names]  # noqa: SIM118
        needed = [item.name for item in self.parameters if complete and item.kind != "error"]
        absent = [name for name in needed if name not in params]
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
        """The values in the order declared. An omitted tip error is 0."""
        self.check(params)
        return np.array([params.get(name, 0.0) for name in self.names], dtype=float)

    def loglik(self, params: Params) -> Array:
        """The log-likelihood, in float64. It works under `jax.jit`, `grad`, `hessian` and `vmap`.

        Args:
            params: a number for each parameter, by name.
        """
        if (twin := self.accepting(params)) is not self:
            return twin.loglik(params)
        if not is_tracing(params):
            return kernels.value(self.kernel, self.vector(params))
        if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
            raise InputError(
                "The likelihood needs float64. Add this line before you trace it: "
                'jax.config.update("jax_enable_x64", True)'
            )
        self.check(params)
        theta = jnp.array([params.get(name, 0.0) for name in self.names], dtype=jnp.float64)
        return kernels.traceable_value(self.kernel, theta)

    @in_float64
    def rates(self, params: Params, at: Any = None) -> pd.DataFrame:
        """Each rate (columns) at values of the trait that it depends on (rows).

        Args:
            params: the model's parameters.
            at: the trait's values; by default its whole range.
        """
        points = np.atleast_1d(np.asarray(self.rate_points() if at is None else at, dtype=float))
        rates = self.curves(self.accepting(params).vector(params)[None], points)[0]
        return pd.DataFrame(rates.T, pd.Index(points, name=self.axis), self.declared.labels)

    @in_float64
    def curves(self, thetas: NDArray, points: NDArray, softness: float = 0.0) -> NDArray:
        """(parameter sets, curves, points)"""
        return np.asarray(_curves(self.switching, thetas, self.context._replace(softness=np.float64(softness)), points))

    def rate_points(self) -> NDArray:
        return np.linspace(*self.declared.scales.span, 301 if self.axis else 1)

    def landmarks(self) -> dict[str, float]:
        """Low, middle and high values of what the rates vary with, by how a summary shows them."""
        return {}

    @property
    def starts(self) -> int:
        """How many climbs it takes to find the likelihood's highest peak."""
        curves = self.switching.curves
        if self.switching.hidden or (self.switching.constant and len(curves) > _MOST_SIMPLE_RATES):
            return MANY_STARTS
        return max((curve.rate.starts for curve in curves), default=FEW_STARTS)

    @property
    def softening(self) -> tuple[float, ...]:
        """The stages in which a search sharpens the rate functions' corners, ending with 0."""
        return max((curve.rate.softening for curve in self.switching.curves), key=len, default=Rate.softening)

    def replace(self, **changes: Any) -> Self:
        """The same model with some of its constructor's arguments changed."""
        with jax.default_device(self.device):  # the user's own setting does not reach a fit's threads
            return type(self)(**(self.arguments | changes))

    def settled(self) -> dict[str, Any]:
        """The arguments that the data decided, at their values, for models of other data that must be alike."""
        return {"states": self.states} if "states" in self.arguments else {}

    def with_data(self, data: Mapping[str, Any]) -> Self:
        """The same model of other values of its traits, given as by `inputs`."""
        return self.replace(**{**self.settled(), **data})

    def on_tree(self, tree: Tree) -> Self:
        """The same model and data, with the same parameters."""
        return self.replace(**self.settled(), tree=tree)

    def saved_arguments(self) -> dict[str, Any]:
        """Enough to rebuild it on any machine."""
        arguments = self.arguments | self.settled() | self.inputs()
        return {name: value for name, value in arguments.items() if name != "device"}

    def survey(self) -> "Model":
        """A cheaper model with the same parameters and about the same peaks, or this one."""
        return self

    @cached_property
    def kept_survey(self) -> "Model":
        """Built once, because a profile poses hundreds of problems of one model."""
        return self.survey()

    @property
    def is_quick(self) -> bool:
        """Whether one short search on this model takes less time than compiling its survey would."""
        return False

    def repays_gradient(self, evaluations: float) -> bool:
        """Whether so many gradients are quicker compiled than as differences of values."""
        return True

    def finer(self) -> Self | None:
        """The model on a finer grid, if a grid limits its accuracy."""
        return None

    @property
    def refines(self) -> bool:
        """Whether a fit may move to the finer model."""
        return False

    def reconstruction(self, theta: NDArray) -> Reconstruction:
        kernel: Any = self.kernel
        return ChainReconstruction(kernel, theta, self.tree, self._rows(kernel.plan), self.grid)

    def kinds_of(self, theta: NDArray, first: NDArray, last: NDArray, rng: np.random.Generator) -> NDArray:
        """For changes between these states, by number, the places of their kinds in `kinds`."""
        raise NotImplementedError

    def expected_by_kind(self, theta: NDArray) -> NDArray:
        """(nodes, kinds): the changes expected on the edge above each node, given the tips."""
        return np.zeros((self.tree.n_nodes, 0))

    def dynamics(self, theta: NDArray, root_value: float) -> Dynamics:
        raise NotImplementedError

    def edge_speeds(self, theta: NDArray, replicates: int, rng: np.random.Generator) -> NDArray:
        """(nodes, replicates or 1): random factors of the discrete trait's rates on the edge above each node."""
        return np.ones((self.tree.n_nodes, 1))

    def remarks(self, theta: NDArray, loglik: float) -> list[str]:
        """What a summary must say about the model at this estimate."""
        return []

    def why_impossible(self) -> str:
        """Advice for when the likelihood is 0 at every start."""
        return "Check that the allowed changes, fixed values and root can produce the observed states."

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
        """Of the continuous trait, if the model has one."""
        return None

    @property
    def trait_names(self) -> dict[str, str]:
        """By the constructor's name for the data."""
        names = {"discrete": self.discrete and self.discrete.name, "continuous": self.value_name}
        return {role: name for role, name in names.items() if name and role in self.arguments}

    def inputs(self) -> dict[str, Any]:
        """The constructor's data arguments, matched to the tree and in one standard form."""
        inputs: dict[str, Any] = {"tree": self.tree}
        if self.discrete:
            inputs["discrete"] = self.discrete.frame_with_nodes(self.tree)
        return inputs

    def data_like(self, states: pd.Series | None, values: pd.Series | None) -> dict[str, Any]:
        """`inputs` with these states' numbers and values, by node name, wherever the real data have one."""
        data = self.inputs()
        if states is not None and "discrete" in data:
            data["discrete"] = refilled(data["discrete"], states)
        return data

    def __reduce__(self) -> tuple:
        # Device arrays are rebuilt where the model lands.
        return _rebuild, (type(self), self.arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.title}; {self.tree.n_tips:,} tips; parameters {listing(self.names, 12)})"


def refilled(table: pd.DataFrame, states: pd.Series) -> pd.DataFrame:
    certain = pd.DataFrame(np.eye(table.shape[1])[states[table.index]], table.index, table.columns)
    return certain.where(table.max(axis=1) > table.min(axis=1), table, axis=0)


def _rebuild(kind: type[Model], arguments: dict[str, Any]) -> Model:
    return kind(**arguments)  # type: ignore[call-arg]


@jax.jit(static_argnums=0)
def _curves(switching: Switching, thetas: Array, context: Context, points: Array) -> Array:
    return jax.vmap(lambda theta: switching.rates(theta, context, points))(thetas)


def padded(per_tip: NDArray, schedule: Schedule, fill: float) -> NDArray:
    extra = schedule.capacity - len(per_tip)
    return np.pad(per_tip, [(0, extra)] + [(0, 0)] * (per_tip.ndim - 1), constant_values=fill)
