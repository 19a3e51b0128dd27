"""Detection of the column separator of a text file."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from wenlei.data.dataset import MAX_TEXT_CHARACTERS
from wenlei.errors import WenleiError
from wenlei.io.detection.column_names import is_common_name, is_text_name
from wenlei.io.detection.header import SAMPLE_ROWS, find_named_header, get_non_blank_cells
from wenlei.io.formats.csv_quoting import repair_quoting
from wenlei.io.read_options import ReadRequest

COMMON_SEPARATORS = ("\t", ",", ";", "|")
_SEPARATOR_NAMES = {"tab": "\t", "space": " "}
_SYMBOL_SEQUENCE = re.compile(r"[_!|#@$%^&*~:;=+<>-]{2,}|\x01")
_LABEL_TOKEN = re.compile(r"[-+]?\d{1,4}|[^\W\d](?:[\w:./&-]{0,38}\w)?")
#: Words that start or end many short texts, and would otherwise look like frequent classes.
_PROSE_WORD = re.compile("the|my|we|it|this|you|me|please|what|how|where|why|is|can|do", re.IGNORECASE)

# Consistency is the fraction of sampled rows that have the most common cell count. These are the minimums for
# splitting a file that has no known header.
_MIN_LABELED_CONSISTENCY = 0.3  # Labeled data must have two columns, so weak evidence suffices.
_MIN_TAB_CONSISTENCY = 0.6
_HIGH_CONSISTENCY = 0.9
_TAB_PREFERENCE = 0.3  # Added to a tab's consistency, because prose rarely contains tabs.

_MIN_SAMPLE_ROWS = 3
_MIN_UNLABELED_SEPARATOR_LENGTH = 3  # Shorter sequences, such as "--" and "!!", are common in prose.
_MIN_ROWS_PER_CLASS = 3
_MIN_ADJACENT_WORDS_PER_CLASS = 1.5
_MAX_OUTLIER_FRACTION = 0.1  # Of rows whose label is unique or not one word. The first words of prose exceed it.


class Dialect(NamedTuple):
    separator: str
    #: Split each line only at its first or last separator, since the text contains the separator too.
    split_once_at: Literal["first", "last"] | None = None

    @property
    def uses_quoting(self) -> bool:
        """CSV quoting is defined for single-byte separators only."""
        return len(self.separator.encode()) == 1 and self.split_once_at is None

    def split_rows(self, data: bytes) -> Iterator[tuple[list[str], int]]:
        """Each row's cells and the number of its last line. For samples and messages; Polars parses the file."""
        lines = io.StringIO(data.decode().replace("\r", ""), newline="\n")
        if self.uses_quoting:
            csv.field_size_limit(max(csv.field_size_limit(), 100 * MAX_TEXT_CHARACTERS))
            reader = csv.reader(lines, delimiter=self.separator)
            return ((row, reader.line_num) for row in reader)
        return ((self._split_line(line), line_number) for line_number, line in enumerate(lines, 1))

    def _split_line(self, line: str) -> list[str]:
        if self.split_once_at is None:
            return line.removesuffix("\n").split(self.separator)
        split = str.split if self.split_once_at == "first" else str.rsplit
        return split(line.strip(), self.separator, 1)


class Sample(NamedTuple):
    """The first rows of a file as one dialect splits them."""

    dialect: Dialect
    rows: list[list[str]]
    last_line_numbers: list[int]

    @classmethod
    def from_bytes(cls, data: bytes, dialect: Dialect) -> Sample:
        if dialect.uses_quoting:
            data, incomplete_row = repair_quoting(data, dialect.separator.encode(), final=False)
            if data.count(b"\n") < _MIN_SAMPLE_ROWS:
                data += repair_quoting(incomplete_row, dialect.separator.encode())[0]
        rows = list(islice(dialect.split_rows(data), SAMPLE_ROWS))
        return cls(dialect, [row for row, _ in rows], [line_number for _, line_number in rows])

    @property
    def cell_counts(self) -> list[int]:
        return [len(row) for row in self.rows if get_non_blank_cells(row)]

    @property
    def column_count(self) -> int:
        """The most common cell count; the greater one in a tie."""
        frequencies = Counter(self.cell_counts)
        return max(frequencies, key=lambda cell_count: (frequencies[cell_count], cell_count), default=1)

    @property
    def consistency(self) -> float:
        cell_counts, column_count = self.cell_counts, self.column_count
        return cell_counts.count(column_count) / len(cell_counts) if column_count > 1 else 0.0


def detect_separator(data: bytes, suffix: str, request: ReadRequest) -> Sample | None:
    """The first rows of ``data``, split into columns. None if there is only one column."""
    if option := request.options.get("separator"):
        return _apply_separator_option(data, option)

    separators = [separator for separator in COMMON_SEPARATORS if separator.encode() in data]
    if sequence := _find_symbol_sequence(data, request.labeled):
        separators = [sequence, *(separator for separator in separators if separator not in sequence)]
    samples = []
    for separator in separators:
        sample = Sample.from_bytes(data, Dialect(separator))
        if _has_known_header(sample, request):
            return sample
        if sample.consistency >= _get_min_consistency(sample, suffix, request.labeled):
            samples.append(sample)

    best = max(samples, key=_score_sample, default=None)
    if request.labeled and (best is None or (best.dialect.separator != "\t" and not _has_class_column(best))):
        return _detect_edge_label(data, "，") or _detect_edge_label(data, " ") or best
    return best


