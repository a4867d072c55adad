"""What the models with a continuous trait share: the grid, its refinement, and the kernel's inputs."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.cells import as_number
from jaxphylo.data.observations import Continuous
from jaxphylo.data.parsimony import parsimony_changes
from jaxphylo.engine.gaussian import Belief, reconstruct
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_choice, require_count
from jaxphylo.limits import MOST_LEVS
from jaxphylo.models.base import LANDMARK_SHARES, Dynamics, Model, Params, padded
from jaxphylo.models.grid import Grid, even_grid, graded_grid, stretched
from jaxphylo.models.grid_kernels import ExtrapolatedKernel, GridKernel
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.motion import Brownian
from jaxphylo.models.parameters import Parameter
from jaxphylo.models.switching import Declaration
from jaxphylo.models.tip_error import read_with_error

ROOT_STRETCH = 1.5  # an averaged root is uniform over this multiple of the data's range
_BINNED_LEVS = 100  # phytools' default
_MOST_SURVEYED_LEVS = 60  # a search on more bins than this is quicker on the automatic grid


class GriddedModel(Model):
    """Under "corrected", the likelihood is extrapolated from two grids unless a subclass knows better."""

    grid: Grid
    motion = Brownian()
    binned_stretch = 2.0  # phytools' default limits, as a multiple of the data's range
    most_refinement = 3
    tip_order = 2
    kernel_type: type[GridKernel] = GridKernel

    def _read_continuous(self) -> None:
        """Read the trait, estimate its Brownian rate, and start the declaration."""
        self.scheme = self.arguments.get("scheme", "corrected")
        require_choice("scheme", self.scheme, ["corrected", "binned"])
        tree = self.tree
        self.continuous = trait = self._with_tip_error()
        self.span, self.sig2, self.change = (-1.0, 1.0), 1 / tree.height, np.zeros(tree.n_nodes)
        if trait:
            self.span, self.sig2 = trait.span, float(np.nanvar(trait.values)) / tree.height
            noise = trait.error**2 + trait.estimate_error * (np.nanstd(trait.values) / 10) ** 2
            for _ in range(8 if noise.any() else 1):
                summary, self.change = reconstruct(tree.parent, tree.length, trait.values, noise / self.sig2)
                self.sig2 = summary.squares / (summary.contrasts + 1)
            if summary.variance == 0 and self.scheme == "corrected":
                raise InputError(
                    f"A tip with an exact value of {trait.name} is at distance 0 from the root, so its density is "
                    "infinite. Give its branch a length, or give measurement errors."
                )
        changes = parsimony_changes(tree, self.discrete) / (len(self.states) - 1) if self.discrete else 1
        self.declared = Declaration(self._scales(changes, self.span))

    @property
    def _error_choice(self) -> str | None:
        """ "auto" or "estimate", if the standard errors are not given."""
        error = self.arguments.get("error")
        return error if isinstance(error, str) and error in ("auto", "estimate") else None

    def _with_tip_error(self) -> Continuous | None:
        exact = self._error_choice == "auto" and self.scheme == "binned"
        return read_with_error(self.data, None if exact else self.arguments.get("error"))

    @property
    def estimates_error(self) -> bool:
        return self.continuous.estimate_error if self.continuous else self._error_choice == "estimate"

    def tip_error(self, theta: NDArray) -> float:
        return float(theta[-1]) if self.estimates_error else 0.0

    def accepting(self, params: Params) -> Self:
        """Under error="auto", a fit's parameters must also suit models that found no error, or have no data."""
        gives_error = isinstance(params, Mapping | pd.Series) and "error" in params
        return self._with_error if gives_error and self._error_choice == "auto" and not self.estimates_error else self

    @cached_property
    def _with_error(self) -> Self:
        with jax.ensure_compile_time_eval():
            return self.replace(error="estimate")

    def _add_variance(self, name: str) -> None:
        self.declared.parameters.append(self.declared.scales.parameter(name, "positive", self.sig2))

    def _set_walls(self, limits: Any) -> None:
        if limits is None:
            self.walls = stretched(self.span, self.binned_stretch)
            return
        numbers = [as_number(limit) for limit in np.ravel(limits).tolist()]
        if len(numbers) != 2 or numbers[0] is None or numbers[1] is None or numbers[0] >= numbers[1]:
            raise InputError(f"limits must be a lower and a higher number, not {limits!r}.")
        if self.continuous and not numbers[0] <= self.span[0] <= self.span[1] <= numbers[1]:
            raise InputError(
                f"The limits {limits} must contain the data, which run from {self.span[0]} to {self.span[1]}."
            )
        self.walls = numbers[0], numbers[1]

    @property
    def automatic(self) -> bool:
        """Whether the model places its own points, in place of a fixed grid."""
        return self._levs_given is None and self.scheme == "corrected"

    @property
    def _levs_given(self) -> int | None:
        if isinstance(levs := self.arguments["levs"], str) and levs == "auto":
            return None
        return require_count("levs", levs, 2 if self.scheme == "binned" else 16, MOST_LEVS)

    def _finish(self) -> None:
        if self.estimates_error:
            size = self.declared.scales.range
            self.declared.parameters.append(
                Parameter("error", "error", (1e-6 * size, size), (size / 200, size / 10), size / 50, 0, "sinh")
            )
        self.refinement = require_count("refinement", self.arguments["refinement"], -1, self.most_refinement)
        if not self.automatic:
            self.grid = self._grid(self._levs_given or _BINNED_LEVS)
        super()._finish()

    def _grid(self, levs: int) -> Grid:
        if self.scheme == "binned":
            return even_grid(self.walls or stretched(self.span, self.binned_stretch), levs, 1e-8)
        if self.walls:
            return even_grid(self.walls, levs)
        return graded_grid(self.span, self._margin, levs)

    @property
    def _margin(self) -> float:
        """How far beyond the data an ancestor may lie."""
        return max(np.ptp(self.span) / 2, 2.5 * np.sqrt(self.sig2 * self.tree.height))

    def _tip_beliefs(self) -> Belief:
        trait, count = self.continuous, self.tree.n_tips
        values, errors = (trait.values, trait.error) if trait else (np.full(count, np.nan), np.zeros(count))
        return Belief(np.nan_to_num(values), errors**2, 1.0 - np.isnan(values))

    @property
    def root_range(self) -> tuple[float, float]:
        """Where the root's value lies under the rules that average over it."""
        return self.walls or stretched(self.span, self.binned_stretch if self.scheme == "binned" else ROOT_STRETCH)

    def _on_grid(self, grid: Grid, **extra: Any) -> Any:
        tips = self._tip_beliefs()
        plan = self._plan(self.switching.phases, len(grid.points), 1.1 * np.abs(self.change) / grid.step)
        binned = self.scheme == "binned"
        build: Any = GridKernel if binned else self.kernel_type
        return build(
            plan=plan,
            context=self.context,
            rule=self.rule,
            grid=grid,
            root_range=np.array(self.root_range),
            root_mass=np.full(len(grid.points), 1 / len(grid.points))
            if binned
            else grid.share_within(*self.root_range),
            states=padded(self._leaf_states(), plan.schedule, 1.0),
            tips=Belief(*(padded(part, plan.schedule, 0.0) for part in tips)),
            switching=self.switching,
            motion=self.motion,
            order=0 if binned else self.tip_order,
            error="estimate" if self.estimates_error else "known" if tips.variance.any() else "none",
            reflect=self.walls is not None,
            **extra,
        )

    def _build_kernel(self) -> Kernel:
        if self.scheme == "binned":
            return self._on_grid(self.grid)
        return ExtrapolatedKernel(self._on_grid(self.grid), self._on_grid(self._grid(len(self.grid.points) // 2)))

    def survey(self) -> Model:
        if self.automatic or len(self.grid.points) <= _MOST_SURVEYED_LEVS:
            return self
        corrected = {"scheme": "corrected"} if self.scheme == "binned" else {}
        return self.replace(**self.settled(), **corrected, levs="auto").survey()

    def finer(self) -> Self | None:
        if self.automatic:
            more = self.refinement + 1
            return self.replace(**self.settled(), refinement=more) if more <= self.most_refinement else None
        levs = 2 * len(self.grid.points)
        return self.replace(**self.settled(), levs=levs) if self.scheme == "corrected" and levs <= MOST_LEVS else None

    @property
    def refines(self) -> bool:
        return self.automatic

    def describe_grid(self) -> str:
        if self.scheme == "binned":
            return f"{self.levs} bins, binned as in phytools. The result depends on the number of bins"
        return f"{self.levs} points that follow the trait" if self.automatic else f"{self.levs} bins, corrected"

    @property
    def binning(self) -> NDArray | None:
        return self.grid.edges if self.scheme == "binned" else None

    @property
    def value_name(self) -> str:
        return self.continuous.name if self.continuous else "y"

    def settled(self) -> dict[str, Any]:
        settled = super().settled() | ({"limits": self.walls} if self.walls else {})
        if self._error_choice == "auto" and self.continuous:
            settled["error"] = "estimate" if self.estimates_error else None
        return settled

    def data_like(self, states: pd.Series | None, values: pd.Series | None) -> dict[str, Any]:
        data = super().data_like(states, values)
        if self.predictors and values is not None:
            data["continuous"] = data["continuous"].where(data["continuous"].isna(), values)
        return data

    def landmarks(self) -> dict[str, float]:
        if not (self.axis and self.continuous):
            return {}
        return {f"{value:.3g}": value for value in np.nanquantile(self.continuous.values, LANDMARK_SHARES).tolist()}

    def inputs(self) -> dict[str, Any]:
        inputs = super().inputs()
        if trait := self.continuous:
            inputs["continuous"] = pd.Series(trait.values, self.tree.tips, name=trait.name)
            if trait.error.any():
                inputs["error"] = pd.Series(trait.error, self.tree.tips)
        return inputs

    @in_float64
    def dynamics(self, theta: NDArray, root_value: float) -> Dynamics:
        phases = self.switching.phases
        variance = np.broadcast_to(self.motion.variance(jnp.asarray(theta)), (phases, 1))
        distance = 8 * np.sqrt(variance.max() * self.tree.height)
        optima = self.motion.optima_of(theta)
        limits = np.array(self.walls or (min([root_value, *optima]) - distance, max([root_value, *optima]) + distance))
        y = np.linspace(limits[0], limits[1], 2**14 + 1)
        drift = (
            -variance
            / 2
            * np.gradient(np.asarray(self.motion.potential(*map(jnp.asarray, (theta, y, limits)))), y, axis=1)
        )
        switch = np.asarray(self.switching.arranged(jnp.asarray(theta), jnp.asarray(self.curves(theta[None], y)[0])))
        return Dynamics(switch, y, variance[:, 0], drift, self.walls is not None)

    def observe(self, theta: NDArray, phases: NDArray, values: NDArray | None, rng: Any) -> dict[str, NDArray]:
        assert values is not None
        if self.continuous or self.estimates_error:
            error = np.hypot(self.continuous.error if self.continuous else 0.0, self.tip_error(theta))
            values = values + error * rng.standard_normal(values.shape)
        return {
            **(super().observe(theta, phases, values, rng) if self.discrete else {}),
            "continuous": values,
        }
