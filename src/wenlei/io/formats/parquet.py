"""Parquet files, and directories of Parquet parts as Spark and PyArrow write them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.detection.split_names import find_split_name
from wenlei.io.formats import base
from wenlei.io.formats.base import InputDirectory, InputFile, list_entries

#: The magic number, and the first byte of the Thrift header that follows it. A text file can start with "PAR1" too.
_FILE_SIGNATURE = b"PAR1\x15"
_NUMBER = re.compile(r"[0-9]+")
_MAX_NUMBER_DIGITS = 20


def is_parquet(file: InputFile) -> bool:
    return file.prefix.startswith(_FILE_SIGNATURE)


def read_parquet(file: InputFile) -> Iterator[pl.DataFrame]:
    if file.path and file.path.is_file() and file.path.suffix != ".gz":
        return _iter_batches(pl.scan_parquet(file.path, glob=False))
    return _iter_batches(pl.scan_parquet(file.read_bytes()))  # Parquet needs random access, which a stream lacks.


def is_parquet_directory(directory: InputDirectory) -> bool:
    paths = _iter_parts(directory.path)
    first = next(paths, None)
    return first is not None and all(path.suffix.lower() in (".parquet", ".pq") for path in chain([first], paths))


def read_parquet_directory(directory: InputDirectory) -> Iterator[pl.DataFrame]:
    """Read the part files in the order of their names. A subdirectory named ``key=value`` adds a column.

    Parts of different dataset splits, such as ``train-0`` and ``test-0``, are rejected.
    """
    paths = sorted(_iter_parts(directory.path), key=_get_natural_sort_key)
    split_names = {name for path in paths if (name := find_split_name(path.stem))}
    if len(split_names) > 1:
        raise WenleiError(
            f"{directory.path} holds the splits {', '.join(sorted(split_names))}. "
            "Pass one file, or a directory with the parts of one split."
        )
    is_partitioned = any(path.parent != directory.path for path in paths)
    return _iter_batches(pl.scan_parquet(paths, glob=False, hive_partitioning=is_partitioned))


def _get_natural_sort_key(path: Path) -> str:
    """Sorts part-2 before part-10."""
    return _NUMBER.sub(lambda match: match[0].zfill(_MAX_NUMBER_DIGITS), str(path))


def _iter_parts(directory: Path) -> Iterator[Path]:
    for path in list_entries(directory):
        if "=" in path.name and path.is_dir():
            yield from _iter_parts(path)
        elif not path.name.startswith("_"):  # _SUCCESS, _metadata
            yield path


def _iter_batches(scan: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    yield scan.clear().collect()  # An empty batch, so that a file without rows still has a schema.
    yield from scan.collect_batches(chunk_size=base.BATCH_ROWS)
