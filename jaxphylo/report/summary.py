"""A fit as text for people, and as plain data for programs."""

from typing import Any

import numpy as np
import pandas as pd

from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.many import central
from jaxphylo.inference.sampling import Draws
from jaxphylo.models.base import Model
from jaxphylo.text import paragraphs, table_text


def census(model: Model) -> list[str]:
    """A line for each trait, so that a misread file shows at once."""
    return [trait.census() for trait in model.observed]


def rate_table(fit: Estimate, draws: Draws | None = None) -> pd.DataFrame:
    """As text: each rate (rows) at low, middle and high values of its trait. Empty if the rates do not vary."""
    model, landmarks = fit.model, fit.model.landmarks()
    if not landmarks or model.switching.constant:
        return pd.DataFrame()
    points, shape = list(landmarks.values()), (len(model.declared.labels), len(landmarks))
    cells = [f"{rate:.3g}" for rate in fit.rates(points).to_numpy().T.flat]
    if draws:
        ends = draws.rates(points)[["lower", "upper"]].to_numpy()
        cells = [f"{cell} ({low:.2g} to {high:.2g})" for cell, (low, high) in zip(cells, ends, strict=True)]
    table = pd.DataFrame(np.reshape(cells, shape), model.declared.labels, pd.Index(landmarks, name=model.axis))
    if draws:
        table["P(rise)"] = [f"{chance:.3f}" for chance in draws.probability_of_rise()]
    return table


def weight_table(fit: Estimate, draws: Draws | None = None) -> pd.DataFrame:
    """Each predictor's weight on a common scale, with its 95% interval if there are draws. Empty for one predictor."""
    table = fit.model.weights(fit.theta[None]).T
    if table.empty:
        return table
    table = table.set_axis(["weight"], axis=1)
    return table.join(central(fit.model.weights(draws.draws.to_numpy()), 0.95)[["lower", "upper"]]) if draws else table


def remark(fit: Estimate, name: str) -> str:
    if name in fit.constraints.fixed:
        return "fixed"
    if name in fit.constraints.tied:
        return f"tied to {fit.constraints.tied[name]}"
    if name in fit.at_bounds:
        return f"at its {fit.at_bounds[name]} bound"
    return f"{fit.prior_share[name]:4.0%} from the prior" if name in fit.prior_share else ""


def status(fit: Estimate, draws: Draws | None = None) -> list[str]:
    """How the estimate was made, and how far it can be trusted."""
    lines = [
        "Converged." if fit.converged else "NOT converged: a nearby point is better. Try more starts or another seed."
    ]
    if fit.starts_at_best:
        lines[0] += f" {fit.starts_at_best} of {fit.starts} starts found the best peak."
    if fit.starts_at_best == 1 < fit.starts:
        lines[0] += " More starts may find a higher one."
    if fit.penalised:
        lines.append(
            "The fit is penalised by a prior. Each percentage is the share of the prior's variance that the data "
            "leave. For plain maximum likelihood, give prior=None (--prior none)."
        )
    if grid := fit.model.describe_grid():
        error = "" if fit.grid_error is None else f"; estimated error in the log-likelihood {fit.grid_error:.2g}"
        lines.append(f"Grid: {grid}{error}.")
    if draws:
        checks = f"effective sample size {draws.effective_size:,.0f}, Pareto k {draws.pareto_k:.2f}"
        doubt = "" if draws.reliable else " These checks FAILED, so the intervals are rough. Try a simpler model."
        lines.append(f"Posterior: {len(draws.draws):,} draws by importance sampling; {checks}.{doubt}")
    return lines


def heading(fit: Estimate) -> str:
    model = fit.model
    *others, last = [trait.name for trait in model.observed]
    traits = " and ".join(filter(None, [", ".join(others), last]))
    return (
        f"{type(model).__name__} fit of {traits} on {model.tree.n_tips:,} tips: {model.title}, {model.rule.kind} root"
    )


def summary(fit: Estimate, draws: Draws | None = None) -> str:
    model = fit.model
    lines = [heading(fit), *paragraphs(census(model), "  "), ""]
    with_draws = ", with 95% intervals" if draws else ""
    if not (weights := weight_table(fit, draws)).empty:
        lines += [f"Standard deviations of the {model.axis} per standard deviation of each predictor{with_draws}:"]
        lines += [*(f"  {line}" for line in table_text(weights, "{:.2f}").splitlines()), ""]
    if not (rates := rate_table(fit, draws)).empty:
        lines += [f"Rates per unit of branch length at low, middle and high {model.axis}{with_draws}:"]
        lines += [*(f"  {line}" for line in table_text(rates).splitlines()), ""]
    lines += [f"  log-likelihood {fit.loglik:.4f}   parameters {fit.n_params}   AIC {fit.aic:.2f}", ""]
    width = max(map(len, model.names), default=0)
    ends = (
        {}
        if draws is None
        else {name: f"({low:.3g} to {high:.3g})" for name, _, low, high in draws.intervals().itertuples()}
    )
    room = max((len(text) + 2 for text in ends.values()), default=0)
    lines += [
        f"  {name:<{width}} {value:>12.5g}  {ends.get(name, ''):<{room}}{remark(fit, name)}".rstrip()
        for name, value in fit.params.items()
    ]
    closing = [*filter(None, [model.declared.legend]), *status(fit, draws)]
    return "\n".join([*lines, "", *paragraphs(closing), *paragraphs(fit.notes, "- ")])


def comparison_text(table: pd.DataFrame) -> str:
    caveat = (
        "A penalised fit is scored by its plain log-likelihood and all its parameters, so its AIC is on the high side."
    )
    return "\n".join([table_text(table, "{:.3f}", ""), *paragraphs([caveat] * ("penalised" in table))])


def as_data(fit: Estimate, draws: Draws | None = None) -> dict[str, Any]:
    names = "loglik params converged penalised prior_share n_params aic aicc starts starts_at_best at_bounds"
    names += " levs grid_error notes"
    model = fit.model
    about = {
        "model": type(model).__name__,
        "title": model.title,
        "tips": model.tree.n_tips,
        "states": model.states,
        "data": census(model),
    }
    data = about | {name: getattr(fit, name) for name in names.split()}
    if landmarks := model.landmarks():
        data["rates"] = fit.rates(list(landmarks.values())).set_axis(list(landmarks))
    if not (weights := weight_table(fit, draws)).empty:
        data["weights"] = weights
    if draws:
        checks = {name: getattr(draws, name) for name in ("effective_size", "pareto_k", "reliable")}
        rising = {"probability_of_rise": draws.probability_of_rise().to_dict()} if landmarks else {}
        data["posterior"] = checks | {"intervals": draws.intervals()} | rising
    return data
