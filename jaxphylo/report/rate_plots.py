"""Rates against the trait that they depend on, and the likelihood against the grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import Affine2D, ScaledTranslation, blended_transform_factory
from numpy.typing import NDArray
from scipy.special import betainc

from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_level
from jaxphylo.histories.ancestral import model_and_theta
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.many import ManyFits
from jaxphylo.inference.sampling import Draws, draw
from jaxphylo.inference.uncertainty import plausible_parameters
from jaxphylo.models.base import Model, Params
from jaxphylo.report.style import PALETTE, colours, finish, literal, new_axes

_BAND_DRAWS = 2000
_WIDEST_LINEAR = 30.0  # the ratio of the highest to the typical rate, above which the axis is logarithmic
_DECADES = 6  # that a logarithmic axis shows, at most
_LEAST_CHANGES = 0.1  # on the whole tree: the data cannot tell lower rates from 0, so bands are not followed there
_MOST_MARKED = 40  # points of a curve that has few, which are each a rate of their own
_DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2))]  # tell curves apart without colour
_MOST_COLUMNS = 4  # of the legend
_TIP_BINS = 60
_TIP_ROW, _TIP_GAP = 22.0, 8.0  # in points: the height of each state's histogram, and the space above them
_LEAST_BAR = 0.07  # of a row, so that a single tip shows among thousands
_GREY = "0.35"


class _Band(NamedTuple):
    limits: NDArray  # (2, curves, points)
    label: str


def _smooth_quantiles(curves: NDArray, shares: NDArray) -> NDArray:
    """Harrell and Davis's, along the first axis. A plain quantile follows one draw at a time, and so has kinks."""
    count, share = len(curves), shares[:, None]
    weights = np.diff(betainc((count + 1) * share, (count + 1) * (1 - share), np.linspace(0, 1, count + 1)))
    return np.tensordot(weights, np.sort(curves, axis=0), 1)


def _band(source: Any, model: Model, band: Any, level: float, points: NDArray) -> _Band:
    ends, percent = (1 + np.array([-1, 1]) * require_level(level)) / 2, f"{100 * level:g}%"
    if isinstance(band, ManyFits):
        return _Band(np.quantile(model.curves(band.params.to_numpy(float), points), ends, axis=0), f"{percent} refit")
    if not isinstance(band, Draws):
        if not isinstance(source, Estimate):
            raise InputError("A band needs a fit, or the result of posterior or bootstrap.")
        if not source.penalised:
            curves = model.curves(plausible_parameters(source, level), points)
            return _Band(np.array([curves.min(0), curves.max(0)]), f"{percent} confidence")
        band = draw(source, _BAND_DRAWS, 0)
    return _Band(_smooth_quantiles(model.curves(band.draws.to_numpy(), points), ends), f"{percent} credible")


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
    """Draw each rate against the trait that it depends on, above a histogram of the tips in each state.

    Args:
        source: a fit, a posterior, or a model.
        params: the model's parameters.
        ax: the axes to draw on.
        truth: generating parameters, drawn dashed.
        band: True for pointwise bands, from the posterior of a penalised fit (which has them by default) and otherwise
            from the profile likelihood; or the result of `posterior` or `bootstrap`.
        level: of the bands.
        log: whether the rates' axis is logarithmic; by default, if they differ widely.
    """
    if isinstance(source, Draws):
        source, band = source.fit, source if band is None or band is True else band
    model, theta = model_and_theta(source, params)
    if not model.switching.curves:
        return _plot_diffusion(ax or new_axes((6.4, 4.0)), model, theta)
    points = model.rate_points()
    sets = [theta] if truth is None else [theta, model.vector({name: truth[name] for name in truth.keys() - {"error"}})]
    rates = model.curves(np.array(sets), points)
    if band is None:
        band = isinstance(source, Estimate) and source.penalised and params is None
    around = None if band is False else _band(source, model, band, level, points)
    if model.axis is None:
        return _plot_constants(ax or new_axes((6.4, 1.3 + 0.3 * rates.shape[1])), model, rates[..., 0], around)
    ax = ax or new_axes((6.4, 4.8))
    keys = _plot_curves(ax, model, points, rates, around)
    log = _set_rate_scale(ax, model, rates, around, log)
    if not model.value_name:
        shown = np.arange(0, len(model.states), -(-len(model.states) // 12))
        ax.set_xticks(shown, [literal(model.states[index]) for index in shown])
    else:
        ax.set_xlim(points[0], points[-1])
        if model.discrete and (values := model.tip_values(theta)) is not None:
            _plot_tips(ax, model, values)
    _legend(ax, keys)
    return finish(ax, model.axis, "Rate per unit of\nbranch length" + " (log scale)" * log)


def _legend(ax: Axes, keys: Sequence[Artist]) -> None:
    """Above the axes, in as many columns as the labels leave room for."""
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1.01), "borderaxespad": 0, "borderpad": 0.2}
    for columns in range(min(len(keys), _MOST_COLUMNS), 0, -1):
        legend = ax.legend(handles=keys, frameon=False, ncols=columns, columnspacing=1.2, fontsize=9, **place)
        if legend.get_window_extent().width <= ax.bbox.width:
            break


