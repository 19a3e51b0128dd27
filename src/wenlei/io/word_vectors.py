"""Word vectors in the text format of word2vec, GloVe and fastText: a word and its vector on each line."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wenlei.errors import WenleiError
from wenlei.io.streams import describe_error, is_gzip
from wenlei.utils.atomic_write import AnyPath

_BUFFER_BYTES = 1 << 20
_BATCH_LINES = 4096
# word2vec truncates long words in the middle of a character, so some lines of a UTF-8 file are invalid.
_TOLERATED_INVALID_LINES = 2
_LINES_PER_TOLERATED_INVALID_LINE = 20
_FORMAT_ADVICE = "Pass a text file with a word and its vector on each line. A binary .bin file must be saved as text."

WordFilter = Callable[[str], bool]


class _VectorLine(NamedTuple):
    line_number: int
    word: str
    values: bytes


def read_vectors(path: AnyPath, word_filter: WordFilter | None = None) -> tuple[list[str], np.ndarray]:
    """Return the words that ``word_filter`` accepts, in file order, and their (word_count, dimension) float32 vectors.

    The file may be gzipped, and may start with a header of counts. A repeated word keeps its first vector. Only the
    accepted lines are parsed, so selecting few words of a large file is fast.
    """
    try:
        with Path(path).expanduser().open("rb", buffering=0) as raw_file:
            file = io.BufferedReader(raw_file, _BUFFER_BYTES)
            lines = io.BufferedReader(gzip.GzipFile(fileobj=file), _BUFFER_BYTES) if is_gzip(file) else file
            return _parse_file(lines, word_filter, path)
    except (OSError, EOFError, zlib.error) as error:
        raise WenleiError(f"Cannot read the vectors in {path}: {describe_error(error)}.") from None


def _parse_file(file: Iterable[bytes], word_filter: WordFilter | None, path: AnyPath) -> tuple[list[str], np.ndarray]:
    lines = ((line_number, line) for line_number, line in enumerate(file, 1) if not line.isspace())
    first_lines = [(line_number, line.removeprefix(codecs.BOM_UTF8)) for line_number, line in islice(lines, 2)]
    if first_lines and _is_header(first_lines[0][1]):
        del first_lines[0]
    first_values = first_lines[0][1].split()[1:] if first_lines else []
    if not first_values:
        raise WenleiError(f"{path} contains no vectors. {_FORMAT_ADVICE}")
    dimension = len(first_values)
    # Validates the format even if ``word_filter`` accepts no word.
    _parse_vectors([_VectorLine(first_lines[0][0], "", b" ".join(first_values))], dimension, path)

    words, matrices = [], [np.zeros((0, dimension), np.float32)]
    selected_lines = _select_lines(chain(first_lines, lines), word_filter, dimension, path)
    while batch := list(islice(selected_lines, _BATCH_LINES)):
        words += [line.word for line in batch]
        matrices.append(_parse_vectors(batch, dimension, path))
    return words, np.concatenate(matrices)


def _is_header(line: bytes) -> bool:
    """Whether ``line`` is word2vec's header: the word count and the dimension."""
    fields = line.split()
    return len(fields) == 2 and all(map(bytes.isdigit, fields))


def _select_lines(
    lines: Iterable[tuple[int, bytes]], word_filter: WordFilter | None, dimension: int, path: AnyPath
) -> Iterator[_VectorLine]:
    seen_words: set[str] = set()
    invalid_count = 0
    for line_number, line in lines:
        word_end = line.find(b" ", 1)
        try:
            word = line[: word_end if word_end > 0 else line.find(b"\t")].decode()
        except UnicodeDecodeError:
            invalid_count += 1
            if invalid_count > _TOLERATED_INVALID_LINES + line_number // _LINES_PER_TOLERATED_INVALID_LINE:
                raise WenleiError(f"{path}, line {line_number}: this is not UTF-8. Save the file as UTF-8.") from None
            continue
        word = word.partition("\t")[0]
        if word not in seen_words and (word_filter is None or word_filter(word)):
            values = line[len(word.encode()) :].strip()
            if values.count(b" ") < dimension or not _is_multiword_entry(values, dimension):
                seen_words.add(word)
                yield _VectorLine(line_number, word, values)


def _is_multiword_entry(values: bytes, dimension: int) -> bool:
    """GloVe has a few entries with spaces, such as ". . .". No token contains a space, so they are skipped."""
    fields = values.split()
    return len(fields) > dimension and not all(map(_is_finite_number, fields[:-dimension]))


def _is_finite_number(field: bytes) -> bool:
    try:
        return bool(np.isfinite(float(field)))
    except ValueError:
        return False


def _parse_vectors(lines: list[_VectorLine], dimension: int, path: AnyPath) -> np.ndarray:
    try:
        # NumPy would skip an empty line, so it is replaced with an invalid one.
        matrix = np.loadtxt([line.values or b"?" for line in lines], np.float32, comments=None, ndmin=2)
        if matrix.shape == (len(lines), dimension) and np.isfinite(matrix).all():
            return matrix
    except ValueError:
        pass
    if len(lines) > 1:
        for line in lines:  # Raises for the first invalid line.
            _parse_vectors([line], dimension, path)
    raise WenleiError(f"{path}, line {lines[0].line_number}: expected a word and {dimension} numbers. {_FORMAT_ADVICE}")
