"""Bootstraps, tests and tree samples, on threads, processes and a real local Dask cluster."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import pytest
from cases import DATA, constant_fit, counts_fit, load, mk_fit, sigmoid_fit
from click.testing import CliRunner
from distributed import LocalCluster

import jaxphylo as jp
from jaxphylo.cli.main import main
from jaxphylo.inference.batch import Runner

TREE, TRAITS = load("awkward")


def test_results_do_not_depend_on_the_workers():
    expected = jp.bootstrap(mk_fit(), 4).table
    assert expected["q"].nunique() == 4
    for executor in (ThreadPoolExecutor(1), ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))):
        with executor:
            assert jp.bootstrap(mk_fit(), 4, executor=executor).table.equals(expected)
    with pytest.raises(jp.InputError, match="spawn"):
        jp.bootstrap(mk_fit(), 4, executor=ProcessPoolExecutor(1, multiprocessing.get_context("fork")))


def test_command_line_on_a_dask_cluster():
    files = [str(DATA / "reference/awkward" / name) for name in ("tree.nwk", "traits.csv")]
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        result = CliRunner().invoke(
            main,
            [
                "fit",
                *files,
                "--discrete=x",
                "--bootstrap=4",
                "--json",
                "--scheduler",
                cluster.scheduler_address,
            ],
        )
    assert [row["q"] for row in json.loads(result.stdout)["bootstrap"]["fits"].values()] == list(
        jp.bootstrap(mk_fit(), 4).table["q"]
    )


def test_resuming_neither_loses_nor_repeats(tmp_path):
    path, ran = tmp_path / "journal", []

    def task(job):
        ran.append(job)
        return {"square": job**2}

    whole = Runner(checkpoint=path).run(task, range(6), lambda: "inputs")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:4]) + lines[4][:9])  # killed while writing the fourth result
    ran.clear()
    assert Runner(checkpoint=path).run(task, range(6), lambda: "inputs") == whole
    assert sorted(ran) == sorted(json.loads(line)["job"] for line in lines[4:])
    assert len(path.read_text().splitlines()) == 7
    with pytest.raises(jp.InputError, match="other inputs"):
        Runner(checkpoint=path).run(task, range(6), lambda: "changed")


def test_an_interruption_is_not_recorded_as_a_failure(tmp_path):
    def task(job):
        if job == 2:
            raise KeyboardInterrupt
        return {"job": job}

    with ThreadPoolExecutor(1) as one, pytest.raises(KeyboardInterrupt):
        Runner(one, tmp_path / "journal").run(task, range(3), lambda: "inputs")
    assert Runner(checkpoint=tmp_path / "journal").run(lambda job: {"job": job}, range(3), lambda: "inputs")[2] == {
        "job": 2
    }


def test_a_sample_of_trees_reports_its_failures():
    many = jp.fit_trees(mk_fit().model, [TREE, TREE.scaled(2), jp.simulate_tree(60)])
    assert list(many.params["q"]) == pytest.approx([mk_fit().params["q"], mk_fit().params["q"] / 2], rel=1e-3)
    assert list(many.failures.index) == [2] and "1 failed" in str(many)


def test_bootstrap_test_finds_varying_rates():
    null, alternative = counts_fit("constant"), counts_fit()
    test = jp.bootstrap_test(null, alternative, 4, starts=4)
    assert test.statistic == pytest.approx(2 * (alternative.loglik - null.loglik), abs=0.01)
    assert test.p_value == 0.2 and test.null_statistics.max() < 20


def test_correlation_test_finds_the_simulated_effect():
    tree, traits = load("blog-sigmoid")
    test = jp.correlation_test(tree, traits["x"], traits["y"], replicates=2, levs=20)
    assert test.loglinear.p_value < 1e-6 and test.sigmoid.p_value == 1 / 3
    assert test.table.index[0] == "sigmoid" and "are associated with y" in test.conclusion
    assert "grid is too coarse for" in test.conclusion


def test_replicates_compile_nothing_after_the_first(caplog):
    fits = constant_fit(), sigmoid_fit()
    jp.bootstrap_test(*fits, 1, starts=2)
    with caplog.at_level("DEBUG", "jax._src.dispatch"):
        assert len(jp.bootstrap_test(*fits, 3, starts=2, seed=1).null_statistics) == 3
        assert "XLA compilation" not in caplog.text
        jax.jit(lambda x: x + 1)(0.0)
        assert "XLA compilation" in caplog.text


def test_pagel_independent_model_is_two_mk_models():
    second = TRAITS["y"] > 5
    test = jp.pagel_test(TREE, TRAITS["x"], second)
    apart = sum(jp.fit(jp.Mk(TREE, trait, rates="ARD")).loglik for trait in (TRAITS["x"], second))
    assert test.fits["neither"].loglik == pytest.approx(apart, abs=1e-3)
    assert test.table["loglik"].max() < test.fits["both"].loglik + 1e-3
