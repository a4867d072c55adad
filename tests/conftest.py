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


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
