"""A paper's methods paragraph, from what a model declares and what was done with it. Citations are `works`' keys."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from string import Template

from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.sampling import Draws
from jaxphylo.models.base import Model
from jaxphylo.models.priors import Prior
from jaxphylo.report.works import citations

_ROOTS = {
    "mle": "At the root, the likelihood was maximised over the traits' values.",
    "flat": "At the root, the likelihood was averaged over the traits' values with equal weights.",
    "fitzjohn": "At the root, the traits' values were weighted by their likelihoods (FitzJohn et al. 2009).",
    "stationary": "At the root, the states had their stationary probabilities.",
    "given": "At the root, the states had probabilities that were set in advance.",
}
_MOST_LISTED = 6  # rates that a sentence names one by one


def series(items: Iterable[object]) -> str:
    """a, b and c"""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def _rate_functions(model: Model) -> list[str]:
    if not model.axis:
        return []
    shapes = defaultdict(list)
    for curve, label in zip(model.declared.curves, model.declared.labels, strict=True):
        shapes[Template(curve.rate.method).safe_substitute(label=curve.rate.label)].append(label)
    return [
        f"The rate {labels[0]} was {shape}."
        if len(labels) == 1
        else f"The rates {series(labels) if len(labels) <= _MOST_LISTED else f'of {len(labels)} changes'} were each "
        f"{shape}."
        for shape, labels in shapes.items()
    ]


def _measurement(model: Model) -> list[str]:
    return [
        f"The tips' values of {trait.name} had normal errors{', of a size that was estimated' * trait.estimate_error}."
        for trait in model.predictors
        if trait.estimate_error or trait.error.any()
    ]


def _assumptions(model: Model) -> list[str]:
    predictors = [trait.name for trait in model.predictors]
    own, *extras = (
        Template(text).safe_substitute(model.trait_names, title=model.title, predictors=series(predictors or [None]))
        for text in (model.method, *model.declared.methods)
    )
    return [own, *_rate_functions(model), *extras, *_measurement(model), _ROOTS[model.rule.kind]]


def _likelihood(model: Model) -> str:
    pruning = "The likelihood was computed by pruning (Felsenstein 1981)"
    if model.grid is not None:
        return f"{pruning}, with the continuous trait cut into {model.levs} bins (Boucher & Démery 2016)."
    return f"{pruning}, with the continuous trait integrated out numerically." if model.levs else f"{pruning}."


def _estimation(fit: Estimate) -> list[str]:
    if not fit.n_params:
        return ["No parameter was estimated."]
    defaults = fit.model.declared.priors
    own = [name for name, prior in fit.priors.items() if prior != defaults.get(name)]
    weak = [name for name in fit.priors if name not in own]
    priors = [f"the package's weak default priors on {series(weak)}" for _ in weak[:1]]
    priors += [f"our own priors on {series(own)}" for _ in own[:1]]
    how = f"maximising the likelihood penalised by {', and by '.join(priors)}" if priors else "maximum likelihood"
    held = fit.constraints
    limits = [f"{name} was fixed at {value:g}" for name, value in held.fixed.items()]
    limits += [f"{name} was set equal to {leader}" for name, leader in held.tied.items()]
    limits += [f"{name} was kept between {low:g} and {high:g}" for name, (low, high) in held.bounds.items()]
    starts = f"{fit.starts} starting point{'s' * (fit.starts != 1)}"
    return [
        f"Parameters were estimated by {how}, from {starts}.",
        *(f"Of these, {series(limits)}." for _ in limits[:1]),
    ]


def of_fit(fit: Estimate) -> list[str]:
    """Sentences on the software, the model and the estimate."""
    model, versions = fit.model, fit.versions
    software = f"jaxphylo {versions.get('jaxphylo', '')}".strip()
    opening = f"We used {software} to fit a model to a tree of {model.tree.n_tips:,} tips."
    return [opening, *_assumptions(model), _likelihood(model), *_estimation(fit)]


def of_draws(draws: Draws) -> str:
    fit = draws.fit
    lacking = [name for name in fit.model.declared.priors if name in fit.problem.space.free and name not in fit.priors]
    added = f", with the package's weak default priors on {series(lacking)}" if lacking else ""
    return (
        f"Credible intervals and bands come from {len(draws.draws):,} posterior draws{added}, made by adaptive "
        f"multiple importance sampling (Cornuet et al. 2012) and checked by their effective sample size "
        f"({draws.effective_size:,.0f}) and Pareto k ({draws.pareto_k:.2f}; Vehtari et al. 2024)."
    )


def of_profiles(fit: Estimate) -> str:
    return f"Confidence intervals come from the profile of the {'penalised ' * fit.penalised}likelihood."


def of_maps(count: int, from_draws: bool) -> str:
    where = "across the posterior draws" if from_draws else "at the estimates"
    return f"We drew {count:,} stochastic maps (Huelsenbeck et al. 2003) {where}."


def of_comparison(fits: Mapping[str, Estimate], described: Estimate) -> str:
    """Names each model, with the works that it needs beyond those of the one described."""
    known, names = citations(" ".join(_assumptions(described.model))), []
    for fit in fits.values():
        more = [key for key in citations(" ".join(_assumptions(fit.model))) if key not in known]
        names.append(fit.model.title + f" ({'; '.join(more)})" * bool(more))
    return f"We compared {len(fits)} models by AIC (Akaike 1974): {'; '.join(names)}."


def prior_in_words(prior: Prior) -> str:
    if prior.transform == "linear":
        text = f"normal, with mean {prior.centre:.4g} and sd {prior.scale * prior.sd:.4g}"
    elif prior.transform == "log":
        text = f"log-normal, with its peak at {prior.centre + prior.scale:.4g} and sd {prior.sd:.3g} in the logarithm"
    else:
        text = f"normal in asinh((value − {prior.centre:.4g}) / {prior.scale:.4g}), with sd {prior.sd:.3g}"
    if prior.lower_tail:
        text += f"; below the peak, Student's with {prior.lower_tail:g} degrees of freedom"
    terms = {name: weight for name, weight in prior.weights.items() if abs(weight) > 1e-12}
    if len(terms) > 1:
        return f"on {' + '.join(f'{weight:.4g}·{name}' for name, weight in terms.items())}: {text}"
    return text
