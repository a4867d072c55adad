"""The result of a fit. Its methods are shortcuts to the layers above, which load when first used."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.files import FilePath
from jaxphylo.inference.space import Constraints, Space
from jaxphylo.models.base import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    model: Model  # on the grid that the fit ended with
    params: dict[str, float]
    loglik: float
    converged: bool  # no nearby point is better
    constraints: Constraints
    starts: int
    starts_at_best: int
    evaluations: int
    at_bounds: dict[str, str]  # "lower" or "upper", by parameter
    unidentified: list[str]  # parameters that the data leave open
    other_peaks: list[tuple[float, list[float]]]  # log-likelihood and parameter vector
    grid_error: float | None  # estimated, in log-likelihood units
    notes: list[str]
    settings: dict[str, Any]
    versions: dict[str, str]
    cache: dict[Any, Any] = field(default_factory=dict, init=False)  # of profiles and the Hessian

    @property
    def theta(self) -> NDArray:
        return np.array([self.params[name] for name in self.model.names])

    @property
    def space(self) -> Space:
        return Space(self.model, self.constraints)

    @property
    def n_params(self) -> int:
        """Free parameters. The root's state is not counted."""
        return len(self.space)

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
        return self.model.rates(self.params, at)

    def standard_errors(self) -> pd.Series:
        """From the exact Hessian; NaN for a parameter that is at a bound or not identified."""
        from jaxphylo.inference.uncertainty import standard_errors

        return standard_errors(self)

    def intervals(self, names: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """Profile-likelihood intervals. An end that the data leave open is the end of the parameter's domain."""
        from jaxphylo.inference.uncertainty import intervals

        return intervals(self, names, level)

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the fitted rates; see `plot_rates`."""
        from jaxphylo.report.rate_plots import plot_rates

        return plot_rates(self, ax=ax, **options)

    def save(self, path: FilePath) -> None:
        """Write the fit, with its tree and data, as JSON that `load_fit` reads."""
        from jaxphylo.inference.storage import save_fit

        save_fit(self, path)

    def __repr__(self) -> str:
        from jaxphylo.report.summary import summary

        return summary(self)
