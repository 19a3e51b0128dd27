"""The questions and answers of a pilot annotation, and the file that stores the answers."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from wenlei.data.dataset import Dataset
from wenlei.data.examples import get_label_key
from wenlei.data_quality.checks.agreement import LabelSet
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.json_values import encode_json
from wenlei.io.reader import read_dataset
from wenlei.io.source_table import get_table, join_text_pairs
from wenlei.io.writer import write_table
from wenlei.tasks import get_task
from wenlei.text.fingerprints import compute_alphanumeric_fingerprints
from wenlei.utils.atomic_write import AnyPath

_MAX_DISPLAYED_CHARACTERS = 1000
_ANSWER_COLUMNS = ("label", "runner_up", "unsure", "seconds", "key")


class Question(NamedTuple):
    """A text to annotate, which ``wenlei.pilot`` passes to its ``ask`` callback."""

    text: str
    #: The labels to choose from.
    labels: list[str]
    #: Whether the text may have more than one label.
    several: bool
    #: The position of this question, from 1 to ``total``.
    number: int
    total: int


class Answer(NamedTuple):
    """An annotator's response to a ``Question``."""

    #: Empty if no class applies.
    labels: Sequence[str]
    unsure: bool = False
    #: The annotator's second choice.
    runner_up: str | None = None


#: Besides an answer, it may return "again" (restart the timer), "back" (undo the last answer) or "stop".
AskCallback = Callable[[Question], Answer | Literal["again", "back", "stop"]]


class Annotation(NamedTuple):
    answer: Answer
    response_seconds: float


class AnnotationPool:
    """The distinct, non-empty texts of a dataset. Each is identified by a key, which is a hash of the text."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._texts = join_text_pairs(dataset)
        fingerprints = compute_alphanumeric_fingerprints(self._texts)
        distinct_indices = np.sort(np.unique(fingerprints, return_index=True)[1]).tolist()
        self._row_indices = {
            f"k{fingerprints[index]:016x}": index for index in distinct_indices if self._texts[index].strip()
        }

    def sample_keys(self, sample_size: int, seed: int) -> list[str]:
        keys = list(self._row_indices)
        return [keys[index] for index in np.random.default_rng(seed).permutation(len(keys))[:sample_size]]

    def get_displayed_text(self, key: str) -> str:
        return self._texts[self._row_indices[key]][:_MAX_DISPLAYED_CHARACTERS]

    def get_dataset_labels(self, keys: Sequence[str]) -> dict[str, LabelSet]:
        """Return the dataset's own labels by key, or an empty dict if it is unlabeled."""
        if not (labels := self._dataset.labels):
            return {}
        task = get_task(self._dataset.task)
        return {
            key: LabelSet(map(get_label_key, task.flatten_labels([labels[self._row_indices[key]]]))) for key in keys
        }

    def write_annotations(self, annotations: Mapping[str, Annotation], path: AnyPath, is_multilabel: bool) -> None:
        row_numbers = self._dataset.row_numbers
        rows = [
            (
                int(row_numbers[self._row_indices[key]]),
                self.get_displayed_text(key),
                encode_json(list(answer.labels)) if is_multilabel else "".join(answer.labels),
                answer.runner_up or "",
                int(answer.unsure),
                round(response_seconds, 3),
                key,
            )
            for key, (answer, response_seconds) in annotations.items()
        ]
        table = pl.DataFrame(rows, ["row", "text", *_ANSWER_COLUMNS], orient="row", infer_schema_length=None)
        write_table(table, path)

    def read_annotations(self, path: AnyPath) -> dict[str, Annotation]:
        table = get_table(read_dataset(path, labeled=False, text_column="1"))
        if not len(table):
            return {}
        annotations = {}
        try:
            cells = pl.DataFrame([cast_to_text(table[name]).fill_null("") for name in _ANSWER_COLUMNS])
            for label, runner_up, unsure, seconds, key in cells.iter_rows():
                answer = Answer(_parse_label_cell(label), bool(int(unsure)), runner_up or None)
                annotations[key] = Annotation(answer, float(seconds))
        except (pl.exceptions.ColumnNotFoundError, ValueError):
            raise WenleiError(
                f"{path} is not a pilot's answer file, or was modified. Restore it, or use another path."
            ) from None
        if annotations.keys() - self._row_indices.keys():
            raise WenleiError(f"{path} contains answers for other data. Pass that data, or use another path.")
        return annotations


def _parse_label_cell(cell: str) -> list[str]:
    if cell.startswith(('["', "[]")):
        return json.loads(cell)
    return [cell] if cell else []
