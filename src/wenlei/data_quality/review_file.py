"""The review file format: one entry for each finding, with columns for a reviewer's decision.

A finding is a problem that ``audit`` detected in a row, or in a pattern: a regular expression for text that many rows
share, such as boilerplate. Its proposal is the suggested correction. ``docs/data-quality.md`` defines the findings.

A spreadsheet program may sort the entries, change the encoding, or convert 007 to 7. The row hash and the proposal
are therefore stored in an ASCII key, ``v1.HASH.PROPOSAL``, and texts are never read back. The column names, the
finding names and every step of the hash functions are part of format 1.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import polars as pl

from wenlei.data.dataset import Columns
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.detection.column_names import normalize_name
from wenlei.io.json_values import encode_json
from wenlei.io.reader import Source, read_table
from wenlei.io.sources import get_source_name
from wenlei.text.pattern_removal import add_number_guard

FORMAT_VERSION = 1
COLUMNS = ("decision", "new_label", "finding", "set", "row", "score", "label", "suggestion", "text", "note", "key")
FINDINGS = ("leak", "wrong label", "conflict", "shortcut", "boilerplate", "spelling", "garbled", "empty", "duplicate")
SET_NAMES = ("train", "test")

Action = Literal["relabel", "drop", "strip"]
#: Apply the proposal, leave the data unchanged, delete the row, or set its label to ``new_label``.
ReviewDecision = Literal["accept", "keep", "drop", "change"]

_REQUIRED_COLUMNS = ("key", "row", "set", "finding", "decision", "new_label")
_MAX_TEXT_LENGTH = 1000
_FILE_HASH_ROW_COUNT = 10
_DECISION_SYNONYMS: dict[ReviewDecision, str] = {
    "accept": "accept a yes y ok 接受 同意 是",
    "keep": "keep k no n reject 保留 拒绝 否",
    "drop": "drop d delete remove 删除 丢弃",
    "change": "change c 修改",
}
_DECISIONS_BY_WORD = {word: decision for decision, words in _DECISION_SYNONYMS.items() for word in words.split()}


class Proposal(NamedTuple):
    action: Action
    #: The new label or labels for ``relabel``, or the pattern for ``strip``.
    value: Any = None

    def __str__(self) -> str:
        return _format_label(self.value) if self.action == "relabel" else f"({self.action})"


@dataclass(frozen=True)
class ReviewEntry:
    """One finding about a data row or about a pattern."""

    finding: str
    #: One of ``SET_NAMES``, or empty for a pattern.
    set_name: str
    #: Starts at 1. None for a pattern.
    row_number: int | None
    #: The row's hash or, for a pattern, the concatenated hashes of the audited files.
    content_hash: str
    proposal: Proposal
    score: float | None = None
    label: Any = None
    text: str = ""
    note: str = ""

    def to_record(self) -> dict[str, Any]:
        payload = base64.urlsafe_b64encode(json.dumps(self.proposal, ensure_ascii=False).encode()).decode().rstrip("=")
        return {
            "decision": None,
            "new_label": None,
            "finding": self.finding,
            "set": self.set_name,
            "row": self.row_number,
            "score": None if self.score is None else round(self.score, 4),
            "label": _format_label(self.label),
            "suggestion": str(self.proposal),
            "text": self.text if len(self.text) <= _MAX_TEXT_LENGTH else f"{self.text[:_MAX_TEXT_LENGTH]}…",
            "note": self.note,
            "key": f"v{FORMAT_VERSION}.{self.content_hash}.{payload}",
        }


class ReviewedEntry(NamedTuple):
    """An entry as read from a review file, with the reviewer's input."""

    entry: ReviewEntry
    #: None if the entry is undecided.
    decision: ReviewDecision | None
    new_label: str
    #: The ``suggestion`` cell as it was read, to detect a label that was entered in the wrong column.
    suggestion: str


def build_review_table(entries: list[ReviewEntry]) -> pl.DataFrame:
    schema = dict.fromkeys(COLUMNS, pl.String) | {"row": pl.Int64, "score": pl.Float64}
    return pl.DataFrame([entry.to_record() for entry in entries], schema)


