"""Directories of text files: a subdirectory or a file for each class."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.detection.split_names import find_split_name, is_train_split
from wenlei.io.formats.base import InputDirectory, list_entries
from wenlei.io.formats.dataframes import build_table_from_rows
from wenlei.io.streams import BLOCK_BYTES, read_text

_TABLE_FILE_NAME = re.compile(r"\.(?:csv|tsv|jsonl|parquet|xlsx?)(?:\.gz)?$", re.IGNORECASE)
_METADATA_FILE_NAME = re.compile(r"(?:readme|licen[cs]e)(?:\.\w+)?", re.IGNORECASE)
_MODEL_CONFIG_FILES = frozenset({"model.json", "config.json"})
_MODEL_WEIGHT_SUFFIXES = frozenset({".safetensors", ".onnx", ".bin"})
_MIN_LINES_PER_CLASS = 2


def has_file_per_class(directory: InputDirectory) -> bool:
    """Without labels the same directory is one text for each file, so this applies to labeled reading only."""
    if not directory.request.labeled or any(path.is_dir() for path in directory.entries):
        return False
    # Names that differ only in a number, such as doc1.txt and doc2.txt, are documents.
    names = [re.sub(r"\d+", "", label) for label in _get_class_files(directory).values()]
    return 1 < len(names) == len(set(names))


def read_file_per_class(directory: InputDirectory) -> Iterator[pl.DataFrame]:
    """One text for each line, labeled with the name of its file."""
    _check_layout(directory)
    for path, label in _get_class_files(directory).items():
        content = read_text(path, directory.request.options.get("encoding"), directory.detected)
        lines = pl.Series("text", content.split("\n")).str.strip_suffix("\r")
        lines = lines.filter(lines.str.contains(r"\S"))
        if lines.str.contains(r'\t|__label__|^\{"').sum() > len(lines) / 2:
            raise WenleiError(f"{directory.path} is a directory of tables. Pass one of its files, such as {path}.")
        if len(lines) < _MIN_LINES_PER_CLASS:
            raise WenleiError(
                f"{path} has {len(lines)} line(s), too few for a class. Use a file for each class with one text on "
                "each line, or a subdirectory for each class with one text in each file."
            )
        yield lines.to_frame().select(file=pl.lit(path.name), text="text", label=pl.lit(label))


def read_file_per_text(directory: InputDirectory) -> Iterator[pl.DataFrame]:
    """One text for each file, labeled with the name of the top-level subdirectory that contains it."""
    _check_layout(directory)
    rows, character_count = [], 0
    for path in _walk_files(directory.path):
        text = read_text(path, directory.request.options.get("encoding"), directory.detected)
        relative_path = path.relative_to(directory.path)
        label = relative_path.parts[0] if len(relative_path.parts) > 1 else None
        rows.append({"file": relative_path.as_posix(), "text": text.rstrip("\r\n"), "label": label})
        if (character_count := character_count + len(text)) >= BLOCK_BYTES:
            yield build_table_from_rows(rows, directory.request.source)
            rows, character_count = [], 0
    if rows:
        yield build_table_from_rows(rows, directory.request.source)


def _check_layout(directory: InputDirectory) -> None:
    """Refuse a directory whose entries are not classes or texts."""
    subdirectories = [path for path in directory.entries if path.is_dir()]
    if _is_model(directory):
        raise WenleiError(f"{directory.path} is a model directory, not data. Check the order of the arguments.")
    if directory.request.labeled and (split := _find_split(subdirectories or list(_get_class_files(directory)))):
        raise WenleiError(f"{directory.path} contains dataset splits, not classes. Pass one split, such as {split}.")
    if not subdirectories and (tables := [path for path in directory.entries if _TABLE_FILE_NAME.search(path.name)]):
        raise WenleiError(f"{directory.path} is a directory of tables. Pass one of its files, such as {tables[0]}.")


def _is_model(directory: InputDirectory) -> bool:
    if not any(path.name in _MODEL_CONFIG_FILES for path in directory.entries):
        return False
    return any(path.suffix in _MODEL_WEIGHT_SUFFIXES for path in _walk_files(directory.path))


def _find_split(paths: list[Path]) -> Path | None:
    """The training split, or else the first split, if ``paths`` are splits. A class can be named "train" too."""
    splits = [path for path in paths if find_split_name(path.name)]
    train_splits = [path for path in splits if is_train_split(path.name)]
    has_train_and_other_split = 0 < len(train_splits) < len(splits)
    if splits and (len(splits) == len(paths) or (has_train_and_other_split and len(splits) >= len(paths) / 2)):
        return (train_splits or splits)[0]
    return None


def _get_class_files(directory: InputDirectory) -> dict[Path, str]:
    """Each file's class: its stem or, for names such as reviews.pos and reviews.neg, its suffix."""
    paths = [path for path in directory.entries if not _METADATA_FILE_NAME.fullmatch(path.name)]
    names = [Path(path.name.removesuffix(".gz")) for path in paths]
    has_common_stem = len({name.stem for name in names}) == 1
    return {path: name.suffix[1:] if has_common_stem else name.stem for path, name in zip(paths, names, strict=True)}


def _walk_files(directory: Path) -> Iterator[Path]:
    for path in list_entries(directory):
        yield from _walk_files(path) if path.is_dir() else [path]
