import os
import tempfile

import jax
import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("agg")
# Workers and subprocesses share compiled programs, and leave the user's own cache alone.
CACHE = os.environ.setdefault("JAXPHYLO_CACHE", tempfile.mkdtemp(prefix="jaxphylo-tests-"))
jax.config.update("jax_compilation_cache_dir", os.path.join(CACHE, "compiled"))
jax.config.update("jax_compilation_cache_max_size", 2**30)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def pytest_configure(config):
    """Compiling is most of the quick tests' cost, and LLVM's optimiser is half of that. The slow tests keep it on."""
    if config.option.markexpr == "not slow" and "JAX_DISABLE_MOST_OPTIMIZATIONS" not in os.environ:
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
