"""Priors, the default estimate, and the posterior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import awkward, load, mk_fit, sigmoid_fit, simulated
from scipy import stats
from scipy.optimize import approx_fprime

import jaxphylo as jp
from jaxphylo.inference import importance
from jaxphylo.inference.fitting import pose
from jaxphylo.inference.sampling import _log_density


def test_the_default_prior_is_the_documented_one():
    problem = pose(model := awkward(error=None))
    scales, rng = model.declared.scales, np.random.default_rng(0)

    def documented(theta):
        total = 0.0
        for low, high, steepness, middle in theta[1:].reshape(2, 4):
            level, ratio = np.log(np.sqrt(low * high) / scales.rate), np.log(high / low)
            score = level / (model.declared.priors["q0_f"].sd * np.sqrt(1.35 / 2))
            total += -(score**2) / 2 if score > 0 else -np.log1p(score**2 / 2)
            total -= (ratio / (1.9 * np.sqrt(1.3))) ** 2 / 2 + np.log(steepness * scales.sd / 3) ** 2 / 2
            total -= ((middle - scales.median) / scales.sd) ** 2 / 2
        return total

    for theta in (problem.space.theta(problem.space.draw(rng)) for _ in range(5)):
        assert problem.penalty.log_density(theta) == pytest.approx(documented(theta), abs=1e-8)
        numeric = approx_fprime(theta, documented, 1e-8 * np.abs(theta))
        assert problem.penalty.gradient(theta) == pytest.approx(numeric, rel=1e-3, abs=1e-5)


def test_a_rate_fixed_at_zero_leaves_its_partner_a_prior_of_its_own():
    fit = jp.fit(awkward(error=None), fixed={"q0_b": 0.0}, check_grid=False)
    assert fit.converged and "q0_b" not in fit.priors and 0 < fit.params["q1_b"] < 100
    assert np.isfinite(fit.height)


def test_a_users_prior_replaces_the_default_one():
    fit = jp.fit(awkward(error=None), prior={"M_f": jp.Normal(7.0, 0.001), "B_f": None}, check_grid=False)
    assert fit.params["M_f"] == pytest.approx(7.0, abs=1e-3) and fit.prior_share["M_f"] > 0.99
    assert "B_f" not in fit.priors and "q0_f" in fit.priors


def test_classic_models_stay_maximum_likelihood():
    assert not mk_fit().penalised and sigmoid_fit().penalised
    assert "penalised" in repr(sigmoid_fit()) and "penalised" not in repr(mk_fit())


@pytest.mark.parametrize(("noise", "found"), [(0.0, False), (1.0, True)])
def test_tip_error_is_estimated_only_where_y_shows_it(noise, found):
    tree, traits = load("blog-sigmoid")
    y = traits["y"] + noise * np.random.default_rng(0).standard_normal(tree.n_tips)
    assert ("error" in jp.ContinuousMk(tree, traits["x"], y).names) == found
    for options in ({"error": None}, {"error": 0}, {"scheme": "binned"}):
        assert "error" not in jp.ContinuousMk(tree, traits["x"], y, **options).names


def test_importance_sampling_recovers_a_bent_ridge():
    def log_density(points):
        return stats.norm.logpdf(points[:, 0]) + stats.norm.logpdf(points[:, 1], points[:, 0] ** 2, 0.3)

    rng = np.random.default_rng(0)
    found = importance.sample(log_density, importance.Mixture(np.ones(1), np.zeros((1, 2)), np.eye(2)[None] / 2), rng)
    draws = found.resampled(4000, rng)
    assert found.reliable and draws.mean(0) == pytest.approx([0, 1], abs=0.12)
    assert np.quantile(draws[:, 0], [0.025, 0.975]) == pytest.approx([-1.96, 1.96], abs=0.15)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_is_the_shape_of_the_tail(shape):
    weights = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert importance.pareto_k(weights) == pytest.approx(shape, abs=0.1)


def test_the_posterior_of_one_rate_matches_quadrature():
    fit = jp.fit(mk_fit().model, prior={"q": jp.LogNormal(0.5, 1.0)})
    rates = np.geomspace(0.005, 100, 400)
    density = np.exp([float(fit.model.loglik({"q": rate})) for rate in rates]) * stats.norm.pdf(np.log(rates / 0.5))
    expected = np.interp([0.5, 0.025, 0.975], (density.cumsum() - density / 2) / density.sum(), rates)
    draws = jp.posterior(fit, seed=1)
    assert list(draws.intervals().loc["q"]) == pytest.approx(expected, rel=0.06)
    assert draws.draws.equals(jp.posterior(fit, seed=1).draws) and list(draws.draws) == ["q"]


@pytest.mark.slow
def test_a_misleading_survey_is_noticed(monkeypatch):
    fit = jp.fit(awkward(error=None), check_grid=False)
    sampled = []
    monkeypatch.setitem(
        vars(fit.problem), "survey", fit.problem.on(awkward(error=None, root="fitzjohn", refinement=-1))
    )
    monkeypatch.setattr("jaxphylo.inference.sampling._SURVEY_ERROR", 0.01)
    monkeypatch.setattr(
        "jaxphylo.inference.sampling._log_density",
        lambda problem, points: sampled.append(problem) or _log_density(problem, points),
    )
    assert jp.posterior(fit).reliable and sampled[0] is fit.problem.survey and sampled[-1] is fit.problem


@pytest.mark.slow
def test_the_lizards_have_tip_error_and_plausible_rates():
    tree, traits = jp.liolaemid()
    fits = [jp.fit(jp.ContinuousMk(tree, traits["parity_mode"], traits["temperature"]), seed=seed) for seed in range(3)]
    assert np.ptp([fit.loglik for fit in fits]) < 0.05
    assert 1.5 < fits[0].params["error"] < 2.5 and fits[0].rates().max().max() < 10
    draws = jp.posterior(fits[0])
    assert draws.probability_of_rise()["O → V"] < 0.01
    assert draws.to_arviz().posterior["M_f"].to_numpy().ravel() == pytest.approx(draws.draws["M_f"].to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_posterior_agrees_with_a_long_run_of_nuts(seed, x64):
    from numpyro.infer import MCMC, NUTS

    tree, traits = simulated(seed, 60)
    fit = jp.fit(jp.ContinuousMk(tree, traits["x"], traits["y"], error=None, refinement=-1), check_grid=False)
    space, penalty, kernel = fit.problem.space, fit.problem.penalty, fit.model.kernel

    def potential(z):  # every coordinate is linear in its prior's own
        theta = space.chart.theta(z, jnp)
        inside = ((z > space.lower) & (z < space.upper)).all()
        return jnp.where(inside, -kernel.loglik(theta) - penalty.log_density(theta, jnp), jnp.inf)

    chain = MCMC(NUTS(potential_fn=potential, dense_mass=True), num_warmup=400, num_samples=3000, progress_bar=False)
    chain.run(jax.random.key(seed), init_params=jnp.asarray(space.z(fit.theta)))
    points = np.array(list(fit.model.landmarks().values()))
    ours, theirs = (
        np.log(fit.model.curves(thetas, points) + 1 / tree.total_length)
        for thetas in (jp.posterior(fit).draws.to_numpy(), space.theta(np.asarray(chain.get_samples())))
    )
    gaps = np.abs(np.diff([np.quantile(side, [0.025, 0.5, 0.975], axis=0) for side in (ours, theirs)], axis=0))[0]
    print("largest gaps in standard deviations:", (gaps / theirs.std(0)).max((1, 2)))
    assert (gaps / theirs.std(0) < np.array([0.5, 0.25, 0.5])[:, None, None]).all()
