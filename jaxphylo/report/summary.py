"""A fit as text for people, and as plain data for programs."""

import textwrap
from typing import Any

from jaxphylo.inference.result import Fit


def paragraphs(texts: list[str], bullet: str = "") -> list[str]:
    return [textwrap.fill(text, 100, initial_indent=bullet, subsequent_indent=" " * len(bullet)) for text in texts]


def _remark(fit: Fit, name: str) -> str:
    if name in fit.constraints.fixed:
        return "fixed"
    if name in fit.constraints.tied:
        return f"tied to {fit.constraints.tied[name]}"
    return f"at its {fit.at_bounds[name]} bound" if name in fit.at_bounds else ""


def _grid_line(fit: Fit) -> str:
    if fit.model.arguments.get("scheme") == "binned":
        return f"Grid: {fit.levs} bins, binned as in phytools. The result depends on the number of bins."
    error = "" if fit.grid_error is None else f"; estimated error in the log-likelihood {fit.grid_error:.2g}"
    return f"Grid: {fit.levs} bins, corrected{error}."


def summary(fit: Fit) -> str:
    model = fit.model
    traits = " and ".join(trait.name for trait in (model.discrete, model.continuous) if trait)
    lines = [
        f"{type(model).__name__} fit of {traits} on {model.tree.n_tips:,} tips: {model.title}, {model.rule.kind} root"
    ]
    if any(name.endswith("_f") for name in model.names) and len(model.declared.labels) == 2:
        lines.append("Forward (_f) is {}; backward (_b) is {}.".format(*model.declared.labels))
    lines += ["", f"  log-likelihood {fit.loglik:.4f}   parameters {fit.n_params}   AIC {fit.aic:.2f}", ""]
    width = max(map(len, model.names), default=0)
    lines += [f"  {name:<{width}} {value:>12.5g}  {_remark(fit, name)}".rstrip() for name, value in fit.params.items()]
    status = (
        "Converged." if fit.converged else "NOT converged: a nearby point is better. Try more starts or another seed."
    )
    lines += ["", f"{status} {fit.starts_at_best} of {fit.starts} starts found the best peak."]
    if fit.starts_at_best == 1 < fit.starts:
        lines[-1] += " More starts may find a higher one."
    if fit.levs:
        lines.append(_grid_line(fit))
    return "\n".join(lines + paragraphs(fit.notes, "- "))


def as_data(fit: Fit) -> dict[str, Any]:
    names = "loglik params converged n_params aic aicc starts starts_at_best at_bounds levs grid_error notes"
    model = fit.model
    about = {
        "model": type(model).__name__,
        "title": model.title,
        "tips": model.tree.n_tips,
        "states": model.states,
    }
    return about | {name: getattr(fit, name) for name in names.split()}