def _apply_separator_option(data: bytes, option: str) -> Sample:
    separator = _SEPARATOR_NAMES.get(option, option).replace("\\t", "\t")
    if set(separator) & set('"\r\n'):
        raise WenleiError(f"`separator` cannot contain a quotation mark or a line break, but it is {separator!r}.")
    sample = Sample.from_bytes(data, Dialect(separator))
    if separator == " " and max(sample.cell_counts, default=0) > sample.column_count:
        return _detect_edge_label(data, " ") or Sample.from_bytes(data, Dialect(" ", "first"))
    return sample


def _find_symbol_sequence(data: bytes, labeled: bool) -> str | None:
    """The most common sequence of symbols, such as ``_!_``, if it could be the separator."""
    lines = [line for line in data.decode().split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]
    counts = Counter(sequence for line in lines for sequence in dict.fromkeys(_SYMBOL_SEQUENCE.findall(line)))
    del counts["__"]  # Part of fastText's __label__.
    if not counts:
        return None
    sequence = counts.most_common(1)[0][0]
    if not labeled and (len(lines) < _MIN_SAMPLE_ROWS or 1 < len(sequence) < _MIN_UNLABELED_SEPARATOR_LENGTH):
        return None
    # In "a;;b;c" the sequence is an empty cell between two common separators.
    for separator in set(sequence).intersection(COMMON_SEPARATORS):
        if sum(separator in line.replace(sequence, "") for line in lines) > len(lines) / 2:
            return None
    return sequence if sum(sequence in line for line in lines) > len(lines) / 2 else None


def _has_known_header(sample: Sample, request: ReadRequest) -> bool:
    """Distinguishes "id,text" from a line of prose such as "No, thanks" or "good review, bad title"."""
    header_index = find_named_header(sample.rows, request.expected_names)
    if header_index is None or len(header := sample.rows[header_index]) == 1:
        return False
    column_count = sample.column_count
    cell_counts = [len(row) for row in sample.rows[header_index + 1 :] if get_non_blank_cells(row)]
    matching_count = sum(
        count >= len(get_non_blank_cells(header)) or count == column_count > 1 for count in cell_counts
    )
    has_text_name = any(map(is_text_name, header))
    if header_index > 0 or any(cell.startswith(" ") for cell in header):
        return has_text_name and matching_count > len(cell_counts) / 2
    return has_text_name or matching_count >= len(cell_counts) / 2


def _get_min_consistency(sample: Sample, suffix: str, labeled: bool) -> float:
    separator = sample.dialect.separator
    if separator not in COMMON_SEPARATORS:
        return _HIGH_CONSISTENCY
    if labeled:
        return _MIN_LABELED_CONSISTENCY
    if separator == "\t":
        return _MIN_TAB_CONSISTENCY
    is_prose = all(cell.startswith(" ") for row in sample.rows for cell in row[1:2])
    return _HIGH_CONSISTENCY if suffix == ".csv" and not is_prose else float("inf")


def _score_sample(sample: Sample) -> tuple[float, bool]:
    """A common separator wins a tie, since a symbol sequence can be part of every label, as in ``a::b``."""
    separator = sample.dialect.separator
    preference = _TAB_PREFERENCE if separator == "\t" else 0.0
    return sample.consistency + preference, separator in COMMON_SEPARATORS


def _has_class_column(sample: Sample) -> bool:
    """Whether the rows split evenly, and some column has repeated values."""
    rows = [row for row in sample.rows if get_non_blank_cells(row)]
    is_even = sample.consistency >= _HIGH_CONSISTENCY
    return is_even and any(_has_few_values(Counter(column)) for column in zip(*rows, strict=False))


def _has_few_values(counts: Counter[str]) -> bool:
    return len(counts) <= counts.total() / _MIN_ROWS_PER_CLASS


def _detect_edge_label(data: bytes, separator: str) -> Sample | None:
    """Lines with a label before the first or after the last ``separator``, such as "sports The home team won"."""
    first, last = Dialect(separator, "first"), Dialect(separator, "last")
    for dialect, label_index, text_index in ((first, 0, -1), (last, -1, 0)):
        sample = Sample.from_bytes(data, dialect)
        rows = [row for row in sample.rows if len(get_non_blank_cells(row)) > 1 and not all(map(is_common_name, row))]
        labels = Counter(row[label_index] for row in rows)
        # In repeated sentences, the last word always follows the same word. A label does not.
        word_pairs = {(row[label_index], row[text_index].split()[label_index]) for row in rows}
        has_varied_context = len(word_pairs) >= _MIN_ADJACENT_WORDS_PER_CLASS * len(labels)
        if sample.consistency >= _HIGH_CONSISTENCY and has_varied_context and _are_class_labels(labels):
            return sample
    return None


def _are_class_labels(counts: Counter[str]) -> bool:
    if not counts or not _has_few_values(counts) or any(map(_PROSE_WORD.fullmatch, counts)):
        return False
    outlier_count = sum(count for value, count in counts.items() if count == 1 or not _LABEL_TOKEN.fullmatch(value))
    return outlier_count <= _MAX_OUTLIER_FRACTION * counts.total()
