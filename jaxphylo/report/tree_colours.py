"""The colours of states, probabilities and values on a tree, each with its key."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, Normalize, is_color_like, to_rgba
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from jaxphylo.data.cells import as_label
from jaxphylo.errors import InputError, listing
from jaxphylo.report.style import GRADIENT, PALETTE, colours, inches_from, literal

_DOUBT = to_rgba("0.78")
_LIGHTNESS = np.array([0.3, 0.59, 0.11, 0])  # what a grey printer makes of red, green and blue
_SHADES = 65  # of a probability: too many to see the steps, and few enough that most of an edge is one line
_BAR = 2.8, 0.11, 0.08  # inches: a colour bar's greatest width, its height, and its distance from the axes


def _position(states: Sequence[Any], state: Any, option: str) -> int:
    if as_label(state) not in states:
        raise InputError(f"{option} names {state!r}, but the states are {listing(states)}.")
    return states.index(as_label(state))


def _by_state(states: Sequence[Any], given: Any, defaults: Sequence[Any], option: str) -> list[Any]:
    """From a dict for some of the states, or a list for all."""
    chosen = list(defaults)
    if given is None or isinstance(given, Mapping):
        for state, value in (given or {}).items():
            chosen[_position(states, state, option)] = value
        return chosen
    if not isinstance(given, list | tuple | np.ndarray) or len(given) != len(states):
        raise InputError(f"{option} must be a dict by state, or a list in the order {listing(states)}.")
    return list(given)


def _colour_bar(ax: Axes, title: Any, scale: ScalarMappable) -> Colorbar:
    figure, (width, height, gap) = ax.figure, _BAR
    width = min(width, 0.7 * ax.bbox.width / figure.dpi)
    place = ax.inset_axes((-width / 2, gap, width, height), transform=inches_from(ax, 0.5, 1))
    return figure.colorbar(scale, cax=place, orientation="horizontal", ticklocation="top", label=literal(title))


def value_colours(ax: Axes, title: Any, values: NDArray, gradient: Any) -> NDArray:
    """`gradient` is a colour map, its name, or the colours to pass through."""
    if isinstance(gradient, list | tuple) and len(gradient) > 1 and all(map(is_color_like, gradient)):
        gradient = LinearSegmentedColormap.from_list("given", gradient)
    gradient = GRADIENT if gradient is None else gradient
    if not (isinstance(gradient, Colormap) or (isinstance(gradient, str) and gradient in mpl.colormaps)):
        raise InputError(
            f"For a continuous trait, colours must be a colour map's name or a list of colours, not {gradient!r}."
        )
    scale = ScalarMappable(Normalize(values.min(), values.max()), gradient)
    _colour_bar(ax, title, scale)
    return scale.to_rgba(values)


class StateColours:
    """The user's colours and names for the states, or the defaults.

    The gradient of many states spans the numbers that are `drawn`, since a count's range can reach far beyond them.
    """

    def __init__(self, states: Sequence[Any], title: Any, given: Any, labels: Any, drawn: Any = None) -> None:
        self.states, self.title, self.few = states, title, len(states) <= len(PALETTE)
        self.span = range(len(states)) if self.few or drawn is None else range(int(min(drawn)), int(max(drawn)) + 1)
        shade = np.clip(np.arange(len(states)) - self.span.start, 0, len(self.span) - 1)
        self.labels = [literal(label) for label in _by_state(states, labels, states, "labels")]
        chosen = _by_state(states, given, list(colours(len(self.span), not self.few)[shade]), "colours")
        if wrong := [repr(colour) for colour in chosen if not is_color_like(colour)]:
            raise InputError(
                f"Not a colour: {listing(wrong)}. Give a name such as 'navy', or a code such as '#0072B2'."
            )
        self.palette = np.array([to_rgba(colour) for colour in chosen])

    def key(self, ax: Axes, doubt: bool = False) -> None:
        if not self.few:
            span = self.span
            scale = ScalarMappable(Normalize(span[0] - 0.5, span[-1] + 0.5), ListedColormap(self.palette[span]))
            shown = span[:: -(-len(span) // len(PALETTE))]
            bar = _colour_bar(ax, f"{self.title}{', most probable state' * doubt}", scale)
            bar.set_ticks(shown, labels=[self.labels[index] for index in shown])
            return
        handles = [Line2D([], [], color=colour, linewidth=4) for colour in [*self.palette, *[_DOUBT] * doubt]]
        labels = [*self.labels, *["uncertain"] * doubt]
        place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
        columns = len(labels) if len(labels) <= 4 else -(-len(labels) // 2)
        ax.legend(handles, labels, title=literal(self.title), frameon=False, ncols=columns, **place)

    def of_probabilities(self, ax: Axes, probabilities: NDArray, state: Any) -> NDArray:
        """Colours for (points, states), with their key: of one `state`'s probability, or else of the likeliest."""
        count = len(self.states)
        if state is not None or count == 2:
            return self._of_one(ax, probabilities, 1 if state is None else _position(self.states, state, "state"))
        self.key(ax, doubt=True)
        likeliest = self.palette[probabilities.argmax(1)]
        if not self.few:
            return likeliest
        # A blend of several colours could pass for another state, so doubt fades to grey instead.
        certainty = (probabilities.max(1, keepdims=True) * count - 1) / max(count - 1, 1)
        certainty = np.round(certainty * _SHADES) / _SHADES
        return np.clip(certainty * likeliest + (1 - certainty) * np.array(_DOUBT), 0, 1)

    def _of_one(self, ax: Axes, probabilities: NDArray, index: int) -> NDArray:
        ticks, stops = ["0", "0.5", "1"], [_DOUBT, self.palette[index] if self.few else PALETTE[0]]
        if len(self.states) == 2:
            # Through a grey as light as the ends' mean, so that the order survives printing in grey.
            grey = (self.palette @ _LIGHTNESS).mean()
            stops = [self.palette[1 - index], (grey, grey, grey, 1), self.palette[index]]
            if not all(label.isdigit() for label in self.labels):  # numbers would pass for probabilities
                ticks = [f"{self.labels[1 - index]}\n0", "0.5", f"{self.labels[index]}\n1"]
        scale = ScalarMappable(Normalize(0, 1), LinearSegmentedColormap.from_list("probability", stops, _SHADES))
        bar = _colour_bar(ax, "", scale)
        bar.set_label(f"P({literal(self.title)} = {self.labels[index]})")
        bar.set_ticks([0, 0.5, 1], labels=ticks)
        return scale.to_rgba(probabilities[:, index])
