"""The propagators against each other and against brute force, on random generators."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import SIGMOID, awkward, load, slow
from scipy.linalg import expm

import jaxphylo as jp
from jaxphylo.data.tree_files import parse_trees
from jaxphylo.engine.generator import Generator
from jaxphylo.engine.propagator import Method
from jaxphylo.engine.pruning import Chain, Plan, log_likelihood
from jaxphylo.engine.runtime import program
from jaxphylo.engine.schedule import compile_tree
from jaxphylo.models import base, kernels

pytestmark = pytest.mark.usefixtures("x64")
(TREE,) = parse_trees("((a:0.3,b:1.2,c:0):0,((d:0.7):0.2):0.4,e:2);")
METHODS = [
    Method("powers", 8),
    Method("ladder", 8),
    Method("contour", 8),
    Method("contour", 8, reduction=True),
    Method("powers", 8, True),
    Method("ladder", 8, True),
]


def mean_root(roots):
    return jnp.log(roots[0].vector.mean()) + roots[0].log_scale


@program
@jax.value_and_grad
def pruned(inputs, plan):
    switch, up, down, tips = inputs
    return log_likelihood(
        plan, (Chain(Generator.from_rates(switch, up, down), tips),), jax.tree_util.Partial(mean_root)
    )


@jax.jit
def dense(*rates):
    return Generator.from_rates(*rates).dense()


def brute_force(inputs):
    """Sum over every assignment of states to the inner nodes."""
    *rates, tips = inputs
    matrices = [expm(np.asarray(dense(*rates)) * length) for length in TREE.length[:-1]]
    size = len(matrices[0])
    states = np.array(list(itertools.product(range(size), repeat=TREE.n_nodes - TREE.n_tips))).T
    terms = 1 / size
    for node, matrix in enumerate(matrices):
        rows = matrix[states[TREE.parent[node] - TREE.n_tips]]
        terms = terms * (
            rows @ tips[node].ravel() if node < TREE.n_tips else rows[range(len(rows)), states[node - TREE.n_tips]]
        )
    return np.log(terms.sum())


@pytest.mark.parametrize(
    ("method", "phases", "levels"),
    [
        (slow if method.fixed or method.reduction or shape == (3, 2) else pytest.param)(method, *shape)
        for method in METHODS
        for shape in [(2, 4), (3, 2)]
    ],
    ids=str,
)
def test_value_and_gradient_match_brute_force(method, phases, levels):
    schedule, _ = compile_tree(TREE.parent, TREE.length, TREE.n_tips, method.widest, method.fixed)
    rng = np.random.default_rng(1)
    for speed in (0.01, 1, 30, 3000):
        shapes = [(phases, phases, levels), (phases, levels), (phases, levels)]
        inputs = [
            *(rng.exponential(speed, shape) for shape in shapes),
            rng.random((schedule.capacity, phases, levels)) ** 4,
        ]
        value, gradient = pruned(inputs, Plan(schedule, method))
        assert value == pytest.approx(brute_force(inputs), abs=1e-7)
        step = [1e-4 * part * rng.normal(size=part.shape) for part in inputs]
        above, below = (
            brute_force([part + sign * move for part, move in zip(inputs, step, strict=True)]) for sign in (1, -1)
        )
        assert sum(map(np.vdot, gradient, step)) == pytest.approx((above - below) / 2, rel=1e-6, abs=1e-11)


@pytest.mark.slow
def test_contour_matches_the_ladder_at_extreme_parameters(monkeypatch):
    models = []
    for name in ("ladder", "contour"):
        monkeypatch.setattr(base, "choose_method", lambda *_, name=name: Method(name, 16))
        models.append(awkward(levs=120, scheme="binned"))
    changes = [
        {"sig2": 0.01},
        {"sig2": 100},
        {"q1_f": 1e4, "q0_b": 3e4, "B_f": 40},
        {"q0_f": 0, "q1_b": 0, "B_f": 30, "B_b": 30},
    ]
    for change in changes:
        theta = models[0].vector(SIGMOID | change)
        ladder, contour = (np.asarray(kernels.value_and_gradient(model.kernel, theta)) for model in models)
        assert contour[0] == pytest.approx(ladder[0], abs=1e-6)
        assert contour[1:] * theta == pytest.approx(ladder[1:] * theta, rel=1e-5, abs=1e-6)


def test_far_tails_match_a_dense_non_negative_product():
    """With sig2 100 times too small, tips lie tens of standard deviations apart."""
    model = awkward(levs=60, scheme="binned")
    params = SIGMOID | {"sig2": 0.01}
    chain, tree = jax.jit(type(model.kernel).chain)(model.kernel, model.vector(params)), model.tree
    rates = np.asarray(jax.jit(Generator.dense)(chain.generator))
    vectors, log_scale = np.ones((tree.n_nodes, 120)), 0.0
    vectors[: tree.n_tips] = np.asarray(chain.tips)[: tree.n_tips].reshape(tree.n_tips, -1)
    for node in range(tree.n_nodes - 1):
        term = total = vectors[node] * np.exp(-5 * tree.length[node])
        for order in range(1, 150):
            term = tree.length[node] * (rates + 5 * np.eye(120)) @ term / order
            total = total + term
        vectors[tree.parent[node]] *= total
        log_scale += np.log(peak := vectors[tree.parent[node]].max())
        vectors[tree.parent[node]] /= peak
    assert float(model.loglik(params)) == pytest.approx(log_scale - tree.n_tips * np.log(model.grid.step), abs=1e-6)


def test_a_polytomy_sorted_by_state_does_not_underflow():
    names = [f"t{tip}" for tip in range(4000)]
    (tree,) = parse_trees("(" + ",".join(f"{name}:0.01" for name in names) + ");")
    model = jp.Mk(tree, {name: tip < 2000 for tip, name in enumerate(names)})
    change = (1 - np.exp(-0.01)) / 2
    assert float(model.loglik({"q": 0.5})) == pytest.approx(2000 * np.log(change * (1 - change)))


@pytest.mark.parametrize("grid", [{"levs": 20, "scheme": "binned", "root": "fitzjohn"}, slow({"levs": 24})], ids=str)
def test_gpu_choices_give_the_same_numbers_with_loops_of_fixed_length(grid):
    plain, forced = awkward(**grid), awkward(**grid, device="cpu-as-gpu")
    theta = plain.vector(SIGMOID)
    found, expected = (np.asarray(kernels.value_and_gradient(model.kernel, theta)) for model in (forced, plain))
    assert found == pytest.approx(expected, rel=1e-7)
    assert "while[" not in str(jax.make_jaxpr(jax.grad(forced.kernel.loglik))(theta))


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="this machine has one")
def test_an_absent_gpu_is_an_error():
    with pytest.raises(jp.InputError, match="no GPU"):
        awkward(device="gpu")


def test_a_similar_tree_compiles_nothing():
    tree, traits = load("quadratic-200")
    jp.Mk(tree, traits["count"] > 8).loglik({"q": 1.0})
    other = jp.simulate_tree(215, seed=4)
    model = jp.Mk(other, {tip: "ab"[number % 2] for number, tip in enumerate(other.tips)})
    with jax.no_tracing():
        assert np.isfinite(float(model.loglik({"q": 2.0})))
