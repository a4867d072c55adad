"""Agreement with phytools, and with the continuum limit."""

import pytest
from cases import build, counts_fit, load, named, records

import jaxphylo as jp


@pytest.mark.parametrize(("case", "record"), named("evaluations"))
def test_likelihood(case, record):
    model, params = build(case, record)
    assert float(model.loglik(params)) == pytest.approx(record["loglik"], abs=1e-6)


@pytest.mark.parametrize(("case", "record"), named("continuum"))
def test_default_grid_reaches_the_continuum(case, record):
    model, params = build(case, record)
    assert float(model.loglik(params)) == pytest.approx(record["loglik"], abs=0.02)


@pytest.mark.parametrize(("case", "record"), named("independent"))
def test_constant_rates_are_brownian_motion_plus_mk(case, record):
    tree, traits = load(case)
    x, y = traits[record["discrete"]], traits[record["continuous"]]
    model = jp.ContinuousMk(tree, x, y, states=record["states"], error=None)
    (_, forward), (backward, _) = record["mk"]["Q"]
    sig2 = record["bm"]["sig2"]
    params = dict(zip(model.names, [sig2, forward, forward, 1, 0, backward, backward, 1, 0], strict=True))
    assert float(model.loglik(params)) == pytest.approx(record["loglik"], abs=1e-3)
    assert jp.fit(model.replace(rate="constant"), prior=None).loglik > record["loglik"] - 1e-3


@pytest.mark.parametrize(("case", "record"), named("evaluations", lambda record: record.get("marginals")))
def test_marginals(case, record):
    model, params = build(case, record)
    table = jp.ancestral_states(model, params).filter(like="P(")
    for tips, expected in record["marginals"].items():
        assert list(table.loc[model.tree.mrca(*tips.split("|"))]) == pytest.approx(expected, abs=1e-8)


def best_fits():
    """The highest record of each model. A sigmoid's "best known" peaks are spikes, which no fit has to reach."""
    best = {}
    for case, record in sorted(records("fits"), key=lambda item: item[1]["loglik"]):
        if (record["model"], record.get("label")) != ("sigmoid", "best known"):
            best["-".join(map(str, [case, *map(record.get, ["model", "variant", "root", "levs"])]))] = case, record
    return [pytest.param(*best[name], id=name) for name in sorted(best)]


@pytest.mark.slow
@pytest.mark.parametrize(("case", "record"), best_fits())
def test_maximum_likelihood_reaches_the_recorded_fit(case, record):
    fit = jp.fit(build(case, record)[0], prior=None)
    assert fit.loglik > record["loglik"] - 0.01
    assert fit.converged


def test_the_default_fit_of_the_quadratic_experiment_is_the_recorded_one():
    (record,) = (record for case, record in records("fits") if case == "blog-quadratic")
    fit = counts_fit()
    assert fit.converged and fit.loglik == pytest.approx(record["loglik"], abs=0.01)
    assert fit.params == pytest.approx(build("blog-quadratic", record)[1], rel=0.02)
