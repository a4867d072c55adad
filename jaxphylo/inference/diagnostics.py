"""What a peak does not establish, in plain words."""

import numpy as np
from numpy.typing import NDArray

from jaxphylo.inference.optimizers import Objective, Peak
from jaxphylo.inference.space import Space
from jaxphylo.models import kernels
from jaxphylo.models.base import Model, parsimony_changes
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.rates import Sigmoid, Step

_WITHIN_INTERVAL = 1.92  # the drop in log-likelihood at the ends of a 95% interval
_NO_LOSS = 1e-6
_HOPELESS = 15.0  # a drop on the survey's grid that the real one need not confirm
_FEW_TIPS, _FEW_CHANGES = 5, 5


def diagnose(
    model: Model, space: Space, survey: Kernel, peak: Peak, grid_error: float | None
) -> tuple[Peak, dict[str, str], list[str], list[str]]:
    """The peak, moved onto any bound that is as good; those bounds; unidentified parameters; and notes."""
    objective, rough = Objective(model.kernel, space), Objective(survey, space)
    z, loglik = space.z(peak.theta), peak.loglik
    hopeless = rough(z)[0] + _HOPELESS

    def height(point: NDArray) -> float:
        return -np.inf if rough(point)[0] > hopeless else -objective(point)[0]

    at_bounds, open_above = {}, []
    for index, item in enumerate(space.coordinates):
        heights = {}
        for side, bound in (("lower", space.lower), ("upper", space.upper)):
            moved = np.where(np.arange(len(z)) == index, bound, z)
            if abs(bound[index] - z[index]) < 1e-6:
                heights[side], at_bounds[item.name] = loglik, side
            elif item.kind in ("rate", "slope") and item.name not in at_bounds:
                heights[side] = height(moved)
                if heights[side] > loglik - _NO_LOSS and (item.kind == "rate" or side == "upper"):
                    z, loglik, at_bounds[item.name] = moved, heights[side], side
        if heights.get("upper", -np.inf) > loglik - _WITHIN_INTERVAL and item.name not in space.constraints.bounds:
            open_above.append(item.name)
    rates = np.array([item.kind == "rate" and item.name != "error" for item in space.coordinates], bool)
    large = rates & (z > 1) & (space.upper - z > 5)
    if large.sum() > 1:  # rates can grow together, keeping their equilibrium, where none can alone
        faster = z + large * (space.upper - z)[large].min()
        if height(faster) > loglik - _WITHIN_INTERVAL:
            open_above += [name for name, grows in zip(space.free, large, strict=True) if grows]
    peak = _with_exact_zeros(model, space, peak._replace(loglik=loglik, theta=space.theta(z)), at_bounds)

    shape_notes, shapeless = _shape_notes(model, space, peak.theta, open_above)
    notes = [*model.data.notes, *shape_notes]
    if unbounded := [name for name, is_rate in zip(space.free, rates, strict=True) if is_rate and name in open_above]:
        notes.append(
            f"No upper limit for {', '.join(unbounded)}: an arbitrarily fast rate explains the data about as well."
        )
    if model.discrete and (changes := parsimony_changes(model.tree, model.discrete)) < max(_FEW_CHANGES, rates.sum()):
        notes.append(
            f"The parsimony score of {model.discrete.name} is {changes}: too few changes to say much about rates."
        )
    if grid_error is not None and not grid_error <= model.tolerance:
        notes.append(
            f"The grid leaves an error of about {grid_error:.2g} in the log-likelihood. Raise levs to reduce it."
        )
    return peak, at_bounds, [name for name in space.free if name in open_above + shapeless], notes


def _with_exact_zeros(model: Model, space: Space, peak: Peak, at_bounds: dict[str, str]) -> Peak:
    """The search stops just short of a zero rate, where the likelihood may vanish. Go on if it does not."""
    zeros = [item.name for item in space.coordinates if item.kind == "rate" and at_bounds.get(item.name) == "lower"]
    zeros = [name for name in zeros if name not in space.constraints.bounds]
    if not zeros:
        return peak
    theta = np.where([space.constraints.leader(name) in zeros for name in model.names], 0.0, peak.theta)
    loglik = float(kernels.value_and_gradient(model.kernel, theta)[0])
    return peak._replace(loglik=loglik, theta=theta) if loglik > peak.loglik - _NO_LOSS else peak


def _shape_notes(model: Model, space: Space, theta: NDArray, open_above: list[str]) -> tuple[list[str], list[str]]:
    """Notes on sigmoids and steps, and their parameters at which the likelihood has no usable curvature."""
    notes: list[str] = []
    shapeless: list[str] = []
    for (rate, first, stop), label in zip(model.switching.curves, model.declared.labels, strict=True):
        if not isinstance(rate, Sigmoid | Step):
            continue
        low, high, middle = theta[first], theta[first + 1], theta[stop - 1]
        if abs(high - low) <= 0.05 * max(high, low):
            notes.append(
                f"The rate {label} is level, so {' and '.join(model.names[first + 2 : stop])} cannot be identified."
            )
            shapeless += model.names[first + 2 : stop]
            continue
        if isinstance(rate, Step):
            shapeless.append(model.names[stop - 1])
        if isinstance(rate, Sigmoid) and model.names[first + 2] in open_above:
            notes.append(
                f"The steepness {model.names[first + 2]} is not identified: the data are consistent with a step in "
                f"the rate {label} near {model.axis} = {middle:.4g}."
            )
        if model.continuous and model.names[stop - 1] in space.free:
            values = model.continuous.values
            beyond = min((values < middle).sum(), (values > middle).sum())
            if beyond <= max(_FEW_TIPS, 0.02 * len(values)):
                notes.append(
                    f"The rate {label} changes with only {beyond} of the tips beyond, so this peak rests on a few "
                    "extreme tips. Do not interpret the rate on that side."
                )
    return notes, shapeless
