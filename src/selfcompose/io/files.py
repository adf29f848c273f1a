"""Writing a file so that a kill, a full disk or a second process cannot leave it half done."""

import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from selfcompose.core.errors import InputError, keyword

PathLike = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""A full disk, a quota that is used up, and a file that is larger than the system allows."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only once it is whole and on disk.

    Close the scratch file before the block ends, since Windows cannot rename an open file. One
    that a kill leaves behind is hidden, and is replaced by the next attempt.
    """
    scratch = path.with_name(f".{path.name}.tmp")
    with _locked(path, path.with_name(f".{path.name}.lock")):
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        except OSError as error:
            # A failed write does not say which file it was for.
            if error.errno in _NO_ROOM and error.filename in (None, str(scratch)):
                raise OSError(error.errno, error.strerror, str(path)) from None
            raise
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write text as UTF-8, whole or not at all."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def require_new(path: Path, overwrite: bool) -> None:
    """Refuse to write to a folder, or to replace a file unasked."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} already exists; choose another name, or pass {keyword('overwrite', True)}"
        )


def exclusive(folder: Path) -> AbstractContextManager[None]:
    """Keep other processes out of a folder of resumable work."""
    return _locked(folder, folder / ".lock")


@contextmanager
def _locked(what: Path, path: Path) -> Iterator[None]:
    """Hold the lock file `path`, which guards `what`, and remove it afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{what} is in use by another process") from None
    try:
        yield
    finally:
        # The file goes while we still hold it. A rival that has already opened it may then lock
        # it, but filelock sees that it is no longer at this path, and does not count that lock.
        # Windows refuses to remove an open file, and there filelock removes it on release.
        with suppress(OSError):
            path.unlink()
        lock.release()
