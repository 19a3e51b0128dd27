"""Reading and writing model directories.

A directory cannot be replaced atomically, so files are content-addressed and ``model.json`` is replaced last.
An interrupted save therefore leaves either the old model or the new one intact.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from wenlei.errors import WenleiError
from wenlei.inference.manifest import FORMAT_VERSION, Manifest
from wenlei.protocols import ModelFiles
from wenlei.utils.atomic_write import AnyPath, atomic_write, is_read_only

MANIFEST_FILE = "model.json"
#: Content-addressed files and temporary files. No other file is ever deleted.
_MANAGED_FILE_NAME = re.compile(r"[a-z0-9_]+-[0-9a-f]{16}\.[a-z]+|\..*\.[0-9a-f]{12}\.tmp")
_REPAIR_HINT = "Copy the whole directory again, or train again."
#: A model has few large files. A constant also keeps the detection of the CPU count out of start-up.
_CHECKSUM_THREAD_COUNT = 4


def compute_checksum(content: bytes | mmap.mmap) -> str:
    return hashlib.sha256(content).hexdigest()


def get_stored_name(name: str, digest: str) -> str:
    """Return a file's name on disk. Only the last path component is used, which prevents path traversal."""
    path = PurePosixPath(name)
    return f"{path.stem}-{digest[:16]}{path.suffix}"


def validate_model_destination(path: AnyPath, overwrite: bool) -> Path:
    """Reject a path that ``write_model_directory`` would reject, so that a caller can fail before training."""
    directory = Path(path).expanduser()
    try:
        existing_path = next(parent for parent in [directory, *directory.absolute().parents] if parent.exists())
        if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
            raise WenleiError(f"Cannot save to {directory}: {existing_path} is not a writable directory.")
        is_in_use = existing_path == directory and any(
            not _MANAGED_FILE_NAME.fullmatch(entry.name) for entry in directory.iterdir()
        )
    except OSError as error:
        raise WenleiError(f"Cannot save to {directory}: {error.strerror}. Choose another path.") from None
    if is_in_use and not _contains_model(directory):
        raise WenleiError(f"{directory} holds other files and is not a wenlei model. Choose a new or empty directory.")
    if is_read_only(directory / MANIFEST_FILE):
        raise WenleiError(f"{directory / MANIFEST_FILE} is read-only. Make it writable, or choose another directory.")
    if is_in_use and not overwrite:
        raise WenleiError(
            f"{directory} already holds a model. Pass `overwrite=True` to replace it, or choose another directory."
        )
    return directory


def write_model_directory(
    path: AnyPath, manifest: Manifest, files: ModelFiles, documents: Mapping[str, str], overwrite: bool
) -> None:
    """Write a model. ``documents`` are text files that keep their names, and are not needed for loading."""
    directory = validate_model_destination(path, overwrite)
    with ThreadPoolExecutor(_CHECKSUM_THREAD_COUNT) as executor:
        digests = dict(zip(files, executor.map(compute_checksum, files.values()), strict=True))
    fields = manifest.model_copy(update={"files": digests}).model_dump(mode="json")
    stored_digests = {get_stored_name(name, digest): digest for name, digest in digests.items()}
    contents = {get_stored_name(name, digests[name]): content for name, content in files.items()}
    contents[MANIFEST_FILE] = json.dumps(
        fields | {"checksum": compute_manifest_checksum(fields)}, indent=1, ensure_ascii=False
    ).encode()
    contents |= {name: document.encode() for name, document in documents.items()}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with _lock_directory(directory, exclusive=True):
            validate_model_destination(directory, overwrite)  # Another process may have saved here meanwhile.
            _replace_contents(directory, contents, stored_digests)
    except OSError as error:
        raise WenleiError(
            f"Cannot save to {directory}: {error.strerror}. Free disk space, or choose another path."
        ) from None


