"""What a command prints and writes."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import jaxphylo as jp
from jaxphylo.data.files import JOURNAL, SAVED_FIT, replacing, require_replaceable
from jaxphylo.errors import InputError, listing
from jaxphylo.report import page

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff", ".eps")
_NEXUS = (".nex", ".nexus", ".tre")
# By option: the suffixes that it takes, if not any, and which of our own files it may replace.
_OUTPUTS: Mapping[str, tuple[tuple[str, ...], str | None]] = {
    "save": ((), SAVED_FIT),
    "plot": (_PICTURES, None),
    "ancestral": ((".csv", *_NEXUS, *_PICTURES), None),
    "draws": ((), None),
    "table": ((), None),
    "checkpoint": ((), JOURNAL),
    "report": (page.SUFFIXES, None),
}


def check(given: Any, inputs: Iterable[str | None]) -> None:
    """Before any work: each output can be written, and destroys no input, other output or result."""
    taken = [Path(path).expanduser().resolve() for path in inputs if path]
    for option, (suffixes, kind) in _OUTPUTS.items():
        if not (name := getattr(given, option, None)):
            continue
        path = Path(name).expanduser().resolve()
        if suffixes and path.suffix.lower() not in suffixes:
            raise InputError(f"{name} must end in one of {listing(suffixes, 20)}.")
        if not path.parent.is_dir():
            raise InputError(f"The folder {path.parent} does not exist.")
        try:
            if any(path == other or (path.exists() and other.exists() and path.samefile(other)) for other in taken):
                raise InputError(f"{path} is already an input or another output. Choose another name.")
            tempfile.NamedTemporaryFile(dir=path.parent).close()  # noqa: SIM115
            require_replaceable(name, kind)
        except OSError as error:
            raise InputError(f"Cannot write {name}: {error.strerror or error}.") from None
        taken.append(path)


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN; both become null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("index")
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return None if isinstance(value, float) and not np.isfinite(value) else value


@dataclass
class Printout:
    data: dict[str, Any] = field(default_factory=dict)
    texts: list[Any] = field(default_factory=list)


@contextmanager
def printing(given: Any) -> Iterator[Printout]:
    """Prints what is finished, whatever fails after it."""
    out = Printout()
    try:
        yield out
    finally:
        if out.data:
            text = "\n\n".join(map(str, out.texts))
            click.echo(json.dumps(_plain(out.data), allow_nan=False) if given.as_json else text)


def save_report(result: Any, given: Any) -> None:
    import matplotlib  # slow to import, and needed only here

    matplotlib.use("agg")
    result.report(given.report, seed=given.seed, command=click.get_current_context().meta["command"])


def save_picture(draw: Any, path: str) -> None:
    import matplotlib  # slow to import, and needed only here

    matplotlib.use("agg")
    with replacing(path) as scratch:
        draw().figure.savefig(scratch, dpi=200)


def save_ancestral(fit: Any, path: str) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in _PICTURES:
        save_picture(lambda: jp.plot_ancestral(fit), path)
    elif suffix in _NEXUS:
        jp.write_nexus(fit.model.tree, jp.ancestral_states(fit), path)
    else:
        jp.write_table(jp.ancestral_states(fit), path)
