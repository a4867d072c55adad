"""Fits and posteriors, as users hold them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxphylo.data.files import FilePath
from jaxphylo.inference import sampling, storage, uncertainty
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.fitting import Options, pose, solve
from jaxphylo.models.base import Model
from jaxphylo.models.priors import Prior
from jaxphylo.report import page
from jaxphylo.report.summary import summary
from jaxphylo.results.adequacy import adequacy as check_adequacy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fit(Estimate):
    """The result of `fit`. Print it for a summary.

    Attributes:
        model: the model, on the grid that the fit ended with.
        params: the estimates, by name.
        loglik: the plain log-likelihood at `params`, without any prior.
        converged: whether no nearby point is better.
        prior_share: for a penalised fit, the share of each prior's variance that the data leave.
        grid_error: how far the grid may leave `loglik` from its limit.
        notes: what the fit does not establish, in plain words.
    """

    @classmethod
    def of(cls, estimate: Estimate) -> "Fit":
        """The same result, with these methods.

        Args:
            estimate: a result as plain data.
        """
        return cls(**{item.name: getattr(estimate, item.name) for item in fields(estimate) if item.init})

    def standard_errors(self) -> pd.Series:
        """From the Hessian at the peak; NaN for a parameter that is at a bound or not identified."""
        return uncertainty.standard_errors(self)

    def intervals(self, names: str | Sequence[str] | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Profile intervals of the free parameters. An end left open is infinite, or 0.

        Args:
            names: one parameter or several; by default, all free ones.
            level: the intervals' coverage.
        """
        return uncertainty.intervals(self, names, level)

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the fitted rates.

        Args:
            ax: the axes to draw on.
            **options: those of `plot_rates`, such as `band` and `log`.
        """
        from jaxphylo.report.rate_plots import plot_rates  # matplotlib is slow to import

        return plot_rates(self, ax=ax, **options)

    def save(self, path: FilePath) -> None:
        """Write the fit, with its tree and data, as JSON that `load_fit` reads.

        Args:
            path: the file.
        """
        storage.save_fit(self, path)

    def report(
        self,
        path: FilePath,
        *,
        maps: int = page.MAPS,
        intervals: bool = True,
        adequacy: bool = False,
        seed: int = 0,
        command: str | None = None,
    ) -> None:
        """Write one self-contained web page: data, result, figures, tables, diagnostics, methods and works to cite.

        Args:
            path: the file, ending in .html.
            maps: how many stochastic maps colour the tree; 0 leaves it out.
            intervals: whether to find intervals and bands: from the posterior of a penalised fit, and otherwise from
                the profile likelihood.
            adequacy: whether to add the check of `adequacy` to the diagnostics.
            seed: of the posterior draws, the maps and that check.
            command: a shell command to show as the way to reproduce the page.
        """
        request = page.Request(path, maps, intervals, seed, command, adequacy)
        draws = posterior(self, seed=seed) if intervals and self.penalised else None
        page.write_fit(request, self, draws, check_adequacy(self, seed=seed) if adequacy else None, "fit")

    def _repr_html_(self) -> str:
        return page.fit_html(self)

    def __repr__(self) -> str:
        return summary(self)


class Posterior(sampling.Draws):
    """The result of `posterior`. Print it for the fit's summary with intervals.

    Attributes:
        fit: the fit that it belongs to.
        draws: one row per equally weighted draw, and one column per parameter.
        effective_size: how many independent draws they are worth.
        pareto_k: the shape of the importance weights' tail.
        reliable: whether both checks passed.
        seed: that gave these draws.
    """

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the fitted rates, with these draws' band.

        Args:
            ax: the axes to draw on.
            **options: those of `plot_rates`, such as `level` and `log`.
        """
        return Fit.of(self.fit).plot(ax, **{"band": self, **options})

    def report(
        self,
        path: FilePath,
        *,
        maps: int = page.MAPS,
        adequacy: bool = False,
        seed: int = 0,
        command: str | None = None,
    ) -> None:
        """Write the fit's web page (see `Fit.report`), with intervals, bands and maps from these draws.

        Args:
            path: the file, ending in .html.
            maps: how many stochastic maps colour the tree; 0 leaves it out.
            adequacy: whether to add the check of `adequacy` to the diagnostics.
            seed: of the maps and that check.
            command: a shell command to show as the way to reproduce the page.
        """
        request = page.Request(path, maps, True, seed, command, adequacy)
        python = f"jp.posterior(fit, draws={len(self.draws)}, seed={self.seed})"
        page.write_fit(request, self.fit, self, check_adequacy(self, seed=seed) if adequacy else None, python)

    def _repr_html_(self) -> str:
        return page.fit_html(self.fit, self)

    def __repr__(self) -> str:
        return summary(self.fit, self)


def fit(
    model: Model,
    *,
    prior: str | Mapping[str, Prior | None] | None = "auto",
    seed: int = 0,
    starts: int | None = None,
    start: Mapping[str, float] | Sequence[Mapping[str, float]] | None = None,
    fixed: Mapping[str, float] | None = None,
    tied: Mapping[str, str] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    optimizer: Any = "lbfgsb",
    check_grid: bool = True,
    progress: bool = True,
) -> Fit:
    """Estimate a model's parameters.

    Args:
        model: a model with its data.
        prior: "auto" puts a weak prior on the rate curves of `ContinuousMk`, and none on other models. None is plain
            maximum likelihood. A dict gives `Normal`, `LogNormal` or None by parameter, with "auto" for the rest.
        seed: the same seed gives the same fit.
        starts: how many automatic starts; by default, as many as the model needs.
        start: your own starts, whole or in part. With `starts=0` they are the only ones.
        fixed: values to hold, by parameter.
        tied: for a parameter, the one whose value it takes.
        bounds: (low, high) by parameter; None leaves a side open.
        optimizer: "lbfgsb", "lbfgs", "adam" or an optax optimiser.
        check_grid: whether to measure the grid's error at the peak and, under `levs="auto"`, to refine the grid.
        progress: whether to show a progress bar.
    """
    problem = pose(model, prior, fixed, tied, bounds).for_one_fit()
    return Fit.of(solve(problem, Options(seed, starts, start, optimizer, check_grid, progress)))


def posterior(fit: Estimate, *, draws: int = 2000, seed: int = 0) -> Posterior:
    """Draw parameters from their posterior, by adaptive importance sampling that checks itself.

    Args:
        fit: its constraints and priors are kept. Rates without a prior get the model's default one.
        draws: how many equally weighted draws to give.
        seed: the same seed gives the same draws.
    """
    return Posterior(**vars(sampling.draw(fit, draws, seed)))


def load_fit(path: FilePath, *, functions: Iterable[Any] = (), device: str | None = None) -> Fit:
    """Read a fit that any release saved.

    Args:
        path: the JSON file.
        functions: your own rate functions or `Rate` subclasses, which are matched by name. Files hold no code.
        device: "cpu" or "gpu"; by default JAX's own.
    """
    return Fit.of(storage.load(path, list(functions), device))
