"""Whole commands, each in a new process with no compiled programs to reuse. A section is one table."""

import os
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

import jaxphylo as jp
from benchmarks.experiments import CASES, OUT, files, sigmoid_data
from benchmarks.likelihoods import yardstick
from benchmarks.timing import Table
from jaxphylo.examples import LIOLAEMID

_XY = "--discrete=x", "--continuous=y"
_REPLICATES, _TREES = 10, 4  # of a bootstrap, and in a sample; both cost in proportion
_JUMPING = {"q_f": 0.5, "q_b": 0.7, "q_double": 0.1, "q_demi": 0.06}


def _cold(arguments, limit):
    """Seconds and peak megabytes."""
    command = [sys.executable, Path(__file__).with_name("stopwatch.py"), f"{limit:g}", sys.executable, "-m", "jaxphylo"]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAXPHYLO_CACHE": folder, "JAX_PLATFORMS": "cpu"}
        done = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError((done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1])
    return map(float, done.stdout.split())


def _table(title, limit, rows):
    """An argument may be a function, which writes input files and gives their paths."""
    OUT.mkdir(exist_ok=True)
    table = Table(title, "Command", "Seconds", "phytools likelihoods", "Peak MB")
    for name, parts in rows.items():
        with table.row(name) as cells:
            arguments = [word for part in parts for word in (part() if callable(part) else [part])]
            seconds, megabytes = _cold(arguments, limit)
            peer = yardstick()  # timed for each row, because a shared machine's speed drifts within a run
            cells |= {"Seconds": seconds, "phytools likelihoods": peer and seconds / peer, "Peak MB": megabytes}
    return table


def _in(folder):
    return folder / "tree.nwk", folder / "traits.csv"


def _written(name, tree, traits):
    (OUT / name).mkdir(exist_ok=True)
    paths = _in(OUT / name)
    jp.write_tree(tree, paths[0])
    jp.write_table(traits, paths[1])
    return paths


def _counts():
    tree = jp.simulate_tree(300, height=5, seed=1)
    model = jp.OrderedMk(tree, states=range(1, 101), rate="constant", jumps=["double", "demi"])
    return _written("counts", tree, jp.simulate(model, _JUMPING, seed=1, root_state=18).traits)


def fits(limit):
    sigmoid = *files("blog-sigmoid"), *_XY
    rows = {
        "sigmoid fit, 200 tips": ["fit", *sigmoid],
        "the same with `--plot`": ["fit", *sigmoid, "--plot", OUT / "rates.png"],
        "`test`, 200 tips": ["test", *sigmoid],
        "sigmoid fit, ladder of 1,500 tips": ["fit", *_in(CASES.parent / "inputs" / "deep-ladder"), *_XY],
        "quadratic fit, 1,000 tips": ["fit", *files("blog-quadratic"), "--discrete=count", "--model=polynomial"],
        "counts with both jumps, 300 tips": ["fit", _counts, "--discrete=x", "--model=constant", "--jumps=double,demi"],
    }
    return _table("Fits and the test", limit, rows)


def diffusions(limit):
    x, y = "--discrete=parity_mode", "--continuous=temperature"
    traits = {"multi-bm": [x, y], "multi-ou": [x, y], "bounded-bm": [y], "fpk": [y], "threshold": [x]}
    rows = {f"`{name}`": ["fit", *_in(LIOLAEMID), *columns, "--model", name] for name, columns in traits.items()}
    return _table("The diffusions, on 257 lizards", limit, rows)


def published(limit):
    """Third parties' data, in the folder that JAXPHYLO_SHARED names."""
    if not (shared := os.environ.get("JAXPHYLO_SHARED")):
        return _table("Published data: left out, because JAXPHYLO_SHARED is not set", limit, {})
    palms, squamates = (Path(shared, "real", name) for name in ("palms", "squamate-vertebrae"))
    rows = {
        "sigmoid fit, 2,539 palms": [
            *("fit", palms / "Onstein_etal.tre", palms / "trait_data_Onstein_et_al.csv", "--unmatched=prune"),
            *("--discrete=armature", "--continuous=AverageFruitLength_cm", "--log"),
        ],
        "quadratic fit, 1,375 squamates with 280 states": [
            *("fit", squamates / "Species_level_supertree.tre", squamates / "Vert_numbers.csv"),
            *("--discrete=Presacral", "--model=polynomial"),
        ],
    }
    return _table("Published data", limit, rows)


@cache
def _simulated(tips):
    return _written(f"sigmoid-{tips}", *sigmoid_data(2, tips))


def _sample(tips):
    """Trees of one topology, whose edges differ in length by about a tenth."""
    path, traits = _simulated(tips)
    tree, rng, lines = jp.read_tree(path), np.random.default_rng(0), []
    sample = path.with_name("sample.nwk")
    for _ in range(_TREES):
        jp.write_tree(jp.Tree(tree.parent, tree.length * rng.lognormal(0, 0.1, tree.n_nodes), tree.tips), sample)
        lines.append(sample.read_text().strip())
    sample.write_text("\n".join(lines))
    return sample, traits


def extras(limit):
    rows = {}
    for tips in (30, 3000):
        fit, sample = ["fit", partial(_simulated, tips), *_XY], ["fit", partial(_sample, tips), *_XY]
        rows |= {
            f"{tips:,} tips, the fit alone": fit,
            f"{tips:,} tips, `--intervals`": [*fit, "--intervals"],
            f"{tips:,} tips, `--bootstrap {_REPLICATES}`": [*fit, f"--bootstrap={_REPLICATES}"],
            f"{tips:,} tips, `--maps` (100)": [*fit, "--maps", OUT / "maps.csv"],
            f"{tips:,} tips, `--all-trees` ({_TREES})": [*sample, "--all-trees"],
        }
    return _table("After a sigmoid fit", limit, rows)
