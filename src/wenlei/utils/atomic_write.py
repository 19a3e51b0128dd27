"""Atomic file writes that never replace an input or a read-only file."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wenlei.errors import WenleiError

AnyPath = str | os.PathLike[str]

_STDIN_DESCRIPTOR = 0
_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def validate_output_path(path: AnyPath, inputs: Iterable[object] = ()) -> Path:
    """Reject a directory, a path under a file, a read-only file, or one of ``inputs``. Non-path inputs are ignored."""
    path = Path(path).expanduser()
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a name that is too long
        raise WenleiError(f"{path} is a directory. Pass the path of a file to write.")
    if parent := next(filter(os.path.isfile, path.parents), None):
        raise WenleiError(f"Cannot write {path}: {parent} is a file, not a directory. Choose another path.")
    sources = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if any(_is_same_file(path, source) for source in sources):
        raise WenleiError(f"{path} is also the input, and would be overwritten. Write to another file.")
    if is_read_only(path):
        raise WenleiError(f"{path} is read-only. Make it writable, or write to another file.")
    return path


def is_read_only(path: AnyPath) -> bool:
    """Return whether ``path`` is an existing file without write permission.

    A rename ignores the permissions of the file that it replaces, and ``os.access`` ignores them for root.
    """
    with suppress(OSError):
        mode = Path(path).stat().st_mode
        return not stat.S_ISDIR(mode) and not (mode & _WRITE_PERMISSIONS and os.access(path, os.W_OK))
    return False


def _is_same_file(path: Path, source: object) -> bool:
    """Return whether ``source`` names the file ``path``. The source "-" is standard input, which may be redirected."""
    if isinstance(source, str | os.PathLike):
        with suppress(OSError):
            source_stat = os.fstat(_STDIN_DESCRIPTOR) if source == "-" else Path(source).expanduser().stat()
            return os.path.samestat(path.stat(), source_stat)
    return False


@contextmanager
def open_output_file(path: Path) -> Iterator[BinaryIO]:
    """``atomic_write`` to a user's path: create the parent directory, and convert ``OSError`` to ``WenleiError``."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            yield file
    except OSError as error:
        reason = error.strerror or error
        raise WenleiError(f"Cannot write {path}: {reason}. Fix the cause, or choose another path.") from error


@contextmanager
def atomic_write(path: AnyPath) -> Iterator[BinaryIO]:
    """Open a binary file that replaces ``path`` when the block exits without an exception.

    Symbolic links are followed, and a replaced file keeps its permissions. A read-only file raises ``PermissionError``.
    """
    target = Path(os.path.realpath(path))
    if is_read_only(target):
        raise PermissionError(errno.EACCES, f"{target.name} is read-only", str(target))
    # The name is truncated to stay within the file system's limit.
    temporary_path = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise
    _sync_directory(target.parent)


def _sync_directory(directory: Path) -> None:
    """Make the rename durable where the OS allows it. Windows cannot open a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
