"""Run many independent jobs on any executor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import cloudpickle
import numpy as np
from tqdm import tqdm

from jaxphylo.data.files import FilePath
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.inference.journal import Key, Record, journal
from jaxphylo.inference.threads import THREADS

Task = Callable[[Any], Record]
Run = Callable[[Task, Mapping[Any, Any]], dict[Key, Record]]


def job_seed(seed: int, job: int) -> int:
    return int(np.random.SeedSequence([require_count("seed", seed, 0), job]).generate_state(1)[0])


@dataclass(frozen=True)
class Runner:
    executor: Any = None  # a concurrent.futures.Executor or a Dask client; threads by default
    checkpoint: FilePath | None = None
    progress: bool = True

    @contextmanager
    def running(self, inputs: Callable[[], Any]) -> Iterator[Run]:
        """A function from a task and its jobs, by key, to their records. A job that raised gives {"error": ...}."""
        with journal(self.checkpoint, inputs) as (done, write), self._executor() as executor:

            def run(task: Task, jobs: Mapping[Any, Any]) -> dict[Key, Record]:
                waiting = [key for key in jobs if key not in done]
                sent = (
                    task if isinstance(executor, ThreadPoolExecutor) else partial(_unpacking, cloudpickle.dumps(task))
                )
                futures = {executor.submit(_attempt, sent, jobs[key]): key for key in waiting}
                shown = {"total": len(jobs), "initial": len(jobs) - len(waiting), "disable": not self.progress}
                try:
                    for future in tqdm(
                        as_completed(futures), unit=" jobs", delay=2, mininterval=1, leave=False, **shown
                    ):
                        # An error here is the executor's, not the job's: stop, so that a rerun takes the job up again.
                        done[futures[future]] = record = future.result()
                        write(futures[future], record)
                finally:
                    for future in futures:
                        future.cancel()
                return {key: done[key] for key in jobs}

            yield run

    def run(self, task: Task, jobs: Sequence[Any], inputs: Callable[[], Any]) -> list[Record]:
        """One record per job, in order."""
        with self.running(inputs) as run:
            return list(run(task, dict(enumerate(jobs))).values())

    @contextmanager
    def _executor(self) -> Iterator[Executor]:
        if self.executor is None:
            with ThreadPoolExecutor(THREADS) as pool:
                yield pool
        elif hasattr(self.executor, "get_executor"):
            yield self.executor.get_executor(pure=False)
        elif type(getattr(self.executor, "_mp_context", None)).__name__ == "ForkContext":
            raise InputError('JAX hangs in forked processes. Pass mp_context=multiprocessing.get_context("spawn").')
        else:
            yield self.executor


# Unlike pickle, cloudpickle can send optimisers and local functions. A worker unpacks, and so compiles, once.
_unpacked = lru_cache(4)(cloudpickle.loads)


def _unpacking(packed: bytes, job: Any) -> Record:
    return _unpacked(packed)(job)


def _attempt(task: Task, job: Any) -> Record:
    try:
        return in_float64(task)(job)
    except (ValueError, ArithmeticError) as error:  # a fault of this job's data; anything else stops the run
        return {"error": f"{type(error).__name__}: {error}"}
