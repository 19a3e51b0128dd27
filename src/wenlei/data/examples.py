"""Encoded training examples, and the matching of labels to classes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from wenlei.data.dataset import Label, take_items

if TYPE_CHECKING:
    from wenlei.tasks import LabelSpace

#: The class index of a label that is missing, or is not among the classes.
NO_CLASS = -1
MAX_CLASSES = 20_000

_MAX_LISTED_LABELS = 8
_MAX_LISTED_LABEL_LENGTH = 40
_NUMBER_WITH_PLUS_SIGN = re.compile(r"\+\d+(?:\.\d+)?")
_INTEGER_AS_FLOAT = re.compile(r"(0|-?[1-9][0-9]*)\.0+")


@dataclass(frozen=True)
class Examples:
    """Rows with encoded targets and weights, as ``LabelSpace.encode_dataset`` returns them."""

    texts: list[str]
    #: From ``label_space.task.encode_targets``.
    targets: np.ndarray
    weights: np.ndarray
    pairs: list[str] | None = None
    #: A teacher's probabilities (rows, classes), for distillation.
    teacher_probabilities: np.ndarray | None = None
    #: Logits (rows, classes) that are added to a network's own in the loss, so that it learns their residual.
    base_logits: np.ndarray | None = None

    label_space: LabelSpace = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, row_indices: np.ndarray) -> Examples:
        pairs = None if self.pairs is None else take_items(self.pairs, row_indices)
        teacher = None if self.teacher_probabilities is None else self.teacher_probabilities[row_indices]
        return replace(
            self,
            texts=take_items(self.texts, row_indices),
            targets=self.targets[row_indices],
            weights=self.weights[row_indices],
            pairs=pairs,
            teacher_probabilities=teacher,
            base_logits=None if self.base_logits is None else self.base_logits[row_indices],
        )


def get_label_key(label: Label) -> str:
    """Return the key by which labels match, so that 7 in a JSON file equals "7" in a CSV file."""
    return str(label)


def strip_zero_fraction(key: str) -> str:
    """Undo the float formatting of an integer, which pandas applies to a column with a blank cell.

    >>> [strip_zero_fraction(key) for key in ("1.0", "-1.00", "1.10", "01.0")]
    ['1', '-1', '1.10', '01.0']
    """
    return match[1] if (match := _INTEGER_AS_FLOAT.fullmatch(key)) else key


def normalize_label(label: Label) -> str:
    """Return a key that is equal for labels that differ only in case, width, a final full stop or number format.

    ``+1``, ``1.0`` and ``1`` are equal. A single letter keeps its case.
    """
    key = unicodedata.normalize("NFKC", get_label_key(label)).rstrip(".。")
    key = strip_zero_fraction(key[1:] if _NUMBER_WITH_PLUS_SIGN.fullmatch(key) else key) or get_label_key(label)
    return key.casefold() if len(key) > 1 else key


def map_labels_to_class_indices(labels: Iterable[Label], classes: Sequence[Label]) -> dict[Label, int]:
    """Map each label to the class with the same spelling, or else the same normalized spelling, or to ``NO_CLASS``."""
    exact_indices = {get_label_key(label): index for index, label in enumerate(classes)}
    normalized_indices = {normalize_label(label): index for index, label in enumerate(classes)}
    return {
        label: exact_indices.get(get_label_key(label), normalized_indices.get(normalize_label(label), NO_CLASS))
        for label in labels
    }


def encode_class_indices(labels: Sequence[Label], classes: Sequence[Label]) -> np.ndarray:
    """Return the class index of each label, or ``NO_CLASS``."""
    class_indices = map_labels_to_class_indices(set(labels), classes)
    return np.fromiter(map(class_indices.__getitem__, labels), np.int64, len(labels))


def format_label_list(labels: Sequence[Label]) -> str:
    """Format the first few labels for a message."""
    listed = ", ".join(repr(label)[:_MAX_LISTED_LABEL_LENGTH] for label in labels[:_MAX_LISTED_LABELS])
    return f"{listed} ..." if len(labels) > _MAX_LISTED_LABELS else listed
