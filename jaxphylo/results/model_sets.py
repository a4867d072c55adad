"""What the tests share: a set of fits that a journal can hold, and how a test is shown and saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import chdtrc

from jaxphylo.data.files import FilePath
from jaxphylo.errors import InputError
from jaxphylo.inference import storage
from jaxphylo.inference.batch import Run
from jaxphylo.inference.comparison import compare
from jaxphylo.inference.journal import Record
from jaxphylo.models.base import Model
from jaxphylo.report import page
from jaxphylo.report.summary import as_data, census, comparison_text
from jaxphylo.results.fits import Fit, Posterior, fit
from jaxphylo.text import paragraphs

LEVEL = 0.05


class ChiSquareTest(NamedTuple):
    statistic: float
    df: int
    p_value: float

    def __repr__(self) -> str:
        return f"statistic {self.statistic:.2f} on {self.df} df, chi-square p = {self.p_value:.3g}"


def chi_square_test(null: Fit, alternative: Fit) -> ChiSquareTest:
    statistic, df = max(0.0, 2 * (alternative.loglik - null.loglik)), alternative.n_params - null.n_params
    return ChiSquareTest(statistic, df, float(chdtrc(df, statistic)))


def _fit_job(models: Mapping[str, Model], seed: int, name: str) -> Record:
    found = fit(models[name], seed=seed, progress=False)
    return storage.results(found) | {"levs": found.levs}


def fit_all(models: Mapping[str, Model], seed: int, run: Run) -> dict[str, Fit]:
    # The largest first, so that no core is left waiting for it.
    order = sorted(models, key=lambda name: -len(models[name].names))
    records, fits = run(partial(_fit_job, models, seed), {name: name for name in order}), {}
    for name, model in models.items():
        if "error" in records[name]:
            raise InputError(f"The {name} model could not be fitted. {records[name]['error']}")
        while model.levs != records[name]["levs"] and (finer := model.finer()):
            model = finer
        fits[name] = Fit.of(storage.from_results(records[name], model))
    return fits


@dataclass(frozen=True, repr=False)
class Test:
    """The base of tests' results."""

    __test__ = False
    fits: dict[str, Fit]

    @property
    def table(self) -> pd.DataFrame:
        """The fits, as `compare` ranks them."""
        return compare(**self.fits)

    @property
    def p_value(self) -> float:
        """Of the one test that the conclusion rests on."""
        raise NotImplementedError

    @property
    def associated(self) -> bool:
        """Whether `p_value` is at most 0.05."""
        return self.p_value <= LEVEL

    @property
    def conclusion(self) -> str:
        """The result in plain words."""
        raise NotImplementedError

    @property
    def details(self) -> list[str]:
        """A line for each statistic."""
        raise NotImplementedError

    @property
    def shown(self) -> Fit:
        """The fit that plots and reports show."""
        raise NotImplementedError

    @property
    def draws(self) -> Posterior | None:
        """That fit's posterior, if the conclusion uses it."""
        return None

    @property
    def notes(self) -> list[str]:
        """What the shown fit does not establish, and which fits cannot be relied on."""
        unconverged = [name for name, one in self.fits.items() if not one.converged]
        return self.shown.notes + [f"These fits did not converge: {', '.join(unconverged)}."] * bool(unconverged)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the shown fit's rates.

        Args:
            ax: the axes to draw on.
            **options: those of `plot_rates`.
        """
        return (self.draws or self.shown).plot(ax, **options)

    def report(
        self: Any,
        path: FilePath,
        *,
        maps: int = page.MAPS,
        intervals: bool = True,
        seed: int = 0,
        command: str | None = None,
    ) -> None:
        """Write one self-contained web page: the conclusion and the models, and all of `Fit.report` for `shown`.

        Args:
            path: the file, ending in .html.
            maps: how many stochastic maps colour the tree; 0 leaves it out.
            intervals: whether to give intervals and bands.
            seed: of the maps.
            command: a shell command to show as the way to reproduce the page.
        """
        page.write_test(page.Request(path, maps, intervals, seed, command), self, self._python())

    def _repr_html_(self: Any) -> str:
        return page.test_html(self)

    def save(self, folder: FilePath) -> None:
        """Write each fit into `folder`, as NAME.json.

        Args:
            folder: it is made if need be.
        """
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
        for name, one in self.fits.items():
            one.save(Path(folder, f"{name}.json"))

    def as_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        verdict = {name: getattr(self, name) for name in ("p_value", "associated", "conclusion", "notes")}
        return verdict | {"models": self.table, "fits": {name: as_data(one) for name, one in self.fits.items()}}

    def verdict(self) -> str:
        """The printed result below the table."""
        parts = [self.details, [self.conclusion]]
        return "\n\n".join(filter(None, map("\n".join, [*map(paragraphs, parts), paragraphs(self.notes, "- ")])))

    def __repr__(self) -> str:
        return f"{opening(self.shown.model, self.table)}\n\n{self.verdict()}"


def opening(model: Model, table: pd.DataFrame) -> str:
    return "\n".join([*paragraphs(census(model)), "", comparison_text(table)])