def read_model_directory(path: AnyPath) -> tuple[Manifest, ModelFiles]:
    directory = Path(path).expanduser()

    def read_file(name: str) -> mmap.mmap:
        stored_name = get_stored_name(name, manifest.files[name])
        try:
            with (directory / stored_name).open("rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            raise WenleiError(
                f"{directory} is incomplete: {stored_name} is missing, empty or unreadable. {_REPAIR_HINT}"
            ) from None
        if compute_checksum(content) != manifest.files[name]:
            raise WenleiError(f"{directory} is damaged: {stored_name} does not match its checksum. {_REPAIR_HINT}")
        return content

    with _lock_directory(directory, exclusive=False), ThreadPoolExecutor(_CHECKSUM_THREAD_COUNT) as executor:
        manifest = _read_manifest(directory)
        return manifest, dict(zip(manifest.files, executor.map(read_file, manifest.files), strict=True))


@contextmanager
def _lock_directory(directory: Path, exclusive: bool) -> Iterator[None]:
    """Take an advisory lock, so that a save does not delete the files of a concurrent load or save."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):  # Windows, and some network drives, cannot lock a directory.
            import fcntl

            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child would keep the lock after close.
        yield


def _replace_contents(directory: Path, contents: ModelFiles, digests: Mapping[str, str]) -> None:
    """Write ``contents`` without replacing a file that a loaded model may have memory-mapped, which Windows forbids."""
    if link := next((name for name in contents if (directory / name).is_symlink()), None):
        raise WenleiError(
            f"{directory / link} is a link, so saving would change a file elsewhere. Choose a new directory."
        )
    changed_names = [
        name for name in contents if name not in digests or not _has_checksum(directory / name, digests[name])
    ]
    if read_only_name := next((name for name in changed_names if is_read_only(directory / name)), None):
        raise WenleiError(f"{directory / read_only_name} is read-only. Make it writable, or choose another directory.")
    try:
        for name in changed_names:
            with atomic_write(directory / name) as file:
                file.write(contents[name])
    finally:
        _remove_unused_files(directory)


def _has_checksum(path: Path, digest: str) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == digest
    return False


def _read_manifest(directory: Path) -> Manifest:
    try:
        fields = json.loads((directory / MANIFEST_FILE).read_bytes())
    except OSError as error:
        raise WenleiError(
            f"{directory} is not a wenlei model: cannot read its {MANIFEST_FILE} ({error.strerror}). "
            "Pass the output directory of a training run."
        ) from None
    except (ValueError, RecursionError):
        raise WenleiError(f"{directory} is damaged: {MANIFEST_FILE} is not JSON. {_REPAIR_HINT}") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise WenleiError(f"{directory} is not a wenlei model: its {MANIFEST_FILE} has no format version.")
    if fields["format"] > FORMAT_VERSION:
        raise WenleiError(
            f"{directory} has format {fields['format']}, from a newer wenlei. "
            f"This version reads formats up to {FORMAT_VERSION}. Upgrade the package."
        )
    if fields.pop("checksum", None) != compute_manifest_checksum(fields):
        raise WenleiError(f"{directory} is damaged: {MANIFEST_FILE} does not match its checksum. {_REPAIR_HINT}")
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        field_path = ".".join(map(str, error.errors()[0]["loc"]))
        raise WenleiError(
            f"{directory} is damaged: {MANIFEST_FILE} has an invalid value for {field_path}. {_REPAIR_HINT}"
        ) from None


def compute_manifest_checksum(fields: dict[str, Any]) -> str:
    """Hash the values, not the bytes, so that changed line endings or indentation are not reported as damage."""
    return compute_checksum(json.dumps(fields, sort_keys=True).encode())


def _contains_model(directory: Path) -> bool:
    """A damaged model counts, so that it can be replaced. Another tool's ``model.json`` does not."""
    return (directory / MANIFEST_FILE).is_file() and any(
        _MANAGED_FILE_NAME.fullmatch(entry.name) for entry in directory.iterdir()
    )


def _remove_unused_files(directory: Path) -> None:
    with suppress(OSError, WenleiError):
        digests = _read_manifest(directory).files if (directory / MANIFEST_FILE).exists() else {}
        used_names = {get_stored_name(name, digest) for name, digest in digests.items()}
        for entry in directory.iterdir():
            if _MANAGED_FILE_NAME.fullmatch(entry.name) and entry.name not in used_names:
                with suppress(OSError):  # Windows cannot delete a memory-mapped file. A later save removes it.
                    entry.unlink()
