"""The ladder where the data force far moves, against the Skellam law of a walk that meets no wall."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import load, slow
from jax.tree_util import Partial
from scipy.linalg import expm, expm_frechet
from scipy.special import gammaln, logsumexp

import jaxphylo as jp
from jaxphylo.engine.generator import Generator
from jaxphylo.engine.ladder import Ladder
from jaxphylo.engine.propagator import Edges, Method, choose_method
from jaxphylo.engine.pruning import Chain, Plan, log_likelihood
from jaxphylo.engine.schedule import compile_tree
from jaxphylo.models import base, kernels

pytestmark = pytest.mark.usefixtures("x64")
LEVELS, START = 150, 25
CHECKED = [Method("ladder", 8, far_moves=True), slow(Method("ladder", 8, fixed=True))]


def root_at_start(roots):
    return jnp.log(roots[0].vector[0, START]) + roots[0].log_scale


@jax.jit
@jax.value_and_grad
def pruned(log_rate, plan, tips):
    generator = Generator.from_rates(jnp.zeros((1, 1, LEVELS)), jnp.exp(log_rate), jnp.exp(log_rate))
    return log_likelihood(plan, (Chain(generator, tips),), Partial(root_at_start))


def walk(method, rate, moves, foreseen):
    """Two tips that lie `moves` from the root, on edges of length 1 that are expected to cross `foreseen` levels."""
    schedule, rows = compile_tree(np.array([2, 2, -1]), np.array([1.0, 1.0, 0.0]), 2, method.widest, method.fixed)
    schedule.reach[rows[:2]] = foreseen
    tips = np.ones((schedule.capacity, 1, LEVELS))
    tips[:2, 0] = np.eye(LEVELS)[START + np.array(moves)]
    return pruned(np.log(rate), Plan(schedule, method), tips)


def skellam(rate, moves):
    """The log-likelihood, and its derivative by the log of the rate."""
    back, moves = np.arange(60)[:, None], np.array(moves)
    terms = (moves + 2 * back) * np.log(rate) - gammaln(moves + back + 1) - gammaln(back + 1) - 2 * rate
    each = logsumexp(terms, 0)
    return each.sum(), (np.exp(terms - each) * (moves + 2 * back - 2 * rate)).sum()


@pytest.mark.parametrize("method", CHECKED, ids=str)
def test_a_move_whose_probability_underflows_is_still_right(method):
    assert skellam(0.01, [100])[0] < np.log(np.finfo(float).tiny)
    assert walk(method, 0.01, [100, 0], [100, 0]) == pytest.approx(skellam(0.01, [100, 0]), abs=1e-6)


@pytest.mark.parametrize("method", CHECKED, ids=str)
def test_a_move_on_an_edge_where_none_was_foreseen_is_still_right(method):
    assert walk(method, 0.5, [0, 60], [60, 0]) == pytest.approx(skellam(0.5, [0, 60]), abs=1e-6)


@pytest.mark.parametrize("method", CHECKED, ids=str)
def test_a_move_that_the_series_cannot_span_accurately_gives_nan(method):
    assert np.isnan(walk(method, 0.5, [20, 0], [0, 0])[0])


def test_only_far_moves_make_a_cpu_pay_for_the_check():
    assert choose_method(2, 100, False, 50).checked
    assert choose_method(2, 100, True, 5).checked
    assert not choose_method(2, 100, False, 5).checked


@pytest.mark.slow
def test_an_outlier_at_500_bins_matches_the_contour(monkeypatch):
    tree, traits = load("outlier")
    theta, found = np.array([0.001, 0.01, 0.1, 2, 0, 0.2, 0.02, 3, 0]), []
    for name in ("ladder", "contour"):
        monkeypatch.setattr(base, "choose_method", lambda *_, name=name: Method(name, 16, far_moves=True))
        model = jp.ContinuousMk(tree, traits["x"], traits["y"], levs=500, scheme="binned")
        found.append(float(kernels.value(model.kernel, theta)))
    assert found[0] == pytest.approx(found[1], abs=1e-6)


def test_packed_lanes_give_the_dense_products_and_derivative():
    rng = np.random.default_rng(0)
    generator, change = (Generator.from_rates(np.zeros((1, 1, LEVELS)), *rng.random((2, 1, LEVELS))) for _ in range(2))
    times, (vectors, cotangents) = np.append(0, np.geomspace(5, 300, 7)), rng.random((2, LEVELS, 8))
    schedule = compile_tree(np.r_[[8] * 8, -1], np.append(times, 0), 8, 8)[0]

    @jax.jit
    def run(generator, schedule):
        ladder, edges = Ladder(generator, schedule, Method("ladder", 8)), Edges(times, *np.zeros((2, 8)))
        pulled, tally = ladder.pull(vectors, cotangents, edges, ladder.empty_tally())
        return ladder.forward(vectors, edges), pulled, ladder.gradient(tally)

    pushed, pulled, bands = run(generator, schedule)
    rates, direction, slope = np.asarray(generator.dense()), np.asarray(change.dense()), 0.0
    for edge, time in enumerate(times):
        assert pushed[:, edge] == pytest.approx(expm(time * rates) @ vectors[:, edge], abs=1e-10)
        assert pulled[:, edge] == pytest.approx(cotangents[:, edge] @ expm(time * rates), abs=1e-10)
        slope += cotangents[:, edge] @ expm_frechet(time * rates, time * direction)[1] @ vectors[:, edge]
    assert sum(map(np.vdot, bands, change)) == pytest.approx(slope, abs=1e-7)
