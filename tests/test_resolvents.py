"""Each way of summing resolvents, against dense matrix exponentials and their Fréchet derivatives."""

import jax
import numpy as np
import pytest
from cases import slow
from scipy.linalg import expm, expm_frechet

from jaxphylo.engine.contour import INSIDE, OUTSIDE
from jaxphylo.engine.generator import Generator
from jaxphylo.engine.reduction import Reduction
from jaxphylo.engine.resolvent import Sweeps

pytestmark = pytest.mark.usefixtures("x64")
TIMES = np.array([1e-3, 0.4, 30.0])


@pytest.mark.parametrize("solver", [Sweeps, Reduction])
@pytest.mark.parametrize(("phases", "levels"), [(1, 6), (2, 5), slow(1, 2), slow(2, 22), slow(3, 7), slow(4, 4)])
def test_products_and_derivatives_match_dense_ones(solver, phases, levels):
    rng = np.random.default_rng(levels)
    shapes = [(phases, phases, levels), (phases, levels), (phases, levels)]
    generator, change = (Generator.from_rates(*(0.5 + rng.random(shape) for shape in shapes)) for _ in range(2))
    vectors, cotangents = rng.random((2, phases * levels, len(TIMES)))

    @jax.jit
    def run(generator, times, vectors, cotangents):
        solved = solver(generator, OUTSIDE, times)
        return solved.apply(vectors), *solved.pull(vectors, cotangents)

    pushed, pulled, bands = run(generator, TIMES, vectors, cotangents)
    rates, direction, slope = np.asarray(generator.dense()), np.asarray(change.dense()), 0.0
    for edge, time in enumerate(TIMES):
        assert pushed[:, edge] == pytest.approx(expm(time * rates) @ vectors[:, edge], abs=1e-10)
        assert pulled[:, edge] == pytest.approx(cotangents[:, edge] @ expm(time * rates), abs=1e-10)
        slope += cotangents[:, edge] @ expm_frechet(time * rates, time * direction)[1] @ vectors[:, edge]
    assert sum(map(np.vdot, bands, change)) == pytest.approx(slope, abs=1e-8)


@pytest.mark.parametrize("rule", [INSIDE, OUTSIDE])
def test_the_rules_give_the_exponential_on_the_whole_negative_axis(rule):
    x = -np.append(0, np.logspace(-6, 12, 2000))
    assert (rule.weights / (rule.nodes - x[:, None])).real.sum(1) == pytest.approx(np.exp(x), abs=3e-13, rel=0)
