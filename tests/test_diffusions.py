"""The diffusion models' default likelihood, against closed forms and calculations that share no code with it."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from cases import DATA, awkward, brownian, bug_report, command, covariance, load
from scipy.integrate import quad
from scipy.linalg import expm
from scipy.special import i0, i1
from scipy.stats import chi2, norm

import jaxphylo as jp
from jaxphylo.data.tree_files import parse_trees
from jaxphylo.engine.occupation import smoothed
from jaxphylo.inference.fitting import pose
from jaxphylo.models import kernels

slow = pytest.mark.slow


def loglik(model, *theta):
    return float(kernels.value(model.kernel, np.array(theta, float)))


def ou_moments(tree, sig2, alpha):
    shared = covariance(tree)[: tree.n_tips, : tree.n_tips]
    depth = np.diag(shared)
    grown = -np.expm1(-2 * alpha * shared) / (2 * alpha) if alpha else shared
    return np.exp(-alpha * depth), sig2 * np.exp(-alpha * (depth[:, None] + depth - 2 * shared)) * grown


def gaussian(tree, y, sig2, alpha=0.0, optimum=0.0, noise=0.0):
    """The log density of an Ornstein-Uhlenbeck process at its best root, and its sum of squares."""
    y = y[list(tree.tips)].to_numpy() - optimum
    seen, (memory, spread) = ~np.isnan(y), ou_moments(tree, sig2, alpha)
    factor = np.linalg.cholesky((spread + np.diag(noise**2 * np.ones(len(y))))[np.ix_(seen, seen)])
    y, memory = (np.linalg.solve(factor, part[seen]) for part in (y, memory))
    squares = y @ y - (y @ memory) ** 2 / (memory @ memory)
    return -squares / 2 - np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum(), squares


def mk(tree, x, q, root="mle"):
    return float(jp.Mk(tree, x, rates="ER", root=root).loglik({"q": q}))


def ragged(seed, tips=30):
    """A tree whose edges span seven orders of magnitude, with a Brownian and a binary trait."""
    rng = np.random.default_rng(seed)
    clades, lengths = [f"t{tip}" for tip in range(tips)], iter(rng.permutation(np.logspace(-7, 0, 2 * tips - 2)))
    while len(clades) > 1:
        pair = [f"{clades.pop(rng.integers(len(clades)))}:{next(lengths)}" for _ in range(2)]
        clades.append(f"({','.join(pair)})")
    (tree,) = parse_trees(clades[0] + ";")
    y = np.linalg.cholesky(ou_moments(tree, 1.0, 0.0)[1]) @ rng.standard_normal(tips)
    return tree, pd.Series(rng.permutation(tips) % 2, tree.tips), pd.Series(y, tree.tips)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 8))])
@pytest.mark.parametrize("kind", ["BoundedBM", "MultiBM", "MultiOU", "FPK"])
def test_closed_forms_on_edges_of_any_length(kind, seed):
    tree, x, y = ragged(seed)
    estimate, alpha, middle = gaussian(tree, y, 1.0)[1] / tree.n_tips, 1 / tree.height, y.mean()
    far = np.ptp(y) + 6 * np.sqrt(30 * estimate * tree.height)
    if kind.startswith("Multi"):
        model, discrete = getattr(jp, kind)(tree, x, y, rates="ER", error=None), mk(tree, x, 2.0)
    else:
        model, discrete = getattr(jp, kind)(tree, y, limits=(middle - far, middle + far), error=None), 0.0
    for sig2 in estimate * np.array([0.1, 1, 5, 30]):
        theta, pull = {
            "BoundedBM": ([sig2], 0.0),
            "MultiBM": ([sig2, sig2, 2.0], 0.0),
            "MultiOU": ([sig2, alpha, middle, middle, 2.0], alpha),
            "FPK": ([sig2, 0, alpha / estimate * (far / 1.5) ** 2, 0], alpha * sig2 / estimate),
        }[kind]
        assert loglik(model, *theta) == pytest.approx(gaussian(tree, y, sig2, pull, middle)[0] + discrete, abs=0.05)


def test_padded_sister_tips():
    tree, traits = bug_report("padded-sister-tips")
    model = jp.MultiBM(tree, traits["x"], traits["y"], rates="ER", error=None)
    assert loglik(model, 0.5, 0.5, 0.5) == pytest.approx(-203.411465, abs=1e-3)


@slow
def test_tied_sister_tips():
    tree, traits = bug_report("tied-sister-tips")
    model = jp.BoundedBM(tree, traits["temperature"], limits=(-30, 55), error=None)
    assert loglik(model, 2.2) == pytest.approx(gaussian(tree, traits["temperature"], 2.2)[0], abs=2e-3)


def two_rate_density(first, last, time, change, rates, q):
    """Of a change in the trait and of the last state, from the Bessel law of the time spent in the first state."""

    def density(spent):
        rest, z = time - spent, 2 * q * np.sqrt(spent * (time - spent))
        law = q * (i0(z) if first != last else np.sqrt(spent / rest) * i1(z))
        return law * norm.pdf(change, scale=np.sqrt(rates[first] * spent + rates[1 - first] * rest))

    still = (first == last) * norm.pdf(change, scale=np.sqrt(rates[first] * time))
    nodes, weights = np.polynomial.legendre.leggauss(200)
    changed = sum(weight * density(time * (node + 1) / 2) for node, weight in zip(nodes, weights, strict=True))
    return np.exp(-q * time) * (still + changed * time / 2)


@slow
@pytest.mark.parametrize("rates", [(0.5, 5.0), (5.0, 0.5), (0.5, 0.7), (0.5, 100.0)])
def test_unequal_rates_with_padded_sister_tips(rates):
    (tree,) = parse_trees("((a:1e-6,b:1e-6):1,c:1.5);")
    model = jp.MultiBM(tree, {"a": 0, "b": 0, "c": 1}, {"a": 1.0, "b": 1.02, "c": -0.5}, rates="ER", error=None)
    node, step = np.linspace(0.96, 1.06, 401, retstep=True)
    roots = np.linspace(-1, 1.5, 126)

    def edge(*arguments):
        return two_rate_density(*arguments, rates, 0.5)

    pair = [step * edge(state, 0, 1e-6, 1.0 - node) * edge(state, 0, 1e-6, 1.02 - node) for state in (0, 1)]
    at_root = [
        edge(first, 1, 1.5, -0.5 - roots)
        * sum(edge(first, last, 1.0, node[::20] - roots[:, None]) @ hats(node) @ pair[last] for last in (0, 1))
        for first in (0, 1)
    ]
    assert loglik(model, *rates, 0.5) == pytest.approx(np.log(np.max(at_root)), abs=0.02)


def hats(points):
    """Linear interpolation from every 20th point."""
    return np.array([np.interp(points, points[::20], unit) for unit in np.eye(len(points[::20]))])


def on_lattice(tree, table, y, ends, variance, drift, switch):
    """Each state's likelihood at the root on a fine lattice that holds the tips' values, by dense exponentials."""
    logs = []
    for step in (0.05, 0.025):
        points = np.arange(ends[0], ends[1] + step / 2, step)
        generator = np.kron(switch, np.eye(len(points)))
        for state, rate in enumerate(variance):
            tilt = np.exp(drift(state, points[1:] - step / 2) * step / rate)
            moves = rate / (2 * step**2) * (np.diag(tilt, 1) + np.diag(1 / tilt, -1))
            moves[[0, -1]] *= 2  # the bins at the walls are half as wide
            generator += np.kron(np.diag(np.arange(len(variance)) == state), moves)
        generator -= np.diag(generator.sum(1))
        widths = step * np.r_[0.5, np.ones(len(points) - 2), 0.5]
        below = np.ones((tree.n_nodes, len(generator)))
        below[: tree.n_tips] = [np.kron(table[tip], np.isclose(points, y[tip]) / widths) for tip in tree.tips]
        unit = expm(generator / 4)
        for node, (above, length) in enumerate(zip(tree.parent[:-1], tree.length, strict=False)):
            for _ in range(round(4 * length)):
                below[node] = unit @ below[node]
            below[above] *= below[node]
        logs.append(np.log((below[-1].reshape(len(variance), -1) @ widths).mean() / np.ptp(ends)))
    return logs[1] + (logs[1] - logs[0]) / 3


SMALL = parse_trees("(((a:0.25,b:0.5):0.25,c:1,(d:0.5,e:0.25):0):0.5,f:1.5);")[0]
SMALL_Y = dict(zip("abcdef", [0.0, 0.3, 1.0, 0.9, 1.4, 2.0], strict=True))


@slow
@pytest.mark.parametrize(("kind", "theta"), [(jp.BoundedBM, [0.4]), (jp.BoundedBM, [6]), (jp.FPK, [1, 1, -2, 0.5])])
def test_tips_on_the_walls(kind, theta):
    slope = np.polyder(np.array([theta[1], 0, *theta[2:], 0] if theta[1:] else [0, 0]))

    def drift(state, y):
        return -theta[0] / 2 * 1.5 * np.polyval(slope, 1.5 * (y - 1))

    expected = on_lattice(SMALL, dict.fromkeys(SMALL_Y, 1), SMALL_Y, (0, 2), theta[:1], drift, np.zeros((1, 1)))
    model = kind(SMALL, SMALL_Y, limits=(0, 2), root="flat", error=None)
    assert loglik(model, *theta) == pytest.approx(expected, abs=5e-3)


@slow
def test_strong_pull_to_three_optima():
    optima, x = [0.0, 1.0, 2.0], dict(zip("abcdef", ["0", "1", "0&2", None, "2", "2"], strict=True))
    table = dict(zip("abcdef", [[1, 0, 0], [0, 1, 0], [1, 0, 1], [1, 1, 1], [0, 0, 1], [0, 0, 1]], strict=True))
    model = jp.MultiOU(SMALL, x, SMALL_Y, rates="ER", root="flat", error=None)
    table = {tip: np.array(row) * model.discrete.table[SMALL.tips.index(tip)].max() for tip, row in table.items()}
    expected = on_lattice(
        SMALL, table, SMALL_Y, (-1.5, 3.5), [1.5] * 3, lambda s, y: 12 * (optima[s] - y), 1 - np.eye(3)
    )
    assert loglik(model, 1.5, 12, *optima, 1.0) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("width", [0.01, 0.8, 6.0])
@pytest.mark.parametrize("short", [pytest.param(0.3, marks=slow), 1e-7])
def test_threshold_with_any_width_and_edges(width, short):
    (tree,) = parse_trees(f"((a:{short},b:{short}):1,c:0.5,d:0.2);")
    model = jp.Threshold(tree, dict(zip("abcd", [0, 1, 2, 1], strict=True)), root="flat")
    sd, (low, high) = np.sqrt(short), model.root_range
    node, step = np.linspace(-8 * sd, 8 * sd, 2001, retstep=True)
    pair = step * norm.cdf(-node / sd) * (norm.cdf((width - node) / sd) - norm.cdf(-node / sd))

    def at_root(root):
        inside = norm.sf(-root / 0.2**0.5) - norm.sf((width - root) / 0.2**0.5)
        return pair @ norm.pdf(node - root) * norm.sf((width - root) / 0.5**0.5) * inside

    expected = np.log(quad(at_root, low, high, epsabs=0, epsrel=1e-6)[0] / (high - low))
    assert loglik(model, width) == pytest.approx(expected, abs=5e-3)


def test_threshold_limits_its_parameters():
    with pytest.raises(jp.InputError, match="more than 500 parameters"):
        jp.Threshold(SMALL, states=range(600))


@slow
@pytest.mark.parametrize("root", ["flat", "fitzjohn", "stationary", {0: 0, 1: 1}])
def test_root_rules_agree_with_an_exact_model(root):
    exact = awkward(rate="constant", root=root, error=None).loglik({"sig2": 1.3, "q_f": 0.4, "q_b": 0.7})
    assert loglik(awkward(jp.MultiBM, root=root, error=None), 1.3, 1.3, 0.4, 0.7) == pytest.approx(
        float(exact), abs=5e-3
    )


@slow
def test_missing_values_and_measurement_error():
    tree, traits = load("awkward")
    y, errors = traits["y"].copy(), pd.Series(np.linspace(0, 0.5, tree.n_tips), tree.tips)
    y[list(tree.tips[:3])] = np.nan
    for error, extra, noise in ((errors, [], errors.to_numpy()), ("estimate", [0.3], 0.3), ("estimate", [0.0], 0.0)):
        model = jp.BoundedBM(tree, y, limits=(-50, 50), error=error)
        assert loglik(model, 0.8, *extra) == pytest.approx(gaussian(tree, y, 0.8, noise=noise)[0], abs=5e-3)


@slow
def test_equal_tips_at_distance_zero_count_once():
    twice, once = parse_trees("(((a:0,b:0):0,c:1):1,d:2);((a:0,c:1):1,d:2);")
    y = pd.Series({"a": 1.0, "b": 1.0, "c": 0.2, "d": 2.0})
    assert loglik(jp.BoundedBM(twice, y, limits=(-30, 30), error=None), 1.0) == pytest.approx(
        gaussian(once, y, 1.0)[0], abs=1e-3
    )


@slow
def test_impossible_states_have_no_likelihood():
    x = dict(zip("abcdef", [0, 1, 1, 1, 1, 1], strict=True))
    assert loglik(jp.MultiBM(SMALL, x, SMALL_Y, rates=[[0, 1], [0, 0]], root={1: 1}, error=None), 1, 2, 0.5) == -np.inf


def assert_gradient(model, theta):
    """Against one-sided differences, since a rate cannot go below zero."""
    theta = np.array(theta, float)
    here, *gradient = np.asarray(kernels.value_and_gradient(model.kernel, theta))
    for slope, step in zip(gradient, np.diag(1e-6 * np.maximum(np.abs(theta), 0.1)), strict=True):
        near, far = (float(kernels.value_and_gradient(model.kernel, theta + k * step)[0]) for k in (1, 2))
        assert slope == pytest.approx((4 * near - 3 * here - far) / (2 * step.sum()), rel=2e-3, abs=2e-3)


SLOPES = {
    "MultiBM": (lambda: awkward(jp.MultiBM, error="estimate"), [[1, 3, 0.4, 0.7, 0.1], [1, 1, 0, 0.7, 0]]),
    "MultiOU": (lambda: awkward(jp.MultiOU, error="estimate"), [[1, 2, 4, 6, 0.4, 0.7, 0.1], [1, 0, 5, 5, 0.4, 0, 0]]),
    "BoundedBM": (lambda: jp.BoundedBM(SMALL, SMALL_Y, limits=(0, 2), error=None), [[0.1], [9]]),
    "Threshold": (lambda: jp.Threshold(load("awkward")[0], load("awkward")[1]["z"]), [[0.01], [1], [9]]),
    "FPK": (
        lambda: jp.FPK(SMALL, SMALL_Y, error=None),
        [[1, 1, 2, 1], [1, 200, 200, 200], [1, 200, -200, 0], [1, 0, 0, -200]],
    ),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "MultiBM" else slow) for n in SLOPES])
@pytest.mark.slow
def test_gradients_match_finite_differences(name):
    build, points = SLOPES[name]
    for theta in points:
        assert_gradient(build(), theta)


@slow
@pytest.mark.parametrize("name", SLOPES)
def test_callers_transformations(name, x64):
    model, theta = SLOPES[name][0](), jnp.array(SLOPES[name][1][0], float)
    steps = 1e-5 * jnp.diag(theta)
    slopes = jax.jit(jax.vmap(jax.grad(model.kernel.loglik)))(jnp.concatenate([theta + steps, theta - steps]))
    differences = (slopes[: len(theta)] - slopes[len(theta) :]) / (2e-5 * theta[:, None])
    hessian = jax.jit(jax.hessian(model.kernel.loglik))(theta)
    assert np.asarray(hessian) == pytest.approx(np.asarray(differences), rel=1e-3, abs=1e-3)


@slow
@pytest.mark.parametrize("grid", [{}, {"levs": 48}, {"levs": 50, "scheme": "binned"}], ids=str)
def test_gradient_is_finite_at_every_corner_of_the_potential(grid):
    model = SLOPES["FPK"][0]().replace(**grid)
    for corner in itertools.product(*(parameter.bounds for parameter in model.parameters)):
        value, *gradient = np.asarray(kernels.value_and_gradient(model.kernel, np.array(corner, float)))
        assert value < np.inf
        assert np.isfinite(gradient).all()


@pytest.mark.parametrize("motion", ["bm", pytest.param("ou", marks=slow)])
def test_equal_states_leave_independent_traits(motion):
    """`correlation_test` compares these models by their likelihoods, so they must be on one scale."""
    shared = {"sig2": 1.3, "q_f": 0.4, "q_b": 0.7, "error": 0.2}
    pull, kind, own = {
        "bm": ({}, "MultiBM", [1.3, 1.3]),
        "ou": ({"alpha": 0.8, "theta": 4.0}, "MultiOU", [1.3, 0.8, 4, 4]),
    }[motion]
    expected = float(awkward(rate="constant", motion=motion, error="estimate").loglik(shared | pull))
    found = kernels.value_and_gradient(SLOPES[kind][0]().kernel, np.array([*own, 0.4, 0.7, 0.2]))[0]
    assert float(found) == pytest.approx(expected, abs=5e-3)


@slow
@pytest.mark.parametrize(("motion", "kind"), [("bm", jp.MultiBM), ("ou", jp.MultiOU)])
def test_equal_states_leave_independent_traits_in_the_lizards(motion, kind):
    tree, traits = jp.liolaemid()
    data = tree, traits["parity_mode"], traits["temperature"]
    model, independent = kind(*data), jp.ContinuousMk(*data, rate="constant", motion=motion)
    assert model.names[-1] == independent.names[-1] == "error"
    for alpha, optimum in ((0.02, 14.0), (0.3, 10.0)):
        own, same = ([1.4, alpha, optimum, optimum], [1.4, alpha, optimum]) if motion == "ou" else ([1.4, 1.4], [1.4])
        found = float(kernels.value_and_gradient(model.kernel, np.array([*own, 0.03, 0.01, 2.0]))[0])
        assert found == pytest.approx(loglik(independent, *same, 0.03, 0.01, 2.0), abs=0.02)


def test_refinement():
    model = awkward(jp.MultiBM)
    assert model.survey().levs < model.levs < model.finer().levs
    assert model.survey().names == model.names
    assert model.replace(refinement=3).finer() is None
    assert model.replace(levs=32).finer().levs == 64


@slow
@pytest.mark.parametrize("sig2", [0.5, 20.0])
def test_reconstruction_keeps_the_roots_uncertainty(sig2):
    tree, traits = load("awkward")
    model = awkward(jp.MultiBM, error=None)
    root = jp.ancestral_states(model, dict(zip(model.names, [sig2, sig2, 0.4, 0.7], strict=True))).iloc[-1]
    mean, variance, estimate = brownian(tree, traits["y"])
    expected = norm.ppf([0.5, 0.025, 0.975], mean, np.sqrt(variance * sig2 / estimate))
    assert list(root[["mean", "lower", "upper"]]) == pytest.approx(expected, abs=0.02 * np.ptp(expected))
    alone = jp.ancestral_states(jp.Mk(tree, traits["x"], rates="ARD"), {"q_0_1": 0.4, "q_1_0": 0.7})
    assert root["P(0)"] == pytest.approx(alone["P(0)"].iloc[-1], abs=1e-3)


@slow
def test_fit_with_padded_sister_tips():
    tree, traits = bug_report("padded-sister-tips", "tree61.nwk", "traits61.csv")
    fit = jp.fit(
        jp.MultiBM(tree, traits["x"], traits["y"], rates="ER", error=None), fixed={"q": 0.5}, tied={"sig2_1": "sig2_0"}
    )
    assert fit.params["sig2_0"] == pytest.approx(3.836696, rel=1e-3)
    assert fit.loglik == pytest.approx(-152.159432, abs=5e-3)


@slow
@pytest.mark.parametrize("seed", range(2))
def test_fit_with_two_fast_tips(seed):
    tree, traits = bug_report("two-fast-tips")
    fit = jp.fit(jp.MultiBM(tree, traits["habitat"], traits["size"], error=None), seed=seed)
    assert fit.params["sig2_island"] == pytest.approx(12.10, rel=0.02)
    assert fit.loglik == pytest.approx(-21.69, abs=0.01)


@slow
def test_no_false_peak_at_extreme_parameters():
    tree, traits = bug_report("two-fast-tips")
    model = jp.MultiBM(tree, traits["habitat"], traits["size"], error=None)
    for theta in itertools.product([12, 350], [3.5e-4, 0.01], *[[3e-12, 0.007, 2900]] * 2):
        assert loglik(model, *theta) < -21.66  # the highest peak, by quadrature, is -21.69


def by_fourier(tree, traits, sig2, alpha, optima, switch, root_range, points=512, steps=200):
    """`MultiOU` with a flat root. Each edge's characteristic function is built from short steps between the states."""
    y, width = traits["y"].mean() + np.linspace(-20, 20, points, endpoint=False), 40 / points
    k, below = 2 * np.pi * np.fft.rfftfreq(points, width), np.ones((tree.n_nodes, 2, points))
    for node, (above, time) in enumerate(zip(tree.parent[:-1], tree.length, strict=False)):
        if node < tree.n_tips:
            state, value = traits.loc[tree.tips[node], ["x", "y"]]
            waves = np.outer(np.arange(2) == int(state), np.exp(-1j * k * float(value)))
        else:
            waves = np.fft.rfft(below[node]) * np.exp(-1j * k * y[0]) * width
        half, memory = expm(switch * time / steps / 2), np.exp(-alpha * np.linspace(0, time, steps + 1))
        for share in -np.diff(memory):
            waves = half @ (np.exp(1j * share * np.outer(optima, k)) * (half @ waves))
        waves *= np.exp(-sig2 * (1 - memory[-1] ** 2) / (4 * alpha) * k**2) * np.where(k > 0, 2, 1)
        below[above] *= (waves @ np.exp(1j * np.outer(k, memory[-1] * y))).real / 40
    return np.log(np.interp(np.linspace(*root_range, 2001), y, below[-1].mean(0)).mean())


