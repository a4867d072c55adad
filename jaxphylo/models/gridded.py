"""What the models with a continuous trait share: the grid, its refinement, and the kernel's inputs."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.cells import as_number
from jaxphylo.engine.gaussian import Belief, reconstruct
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_choice, require_count
from jaxphylo.limits import MOST_LEVS
from jaxphylo.models.base import Dynamics, Model, Params, Survey, curves, padded, parsimony_changes
from jaxphylo.models.grid import CORE_SHARE, Grid, enough_levs, even_grid, graded_grid, stretched
from jaxphylo.models.grid_kernels import ExtrapolatedKernel, GridKernel
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.motion import Brownian
from jaxphylo.models.parameters import Parameter
from jaxphylo.models.switching import Declaration


class GriddedModel(Model):
    """Under "corrected", the likelihood is extrapolated from two grids unless a subclass knows better."""

    grid: Grid
    motion = Brownian()
    binned_stretch = 2.0  # phytools' default limits, as a multiple of the data's range
    walls: tuple[float, float] | None = None  # reflecting limits that belong to the model
    survey_levs = 48
    tip_order = 2
    kernel_type: type[GridKernel] = GridKernel

    def _read_continuous(self) -> None:
        """Read the trait, estimate its Brownian rate, and start the declaration."""
        self.scheme = self.arguments.get("scheme", "corrected")
        require_choice("scheme", self.scheme, ["corrected", "binned"])
        tree = self.tree
        self.continuous = trait = self.data.continuous(self.arguments.get("error"))
        self.span, self.sig2, self.change = (-1.0, 1.0), 1 / tree.height, np.zeros(tree.n_nodes)
        if trait:
            self.span, self.sig2 = trait.span, float(np.nanvar(trait.values)) / tree.height
            noise = trait.error**2 + trait.estimate_error * (np.nanstd(trait.values) / 10) ** 2
            for _ in range(8 if noise.any() else 1):
                self.summary, self.change = reconstruct(tree.parent, tree.length, trait.values, noise / self.sig2)
                self.sig2 = self.summary.squares / (self.summary.contrasts + 1)
            if self.summary.variance == 0 and self.scheme == "corrected":
                raise InputError(
                    f"A tip with an exact value of {trait.name} is at distance 0 from the root, so its density is "
                    "infinite. Give its branch a length, or give measurement errors."
                )
        changes = parsimony_changes(tree, self.discrete) / (len(self.states) - 1) if self.discrete else 1
        self.declared = Declaration(self._scales(changes, self.span))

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

    def _finish(self) -> None:
        if self.continuous and self.continuous.estimate_error:
            size = self.declared.scales.range
            self.declared.parameters.append(
                Parameter("error", "rate", (1e-6 * size, size), (size / 200, size / 10), size / 50, 0, "sinh")
            )
        levs = self.arguments["levs"]
        adapts = isinstance(levs, str) and levs == "auto" and self.scheme == "corrected"
        if isinstance(levs, str) and levs == "auto":
            levs = self._auto_levs() if adapts else 100
        self.grid = self._grid(require_count("levs", levs, 2 if self.scheme == "binned" else 16, MOST_LEVS))
        super()._finish()

    def _short_edge_spread(self, share: float) -> float:
        """The trait's standard deviation along a short tip edge, which is what a grid must resolve."""
        lengths = self.tree.length[: self.tree.n_tips]
        lengths = lengths[lengths > 0] if lengths.any() else self.tree.length[self.tree.length > 0]
        return float(np.sqrt(self.sig2 * np.quantile(lengths, share)))

    def _auto_levs(self) -> int:
        width = np.ptp(self.walls) if self.walls else np.ptp(self.span) / CORE_SHARE
        return enough_levs(max(96, 4 * width / self._short_edge_spread(0.02)), 1024)

    def _grid(self, levs: int) -> Grid:
        if self.scheme == "binned":
            return even_grid(self.walls or stretched(self.span, self.binned_stretch), levs, 1e-8)
        if self.walls:
            return even_grid(self.walls, levs)
        margin = max(np.ptp(self.span) / 2, 2.5 * np.sqrt(self.sig2 * self.tree.height))
        return graded_grid(self.span, margin, levs)

    @property
    def root_range(self) -> tuple[float, float]:
        """Where the root's value lies under the rules that average over it."""
        return self.walls or stretched(self.span, self.binned_stretch if self.scheme == "binned" else 1.5)

    def _tip_states(self) -> NDArray:
        return np.tile(self.discrete.table, self.classes) if self.discrete else np.ones((self.tree.n_tips, 1))

    def _on_grid(self, grid: Grid, **extra: Any) -> Any:
        trait, count = self.continuous, self.tree.n_tips
        plan = self._plan(len(self.switching.index), len(grid.points), 1.1 * np.abs(self.change) / grid.step)
        values, errors = (trait.values, trait.error) if trait else (np.full(count, np.nan), np.zeros(count))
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
            states=padded(self._tip_states(), plan, 1.0),
            tips=Belief(
                *(padded(part, plan, 0.0) for part in (np.nan_to_num(values), errors**2, 1.0 - np.isnan(values)))
            ),
            switching=self.switching,
            motion=self.motion,
            order=0 if binned else self.tip_order,
            error="estimate" if trait and trait.estimate_error else "known" if errors.any() else "none",
            reflect=self.walls is not None,
            **extra,
        )

    def _build_kernel(self) -> Kernel:
        if self.scheme == "binned":
            return self._on_grid(self.grid)
        return ExtrapolatedKernel(self._on_grid(self.grid), self._on_grid(self._grid(len(self.grid.points) // 2)))

    @in_float64
    def survey(self, fixed: Params) -> Survey:
        if len(self.grid.points) <= 1.25 * self.survey_levs:
            return super().survey(fixed)
        return Survey(self._rough(self._on_grid(self._grid(self.survey_levs))), {})

    def _rough(self, kernel: Any) -> Any:
        plan = replace(kernel.plan, method=replace(kernel.plan.method, rough=True))
        return jax.device_put(replace(kernel, plan=plan), self.device)

    def finer(self) -> Self | None:
        levs = 2 * len(self.grid.points)
        return self.replace(levs=levs) if self.scheme == "corrected" and levs <= MOST_LEVS else None

    @in_float64
    def dynamics(self, theta: NDArray, root_value: float) -> Dynamics:
        phases = len(self.switching.index)
        variance = np.broadcast_to(self.motion.variance(jnp.asarray(theta)), (phases, 1))
        distance = 8 * np.sqrt(variance.max() * self.tree.height)
        optima = [value for value, item in zip(theta, self.parameters, strict=True) if item.name.startswith("theta_")]
        limits = np.array(self.walls or (min([root_value, *optima]) - distance, max([root_value, *optima]) + distance))
        y = np.linspace(limits[0], limits[1], 2**14 + 1)
        rates = np.asarray(curves(self.switching, theta[None], self.context, y)[0])
        drift = (
            -variance
            / 2
            * np.gradient(np.asarray(self.motion.potential(*map(jnp.asarray, (theta, y, limits)))), y, axis=1)
        )
        switch = np.pad(rates, [(1, 0), (0, 0)])[np.array(self.switching.index)]
        return Dynamics(switch, y, variance[:, 0], drift, self.walls is not None)

    def observe(self, theta: NDArray, phases: NDArray, values: NDArray | None, rng: Any) -> dict[str, NDArray]:
        assert values is not None
        if trait := self.continuous:
            error = np.hypot(trait.error, theta[-1] if trait.estimate_error else 0.0)
            values = values + error * rng.standard_normal(values.shape)
        return {
            **(super().observe(theta, phases, values, rng) if self.discrete else {}),
            "continuous": values,
        }
