"""What the readers detected in a source, and its one-line summary."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass, field

from wenlei.data.dataset import Columns, Dataset
from wenlei.tasks import get_task

logger = logging.getLogger(__name__)

_MAX_LISTED_CLASSES = 5
_MAX_NAME_CHARACTERS = 40


@dataclass
class DetectedFormat:
    """The properties of one source. Its reader sets them as it reads, and leaves those that do not apply as None."""

    source: str
    name: str | None = None
    #: A directory can have several.
    encodings: set[str] = field(default_factory=set)
    separator: str | None = None
    has_header: bool | None = None
    sheet: str | None = None


def log_summary(detected: DetectedFormat, columns: Columns, row_count: int, labeled: Dataset | None = None) -> None:
    """Log every inferred property of a source. ``labeled`` adds the task and the most frequent classes."""
    if not logger.isEnabledFor(logging.INFO):
        return
    parts = [_describe_format(detected), _describe_columns(columns)]
    if labeled is not None:
        parts.append(_describe_labels(labeled))
    logger.info("Read %s row(s) from %s: %s.", f"{row_count:,}", detected.source, "; ".join(filter(None, parts)))


def _describe_format(detected: DetectedFormat) -> str:
    parts = [
        detected.name,
        " and ".join(sorted(detected.encodings - {"ascii"} or detected.encodings)),
        detected.sheet and f"sheet {detected.sheet!r}",
        detected.separator and f"separator {detected.separator!r}",
        "no header" if detected.has_header is False else None,
    ]
    return ", ".join(filter(None, parts))


def _describe_columns(columns: Columns) -> str:
    roles = {"text": columns.text, "pair": [columns.pair], "label": columns.label_columns, "weight": [columns.weight]}
    return ", ".join(
        f"{role} column {' + '.join(map(_quote_name, names))}" for role, names in roles.items() if any(names)
    )


def _describe_labels(dataset: Dataset) -> str:
    task = get_task(dataset.task)
    if not task.has_classes:
        return task.name
    counts = Counter(task.flatten_labels(dataset.labels or []))
    listed = [f"{_quote_name(label)} {count:,}" for label, count in counts.most_common(_MAX_LISTED_CLASSES)]
    if len(counts) > _MAX_LISTED_CLASSES:
        listed.append("...")
    return f"{dataset.task}, {len(counts):,} class(es) ({', '.join(listed)})"


def _quote_name(name: object) -> str:
    return repr(name[:_MAX_NAME_CHARACTERS] if isinstance(name, str) else name)
