"""Work on all cores of one process."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from jaxphylo.engine.runtime import in_float64

THREADS = min(os.cpu_count() or 1, 16)  # more would mostly wait for the interpreter's lock


class _SerialBlas:
    """While any climb runs, keep BLAS to one thread: waking its pool for L-BFGS-B's tiny matrices
    takes longer than a likelihood. The setting is per process, so the last climb to end restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._libraries = Lock(), 0, ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


_SERIAL_BLAS = _SerialBlas()


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Compiled code releases the interpreter's lock, so threads use all cores and share one compilation."""
    pool = ThreadPoolExecutor(THREADS)
    try:
        with _SERIAL_BLAS:
            return list(pool.map(in_float64(function), items))
    finally:
        pool.shutdown(cancel_futures=True)
