"""A task together with its classes, which is all that is needed to interpret encoded targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wenlei.data.dataset import Dataset, Label
from wenlei.data.examples import Examples, get_label_key
from wenlei.data.hierarchy import LabelHierarchy
from wenlei.tasks.base import Task
from wenlei.tasks.classification import ClassificationTask
from wenlei.tasks.hierarchical import MultiPathTask, SinglePathTask
from wenlei.tasks.lookup import get_task


@dataclass(frozen=True)
class LabelSpace:
    task: Task
    #: A label's index in this list is its class index.
    classes: list[Label]
    #: If set, the classes are paths, and ``task`` is replaced by the ``HierarchicalTask`` of their tree.
    level_separator: str | None = None

    def __post_init__(self) -> None:
        if self.level_separator is not None:
            task_class = MultiPathTask if self.task.is_multilabel else SinglePathTask
            object.__setattr__(self, "task", task_class(LabelHierarchy(self.classes, self.level_separator)))

    @classmethod
    def from_dataset(cls, dataset: Dataset, known_classes: Sequence[Label] = ()) -> LabelSpace:
        return cls(get_task(dataset.task), find_classes(dataset, known_classes), dataset.columns.level_separator)

    @property
    def class_count(self) -> int:
        return len(self.classes)

    @property
    def classification_task(self) -> ClassificationTask:
        """``task`` as a ``ClassificationTask``. Not valid for entity extraction or question answering."""
        assert isinstance(self.task, ClassificationTask)
        return self.task

    def encode_dataset(self, dataset: Dataset) -> Examples:
        """Encode a dataset of this task. A label outside ``classes`` is treated as missing."""
        targets = self.task.encode_targets(dataset.labels or [], self.classes)
        weights = np.ones(len(dataset), np.float32) if dataset.weights is None else dataset.weights.astype(np.float32)
        return Examples(dataset.texts, targets, weights, dataset.pairs, label_space=self)

    def find_unknown_labels(self, dataset: Dataset) -> list[Label]:
        """Return the labels of ``dataset`` that are not among ``classes``, sorted."""
        return find_classes(dataset, self.classes)[self.class_count :] if self.task.has_classes else []

    def count_classes(self, targets: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the number of rows of each class or, given row ``weights``, their total weight."""
        return self.classification_task.count_classes(targets, self.class_count, weights)

    def compute_prior(self, targets: np.ndarray) -> np.ndarray:
        """Return each class's relative frequency, which is never zero."""
        return self.classification_task.compute_prior(targets, self.class_count)

    def build_indicator_matrix(self, targets: np.ndarray) -> np.ndarray:
        """Return a boolean matrix (rows, classes) of whether each row has each class."""
        return self.classification_task.build_indicator_matrix(targets, range(self.class_count))


def find_classes(dataset: Dataset, known_classes: Sequence[Label] = ()) -> list[Label]:
    """Return ``known_classes``, followed by the new classes of ``dataset`` in sorted order.

    A label's spelling is its string form, so 7 and "7" have one spelling. Its class key is the normalized spelling,
    so "Sports" and "sports" have one class key. Numbers sort before strings.
    """
    task = get_task(dataset.task)
    labels_by_spelling = {
        get_label_key(label): label for label in dict.fromkeys(task.flatten_labels(dataset.labels or ()))
    }
    known_spellings = set(map(get_label_key, known_classes))
    known_class_keys = set(map(task.get_class_key, known_classes))
    distinct_labels = dataset.columns.distinct_labels
    # `distinct_labels` differ only in case but name different classes. If "IT" is known, "it" is a new class only
    # if both are in `distinct_labels` and in the dataset. Otherwise "it" is another spelling of "IT".
    ambiguous_class_keys = {
        task.get_class_key(label)
        for label in distinct_labels
        if label in known_spellings and label in labels_by_spelling
    }

    def is_new_class(label: Label) -> bool:
        class_key = task.get_class_key(label)
        return class_key not in known_class_keys or (class_key in ambiguous_class_keys and label in distinct_labels)

    new_classes = [
        label
        for spelling, label in labels_by_spelling.items()
        if spelling not in known_spellings and is_new_class(label)
    ]
    return [*known_classes, *sorted(new_classes, key=lambda label: (isinstance(label, str), label))]
