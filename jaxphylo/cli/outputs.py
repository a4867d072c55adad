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

from jaxphylo.data.files import JOURNAL, SAVED_FIT, replacing, require_replaceable
from jaxphylo.errors import InputError, listing
from jaxphylo.report import page
from jaxphylo.report.export import NEWICK_SUFFIXES

PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff", ".eps")
NEXUS = (".nex", ".nexus", ".tre")
# By option: the suffixes that it takes, if not any, and which of our own files it may replace.
_OUTPUTS: Mapping[str, tuple[tuple[str, ...], str | None]] = {
    "save": ((), SAVED_FIT),
    "plot": (PICTURES, None),
    "adequacy_plot": (PICTURES, None),
    "ancestral": ((".csv", *NEXUS, *PICTURES), None),
    "maps": ((".csv", ".simmap", *NEXUS, *NEWICK_SUFFIXES, *PICTURES), None),
    "draws": ((), None),
    "table": ((), None),
    "checkpoint": ((), JOURNAL),
    "report": (page.SUFFIXES, None),
}


def check(given: Any, inputs: Iterable[str | None]) -> None:
    """Before any work: each output can be written, and destroys no input, other output or result."""
    taken = [Path(path).expanduser().resolve() for path in inputs if path]
    named = [(option, getattr(given, option, None)) for option in _OUTPUTS if option != "maps"]
    for option, name in [*named, *(("maps", name) for name in getattr(given, "maps", ()))]:
        if not name:
            continue
        suffixes, kind = _OUTPUTS[option]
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
