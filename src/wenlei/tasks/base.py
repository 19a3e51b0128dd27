"""The interface that is common to all tasks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from wenlei.data.dataset import Label
from wenlei.data.hierarchy import LabelHierarchy
from wenlei.task_names import TaskName
from wenlei.tasks.outputs import OutputSchema


class Task(ABC):
    """Everything that depends on the form of a dataset's labels. Get one from a ``LabelSpace``, or from ``get_task``.

    ``labels`` is always ``Dataset.labels``, and ``targets`` the array that ``encode_targets`` makes of them.
    """

    name: ClassVar[TaskName]
    #: The metric that models are selected by. Higher is better.
    primary_metric: ClassVar[str]
    #: The fields of ``Evaluation`` that apply to the task.
    evaluation_fields: ClassVar[tuple[str, ...]]
    #: The columns that every prediction has, without those of the levels of a hierarchy.
    output_schema: ClassVar[OutputSchema]
    #: The columns that are added on request, by ``top`` and ``explain``.
    optional_output_schema: ClassVar[OutputSchema] = {}
    #: The overlap of consecutive windows of a long text, as a fraction of the window length.
    window_overlap: ClassVar[float]
    #: Whether the task labels whole texts, which is whether it is a ``ClassificationTask``.
    is_classification: ClassVar[bool] = False
    #: Whether a row has exactly one class, so that probabilities come from a softmax.
    is_single_label: ClassVar[bool] = False
    #: Whether a row has any number of classes, so that probabilities come from independent sigmoids.
    is_multilabel: ClassVar[bool] = False
    #: Whether labels name classes. Answers have none.
    has_classes: ClassVar[bool] = True
    #: Whether each pair is a query about its text. Pairs are then required, and rows that share a text are related.
    has_queries: ClassVar[bool] = False
    #: What messages call the pair of a text.
    pair_description: ClassVar[str] = "second text"
    #: The tree of the classes, if the task is a ``HierarchicalTask``.
    hierarchy: LabelHierarchy | None = None

    def get_output_schema(self) -> OutputSchema:
        """Return the columns that every prediction has."""
        return self.output_schema

    @abstractmethod
    def flatten_labels(self, labels: Iterable[Any]) -> Iterable[Label]:
        """Return the class of every annotation in ``labels``, in row order."""

    @abstractmethod
    def get_class_key(self, label: Label) -> str:
        """Return a key that is equal for labels that name the same class."""

    @abstractmethod
    def encode_targets(self, labels: Sequence[Any], classes: Sequence[Label]) -> np.ndarray:
        """Return the training targets, whose first axis is the row."""

    @abstractmethod
    def compute_strata(self, targets: np.ndarray) -> np.ndarray:
        """Return a non-negative stratum index for each row, for stratified splitting."""

    @abstractmethod
    def find_new_class_rows(self, targets: np.ndarray, known_classes: Sequence[Label]) -> np.ndarray:
        """Return whether each row has a class beyond ``known_classes``, which are the first of the encoded classes."""

    def find_labeled_rows(self, targets: np.ndarray) -> np.ndarray:
        """Return whether each row has a usable target. An empty list of labels or spans is one."""
        return np.ones(len(targets), np.bool_)

    def serialize_targets(self, targets: np.ndarray) -> bytes:
        """Return bytes that are equal for equal targets, also across processes."""
        return targets.tobytes()

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
