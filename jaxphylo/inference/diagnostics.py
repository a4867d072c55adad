"""What a peak does not establish, in plain words."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.data.parsimony import parsimony_changes
from jaxphylo.inference.climbing import curvature
from jaxphylo.inference.problem import Problem
from jaxphylo.models.rates.base import Fitted

FEW_CHANGES = 5  # so few cannot all agree by less than a 5% chance
_WITHIN_INTERVAL = 1.92  # the drop in height at the ends of a 95% interval
_NO_LOSS = 1e-6
_HOPELESS = 15.0  # a drop on the survey's grid that the real one need not confirm
_ROOM_TO_GROW = 5.0  # in a rate's coordinate: over a hundredfold


class Diagnosis(NamedTuple):
    theta: NDArray  # moved onto any bound that is as good
    at_bounds: dict[str, str]
    unidentified: list[str]
    notes: list[str]


def diagnose(problem: Problem, theta: NDArray) -> Diagnosis:
    model, space = problem.model, problem.space
    z, at_bounds, open_above = _at_limits(problem, space.z(theta))
    theta = _with_exact_zeros(problem, space.theta(z), at_bounds)
    tips = model.tip_values(theta)
    remarks = [
        remark
        for (rate, first, stop), label in zip(model.switching.curves, model.declared.labels, strict=True)
        for remark in rate.remarks(
            Fitted(model.names[first:stop], theta[first:stop], label, model.axis, tips, space.free, open_above)
        )
    ]
    notes = [*model.notes, *(remark.text for remark in remarks if remark.text)]
    notes += model.remarks(theta, problem.loglik(theta))
    rates = [item.name for item in space.coordinates if item.kind in ("rate", "pull")]
    if unbounded := [name for name in rates if name in open_above]:
        notes.append(
            f"No upper limit for {', '.join(unbounded)}: an arbitrarily fast rate explains the data about as well."
        )
    if model.discrete and (changes := parsimony_changes(model.tree, model.discrete)) < max(FEW_CHANGES, len(rates)):
        notes.append(
            f"The parsimony score of {model.discrete.name} is {changes}: too few changes to say much about rates."
        )
    shapeless = {name for remark in remarks for name in remark.unidentified} - set(problem.priors)
    return Diagnosis(theta, at_bounds, [name for name in space.free if name in {*open_above, *shapeless}], notes)


def _at_limits(problem: Problem, z: NDArray) -> tuple[NDArray, dict[str, str], list[str]]:
    """The point on any bounds that are as good, those bounds, and the parameters that the data leave open above."""
    space, best = problem.space, problem.height_at(z)
    hopeless = problem.survey.height_at(z) - _HOPELESS

    def height(point: NDArray) -> float:
        return -np.inf if problem.survey.height_at(point) < hopeless else problem.height_at(point)

    at_bounds, open_above = {}, []
    for index, item in enumerate(space.coordinates):
        heights = {}
        for side, bound in (("lower", space.lower), ("upper", space.upper)):
            moved = np.where(np.arange(len(z)) == index, bound, z)
            if abs(bound[index] - z[index]) < 1e-6:
                heights[side], at_bounds[item.name] = best, side
            elif item.kind in ("rate", "pull", "error", "slope") and item.name not in {*at_bounds, *problem.priors}:
                heights[side] = height(moved)
                if heights[side] > best - _NO_LOSS and (item.kind != "slope" or side == "upper"):
                    z, best, at_bounds[item.name] = moved, heights[side], side
        unlimited = np.isinf(problem.constraints.bounds.get(item.name, (0, np.inf))[1])
        if heights.get("upper", -np.inf) > best - _WITHIN_INTERVAL and unlimited:
            open_above.append(item.name)
    rates = np.array([item.kind == "rate" for item in space.coordinates], bool)
    large = rates & (z > 1) & (space.upper - z > _ROOM_TO_GROW)
    # Rates can grow together, keeping their equilibrium, where none can alone.
    if large.sum() > 1 and height(z + large * (space.upper - z)[large].min()) > best - _WITHIN_INTERVAL:
        open_above += [name for name, grows in zip(space.free, large, strict=True) if grows]
    return z, at_bounds, open_above


def _with_exact_zeros(problem: Problem, theta: NDArray, at_bounds: dict[str, str]) -> NDArray:
    """The search stops just short of a zero rate, where the likelihood may vanish. Go on if it does not."""
    constraints = problem.constraints
    zeros = [
        item.name
        for item in problem.space.coordinates
        if item.allows(0.0) and item.least == 0 and at_bounds.get(item.name) == "lower"
        if constraints.bounds.get(item.name, (0, 0))[0] <= 0 and item.name not in problem.priors
    ]
    exact = np.where([constraints.leader(name) in zeros for name in problem.model.names], 0.0, theta)
    return exact if problem.loglik(exact) > problem.loglik(theta) - _NO_LOSS else theta


def prior_shares(problem: Problem, theta: NDArray) -> dict[str, float]:
    """The share of each prior's variance that is left at the peak: 1 where the data say nothing."""
    if not problem.priors:
        return {}
    penalty, z = problem.penalty, problem.space.z(theta)
    loadings = problem.loadings(z)
    variances = (loadings @ np.linalg.inv(curvature(problem.survey, z, least=1e-3)) * loadings).sum(1)
    return dict(zip(problem.priors, np.minimum(variances / penalty.sd**2, 1).tolist(), strict=True))
