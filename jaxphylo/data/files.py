"""Read users' files as text, and write results so that no partial file is ever left."""

import gzip
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bs4.dammit import UnicodeDammit

from jaxphylo.errors import InputError

FilePath = str | os.PathLike[str]
SAVED_FIT, JOURNAL = "jaxphylo fit", "jaxphylo journal"  # what our own files give as their format


def read_bytes(path: FilePath) -> bytes:
    try:
        content = Path(path).expanduser().read_bytes()
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def decode(content: bytes) -> str:
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_nexus(text: str) -> bool:
    return text.lstrip()[:6].upper() == "#NEXUS"


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Say which file an InputError is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def own_format(path: FilePath) -> str | None:
    """Whether this is a saved fit or a journal."""
    if not (target := Path(path).expanduser()).is_file():
        return None
    with target.open("rb") as file:
        found = re.search(rf'"format":\s*"({SAVED_FIT}|{JOURNAL})"', file.read(4096).decode("latin-1"))
    return found[1] if found else None


def require_replaceable(path: FilePath, kind: str | None = None) -> None:
    """Results that took time are never lost to a file of another `kind`."""
    if (found := own_format(path)) not in (None, kind):
        raise InputError(f"{path} is a {found}, which this would destroy. Choose another name.")


@contextmanager
def replacing(path: FilePath, kind: str | None = None) -> Iterator[Path]:
    """A scratch path with the same suffix, which becomes `path` only if the block succeeds."""
    target = Path(path).expanduser()
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        require_replaceable(path, kind)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: FilePath, text: str, kind: str | None = None) -> None:
    with replacing(path, kind) as scratch:
        scratch.write_text(text, encoding="utf-8")
