"""One likelihood and its gradient, under a caller's `jit` with new parameters in each call. A section is one table."""

import time
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxphylo as jp
from benchmarks import baselines
from benchmarks.experiments import QUADRATIC, SIGMOID, case, sigmoid_data
from benchmarks.timing import Table, first_and_median, megabytes, require_agreement, shown, times
from jaxphylo.engine.pruning import log_likelihood

_TOLERANCE = {"castor": 1e-4}  # it truncates its own series
_ROUNDING = 1e-6  # allowed to the other peers
_PEER_COLUMNS = "Peer", "Its ms", "Its time ÷ ours", "Disagreement"


class Cost(NamedTuple):
    loglik: float
    seconds: float
    compiling: float
    megabytes: float


def cost(model, params, gradient=False):
    def loglik(theta):
        return model.loglik(dict(zip(model.names, theta, strict=True)))

    theta = model.vector(params)
    jax.clear_caches()
    started = time.perf_counter()
    program = jax.jit(jax.value_and_grad(loglik) if gradient else loglik).lower(theta).compile()
    compiling = time.perf_counter() - started
    result, seconds = first_and_median(lambda scale: program(theta * scale))
    if not all(np.isfinite(part).all() for part in jax.tree.leaves(result)):
        raise ValueError("the result is not finite")
    return Cost(float(jax.tree.leaves(result)[0]), seconds, compiling, megabytes(program))


def _both(cells, model, params):
    """The costs of the value, and of the value with its gradient."""
    value, gradient = cost(model, params), cost(model, params, True)
    cells |= {
        "ms": 1e3 * value.seconds,
        "With gradient": 1e3 * gradient.seconds,
        "Gradient ÷ value": gradient.seconds / value.seconds,
        "Compiling, s": f"{shown(value.compiling)} + {shown(gradient.compiling)}",
        "Gradient's MB": gradient.megabytes,
    }
    return value, gradient


def _sigmoid(**options):
    tree, traits = case("blog-sigmoid")
    return jp.ContinuousMk(tree, traits["x"], traits["y"], **options)


@cache
def _binned(levs):
    return _sigmoid(levs=levs, scheme="binned")


def _peer(name, model, theta, root=None):
    """Its log-likelihood and seconds. It gets our generator and tips, built outside its timing."""
    chain, tree = model.kernel.chain(np.array(theta)), model.tree
    generator, tips = np.asarray(chain.generator.dense()), np.asarray(chain.tips)[: tree.n_tips]
    loglik, seconds = baselines.run(name, tree, generator, tips.reshape(tree.n_tips, -1), root or model.rule.kind)
    return loglik - (tree.n_tips * np.log(model.grid.step) if model.continuous else 0.0), seconds


def _phytools_sigmoid():
    return _peer("phytools", _binned(100), _binned(100).vector(SIGMOID))


def yardstick():
    """The seconds of one phytools likelihood of the sigmoid at `levs` 100, or None without R."""
    return _phytools_sigmoid()[1] if baselines.r_is_ready() else None


def _compare(cells, name, theirs, loglik, *seconds):
    ratios = [times(theirs[1] / ours) for ours in seconds]
    cells |= {"Peer": name, "Its ms": 1e3 * theirs[1], "Its time ÷ ours": ratios[0]}
    if len(ratios) > 1:
        cells["÷ ours with gradient"] = ratios[1]
    cells["Disagreement"] = require_agreement(abs(theirs[0] - loglik), _TOLERANCE.get(name, _ROUNDING), name)


def following():
    columns = "ms", "With gradient", "Compiling, s", "phytools ÷ ours", "÷ ours with gradient", "Agreement"
    table = Table("The default sigmoid likelihood, 200 tips", "Model", *columns)
    with table.row("following grid") as cells:
        value, gradient = _both(cells, _sigmoid(error=None), SIGMOID)
        if baselines.r_is_ready():
            binned, peer = _phytools_sigmoid()
            cells |= {"phytools ÷ ours": times(peer / value.seconds)}
            cells |= {"÷ ours with gradient": times(peer / gradient.seconds)}
            gap = shown(abs(value.loglik - binned))
            cells["Agreement"] = f"none expected: phytools' 100 bins are {gap} from this continuum value"
    return table


def _ladder_data(tips):
    parent = np.r_[tips, tips + np.arange(tips - 1), tips + 1 + np.arange(tips - 2), -1]
    steps = np.r_[1, 1 + np.arange(tips - 1), np.ones(tips - 2), 0]
    tree = jp.Tree(parent, steps * 100 / (tips - 1), tuple(f"t{tip}" for tip in range(tips)))
    return tree, jp.simulate(jp.ContinuousMk(tree), SIGMOID, seed=2).traits


