"""Results as HTML: one self-contained page, or a summary for a notebook. The templates escape all text."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pandas as pd

from jaxphylo import __version__
from jaxphylo.data.files import FilePath, require_replaceable, write_text
from jaxphylo.errors import InputError, require_count
from jaxphylo.histories.maps import stochastic_maps
from jaxphylo.inference import uncertainty
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.sampling import Draws
from jaxphylo.report import findings, methods, reproduce
from jaxphylo.report.summary import census, heading, status
from jaxphylo.report.works import WORKS, citations

SUFFIXES = (".html", ".htm")
MAPS = 100
_TREE_DPI = 200  # a mapped tree has too many strokes for a vector picture


class Test(Protocol):
    """What a page needs of a test's result."""

    @property
    def fits(self) -> Mapping[str, Estimate]: ...
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def conclusion(self) -> str: ...
    @property
    def details(self) -> list[str]: ...
    @property
    def notes(self) -> list[str]: ...
    @property
    def method(self) -> str: ...
    @property
    def shown(self) -> Estimate: ...
    @property
    def draws(self) -> Draws | None: ...


@dataclass(frozen=True)
class Request:
    """The arguments of a `report` method, checked before any work."""

    path: FilePath
    maps: int = MAPS
    intervals: bool = True
    seed: int = 0
    command: str | None = None

    def __post_init__(self) -> None:
        target = Path(self.path).expanduser()
        if target.suffix.lower() not in SUFFIXES:
            raise InputError(f"A report is a web page, so {self.path} must end in .html.")
        if not target.parent.is_dir():
            raise InputError(f"The folder {target.parent} does not exist.")
        require_replaceable(self.path)
        require_count("maps", self.maps, 0)
        require_count("seed", self.seed, 0)

    def python(self, result: str) -> str:
        """The call that makes this request. It leaves out the user's folders, since reports are passed on."""
        changed = [name for name in ("maps", "intervals", "seed") if getattr(self, name) != getattr(Request, name)]
        keywords = "".join(f", {name}={getattr(self, name)}" for name in changed)
        return f"{result}.report({reproduce.source(Path(self.path).name)}{keywords})"


class Figure(NamedTuple):
    source: str  # a data URL. As an image, it runs no script and shares no names with the page
    caption: str


@cache
def _templates() -> Any:
    import jinja2  # needed only here

    loader = jinja2.PackageLoader("jaxphylo.report")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def _picture(draw: Callable[[], Any], kind: str) -> str:
    import matplotlib.pyplot as plt  # slow to import

    # Without a date and with a fixed salt, the same result gives the same bytes.
    with plt.ioff(), plt.rc_context({"svg.hashsalt": "jaxphylo", "svg.fonttype": "path"}):
        figure, content = draw().figure, io.BytesIO()
        try:
            figure.savefig(content, format=kind, dpi=_TREE_DPI, metadata={"Date": None})
        finally:
            plt.close(figure)
    return f"data:image/{kind}{'+xml' * (kind == 'svg')};base64,{base64.b64encode(content.getvalue()).decode()}"


def _rates_figure(fit: Estimate, band: Draws | bool) -> Figure:
    from jaxphylo.report.rate_plots import plot_rates  # matplotlib is slow to import

    model = fit.model
    kind = "credible" if isinstance(band, Draws) else "confidence"
    if not model.switching.curves:
        caption = f"The fitted {model.title} model."
    elif not model.axis:
        caption = "Rates of change" + f", with 95% {kind} intervals" * bool(band) + "."
    else:
        caption = f"Rates of change against {model.axis}" + f", with pointwise 95% {kind} bands" * bool(band) + "."
        caption += f" Below them, the tips in each state by their {model.axis}." * bool(model.predictors)
    return Figure(_picture(lambda: plot_rates(fit, band=band), "svg"), caption)


