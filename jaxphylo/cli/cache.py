"""Keep compiled programs between runs."""

import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs

_MOST_BYTES = 2**30
_WORTH_KEEPING = 0.05  # seconds of compilation


def keep_compiled_programs() -> None:
    """The cache holds executable code, so only its owner may write to it. Without one, runs just compile."""
    folder = Path(os.environ.get("JAXPHYLO_CACHE") or platformdirs.user_cache_dir("jaxphylo")) / "compiled"
    show = warnings.showwarning

    def heal(message: Any, *details: Any, **more: Any) -> None:
        """JAX warns of a damaged entry and compiles afresh, but never replaces it, and does not name its file."""
        if "persistent compilation cache entry" not in str(message):
            show(message, *details, **more)
            return
        for entry in [*folder.glob("*-cache"), *folder.glob("*-atime")]:
            with suppress(OSError):
                entry.unlink()

    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING)
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        warnings.filterwarnings("always", ".*persistent compilation cache entry")
        warnings.showwarning = heal
