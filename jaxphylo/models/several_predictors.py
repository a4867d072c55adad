"""What changes in `ContinuousMk` when y is the weighted sum of several predictors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from jaxphylo.data.continuous import Continuous
from jaxphylo.data.parsimony import parsimony_changes
from jaxphylo.data.states import Discrete
from jaxphylo.engine.following import Layout
from jaxphylo.engine.multivariate import Tips
from jaxphylo.errors import InputError, listing
from jaxphylo.models.base import LANDMARK_SHARES, Params
from jaxphylo.models.gridded import ROOT_STRETCH, GriddedModel
from jaxphylo.models.parameters import Parameter
from jaxphylo.models.priors import Prior
from jaxphylo.models.switching import Declaration
from jaxphylo.models.tip_error import read_with_error
from jaxphylo.models.weighted_sum import Evolution, Standard, SumDriver, SumMotion, Weights, normal, require_distinct

_WEIGHT_PRIOR = Prior("sinh", 0.0, 1.0, 1.2)  # beside a weight of 1, this makes all directions about equally likely
_MOST_WEIGHT = 100.0  # beside which a weight of 1 is as good as 0


class SeveralPredictors(GriddedModel):
    """Overrides all that `ContinuousMk` says about y. It is a mixin because that class must be able to choose it.

    How the predictors evolve is estimated from them alone when the model is built, so it has no parameters.
    """

    discrete: Discrete
    method = (
        "The traits $predictors evolved by correlated Brownian motion, estimated from them alone, and $discrete "
        "changed at rates that could depend on their weighted sum (y). This extends a model of L. J. Revell's in "
        "phytools (Revell 2024)."
    )

    def _add_motion(self) -> None:
        arguments, self.scheme = self.arguments, self.arguments["scheme"]
        if arguments["motion"] != "bm":
            raise InputError('motion="ou" takes one predictor: a sum of traits with different pulls has no one pull.')
        if not self.automatic:
            raise InputError("Several predictors need the grid that follows their sum. Leave out levs and scheme.")
        self._read = self._read_predictors()
        require_distinct(self._read)
        values, errors = (np.column_stack([getattr(one, part) for one in self._read]) for part in ("values", "error"))
        self.standard = standard = Standard.of(values, arguments["standard"])
        self._tips = Tips((values - standard.mean) / standard.sd, (errors / standard.sd) ** 2)
        self.evolution = Evolution.of(self.tree, self._tips, [trait.estimate_error for trait in self._read])
        self.span = float(np.nanmin(self._tips.values)), float(np.nanmax(self._tips.values))
        changes = parsimony_changes(self.tree, self.discrete) / (len(self.states) - 1)
        self.declared = Declaration(replace(self._scales(changes, self.span), median=0.0, sd=1.0))
        self._note_evolution()

    def _read_predictors(self) -> list[Continuous]:
        names, error = list(map(str, self.data.columns["continuous"].columns)), self.arguments["error"]
        if len(set(names)) < len(names):
            raise InputError(f"The predictors need different names, but are {listing(names)}.")
        by_name = isinstance(error, Mapping | pd.Series | pd.DataFrame)
        errors = {str(name): one for name, one in error.items()} if by_name else dict.fromkeys(names, error)
        if unknown := [name for name in errors if name not in names]:
            raise InputError(f"Give error by predictor ({listing(names)}), not for {listing(unknown, 3)}.")
        self._errors = [errors.get(name, "auto") for name in names]
        traits = [read_with_error(self.data.predictor(place, one), one, "") for place, one in enumerate(self._errors)]
        return [trait for trait in traits if trait]

    def _note_evolution(self) -> None:
        rates, noise = (matrix.diagonal() * self.standard.sd**2 for matrix in self.evolution[:2])
        found = (
            f"{trait.name} at the rate {rate:.3g}" + f" with tip error {variance**0.5:.3g}" * trait.estimate_error
            for trait, rate, variance in zip(self._read, rates, noise, strict=True)
        )
        self.notes.append(
            f"The predictors evolve by correlated Brownian motion: {'; '.join(found)}. This is estimated from them "
            "alone, and is not counted among the parameters."
        )

    def _finish(self) -> None:
        self._weights = Weights(self.standard.correlation, not self.switching.constant)
        self.motion = SumMotion(weights=self._weights, matrix=self.evolution.rates)
        self.relative = tuple(f"w_{trait.name}" for trait in self._read if self._weights.free)
        weight = Parameter("w", "real", (-_MOST_WEIGHT, _MOST_WEIGHT), (-1.5, 1.5), 1.0, 0, "sinh", _WEIGHT_PRIOR)
        self.declared.add(*(replace(weight, name=name) for name in self.relative))
        if self.relative:
            self.declared.legend += (
                " Weights (w_) are per standard deviation, and only their ratios matter. Unless you fix one, that of "
                "the predictor which fits best alone is held at 1."
            )
        super()._finish()

    @property
    def _error_choice(self) -> None:
        """No error is a parameter."""

    @property
    def _margin(self) -> float:
        """Beyond any value of the sum at the root, so that its limits favour no weights."""
        return 1e6

    @property
    def root_range(self) -> tuple[float, float]:
        return self.span[0] - self._margin, self.span[1] + self._margin

    def _driver(self, layout: Layout | None) -> Any:
        assert layout is not None
        nodes, values = self.evolution.nodes, self._tips.values
        loglik = nodes.loglik - (~np.isnan(values)).sum(0) @ np.log(self.standard.sd)
        if self.rule.averages:
            loglik -= np.log(ROOT_STRETCH * (np.nanmax(values, axis=0) - np.nanmin(values, axis=0))).sum()
        else:
            loglik -= np.linalg.slogdet(2 * np.pi * nodes.covariance[-1])[1] / 2
        return SumDriver.on(self.tree, layout, self.evolution, self._weights, loglik, self.rule.averages)

    def check(self, params: Params, complete: bool = True) -> None:
        super().check(params, complete)
        weights = [params.get(name, 1) for name in self.relative]
        if weights and not any(isinstance(weight, jax.core.Tracer) or weight for weight in weights):
            raise InputError('The weights cannot all be 0. For rates that ignore the predictors, give rate="constant".')

    @property
    def value_name(self) -> str:
        return "weighted sum"

    @property
    def predictors(self) -> list[Continuous]:
        """Each with its tips' standard errors, whether given or estimated."""
        errors = np.sqrt(self._tips.variance + self.evolution.noise.diagonal()) * self.standard.sd
        return [
            replace(trait, error=np.where(np.isnan(trait.values), 0.0, error), estimate_error=False)
            for trait, error in zip(self._read, errors.T, strict=True)
        ]

    def tip_values(self, theta: NDArray) -> NDArray:
        """A tip that lacks only some predictors gets their expected values."""
        missing = np.isnan(self._tips.values)
        filled = np.where(missing, self.evolution.nodes.mean[: self.tree.n_tips], self._tips.values)
        return np.where(missing.all(1), np.nan, filled @ self._weights.of(theta))

    def weights(self, thetas: NDArray) -> pd.DataFrame:
        if not self.relative:
            return super().weights(thetas)
        return pd.DataFrame(self._weights.of(np.asarray(thetas)), columns=[trait.name for trait in self._read])

    def describe_axis(self, theta: NDArray) -> str:
        terms = (
            f"{weight:+.2f} {trait.name}" for weight, trait in zip(self._weights.of(theta), self._read, strict=True)
        )
        return f"{self.value_name}: {' '.join(terms)} (standardised)"

    def landmarks(self) -> dict[str, float]:
        return {f"{value:.3g}": value for value in ndtri(LANDMARK_SHARES).tolist()}

    def settled(self) -> dict[str, Any]:
        errors = {
            trait.name: ("estimate" if trait.estimate_error else None) if isinstance(given, str) else given
            for trait, given in zip(self._read, self._errors, strict=True)
        }
        return super().settled() | {"error": errors, "standard": self.standard.argument()}

    def inputs(self) -> dict[str, Any]:
        values = pd.DataFrame({trait.name: trait.values for trait in self._read}, list(self.tree.tips))
        errors = {
            trait.name: "estimate" if trait.estimate_error else pd.Series(trait.error, self.tree.tips)
            for trait in self._read
        }
        return super().inputs() | {"continuous": values, "error": errors}

    def observe(self, theta: NDArray, phases: NDArray, values: NDArray | None, rng: Any) -> dict[str, NDArray]:
        """The predictors are drawn given their sum: free draws, moved along their regression on it."""
        weights, (rates, noise, _) = self._weights.of(theta), self.evolution
        free = self.evolution.simulate(self.tree, len(phases), rng)
        exact = free + (values - free @ weights)[..., None] * (rates @ weights) / (weights @ rates @ weights)
        errors = normal(noise, phases.shape, rng) + np.sqrt(self._tips.variance) * rng.standard_normal(free.shape)
        measured = self.standard.mean + self.standard.sd * (exact + errors)
        return super().observe(theta, phases, values, rng) | {"continuous": measured}