@pytest.mark.parametrize(("sig2", "alpha", "optima"), [(0.02, 0.3, [-3, 7.3]), (0.03, 0.15, [-4.1, 7.4])])
def test_changes_of_optimum_that_move_the_trait_more_than_its_noise(sig2, alpha, optima):
    tree, traits = bug_report("slow-multi-ou")
    model = jp.MultiOU(tree, traits["x"], traits["y"], root="flat", error=None)
    expected = by_fourier(tree, traits, sig2, alpha, optima, np.array([[-0.3, 0.3], [0.2, -0.2]]), model.root_range)
    assert loglik(model, sig2, alpha, *optima, 0.3, 0.2) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_smoothing_a_rule_keeps_its_mean_and_variance(seed, x64):
    rng = np.random.default_rng(seed)
    weight, mean, variance = rng.dirichlet(np.ones(6)), np.sort(rng.normal(size=6)), np.full(6, 1e-4)
    change, added = smoothed(np.log(weight), mean, variance)
    assert added.min() > 0
    assert weight @ change == pytest.approx(0, abs=1e-12)
    assert weight @ ((mean + change) ** 2 + added) == pytest.approx(weight @ mean**2)
    assert not np.any(smoothed(np.log(weight), mean, variance + np.ptp(mean) ** 2))