def scaling():
    columns = "Tips", "ms", "With gradient", "Compiling, s", "Gradient's MB"
    table = Table("The default sigmoid likelihood, by size and shape", "Tree", *columns)
    for shape, tips in [*(("pure birth", tips) for tips in (200, 2000, 20_000)), ("ladder", 2000)]:
        with table.row(shape) as cells:
            tree, traits = _ladder_data(tips) if shape == "ladder" else sigmoid_data(2, tips)
            cells["Tips"] = tips
            _both(cells, jp.ContinuousMk(tree, traits["x"], traits["y"], error=None), SIGMOID)
    return table


def grid():
    ours = "ms", "With gradient", "Gradient ÷ value", "Compiling, s", "Gradient's MB"
    theirs = *_PEER_COLUMNS[:3], "÷ ours with gradient", "Disagreement"
    table, costs = Table("The binned sigmoid likelihood, 200 tips", "`levs`", *ours, *theirs), {}
    for levs, name in ((100, "phytools"), (100, "NumPy"), (100, "plain JAX"), (1000, "NumPy"), (4000, None)):
        with table.row(f"{levs:,}") as cells:
            model = _binned(levs)
            if levs not in costs:
                costs[levs] = _both(cells, model, SIGMOID)
            value, gradient = costs[levs]
            if name is None:
                cells["Peer"] = "none: too large"
            elif baselines.is_ready(name):
                peer = _peer(name, model, model.vector(SIGMOID))
                _compare(cells, name, peer, value.loglik, value.seconds, gradient.seconds)
    with table.row("4,000 ÷ 1,000") as cells:
        growth = (times(large.seconds / small.seconds) for large, small in zip(costs[4000], costs[1000], strict=True))
        cells |= zip(ours, growth, strict=False)
    return table


def quadratic():
    table = Table("The quadratic likelihood, 1,000 tips", "Model", "ms", "With gradient", *_PEER_COLUMNS)
    tree, traits = case("blog-quadratic")
    model, value = jp.OrderedMk(tree, traits["count"]), None
    for name in filter(baselines.is_ready, ("castor", "phytools", "NumPy", "plain JAX")):
        with table.row("quadratic") as cells:
            value = value or _both(cells, model, QUADRATIC)[0]
            _compare(cells, name, _peer(name, model, model.vector(QUADRATIC)), value.loglik, value.seconds)
    return table


def _flat_root(roots):
    return jnp.log(roots[0].vector.mean()) + roots[0].log_scale


def family():
    table = Table("The other models, 200 tips", "Model", "ms", "With gradient", *_PEER_COLUMNS)
    tree, traits = case("blog-sigmoid")
    x, y = traits["x"], traits["y"]
    builders = {
        "Pagel": lambda: jp.Pagel(tree, x, y > y.median()),
        "hidden rates": lambda: jp.Mk(tree, x, rates="ARD", classes=2),
        "bounded BM, binned, `levs` 200": lambda: jp.BoundedBM(tree, y, levs=200, scheme="binned"),
        "multi BM, binned, `levs` 100": lambda: jp.MultiBM(tree, x, y, levs=100, scheme="binned"),
    }
    for title, build in builders.items():
        with table.row(title) as cells:
            model = build()
            sizes = [0.1 if name.startswith("sig2") else 0.03 for name in model.names]
            theta = sizes * (1 + np.arange(len(sizes)) / 10)
            value, _ = _both(cells, model, dict(zip(model.names, theta, strict=True)))
            if baselines.r_is_ready():
                _compare(cells, "phytools", _peer("phytools", model, theta), value.loglik, value.seconds)
    # Our value is extrapolated from two grids, which phytools does not do. So both prune the finer one.
    with table.row("threshold, `levs` 200: its finer grid alone, with a flat root") as cells:
        model, theta = jp.Threshold(tree, x, levs=200), np.zeros(0)
        prune = jax.jit(lambda kernel: log_likelihood(kernel.plan, (kernel.chain(theta),), Partial(_flat_root)))
        loglik = float(prune(model.kernel))
        seconds = first_and_median(lambda _: prune(model.kernel))[1]
        cells |= {"ms": 1e3 * seconds, "With gradient": "no parameters"}
        if baselines.r_is_ready():
            _compare(cells, "phytools", _peer("phytools", model, theta, "flat"), loglik, seconds)
    return table