def compute_row_hashes(table: pl.DataFrame, columns: Columns, row_numbers: np.ndarray) -> list[str]:
    """Hash the text and label cells of each row. ``row_numbers`` start at 1."""
    names = [name for name in (*columns.text, columns.pair, *columns.label_columns) if name]
    cells = [cast_to_text(table[name].gather(row_numbers - 1)).fill_null("").to_list() for name in names]
    # Carriage returns are ignored, because saving a file can change its line endings.
    contents = ("\x1f".join(cell.strip() for cell in row).replace("\r", "") for row in zip(*cells, strict=True))
    return [hashlib.blake2b(content.encode(), digest_size=6).hexdigest() for content in contents]


def compute_file_hash(table: pl.DataFrame, columns: Columns) -> str:
    """Hash only the first rows, so that appending rows does not change the result."""
    row_hashes = compute_row_hashes(table, columns, np.arange(1, min(len(table), _FILE_HASH_ROW_COUNT) + 1))
    return hashlib.blake2b("".join(row_hashes).encode(), digest_size=6).hexdigest()


def read_review(source: Source) -> list[ReviewedEntry]:
    source_name = get_source_name(source)
    table = read_table(source, text_column="text", label_column="label")
    columns = {normalize_name(column.name).replace(" ", "_"): cast_to_text(column) for column in table}
    for name in _REQUIRED_COLUMNS:
        if name not in columns:
            raise WenleiError(f"{source_name} has no column '{name}'. Pass an audit's review.csv, with its header.")
    records = pl.DataFrame(columns).select(pl.all().fill_null("").str.strip_chars()).iter_rows(named=True)
    # Other records are comments or totals that the reviewer added.
    return [
        _parse_reviewed_entry(record, source_name)
        for record in records
        if record["key"] or record["decision"] or record["new_label"]
    ]


def _format_label(label: Any) -> str:
    if label is None:
        return ""
    return encode_json(label) if isinstance(label, list) else str(label)


def _parse_reviewed_entry(record: dict[str, str], source_name: str) -> ReviewedEntry:
    subject = f"row {record['row']}" if record["row"] else repr(record.get("text", "")[:40])
    location = f"{source_name}, the entry for {subject}"
    entry = _parse_entry(record, location)
    word = normalize_name(record["decision"]).rstrip("。")
    new_label = record["new_label"]
    if word and word not in _DECISIONS_BY_WORD:
        raise WenleiError(f"{location}: '{word}' is not a decision. Enter accept, keep or drop, or fill in new_label.")
    decision = _DECISIONS_BY_WORD.get(word)
    if new_label and decision in (None, "accept"):
        decision = "change"
    if (decision == "keep" and new_label) or (decision == "change" and not new_label):
        raise WenleiError(f"{location}: the decision '{word}' and the new_label '{new_label}' disagree. Correct one.")
    if entry.row_number is None and decision in ("change", "drop"):
        raise WenleiError(
            f"{location}: the decision for a pattern must be accept or keep. Pass a different pattern as `strip`."
        )
    return ReviewedEntry(entry, decision, new_label, record.get("suggestion", ""))


def _parse_entry(record: dict[str, str], location: str) -> ReviewEntry:
    if (version := re.match(r"v(\d{1,9})\.", record["key"])) and int(version[1]) > FORMAT_VERSION:
        raise WenleiError(f"{location} has format {version[1]}, from a newer wenlei. Upgrade wenlei.")
    with suppress(ValueError, TypeError, OverflowError, AttributeError):
        _, content_hash, payload = record["key"].split(".")
        proposal = Proposal(*json.loads(base64.urlsafe_b64decode(payload + "==")))
        if proposal.action == "strip":
            proposal = Proposal("strip", add_number_guard(proposal.value))
            row_number = None
        else:
            row_number = int(float(record["row"].replace(",", "")))
        if proposal.action in get_args(Action):
            return ReviewEntry(record["finding"].lower(), record["set"].lower(), row_number, content_hash, proposal)
    raise WenleiError(f"{location}: the key or row cell was modified. Restore both from the audit's review.csv.")