def _history(source: Estimate | Draws, request: Request) -> dict[str, Any]:
    from jaxphylo.report.tree_plots import plot_history  # matplotlib is slow to import

    model, maps = source.model, stochastic_maps(source, maps=request.maps, seed=request.seed)
    colour = (
        f"how probable each state of {model.discrete.name} is" if model.discrete else f"the mean {model.value_name}"
    )
    caption = f"The tree, coloured by {colour} along each branch, over {len(maps):,} stochastic maps."
    return {
        "figure": Figure(_picture(lambda: plot_history(maps), "png"), caption),
        "table": findings.changes(maps.summary(), len(maps)) if model.discrete else None,
    }


def _data(fit: Estimate) -> list[str]:
    tree = fit.model.tree
    size = f"height {findings.number(float(tree.height))}, total length {findings.number(float(tree.total_length))}"
    return [f"tree: {tree.n_tips:,} tips, {size}", *census(fit.model)]


def _about_fit(fit: Estimate, draws: Draws | None) -> dict[str, Any]:
    """All that costs nothing to find."""
    return {
        "heading": heading(fit),
        "data": _data(fit),
        "data_notes": [note for note in fit.notes if note in fit.model.notes],
        "notes": [note for note in fit.notes if note not in fit.model.notes],
        "doubts": findings.doubts(fit, draws),
        "sentences": findings.in_words(fit, draws),
        "scores": findings.scores(fit),
        "weights": findings.weights(fit, draws),
        "rates": findings.rates(fit, draws),
        "parameters": findings.parameters(fit, draws),
        "status": status(fit, draws),
        "test": None,
    }


def _about_test(test: Test, draws: Draws | None) -> dict[str, Any]:
    fit = test.shown
    return _about_fit(fit, draws) | {
        "heading": f"Test of association between {methods.series(trait.name for trait in fit.model.observed)}",
        "notes": [note for note in test.notes if note not in fit.model.notes],
        "test": {
            "conclusion": test.conclusion,
            "details": test.details,
            "models": findings.comparison(test.table, test.fits),
        },
    }


def _write(
    request: Request, fit: Estimate, draws: Draws | None, about: dict[str, Any], more_methods: list[str], code: str
) -> None:
    model, sentences = fit.model, methods.of_fit(fit)
    profiled = bool(request.intervals and not draws and fit.n_params)
    if draws:
        sentences.append(methods.of_draws(draws))
    elif profiled:
        about["parameters"] = findings.parameters(fit, None, uncertainty.intervals(fit, None, 0.95))
        sentences.append(methods.of_profiles(fit))
    sentences += more_methods
    history = _history(draws or fit, request) if request.maps else None
    if history:
        sentences.append(methods.of_maps(request.maps, bool(draws)))
    paragraph = " ".join(sentences)
    page = (
        _templates()
        .get_template("page.html")
        .render(
            about,
            traits=methods.series(trait.name for trait in model.observed),
            model=model.title,
            figure=_rates_figure(fit, draws or profiled),
            history=history,
            priors=findings.priors(fit),
            methods=paragraph,
            works=[(key[-4:], WORKS[key]) for key in citations(paragraph)],
            command=request.command,
            code=code,
            versions=fit.versions,
            version=__version__,
        )
    )
    write_text(request.path, page)


def write_fit(request: Request, fit: Estimate, draws: Draws | None) -> None:
    """Without draws, intervals and bands come from the profile."""
    result = "fit" if draws is None else "posterior"
    sampling = [f"posterior = jp.posterior(fit, draws={len(draws.draws)}, seed={draws.seed})"] if draws else []
    code = "\n".join([reproduce.of_fit(fit), *sampling, request.python(result)])
    _write(request, fit, draws, _about_fit(fit, draws), [], code)


def write_test(request: Request, test: Test, code: str) -> None:
    """`code` is the Python that runs the test."""
    fit, draws = test.shown, test.draws if request.intervals else None
    sentences = [test.method, methods.of_comparison(test.fits, fit)]
    _write(request, fit, draws, _about_test(test, draws), sentences, f"{code}\n{request.python('test')}")


def fit_html(fit: Estimate, draws: Draws | None = None) -> str:
    return _templates().get_template("notebook.html").render(_about_fit(fit, draws))


def test_html(test: Test) -> str:
    return _templates().get_template("notebook.html").render(_about_test(test, test.draws))
