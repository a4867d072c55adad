"""Time jaxphylo and its peers on the same inputs, check that they agree, and print and plot the ratios."""

import os
import subprocess
import sys
import tempfile
import time

import click
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxphylo as jp
from benchmarks import baselines
from benchmarks.experiments import OUT, QUADRATIC, SIGMOID, case, files, quadratic_data, sigmoid_data

BOTH = ["--discrete=x", "--continuous=y"]
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURE = """import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def median_seconds(call, budget=1.5):
    """`call(scale)` gets a new scale for its parameters each time."""
    seconds = []
    while sum(seconds) < budget and len(seconds) < 300:
        scale, started = 1 + 1e-4 * len(seconds), time.perf_counter()
        jax.block_until_ready(call(scale))
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def compiled(function, model, params, batch=None):
    """Run time, compile time and the compiled program's memory, called as a user's own `jit` would."""
    theta = model.vector(params) if batch is None else model.vector(params) * np.linspace(0.9, 1.1, batch)[:, None]

    def named(theta):
        return function(dict(zip(model.names, theta, strict=True)))

    jax.clear_caches()
    started = time.perf_counter()
    program = jax.jit(named if batch is None else jax.vmap(named)).lower(jax.device_put(theta, model.device)).compile()
    compiling = time.perf_counter() - started
    jax.block_until_ready(program(theta))
    memory = program.memory_analysis().temp_size_in_bytes
    return {
        "ms": 1e3 * median_seconds(lambda scale: program(theta * scale)),
        "compile s": compiling,
        "MB": memory / 1e6,
    }


class Benchmark:
    def __init__(self, device):
        self.device, self.rows, self.ratios = device, {}, {}
        self.has_r = baselines.r_is_ready()
        if not self.has_r:
            click.echo("R with phytools and castor was not found (set RSCRIPT), so those peers are left out.")

    def add(self, work, who, row):
        self.rows[work, who] = row
        click.echo(f"{work} | {who} | " + ", ".join(f"{name} {value:.4g}" for name, value in row.items()))

    def ours(self, work, model, params, gradient=True):
        self.add(work, "jaxphylo", compiled(model.loglik, model, params))
        if gradient:
            self.add(work, "jaxphylo with gradient", compiled(jax.value_and_grad(model.loglik), model, params))

    def peers(self, work, model, params, *names):
        """Peers get the same generator and tips, built outside their timings."""
        kernel = getattr(model.kernel, "fine", model.kernel)
        chain, tree, root = kernel.chain(model.vector(params)), model.tree, model.rule.kind
        generator = np.asarray(chain.generator.dense())
        tips = np.asarray(chain.tips)[: tree.n_tips].reshape(tree.n_tips, -1)
        density = tree.n_tips * np.log(model.grid.step) if model.continuous else 0.0
        groups = baselines.levels(tree)
        for name in names:
            if function := {"NumPy": baselines.numpy_eigen, "plain JAX": baselines.jax_expm}.get(name):
                loglik = function(tree, groups, generator, tips, root)
                seconds = median_seconds(lambda scale, f=function: f(tree, groups, generator * scale, tips, root))
            elif self.has_r:
                loglik, seconds = baselines.in_r(name, tree, generator, tips, root)
            else:
                continue
            gap = abs(loglik - density - float(kernel.loglik(model.vector(params))))
            self.add(work, name, {"ms": 1e3 * seconds, "disagreement": gap})
            if not gap < (1e-4 if name == "castor" else 1e-6):
                raise click.ClickException(f"{name} disagrees with jaxphylo about {work} by {gap:.2g}.")
            self.ratios[f"{work}: {name}"] = 1e3 * seconds / self.rows[work, "jaxphylo"]["ms"]

    def sigmoid(self, **options):
        tree, traits = case("blog-sigmoid")
        return jp.ContinuousMk(tree, traits["x"], traits["y"], **{"scheme": "binned", "device": self.device} | options)

    def main_models(self):
        model = self.sigmoid(levs=100)
        self.ours("sigmoid, levs 100", model, SIGMOID)
        self.peers("sigmoid, levs 100", model, SIGMOID, "phytools", "NumPy", "plain JAX")
        self.ours("sigmoid, levs 100, corrected", self.sigmoid(levs=100, scheme="corrected"), SIGMOID)
        jp.ancestral_states(model, SIGMOID)
        self.add(
            "sigmoid, levs 100",
            "ancestral states",
            {"ms": 1e3 * median_seconds(lambda _: jp.ancestral_states(model, SIGMOID))},
        )
        tree, traits = case("blog-quadratic")
        model = jp.OrderedMk(tree, traits["count"], device=self.device)
        self.ours("quadratic, 1,000 tips", model, QUADRATIC)
        self.peers("quadratic, 1,000 tips", model, QUADRATIC, "phytools", "castor", "NumPy", "plain JAX")

    def grids(self):
        for levs in (1000, 4000, 10_000):
            self.ours(f"sigmoid, levs {levs:,}", self.sigmoid(levs=levs), SIGMOID)
        self.peers("sigmoid, levs 1,000", self.sigmoid(levs=1000), SIGMOID, "NumPy")

    def trees(self):
        for tips in (1000, 10_000, 100_000):
            tree, traits = quadratic_data(1, tips)
            self.ours(
                f"quadratic, {tips:,} new tips",
                jp.OrderedMk(tree, traits["x"], device=self.device),
                QUADRATIC,
            )
        for tips, build, params in ((1000, jp.OrderedMk, QUADRATIC), (200, jp.ContinuousMk, SIGMOID)):
            height = 7.0 if build is jp.OrderedMk else 100.0
            parent = np.r_[tips, tips + np.arange(tips - 1), tips + 1 + np.arange(tips - 2), -1]
            steps = np.r_[1, 1 + np.arange(tips - 1), np.ones(tips - 2), 0]
            tree = jp.Tree(parent, steps * height / (tips - 1), tuple(f"t{tip}" for tip in range(tips)))
            options = {"states": range(11)} if build is jp.OrderedMk else {"levs": 100, "scheme": "binned"}
            traits = jp.simulate(build(tree, **options), params).traits
            self.ours(
                f"{build.__name__}, ladder of {tips:,}",
                build(tree, *(traits[name] for name in traits), device=self.device, **options),
                params,
            )

    def family(self):
        tree, traits = case("blog-sigmoid")
        x, y, binned = traits["x"], traits["y"], {"scheme": "binned", "device": self.device}
        models = {
            "Pagel": jp.Pagel(tree, x, y > y.median(), device=self.device),
            "hidden rates": jp.Mk(tree, x, rates="ARD", classes=2, device=self.device),
            "bounded BM, levs 200": jp.BoundedBM(tree, y, levs=200, **binned),
            "multi BM, levs 100": jp.MultiBM(tree, x, y, levs=100, **binned),
            "threshold, levs 200": jp.Threshold(tree, x, levs=200, root="fitzjohn", device=self.device),
        }
        for work, model in models.items():
            params = {
                name: (0.1 if name.startswith("sig2") else 0.03) * (1 + place / 10)
                for place, name in enumerate(model.names)
            }
            self.ours(work, model, params, gradient=bool(params))
            if not model.levs or model.continuous:
                self.peers(work, model, params, "phytools")
            elif self.has_r:  # phytools' own grid is even, and gives a slightly different number
                self.peers_on_even_grid(work, tree, x)

    def peers_on_even_grid(self, work, tree, x):
        levs = 200
        generator = (np.eye(levs, k=1) + np.eye(levs, k=-1)) / (2 * (5.15 * np.sqrt(tree.height) / levs) ** 2)
        tips = 1.0 * (x[list(tree.tips)].to_numpy()[:, None] == (np.arange(levs) >= levs / 2))
        seconds = baselines.in_r("phytools", tree, generator - np.diag(generator.sum(1)), tips, "fitzjohn")[1]
        self.add(work, "phytools", {"ms": 1e3 * seconds})
        self.ratios[f"{work}: phytools"] = 1e3 * seconds / self.rows[work, "jaxphylo"]["ms"]

    def command(self, work, *arguments, states=("cold", "warm")):
        command = [sys.executable, "-m", "jaxphylo", *map(str, arguments), "--device", self.device]
        with tempfile.TemporaryDirectory() as cache:
            for state in states:
                environment = os.environ | {"JAXPHYLO_CACHE": cache}
                report = subprocess.check_output([sys.executable, "-c", MEASURE, *command], env=environment)
                seconds, kilobytes = map(float, report.split())
                self.add(work, f"jaxphylo, {state}", {"ms": 1e3 * seconds, "MB": kilobytes / 1e3})

    def simulated_fit(self, tips, **options):
        tree, traits = sigmoid_data(2, tips)
        jp.write_tree(tree, OUT / "tree.nwk")
        jp.write_table(traits, OUT / "traits.csv")
        self.command(f"whole sigmoid fit, {tips:,} tips", "fit", OUT / "tree.nwk", OUT / "traits.csv", *BOTH, **options)

    def fits(self):
        self.command("whole sigmoid fit", "fit", *files("blog-sigmoid"), *BOTH)
        self.command("whole quadratic fit", "fit", *files("blog-quadratic"), "--discrete=count", "--model=polynomial")
        self.simulated_fit(30)

    def whole_test(self):
        self.command("test with 99 replicates", "test", *files("blog-sigmoid"), *BOTH, states=["cold"])

    def large_fit(self):
        self.simulated_fit(5000, states=["cold"])

    def r_fit(self):
        if self.has_r:
            tree, traits = case("blog-quadratic")
            tips = np.eye(11)[traits["count"][list(tree.tips)]]
            loglik, seconds = baselines.in_r("phytools-fit", tree, np.eye(11), tips, "flat")
            self.add("whole quadratic fit", "phytools", {"ms": 1e3 * seconds, "loglik": loglik})

    def batches(self):
        for device in dict.fromkeys([self.device, "cpu"]):
            model = self.sigmoid(levs=200, device=device)
            self.add(
                "64 parameter sets, levs 200",
                f"jaxphylo on {device}",
                compiled(model.loglik, model, SIGMOID, 64),
            )

    def machine(self):
        matrix, vector = jax.device_put((np.ones((2000, 2000)), np.ones(2**25)), jax.devices(self.device)[0])
        product, double = jax.jit(lambda m: m @ m), jax.jit(lambda v: 2 * v, donate_argnums=0)
        product(matrix)
        held = [double(vector)]
        self.add("machine", "matrix product", {"GFLOP/s": 16 / median_seconds(lambda _: product(matrix))})
        self.add(
            "machine",
            "memory",
            {"GB/s": 2**29 / 1e9 / median_seconds(lambda _: held.append(double(held.pop())) or held[0])},
        )


SECTIONS = ["main_models", "grids", "trees", "family", "fits", "whole_test", "large_fit", "r_fit", "batches", "machine"]


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--device", type=click.Choice(["cpu", "gpu"]), default="cpu")
def main(sections, device):
    jax.config.update("jax_enable_x64", True)
    OUT.mkdir(exist_ok=True)
    benchmark = Benchmark(device)
    for section in sections or SECTIONS:
        getattr(benchmark, section)()
    pd.DataFrame(benchmark.rows).T.to_csv(OUT / "speed.csv")
    if benchmark.ratios:
        ratios = pd.Series(benchmark.ratios)
        click.echo(f"\nPeer's time over jaxphylo's:\n{ratios.round(1).to_string()}")
        ax = plt.subplots(figsize=(8, 1 + 0.3 * len(ratios)), layout="constrained")[1]
        ax.bar_label(
            ax.barh(ratios.index, ratios - 1, left=1, log=True),
            [f"{ratio:,.1f}×" for ratio in ratios],
            padding=3,
        )
        ax.set(xlabel="Peer's time over jaxphylo's, per likelihood", xlim=(min(1, ratios.min() / 3), 4 * ratios.max()))
        ax.invert_yaxis()
        ax.figure.savefig(OUT / "speed.png", dpi=130)


if __name__ == "__main__":
    main()
