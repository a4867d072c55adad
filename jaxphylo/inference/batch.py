"""Run many independent jobs on any executor, and keep a journal from which they can resume."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from jaxphylo.data.files import FilePath, write_text
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError

Record = dict[str, Any]


@dataclass(frozen=True)
class Runner:
    executor: Any = None  # a concurrent.futures.Executor or a Dask client; threads by default
    checkpoint: FilePath | None = None
    progress: bool = True

    def run(self, task: Callable[[Any], Record], jobs: Sequence[Any], inputs: Any) -> list[Record]:
        """One record per job, in order; a job that raised gives {"error": ...}. `inputs` identify the run."""
        with ExitStack() as stack:
            done, write = stack.enter_context(_journal(self.checkpoint, inputs))
            executor = stack.enter_context(self._executor())
            finished = sum(index < len(jobs) for index in done)
            bar = stack.enter_context(
                tqdm(
                    total=len(jobs),
                    initial=finished,
                    unit=" fits",
                    delay=2,
                    disable=not self.progress,
                    mininterval=1,
                )
            )
            futures = {
                executor.submit(_attempt, task, job): index for index, job in enumerate(jobs) if index not in done
            }
            stack.callback(lambda: [future.cancel() for future in futures])
            for future in as_completed(futures):
                # An error here is the executor's, not the job's: stop, so that a rerun takes the job up again.
                index = futures[future]
                done[index] = future.result()
                write({"job": index, "result": done[index]})
                bar.update()
        return [done[index] for index in range(len(jobs))]

    @contextmanager
    def _executor(self) -> Iterator[Executor]:
        if self.executor is None:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
                yield pool
        elif hasattr(self.executor, "get_executor"):
            yield self.executor.get_executor(pure=False)
        elif type(getattr(self.executor, "_mp_context", None)).__name__ == "ForkContext":
            raise InputError('JAX hangs in forked processes. Pass mp_context=multiprocessing.get_context("spawn").')
        else:
            yield self.executor


def _attempt(task: Callable[[Any], Record], job: Any) -> Record:
    try:
        return in_float64(task)(job)
    except (ValueError, ArithmeticError) as error:  # a fault of this job's data; anything else stops the run
        return {"error": f"{type(error).__name__}: {error}"}


@contextmanager
def _journal(path: FilePath | None, inputs: Any) -> Iterator[tuple[dict[int, Record], Callable[[Record], None]]]:
    """The finished jobs, and a function that appends one. The file is a header line, then a line per job."""
    if path is None:
        yield {}, lambda record: None
        return
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    header = json.dumps({"format": "jaxphylo journal", "version": 1, "inputs": digest}) + "\n"
    target = Path(path).expanduser()
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(f"{target}.lock", timeout=0))
        except Timeout:
            raise InputError(f"Another run is writing to {path}.") from None
        if not target.exists() or not target.stat().st_size:
            write_text(target, header)
        journal = stack.enter_context(target.open("rb+"))
        if journal.readline() != header.encode():
            raise InputError(f"{path} was written for other inputs or settings. Choose another file to start afresh.")
        lines = [line for line in journal if line.endswith(b"\n")]  # a kill can cut the last line short
        try:
            done = {entry["job"]: entry["result"] for entry in map(json.loads, lines)}
        except (ValueError, KeyError):
            raise InputError(f"{path} is damaged. Delete its unreadable line, and that job will run again.") from None
        journal.truncate(journal.seek(len(header) + sum(map(len, lines))))

        def write(record: Record) -> None:
            journal.write(json.dumps(record).encode() + b"\n")
            journal.flush()
            os.fsync(journal.fileno())

        yield done, write
