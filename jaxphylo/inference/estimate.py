"""What a fit found, as plain data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.inference.problem import Problem
from jaxphylo.inference.space import Constraints
from jaxphylo.models.base import Model
from jaxphylo.models.priors import Prior


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    model: Model  # on the grid that the fit ended with
    params: dict[str, float]
    loglik: float  # at `params`, without any prior
    converged: bool  # no nearby point is better
    constraints: Constraints
    priors: dict[str, Prior]  # none for maximum likelihood
    prior_share: dict[str, float]  # of each prior's variance that the data leave
    starts: int
    starts_at_best: int
    evaluations: int
    at_bounds: dict[str, str]  # "lower" or "upper", by parameter
    unidentified: list[str]  # parameters that the data leave open
    other_peaks: list[tuple[float, list[float]]]  # height and parameter vector
    grid_error: float | None  # estimated, in log-likelihood units
    notes: list[str]
    settings: dict[str, Any]
    versions: dict[str, str]
    cache: dict[Any, Any] = field(default_factory=dict, init=False)  # of profiles and draws

    @property
    def theta(self) -> NDArray:
        return np.array([self.params[name] for name in self.model.names])

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.model, self.constraints, self.priors)

    @property
    def penalised(self) -> bool:
        return bool(self.priors)

    @property
    def height(self) -> float:
        """What the fit maximised: the log-likelihood plus the log-prior."""
        return self.loglik + float(self.problem.penalty.log_density(self.theta))

    @property
    def n_params(self) -> int:
        """Free parameters. The root's state is not counted."""
        return len(self.problem.space)

    @property
    def levs(self) -> int | None:
        return self.model.levs

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def aicc(self) -> float:
        """With the number of tips as the sample size."""
        spare = self.model.tree.n_tips - self.n_params - 1
        return self.aic + 2 * self.n_params * (self.n_params + 1) / spare if spare > 0 else np.inf

    def rates(self, at: Any = None) -> pd.DataFrame:
        """Each rate (columns) at values of the trait that it depends on (rows).

        Args:
            at: the trait's values; by default its whole range.
        """
        return self.model.rates(self.params, at)
