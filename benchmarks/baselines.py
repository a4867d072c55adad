"""The peers' likelihoods, for a chain given as a dense generator and tip vectors."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxphylo as jp
from benchmarks.timing import first_and_median

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
_R_LIMIT = 120  # seconds


def levels(tree):
    """Nodes by distance in edges from the root, deepest first."""
    depth = tree.accumulate(np.ones(tree.n_nodes, int))
    return [np.flatnonzero(depth == level) for level in range(depth.max(), 0, -1)]


def _prune(tree, groups, tips, root, propagate):
    vectors = np.ones((tree.n_nodes, tips.shape[1]))
    vectors[: tree.n_tips] = tips
    log_scale = 0.0
    for nodes in groups:
        messages = propagate(nodes, vectors[nodes])
        peaks = messages.max(1, keepdims=True)
        log_scale += np.log(peaks).sum()
        for parent, message in zip(tree.parent[nodes], messages / peaks, strict=True):
            vectors[parent] *= message
    return log_scale + np.log(vectors[-1].max() if root == "mle" else vectors[-1].mean())


def numpy_eigen(tree, groups, generator, tips, root):
    """One eigendecomposition, then two matrix products per level."""
    values, right = np.linalg.eig(generator)
    left = np.linalg.inv(right)
    return _prune(
        tree,
        groups,
        tips,
        root,
        lambda nodes, v: ((v @ left.T * np.exp(tree.length[nodes, None] * values)) @ right.T).real,
    )


@jax.jit
def _exponentials(generator, lengths):
    return jax.vmap(lambda length: jax.scipy.linalg.expm(generator * length))(lengths)


def jax_expm(tree, groups, generator, tips, root):
    """A dense matrix exponential per edge."""
    matrices = np.asarray(_exponentials(jnp.asarray(generator), tree.length))
    return _prune(tree, groups, tips, root, lambda nodes, v: (matrices[nodes] @ v[..., None])[..., 0])


@cache
def r_is_ready():
    return (
        RSCRIPT
        and not subprocess.run([RSCRIPT, "-e", "library(phytools); library(castor)"], capture_output=True).returncode
    )


def in_r(peer, tree, generator, tips, root):
    """The log-likelihood and the seconds that R reports."""
    with tempfile.TemporaryDirectory() as folder:
        jp.write_tree(tree, Path(folder, "tree.nwk"))
        np.savetxt(Path(folder, "generator.csv"), generator, delimiter=",")
        pd.DataFrame(tips, tree.tips).to_csv(Path(folder, "tips.csv"), header=False)
        command = [RSCRIPT, Path(__file__).with_name("peers.R"), peer, folder, root]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=_R_LIMIT).stdout
    return tuple(map(float, printed.split()[-2:]))


_IN_PYTHON = {"NumPy": numpy_eigen, "plain JAX": jax_expm}


def is_ready(peer):
    return peer in _IN_PYTHON or r_is_ready()


def run(peer, tree, generator, tips, root):
    """A peer's log-likelihood, and its seconds for one."""
    if peer not in _IN_PYTHON:
        return in_r(peer, tree, generator, tips, root)
    groups = levels(tree)
    if peer == "plain JAX":  # compiling is not part of its time
        _exponentials.lower(jnp.asarray(generator), tree.length).compile()
    return first_and_median(lambda scale: _IN_PYTHON[peer](tree, groups, generator * scale, tips, root))
