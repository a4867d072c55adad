"""Agreement with phytools, and with the continuum limit."""

import pytest
from cases import build, load, named, records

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
    model = jp.ContinuousMk(tree, traits[record["discrete"]], traits[record["continuous"]], states=record["states"])
    (_, forward), (backward, _) = record["mk"]["Q"]
    sig2 = record["bm"]["sig2"]
    params = dict(zip(model.names, [sig2, forward, forward, 1, 0, backward, backward, 1, 0], strict=True))
    assert float(model.loglik(params)) == pytest.approx(record["loglik"], abs=1e-3)
    assert jp.fit(model.replace(rate="constant")).loglik > record["loglik"] - 1e-3


@pytest.mark.parametrize(("case", "record"), named("evaluations", lambda record: record.get("marginals")))
def test_marginals(case, record):
    model, params = build(case, record)
    table = jp.ancestral_states(model, params).filter(like="P(")
    for tips, expected in record["marginals"].items():
        assert list(table.loc[model.tree.mrca(*tips.split("|"))]) == pytest.approx(expected, abs=1e-8)


def best_fits():
    best = {}
    for case, record in sorted(records("fits"), key=lambda item: item[1]["loglik"]):
        best["-".join(map(str, [case, *map(record.get, ["model", "variant", "root", "levs"])]))] = (
            case,
            record,
        )
    return [pytest.param(*best[name], id=name) for name in sorted(best)]


@pytest.mark.parametrize(("case", "record"), best_fits())
def test_fit_reaches_the_recorded_one(case, record):
    fit = jp.fit(build(case, record)[0])
    assert fit.loglik > record["loglik"] - 0.01
    assert fit.converged
