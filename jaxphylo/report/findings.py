"""What a fit found, in plain sentences and in tables of text, for pages and notebooks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.sampling import Draws
from jaxphylo.report.methods import prior_in_words, series
from jaxphylo.report.summary import rate_table, remark, weight_table

_SURE = 0.975  # a probability of a rise or a fall that puts "no difference" outside the 95% interval
_MOST_TOLD = 6  # rates that get a sentence each; the tables have them all
_HEADINGS = {
    "loglik": "log-likelihood",
    "n_params": "parameters",
    "aic": "AIC",
    "aicc": "AICc",
    "delta_aic": "ΔAIC",
    "p_value": "p",
    "grid_error": "grid error",
}
_FORMATS = {"loglik": ".2f", "aic": ".2f", "aicc": ".2f", "delta_aic": ".2f", "weight": ".3f", "grid_error": ".3f"}


class Table(NamedTuple):
    caption: str
    cells: pd.DataFrame  # of text
    words: bool = False  # whether the cells are phrases, which may wrap, and not numbers


def number(value: Any, form: str = ".3g") -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return ""
    text = f"{value:,.0f}" if form == ".3g" and 999.5 <= abs(value) < 1e9 else format(value, form)
    return text.replace("inf", "∞")


def _between(lower: float, upper: float) -> str:
    return f"{number(lower)} to {number(upper)}"


def _chance(probability: float) -> str:
    return "above 0.99" if probability > 0.99 else f"{probability:.2f}"


def _trends(fit: Estimate, draws: Draws | None) -> list[str]:
    model = fit.model
    (low, *_, high), points = [*model.landmarks()] * 2, list(model.landmarks().values())
    rates, sentences = fit.rates([points[0], points[-1]]).to_numpy().T, []
    rises = draws.probability_of_rise().tolist() if draws else [None] * len(rates)
    for label, (first, last), rise in zip(model.declared.labels, rates, rises, strict=True):
        if first == last and rise in (None, 0.5):
            sentences.append(f"The rate {label} is {number(first)} at both low and high {model.axis}.")
            continue
        values = f"is estimated at {number(first)} where {model.axis} is {low}, and {number(last)} where it is {high}"
        if rise is None:
            verdict = ""
        elif max(rise, 1 - rise) >= _SURE:
            side = "high" if rise > 0.5 else "low"
            verdict = f" It is faster at {side} {model.axis} (probability {_chance(max(rise, 1 - rise))})."
        else:
            verdict = f" The data do not settle which is faster (probability of a rise {rise:.2f})."
        sentences.append(f"The rate {label} {values}.{verdict}")
    return sentences[:_MOST_TOLD]


def in_words(fit: Estimate, draws: Draws | None = None) -> list[str]:
    """The estimates as sentences."""
    model = fit.model
    if model.landmarks() and not model.switching.constant:
        return _trends(fit, draws)
    sentences, curves = [], model.switching.curves
    if curves:
        rates = fit.rates().iloc[0].sort_values(ascending=False)
        told = series(f"{number(rate)} for {label}" for label, rate in rates[:_MOST_TOLD].items())
        lead = "The fastest rates of change" if len(rates) > _MOST_TOLD else "The rates of change"
        sentences.append(
            f"{lead} are estimated at {told}, per unit of branch length."
            if len(rates) > 1
            else f"The rate of change is estimated at {number(rates.iloc[0])} per unit of branch length."
        )
    of_rates = {name for curve in curves for name in model.names[curve.first : curve.stop]}
    if rest := [f"{name} = {number(value)}" for name, value in fit.params.items() if name not in of_rates]:
        sentences.append(f"The fit has {series(rest)}.")
    return sentences or [f"The {model.title} model has no parameters here. Its log-likelihood is {fit.loglik:.2f}."]


def doubts(fit: Estimate, draws: Draws | None) -> list[str]:
    """Failed checks, which a reader must see beside the result."""
    failed = {
        "The search did not converge, so these are not the best estimates.": not fit.converged,
        "The posterior draws failed their checks, so intervals and bands are rough.": draws and not draws.reliable,
    }
    return [text for text, applies in failed.items() if applies]


def scores(fit: Estimate) -> str:
    count = f"{fit.n_params} free parameter{'s' * (fit.n_params != 1)}"
    return f"Log-likelihood {fit.loglik:.2f}, with {count}; AIC {fit.aic:.2f}."


def rates(fit: Estimate, draws: Draws | None) -> Table:
    caption = f"Rates per unit of branch length at low, middle and high {fit.model.axis}"
    return Table(caption + (", with 95% credible intervals." if draws else "."), rate_table(fit, draws))


def weights(fit: Estimate, draws: Draws | None) -> Table:
    caption = f"Standard deviations of the {fit.model.axis} per standard deviation of each predictor"
    cells = weight_table(fit, draws).map("{:.2f}".format).rename_axis("predictor")
    return Table(caption + (", with 95% credible intervals." if draws else "."), cells)


def parameters(fit: Estimate, draws: Draws | None, profiles: pd.DataFrame | None = None) -> Table:
    cells = pd.DataFrame({"estimate": {name: number(value, ".4g") for name, value in fit.params.items()}})
    for kind, ends in (("credible", draws and draws.intervals()), ("confidence", profiles)):
        if ends is not None:
            free = [name for name in ends.index if name not in fit.constraints.fixed]
            cells[f"95% {kind} interval"] = pd.Series(
                {name: _between(*ends.loc[name, ["lower", "upper"]]) for name in free}, dtype=object
            )
    if any(remarks := [remark(fit, name).strip() for name in fit.params]):
        cells["remark"] = remarks
    return Table(f"Parameters. {fit.model.declared.legend}".strip(), cells.fillna("").rename_axis("parameter"))


def priors(fit: Estimate) -> Table:
    cells = pd.DataFrame({"prior": {name: prior_in_words(prior) for name, prior in fit.priors.items()}})
    return Table("Priors.", cells.rename_axis("parameter"), words=True)


def comparison(table: pd.DataFrame, fits: Mapping[str, Estimate]) -> Table:
    cells = pd.DataFrame(
        {
            _HEADINGS.get(name, name): [number(value, _FORMATS.get(name, ".3g")) for value in column]
            for name, column in table.items()
        },
        table.index,
    )
    caveat = " A penalised fit is scored by its plain log-likelihood, so its AIC is on the high side."
    return Table("The models, best first." + caveat * any(fit.penalised for fit in fits.values()), cells)


def changes(summary: pd.DataFrame, maps: int) -> Table:
    """From the summary of a set of maps."""
    ends = [_between(lower, upper) for lower, upper in zip(summary["lower"], summary["upper"], strict=True)]
    cells = pd.DataFrame({"mean": summary["mean"].map(number), "95% interval": ends}, summary.index)
    return Table(f"Changes, and branch length spent in each state, over {maps:,} stochastic maps.", cells)
