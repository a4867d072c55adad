"""Parameters of which only the ratios matter get their scale and sign from one that is held at 1."""

from jaxphylo.engine.runtime import in_float64
from jaxphylo.inference.climbing import ROUGH
from jaxphylo.inference.problem import Problem
from jaxphylo.inference.search import Search
from jaxphylo.models.parameters import Restriction


@in_float64
def anchored(problem: Problem) -> Problem:
    """Hold the one that fits best with the others at 0, since ratios to it are moderate. The user's own hold wins."""
    model, constraints = problem.model, problem.constraints
    if any(constraints.fixed.get(constraints.leader(name)) for name in model.relative):
        return problem
    loose = [name for name in model.relative if name in problem.space.free]

    def may_be_held(name: str) -> bool:
        low, high = constraints.bounds.get(name, (1, 1))
        return low <= 1 <= high and problem.priors.get(name) in (None, model.declared.priors[name])

    def height_alone(name: str) -> float:
        alone = problem.survey.within(Restriction({other: float(other == name) for other in loose}))
        return Search().polish(alone, [alone.space.theta(alone.space.middle())], ROUGH, near=False)[0].height

    if not (candidates := list(filter(may_be_held, loose))):
        return problem
    anchor = max(candidates, key=height_alone)
    priors = {name: prior for name, prior in problem.priors.items() if name != anchor}
    return Problem(model, constraints.within(Restriction({anchor: 1.0})), priors)
