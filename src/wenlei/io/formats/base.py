"""The interface between a source and the reader of each format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import Generic, TypeVar

import polars as pl

from wenlei.io.detected_format import DetectedFormat
from wenlei.io.read_options import ReadRequest
from wenlei.io.streams import Block, decode_blocks, read_chunks

#: Rows in each batch of a source that is not read in blocks of bytes.
BATCH_ROWS = 50_000
#: Files that operating systems add to a directory, besides those whose names start with a dot.
_SYSTEM_FILE_NAMES = ("Thumbs.db", "desktop.ini", "__MACOSX")


class InputFile:
    """An open file or pipe. It can be consumed once, with either ``read_bytes`` or ``iter_blocks``."""

    def __init__(self, file: BufferedReader, path: Path | None, request: ReadRequest, detected: DetectedFormat) -> None:
        self.path = path
        self.request = request
        self.detected = detected
        #: In lower case, without ".gz". Empty for a pipe.
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix if path else ""
        chunks = read_chunks(file)
        #: The first bytes after decompression, for matching magic numbers.
        self.prefix = next(chunks, b"")
        self._chunks = chain([self.prefix], chunks)
        self._blocks = decode_blocks(self._chunks, request.source, request.options.get("encoding"), detected)

    def read_bytes(self) -> bytes:
        return b"".join(self._chunks)

    @cached_property
    def first_block(self) -> Block:
        """The first lines in UTF-8. Raises ``WenleiError`` if the file is not text."""
        return next(self._blocks, Block(b"", 1))

    def iter_blocks(self) -> Iterator[Block]:
        """Every block of lines, starting with ``first_block``."""
        return chain([self.first_block], self._blocks)


@dataclass(frozen=True)
class InputDirectory:
    path: Path
    request: ReadRequest
    detected: DetectedFormat

    @cached_property
    def entries(self) -> list[Path]:
        return list_entries(self.path)


Input = TypeVar("Input", InputFile, InputDirectory)


@dataclass(frozen=True)
class Format(Generic[Input]):
    """One entry of a format table in ``sources``."""

    name: str
    #: Whether the input has this format. Must not consume the input.
    matches: Callable[[Input], bool]
    #: The rows, a batch at a time. May add details to the input's ``detected``.
    read: Callable[[Input], Iterable[pl.DataFrame]]


def list_entries(directory: Path) -> list[Path]:
    """The sorted entries of ``directory``, without hidden and system files."""
    return sorted(
        path for path in directory.iterdir() if not path.name.startswith(".") and path.name not in _SYSTEM_FILE_NAMES
    )
