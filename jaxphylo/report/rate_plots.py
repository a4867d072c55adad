"""Rates against the trait that they depend on, and the likelihood against the grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_level
from jaxphylo.histories.ancestral import model_and_theta
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.many import ManyFits
from jaxphylo.inference.sampling import Draws, draw
from jaxphylo.inference.uncertainty import plausible_parameters
from jaxphylo.models.base import Model, Params
from jaxphylo.report.style import PALETTE, colours, finish, literal, new_axes

_RATE = "Rate of change per unit of branch length"
_BAND_DRAWS = 2000
_WIDEST_LINEAR = 30.0  # the ratio of the highest to the typical rate, above which the axis is logarithmic
_DECADES = 5  # that a logarithmic axis shows, at most
_RUG = 0.045  # the height of each state's row of tips, as a share of the axes'


def _band(source: Any, model: Model, band: Any, level: float, points: NDArray) -> NDArray:
    """(2, curves, points)"""
    tail = (1 - require_level(level)) / 2
    if isinstance(band, ManyFits):
        thetas = band.params.to_numpy(float)
    elif isinstance(band, Draws):
        thetas = band.draws.to_numpy()
    elif not isinstance(source, Estimate):
        raise InputError("A band needs a fit, or the result of posterior or bootstrap.")
    elif source.penalised:
        thetas = draw(source, _BAND_DRAWS, 0).draws.to_numpy()
    else:
        thetas, tail = plausible_parameters(source, level), 0.0
    return np.quantile(model.curves(thetas, points), [tail, 1 - tail], axis=0)


@in_float64
def plot_rates(
    source: Any,
    params: Params | None = None,
    *,
    ax: Axes | None = None,
    truth: Params | None = None,
    band: bool | Draws | ManyFits | None = None,
    level: float = 0.95,
    log: bool | None = None,
) -> Axes:
    """Draw each rate against the trait that it depends on.

    Args:
        source: a fit, or a model.
        params: the model's parameters.
        ax: the axes to draw on.
        truth: generating parameters, drawn dashed.
        band: True for pointwise bands, from the posterior of a penalised fit (which has them by default) and otherwise
            from the profile likelihood; or the result of `posterior` or `bootstrap`.
        level: of the bands.
        log: whether the rates' axis is logarithmic; by default, if they differ widely.
    """
    model, theta = model_and_theta(source, params)
    ax = ax or new_axes((6.4, 4.4))
    if not model.switching.curves:
        return _plot_diffusion(ax, model, theta)
    points = model.rate_points()
    sets = [theta] if truth is None else [theta, model.vector({name: truth[name] for name in truth.keys() - {"error"}})]
    rates = model.curves(np.array(sets), points)
    if band is None:
        band = isinstance(source, Estimate) and source.penalised and params is None
    limits = None if band is False else _band(source, model, band, level, points)
    if model.axis is None:
        return _plot_constants(ax, model, rates[..., 0], limits)
    marks: dict[str, Any] = {"marker": "o", "markersize": 4} if len(points) <= 40 else {}
    for number, (label, colour) in enumerate(zip(model.declared.labels, colours(rates.shape[1]), strict=True)):
        ax.plot(points, rates[0, number], color=colour, linewidth=2, label=literal(label), **marks)
        if truth is not None:
            ax.plot(points, rates[1, number], color=colour, linestyle="--", linewidth=1.3)
        if limits is not None:
            ax.fill_between(points, *limits[:, number], color=colour, alpha=0.18, linewidth=0)
    if truth is not None:
        ax.plot([], [], color="0.3", linestyle="--", linewidth=1.3, label="generating")
    if limits is not None:
        ax.fill_between([], [], color="0.3", alpha=0.18, linewidth=0, label=f"{level:.0%} band")
    _set_rate_scale(ax, model, rates, limits, log)
    _mark_trait(ax, model, model.tip_values(theta))
    legend = ax.legend(
        frameon=False,
        ncols=5,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        fontsize="small",
        columnspacing=0.9,
        handlelength=1.5,
        handletextpad=0.5,
    )
    for line in legend.get_lines():  # a rug of many tips is too faint for its key
        line.set_alpha(1)
    return finish(ax, model.describe_axis(theta), _RATE)


def _set_rate_scale(ax: Axes, model: Model, rates: NDArray, limits: NDArray | None, log: bool | None) -> None:
    typical = model.declared.scales.rate
    highest = max(rates.max(), typical)
    rug = _RUG * len(model.states) + 0.01 if model.predictors else 0.03
    if log is None:
        log = rates.min() > 0 and highest > _WIDEST_LINEAR * min(typical, np.median(rates, axis=2).min())
    # A band may have no end, so it can only widen the axis so far.
    low, high = (rates.min(), highest) if limits is None else (limits.min(), limits.max())
    if log:
        top = 1.3 * np.clip(high, highest, 10 * highest)
        bottom = max(low / 1.3, min(rates.min() / 10, typical), top * 10.0**-_DECADES)
        ax.set_yscale("log")
        ax.set_ylim(bottom * (bottom / top) ** (rug / (1 - rug)), top)
        ax.yaxis.set_major_formatter("{x:g}")
    else:
        top = 1.05 * np.clip(high, highest, 3 * highest)
        ax.set_ylim(-top * rug / (1 - rug), top)
        ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= top])


def _mark_trait(ax: Axes, model: Model, tips: NDArray | None) -> None:
    """A rug of the tips in each state, in the colour of the rate that leaves it; or the ordered states' names."""
    if not model.value_name:
        shown = np.arange(0, len(model.states), -(-len(model.states) // 12))
        ax.set_xticks(shown, [literal(model.states[index]) for index in shown])
    elif tips is not None and model.discrete:
        count, palette = len(model.states), colours(len(model.switching.curves))
        for state, label in enumerate(model.states):
            leaving = next((curve for curve in model.switching.index[state] if curve), 0)
            values = tips[model.discrete.informative & (model.discrete.table.argmax(1) == state)]
            ax.plot(
                values,
                np.full(len(values), _RUG * (count - state - 0.5)),
                "|",
                color=palette[leaving - 1] if leaving else "0.4",
                markersize=8,
                alpha=float(np.clip(150 / (len(values) + 1), 0.15, 0.9)),
                transform=ax.get_xaxis_transform(),
                label=literal(f"tips in {label}"),
            )


def _plot_constants(ax: Axes, model: Model, rates: NDArray, limits: NDArray | None) -> Axes:
    rows = np.arange(rates.shape[1])
    ax.plot(rates[0], rows, "o", color=PALETTE[0], label="fitted", clip_on=False)
    if limits is not None:
        ax.hlines(rows, *limits[..., 0], color=PALETTE[0], alpha=0.5)
    if len(rates) > 1:
        ax.plot(rates[1], rows, "x", color="0.3", label="generating")
        ax.legend(frameon=False)
    highest = max(rates.max(), model.declared.scales.rate)
    ax.set_yticks(rows, map(literal, model.declared.labels))
    ax.set(
        ylim=(len(rows) - 0.5, -0.5),
        xlim=(0, 1.1 * (highest if limits is None else np.clip(limits.max(), highest, 4 * highest))),
    )
    return finish(ax, _RATE, model.trait_names.get("discrete", "Change"))


def _plot_diffusion(ax: Axes, model: Model, theta: NDArray) -> Axes:
    """Models without rates of change: the stationary density, or the states' intervals of the liability."""
    if model.discrete:
        y: Any = np.linspace(*model.declared.scales.span, 600) * 1.3
        state = model.state_of(theta, np.zeros(len(y), int), y)
        for number, colour in enumerate(colours(len(model.states), ordered=len(model.states) > 2)):
            ax.plot(y[state == number], state[state == number], color=colour, linewidth=6, solid_capstyle="butt")
        ax.set_yticks(range(len(model.states)), map(literal, model.states))
        return finish(ax, "Liability", model.discrete.name)
    _, y, variance, drift, _ = model.dynamics(theta, 0.0)
    assert y is not None and variance is not None and drift is not None
    log_density = np.cumsum(2 * drift[0] / variance[0]) * (y[1] - y[0])
    density = np.exp(log_density - log_density.max())
    if model.continuous:
        ax.hist(
            model.continuous.values,
            "sturges",
            range=model.continuous.span,
            density=True,
            color="0.85",
            label="tips",
        )
    ax.plot(y, density / np.trapezoid(density, y), color=PALETTE[0], linewidth=2, label="stationary density")
    ax.legend(frameon=False)
    return finish(ax, model.value_name, "Density")


def plot_convergence(
    source: Any,
    params: Params | None = None,
    *,
    ax: Axes | None = None,
    levs: Sequence[int] = (25, 50, 100, 200, 400),
) -> Axes:
    """Draw the log-likelihood against the bins of a fixed grid under both schemes, beside the default's.

    Args:
        source: a fit, or a model.
        params: the model's parameters.
        ax: the axes to draw on.
        levs: the numbers of bins.
    """
    model, theta = model_and_theta(source, params)
    if model.levs is None:
        raise InputError("This model has no grid.")
    ax, values = ax or new_axes((6, 4)), dict(zip(model.names, theta, strict=True))
    schemes = [{"scheme": scheme} for scheme in ("corrected", "binned")] if "scheme" in model.arguments else [{}]
    for scheme, colour, marker in zip(schemes, PALETTE, "os", strict=False):
        logliks = [float(model.replace(**model.settled(), levs=count, **scheme).loglik(values)) for count in levs]
        ax.plot(levs, logliks, marker=marker, color=colour, label=scheme.get("scheme", "corrected"))
    default = model.replace(**model.settled(), levs="auto", **schemes[0])
    ax.axhline(float(default.loglik(values)), color="0.3", linestyle="--", linewidth=1, label='levs="auto"')
    ax.set_xscale("log")
    ax.set_xticks(levs, map(str, levs))
    ax.minorticks_off()
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.legend(frameon=False)
    return finish(ax, "Number of bins (levs)", "Log-likelihood")
