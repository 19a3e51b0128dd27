"""Arrow IPC files (Feather version 2) and streams."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from wenlei.io.formats import base
from wenlei.io.formats.base import InputFile

_FILE_MAGIC, _STREAM_MAGIC = b"ARROW1\0\0", b"\xff\xff\xff\xff"


def is_arrow(file: InputFile) -> bool:
    return file.prefix.startswith((_FILE_MAGIC, _STREAM_MAGIC))


def read_arrow(file: InputFile) -> Iterator[pl.DataFrame]:
    data = file.read_bytes()
    table = pl.read_ipc(data) if data.startswith(_FILE_MAGIC) else pl.read_ipc_stream(data)
    yield table.clear()
    yield from table.iter_slices(base.BATCH_ROWS)
