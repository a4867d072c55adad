"""Does one trait affect another? Ready-made sets of models and tests."""

import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import chdtrc
from tqdm import tqdm

from jaxphylo.data.files import FilePath
from jaxphylo.errors import require_count
from jaxphylo.inference.comparison import compare
from jaxphylo.inference.resampling import MonteCarloTest, bootstrap_test
from jaxphylo.models.base import Model
from jaxphylo.models.continuous_mk import ContinuousMk
from jaxphylo.models.diffusions import MultiBM, MultiOU
from jaxphylo.models.discrete import Pagel
from jaxphylo.results.fits import Fit, fit


class ChiSquareTest(NamedTuple):
    statistic: float
    df: int
    p_value: float

    def __repr__(self) -> str:
        return f"statistic {self.statistic:.2f} on {self.df} df, chi-square p = {self.p_value:.3g}"


def chi_square_test(null: Fit, alternative: Fit) -> ChiSquareTest:
    statistic, df = max(0.0, 2 * (alternative.loglik - null.loglik)), alternative.n_params - null.n_params
    return ChiSquareTest(statistic, df, float(chdtrc(df, statistic)))


def hidden_rates_suffice(hidden_aic: float, *dependent_aics: float) -> bool:
    """Whether rate classes that ignore the continuous trait do about as well as any model that uses it."""
    return hidden_aic <= min(dependent_aics) + 2


def _fit_all(models: dict[str, Model], seed: int, progress: bool) -> dict[str, Fit]:
    shown = tqdm(models.items(), "Fitting", unit=" models", leave=False, delay=2, disable=not progress)
    return {name: fit(model, seed=seed, progress=False) for name, model in shown}


@dataclass(frozen=True, repr=False)
class CorrelationTest:
    fits: dict[str, Fit]
    loglinear: ChiSquareTest
    sigmoid: MonteCarloTest

    @property
    def table(self) -> pd.DataFrame:
        return compare(**self.fits)

    @property
    def conclusion(self) -> str:
        names, aic = self.fits["constant"].model.trait_names, self.table["aic"]
        x, y = names["discrete"], names["continuous"]
        rejecting = [name for name in ("loglinear", "sigmoid") if getattr(self, name).p_value <= 0.05]
        if not rejecting:
            text = f"There is no evidence at the 5% level that the rates of change in {x} depend on {y}."
        elif hidden_rates_suffice(aic["hidden"], aic["loglinear"], aic["sigmoid"]):
            text = (
                f"Constant rates are rejected, but hidden rate classes that ignore {y} explain the data as well or "
                f"better. The rates of {x} vary, yet the data do not show that {y} is the reason."
            )
        else:
            tests = (
                "both tests reject" if len(rejecting) == 2 else f"the {rejecting[0]} test (but not the other) rejects"
            )
            text = (
                f"The rates of change in {x} are associated with {y}: {tests} constant rates at the 5% level, and "
                "hidden rate classes explain the data less well."
            )
        if len(self.sigmoid.null_statistics) < 19:
            text += " With fewer than 19 replicates, the sigmoid test cannot reach that level."
        if str(aic.index[0]).startswith("multi"):
            text += f" The best model by AIC has the reverse direction, in which {x} affects {y}."
        if coarse := [name for name, one in self.fits.items() if (one.grid_error or 0) > one.model.tolerance]:
            text += f" The grid is too coarse for {', '.join(coarse)}, so raise levs before you rely on this."
        return text

    def __repr__(self) -> str:
        notes = [textwrap.fill(f"- {note}", 100, subsequent_indent="  ") for note in self.fits["sigmoid"].notes]
        return "\n".join([
            self.table.to_string(float_format="{:.3f}".format, na_rep=""),
            "",
            f"Log-linear against constant rates: {self.loglinear}",
            f"Sigmoid against constant rates: {self.sigmoid}",
            "",
            textwrap.fill(self.conclusion, 100),
            *(["", "About the sigmoid fit:", *notes] if notes else []),
        ])  # fmt: skip


def correlation_test(
    tree: Any,
    discrete: Any,
    continuous: Any,
    *,
    replicates: int = 99,
    seed: int = 0,
    reverse: bool = False,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
    **options: Any,
) -> CorrelationTest:
    """Test whether a continuous trait affects the rates of a discrete one.

    `reverse` adds the models in which the discrete trait affects the continuous one. `options` are those
    of `ContinuousMk`, such as `root`, `error` and `unmatched`.
    """
    require_count("replicates", replicates)
    data = (tree, discrete, continuous)
    models: dict[str, Model] = {
        rate: ContinuousMk(*data, rate=rate, **options) for rate in ("constant", "loglinear", "sigmoid")
    }
    models["hidden"] = ContinuousMk(*data, rate="constant", classes=2, **options)
    if reverse:
        models |= {"multi-bm": MultiBM(*data, **options), "multi-ou": MultiOU(*data, **options)}
    fits = _fit_all(models, seed, progress)
    sigmoid = bootstrap_test(
        fits["constant"],
        fits["sigmoid"],
        replicates,
        seed=seed,
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
    )
    return CorrelationTest(fits, chi_square_test(fits["constant"], fits["loglinear"]), sigmoid)


@dataclass(frozen=True, repr=False)
class PagelTest:
    fits: dict[str, Fit]  # by whose rates depend on the other trait: neither, first, second, both

    @property
    def table(self) -> pd.DataFrame:
        """The comparison, with each model's chi-square p-value against independence."""
        tests = {name: chi_square_test(self.fits["neither"], self.fits[name]).p_value for name in list(self.fits)[1:]}
        return compare(**self.fits).assign(p_value=pd.Series(tests)).rename_axis("dependent")

    @property
    def p_value(self) -> float:
        return chi_square_test(self.fits["neither"], self.fits["both"]).p_value

    def __repr__(self) -> str:
        test = chi_square_test(self.fits["neither"], self.fits["both"])
        return (
            f"{self.table.to_string(float_format='{:.3f}'.format, na_rep='')}\n\nDependent against independent: {test}"
        )


def pagel_test(
    tree: Any, first: Any, second: Any, *, seed: int = 0, progress: bool = True, **options: Any
) -> PagelTest:
    """Pagel's (1994) test of two binary traits, with both one-way models. `options` are those of `Pagel`."""
    models: dict[str, Model] = {
        kind: Pagel(tree, first, second, dependent=kind, **options) for kind in ("neither", "first", "second", "both")
    }
    return PagelTest(_fit_all(models, seed, progress))
