import gc
import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor

import jax
import matplotlib
import matplotlib.pyplot as plt
import pytest

from jaxphylo.cli.cache import keep_compiled_programs

matplotlib.use("agg")


def pytest_configure(config):
    """Tracing and compiling are most of the quick tests' cost."""
    if "JAXPHYLO_CACHE" not in os.environ:  # workers and subprocesses share it, and leave the user's own alone
        os.environ["JAXPHYLO_CACHE"] = folder = tempfile.mkdtemp(prefix="jaxphylo-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    keep_compiled_programs()
    if config.option.markexpr == "not slow" and "JAX_DISABLE_MOST_OPTIMIZATIONS" not in os.environ:
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # LLVM's optimiser, which only long runs repay
        if jax.__version_info__ <= (0, 10, 2):  # XLA aborts on a flag that it has dropped
            os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
        jax.config.update("jax_disable_most_optimizations", True)
    gc.set_threshold(100_000, 20, 100)  # traces are millions of objects that stay alive


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