def test_a_short_fit_takes_the_same_slopes_by_differences():
    short = pose(awkward(jp.MultiBM, error="estimate"), tied={"q_1_0": "q_0_1"}).for_one_fit()
    long = replace(short, fits=10**6)
    assert (short.program, long.program) == (kernels.value, kernels.value_and_gradient)
    inside = short.space.draw(np.random.default_rng(0))
    for z in (inside, np.append(inside[:-1], short.space.upper[-1])):
        assert short.loss(z)[1] == pytest.approx(long.loss(z)[1], abs=1e-4)


@slow
def test_fit_of_two_optima_survives_refinement():
    tree, traits = bug_report("slow-multi-ou")
    fit = jp.fit(jp.MultiOU(tree, traits["x"], traits["y"], error=None), starts=2)
    assert float(fit.model.replace(refinement=3).loglik(fit.params)) == pytest.approx(fit.loglik, abs=0.05)
    assert jp.fit(fit.model.finer(), starts=2).params["sig2"] == pytest.approx(fit.params["sig2"], rel=0.02)


@slow
def test_root_interval_from_the_command_line(tmp_path):
    folder = DATA / "inputs" / "root-interval"
    options = ["--discrete", "x", "--continuous", "y", "--model", "multi-ou", "--ancestral"]
    assert command("fit", folder / "tree.nwk", folder / "traits.csv", *options, tmp_path / "anc.csv").exit_code == 0
    root = pd.read_csv(tmp_path / "anc.csv").iloc[-1]
    assert root["lower"] < 0 < root["upper"]  # the data were simulated from 0
    assert root.filter(like="P(").max() < 0.99


@slow
@pytest.mark.parametrize("kind", ["MultiOU", "FPK"])
def test_fits_recover_what_was_simulated(kind):
    tree = jp.simulate_tree(250, height=1, seed=1)
    if kind == "FPK":
        options, truth = {"limits": (-1.5, 1.5)}, {"sig2": 3.0, "a": 3.0, "b": -5.0, "c": 0.0}
    else:
        options, truth = {"rates": "ER"}, {"sig2": 1.0, "alpha": 6.0, "theta_0": 0.0, "theta_1": 2.0, "q": 1.0}
    traits = jp.simulate(getattr(jp, kind)(tree, **options), truth, root_value=0, seed=1).traits
    model = getattr(jp, kind)(tree, *(traits[name] for name in traits), error=None, **options)
    fit = jp.fit(model)
    assert fit.converged
    assert 0 < 2 * (fit.loglik - float(model.loglik(truth))) < chi2.ppf(0.995, len(truth) + 1)
    assert ((pd.Series(fit.params) - pd.Series(truth)).abs() < 3 * fit.standard_errors()).all()