def _plot_curves(ax: Axes, model: Model, points: NDArray, rates: NDArray, band: _Band | None) -> list[Artist]:
    """`rates` is (fitted and perhaps generating, curves, points). Returns the legend's keys."""
    keys: list[Artist] = []
    has_truth = len(rates) > 1
    for number, (label, colour) in enumerate(zip(model.declared.labels, colours(rates.shape[1]), strict=True)):
        style: dict[str, Any] = {"linestyle": "-" if has_truth else _DASHES[number % len(_DASHES)]}
        if len(points) <= _MOST_MARKED:
            style |= {"marker": "os^D"[number % 4], "markersize": 4.5}
        keys += ax.plot(points, rates[0, number], color=colour, linewidth=2.4, label=literal(label), zorder=3, **style)
        if has_truth:
            ax.plot(points, rates[1, number], color=colour, linestyle="--", linewidth=1.3)
        if band:
            ax.fill_between(points, *band.limits[:, number], color=colour, alpha=0.15, linewidth=0)
            # Its edges keep each band's extent plain where bands overlap, and in grey.
            ax.plot(points, band.limits[:, number].T, color=colour, alpha=0.7, linewidth=0.6)
    if has_truth:
        keys.append(Line2D([], [], color=_GREY, linestyle="--", linewidth=1.3, label="generating"))
    if band:
        keys.append(Patch(facecolor="0.9", edgecolor="0.6", linewidth=0.6, label=f"{band.label} band"))
    return keys


def _set_rate_scale(ax: Axes, model: Model, rates: NDArray, band: _Band | None, log: bool | None) -> bool:
    """Returns whether the axis is logarithmic."""
    highest, least = max(rates.max(), model.declared.scales.rate), _LEAST_CHANGES / model.tree.total_length
    low, high = (band.limits.min(), band.limits.max()) if band else (rates.min(), rates.max())
    if log is None:  # a logarithmic axis would lose a curve that reaches 0, or is all but 0 throughout
        shows_all = rates.min() > 0 and rates.max(2).min() > least / _WIDEST_LINEAR
        log = bool(shows_all and max(high, rates.max()) > _WIDEST_LINEAR * np.median(rates, axis=2).min())
    # A band may have no end, so it can only widen the axis so far.
    if log:
        top = 1.5 * np.clip(high, highest, 30 * highest)
        bottom = min(rates.min() / 1.5, max(low / 1.5, least), top / _WIDEST_LINEAR)
        ax.set_yscale("log")
        ax.set_ylim(max(bottom, top * 10.0**-_DECADES), top)
        ax.yaxis.set_major_formatter(lambda rate, _: np.format_float_positional(rate, 3, fractional=False, trim="-"))
        ax.yaxis.set_minor_formatter("")
    else:
        top = 1.05 * np.clip(high, highest, 3 * highest)
        ax.set_ylim(-0.015 * top, top)  # so that a rate of 0 shows
    ax.grid(axis="y", color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    return log


def _plot_tips(ax: Axes, model: Model, values: NDArray) -> None:
    """A histogram for each state, between the axes and their scale. Two states take the colours of their rates."""
    assert model.discrete is not None
    known = ((model.discrete.table > 0).sum(1) == 1) & ~np.isnan(values)
    state, edges = model.discrete.table.argmax(1), np.linspace(*ax.get_xlim(), _TIP_BINS + 1)
    counts = np.array(
        [
            np.histogram(values[known & (state == one)].clip(edges[0], edges[-1]), edges)[0]
            for one in range(len(model.states))
        ]
    )
    height = _TIP_ROW * min(len(counts), 2 + len(counts) / 3)
    in_points = Affine2D().scale(1 / 72) + ax.figure.dpi_scale_trans + ScaledTranslation(0, 0, ax.transAxes)
    below = blended_transform_factory(ax.transAxes, in_points)
    strip = ax.inset_axes((0, -height - _TIP_GAP, 1, height), transform=below, sharex=ax, frame_on=False)
    ax.spines["bottom"].set_position(("outward", height + _TIP_GAP))
    palette, floors = colours(len(model.switching.curves)), np.arange(len(counts))[::-1]
    bars = np.maximum(0.9 * counts / max(counts.max(), 1), _LEAST_BAR * (counts > 0))
    for row, floor, leaving in zip(bars, floors, model.switching.index, strict=False):
        colour = next((palette[curve - 1] for curve in leaving if curve and len(counts) == 2), _GREY)
        strip.bar(edges[:-1], row, 0.85 * np.diff(edges), floor, align="edge", color=colour, linewidth=0)
        strip.axhline(floor, color="0.75", linewidth=0.5, zorder=0)
    labels = [literal(f"{label}: {count:,} tips") for label, count in zip(model.states, counts.sum(1), strict=True)]
    strip.set_yticks(floors + 0.3, labels, fontsize="small")
    strip.tick_params(axis="y", length=0)
    strip.set_ylim(0, len(counts))
    strip.xaxis.set_visible(False)


def _plot_constants(ax: Axes, model: Model, rates: NDArray, band: _Band | None) -> Axes:
    rows = np.arange(rates.shape[1])
    keys: list[Artist] = [*ax.plot(rates[0], rows, "o", color=PALETTE[0], label="estimate", clip_on=False)]
    if band:
        keys.append(ax.hlines(rows, *band.limits[..., 0], color=PALETTE[0], label=f"{band.label} interval"))
    if len(rates) > 1:
        keys += ax.plot(rates[1], rows, "x", color=_GREY, label="generating")
    if len(keys) > 1:
        _legend(ax, keys)
    highest = max(rates.max(), model.declared.scales.rate)
    ax.set_yticks(rows, map(literal, model.declared.labels))
    ax.set(
        ylim=(len(rows) - 0.5, -0.5),
        xlim=(0, 1.1 * (np.clip(band.limits.max(), highest, 4 * highest) if band else highest)),
    )
    ax.grid(axis="x", color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    return finish(ax, "Rate per unit of branch length", "")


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
