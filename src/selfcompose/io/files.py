"""The one way to write a file safely."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from selfcompose.core.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only once it is whole and on disk.

    What a kill leaves there is hidden, and is replaced by the next attempt.
    """
    scratch = path.with_name(f".{path.name}.tmp")
    with _locked(path, path.with_name(f".{path.name}.lock")):
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def require_new(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists; choose another name, or pass --overwrite")


def exclusive(folder: Path) -> AbstractContextManager[None]:
    """Keep other processes out of a folder of resumable work."""
    return _locked(folder, folder / ".lock")


@contextmanager
def _locked(what: Path, path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{what} is in use by another process") from None
    try:
        yield
    finally:
        # Windows refuses, and there the release removes it.
        with suppress(OSError):
            path.unlink()
        lock.release()
