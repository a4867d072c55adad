"""A file of finished jobs, from which a run can resume: a header line, then a line per job."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from jaxphylo import __version__
from jaxphylo.data.files import JOURNAL, FilePath, own_format, read_bytes, write_text
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError
from jaxphylo.inference.encoding import describe_model
from jaxphylo.inference.storage import digest
from jaxphylo.models.base import Model

VERSION = 2
Record = dict[str, Any]
Key = int | str


@cache
def _procedure() -> str:
    """Any change to the code that computes results makes another procedure."""
    package = Path(__file__).parents[1]
    layers = "engine", "models", "histories", "inference", "results"
    sources = [path for layer in layers for path in (package / layer).rglob("*.py")]
    return digest(sorted(path.read_text(encoding="utf-8") for path in sources))


@in_float64
def identity(model: Model) -> list[Any]:
    """The model and its data. A rate function counts by what it computes, whatever its name."""
    rates = jax.jit(lambda theta, context, y: model.switching.rates(theta, context, y))
    return [describe_model(model), rates.lower(np.ones(len(model.names)), model.context, np.zeros(2)).as_text()]


def _entries(path: FilePath, content: bytes) -> tuple[Record, dict[Key, Record], int]:
    """The header, the finished jobs, and their length in bytes."""
    whole = content[: content.rfind(b"\n") + 1]  # a kill can cut the last line short
    try:
        header, *entries = map(json.loads, whole.splitlines())
        return dict(header), {entry["job"]: entry["result"] for entry in entries}, len(whole)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete its unreadable line, and that job will run again.") from None


def _require_journal(path: FilePath) -> None:
    if own_format(path) != JOURNAL:
        raise InputError(f"{path} is not a journal of jaxphylo's. Choose another file.")


def read_journal(path: FilePath) -> pd.DataFrame:
    """The finished results in a journal of any release, one row per job.

    Args:
        path: a file that was given as `checkpoint`.
    """
    content = read_bytes(path)
    _require_journal(path)
    done = _entries(path, content)[1]
    jobs = sorted(done, key=lambda job: (isinstance(job, str), job))
    rows = [
        {
            "failure" if name == "error" else name: value
            for name, value in done[job].items()
            if not isinstance(value, dict)
        }
        | done[job].get("params", {})
        for job in jobs
    ]
    return pd.DataFrame(rows, pd.Index(jobs, name="job"))


@contextmanager
def journal(
    path: FilePath | None, inputs: Callable[[], Any]
) -> Iterator[tuple[dict[Key, Record], Callable[[Key, Record], None]]]:
    """The finished jobs, and a function that appends one. `inputs` gives what identifies the run."""
    if path is None:
        yield {}, lambda key, record: None
        return
    header = {
        "format": JOURNAL,
        "version": VERSION,
        "jaxphylo": __version__,
        "procedure": _procedure(),
        "inputs": digest(inputs()),
    }
    target = Path(path).expanduser()
    if os.path.isdir(target):  # unlike the path's own method, this never raises
        raise InputError(f"{path} is a folder. A checkpoint needs the name of a file.")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(f"{target}.lock", timeout=0))
            if not target.exists() or not target.stat().st_size:
                write_text(target, json.dumps(header) + "\n")
            file = stack.enter_context(target.open("rb+"))
        except Timeout:
            raise InputError(f"Another run is writing to {path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
        _require_journal(path)
        found, done, size = _entries(path, file.read())
        if found != header:
            why = (
                "for other inputs or settings"
                if found.get("procedure") == header["procedure"]
                else "by another release"
            )
            raise InputError(
                f"{path} was written {why}, so its results cannot be mixed with these. It is unchanged: read it with "
                f"`jaxphylo show {path}` or jp.read_journal. Choose another file to start afresh."
            )
        file.truncate(file.seek(size))

        def write(key: Key, record: Record) -> None:
            file.write(json.dumps({"job": key, "result": record}).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

        yield done, write
