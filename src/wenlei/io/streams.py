"""A file or a pipe as blocks of complete lines in UTF-8."""

from __future__ import annotations

import codecs
import gzip
import select
from collections.abc import Iterable, Iterator
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.detected_format import DetectedFormat
from wenlei.io.detection.encoding import ENCODINGS, detect_encoding

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 500 << 20
SAMPLE_BYTES = 1 << 16
#: Time to wait for more bytes from a pipe before yielding the lines already received.
PIPE_TIMEOUT_SECONDS = 0.005
_GZIP_MAGIC = b"\x1f\x8b"


class Block(NamedTuple):
    """Complete lines, each ending in a line feed."""

    data: bytes
    first_line_number: int

    def get_sample(self, size: int = SAMPLE_BYTES) -> bytes:
        """The first lines, about ``size`` bytes of them."""
        return self.data[: self.data.find(b"\n", size) + 1 or None]


def is_gzip(file: BufferedReader[Any]) -> bool:
    return file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)


def describe_error(error: Exception) -> str:
    """The first line of an OS or library error, without the path, for use inside a ``WenleiError`` message."""
    return getattr(error, "strerror", None) or str(error).partition("\n")[0]


def read_chunks(file: BufferedReader) -> Iterator[bytes]:
    """The bytes of ``file``, decompressed if it is gzipped."""
    source: Any = file
    if is_gzip(file):
        # With read1, a pipe is decompressed as it arrives.
        source = gzip.GzipFile(fileobj=cast(BufferedReader, SimpleNamespace(read=file.read1, fileno=file.fileno)))
    return iter(partial(source.read, BLOCK_BYTES), b"") if file.seekable() else _read_pipe_chunks(source)


def read_text(path: Path, encoding: str | None = None, detected: DetectedFormat | None = None) -> str:
    with path.open("rb") as file:
        blocks = decode_blocks(read_chunks(file), str(path), encoding, detected or DetectedFormat(str(path)))
        return b"".join(block.data for block in blocks).decode()


def count_lines(data: bytes) -> int:
    """The number of line feeds. NumPy counts them several times faster than ``bytes.count``."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def split_lines(block: Block) -> pl.Series:
    # Without the leading line feed, Polars would decompress lines that start with an archive's magic number.
    return pl.read_lines(b"\n" + block.data).to_series()[1:]


def _read_pipe_chunks(pipe: BufferedReader) -> Iterator[bytes]:
    """The bytes available in a pipe, without waiting for a full block."""
    while chunk := bytearray(pipe.read1(BLOCK_BYTES)):
        while len(chunk) < BLOCK_BYTES and _is_readable(pipe) and (received := pipe.read1(BLOCK_BYTES)):
            chunk += received
        yield bytes(chunk)


def _is_readable(pipe: BufferedReader) -> bool:
    try:
        return bool(select.select([pipe], [], [], PIPE_TIMEOUT_SECONDS)[0])
    except OSError:  # Windows selects on sockets only.
        return False


def decode_blocks(
    chunks: Iterable[bytes], source: str, encoding: str | None, detected: DetectedFormat
) -> Iterator[Block]:
    """Complete lines of ``chunks`` in valid UTF-8. The encoding that was used is added to ``detected``."""
    line_number = 1
    try:
        utf8_chunks = _transcode_to_utf8(iter(chunks), encoding, detected)
        for data in _align_to_lines(_normalize_line_endings(utf8_chunks), source):
            _check_utf8(data)
            yield Block(data, line_number)
            line_number += count_lines(data)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line_number += error.object[: error.start].count(b"\n")
        raise WenleiError(
            f"{source}, line {line_number}: this is not valid {getattr(error, 'encoding', encoding)} text. "
            "Pass the file's `encoding`, or save it as UTF-8."
        ) from None


def _transcode_to_utf8(chunks: Iterator[bytes], encoding: str | None, detected: DetectedFormat) -> Iterator[bytes]:
    for chunk in chunks:
        if not encoding and chunk.isascii() and b"\0" not in chunk:  # A later chunk decides the encoding.
            detected.encodings.add("ascii")
            yield chunk
            continue
        codec_name = _get_codec_name(encoding or detect_encoding(chunk))
        detected.encodings.add(codec_name)
        if codec_name.startswith("utf-8"):
            yield from chain([chunk], chunks)
        else:
            yield from (text.encode() for text in codecs.iterdecode(chain([chunk], chunks), codec_name))


def _get_codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        names = ", ".join(ENCODINGS)
        raise WenleiError(f"`encoding={encoding!r}` is not a text encoding. Pass a name such as {names}.") from None
    return codecs.lookup(encoding).name


def _normalize_line_endings(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Excel for the Mac ends its lines with a carriage return alone."""
    ending = None
    for chunk in chunks:
        if ending is None and b"\n" in chunk:
            ending = b"\n"
        elif ending is None and b"\r" in chunk[:-1]:  # A final carriage return can be the first half of CRLF.
            ending = b"\r"
        yield chunk.replace(b"\r", b"\n") if ending == b"\r" else chunk


def _align_to_lines(chunks: Iterator[bytes], source: str) -> Iterator[bytes]:
    first_chunk = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
    if first_chunk and not first_chunk.endswith(b"\n"):  # A short file is one block, even without a final line feed.
        first_chunk += next(chunks, b"\n")
    partial_line = bytearray()
    for chunk in chain([first_chunk], chunks):
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join((partial_line, memoryview(chunk)[:end]))
            partial_line.clear()
        partial_line += chunk[end:]
        if len(partial_line) > MAX_LINE_BYTES:
            raise WenleiError(f"{source} has a line of over {MAX_LINE_BYTES >> 20} MB. Put one row on each line.")
    if partial_line:
        yield bytes(partial_line + b"\n")


def _check_utf8(data: bytes) -> None:
    """Polars validates much faster than Python decodes, but only Python reports the offset of an error."""
    try:
        pl.Series([data]).cast(pl.String)
    except pl.exceptions.PolarsError:
        data.decode()
