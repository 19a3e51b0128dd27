"""The result types of ``evaluate``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

from wenlei.data.dataset import Label
from wenlei.task_names import TaskName
from wenlei.tasks import get_task

#: The display name of each metric of a whole dataset, in display order.
METRIC_TITLES = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "exact_match": "Exact match",
    "macro_f1": "Macro F1",
    "micro_f1": "Micro F1",
    "hierarchical_f1": "Hierarchical F1",
    "answered": "Answered",
    "precision": "Precision",
    "recall": "Recall",
    "calibration_error": "Calibration error",
    "out_of_scope_auroc": "Out-of-scope AUROC",
    "out_of_scope_recall": "Out-of-scope recall",
}
#: The display name of each metric of a ``ThresholdPoint``.
THRESHOLD_TITLES = {
    "coverage": "Coverage",
    "precision": "Precision",
    "in_scope_accuracy": "In-scope accuracy",
    "out_of_scope_recall": "Out-of-scope recall",
}

#: How the two classes of a confusion are related in a hierarchy.
ConfusionKind = Literal["within_parent", "across_parents", "wrong_depth"]
CONFUSION_KIND_TITLES: dict[ConfusionKind, str] = {
    "within_parent": "Within a parent",
    "across_parents": "Across parents",
    "wrong_depth": "Wrong depth",
}


class ClassScores(TypedDict):
    label: Label
    precision: float
    recall: float
    f1: float
    #: The number of occurrences in the dataset.
    support: int
    #: The number of occurrences in the predictions.
    predicted: int


class NodeScores(ClassScores):
    """The metrics of a node of a hierarchy, together with its descendants. ``label`` is its path."""

    name: str
    #: 1 for a top-level node.
    level: int


class LevelScores(TypedDict):
    """The metrics of one level of a hierarchy, on the ``rows`` whose labels do not end above it."""

    level: int
    rows: int
    accuracy: float
    macro_f1: float
    micro_f1: float
    #: For a model that can abstain: the fraction of ``rows`` whose prediction reaches this level after back-off.
    answered: NotRequired[float]
    #: The fraction of the nodes predicted at this level that are correct. None if there are none.
    precision: NotRequired[float | None]


class Confusion(TypedDict):
    """``count`` is the number of times that ``predicted`` was predicted instead of ``label``."""

    label: Label
    predicted: Label
    count: int


class ConfidenceBin(TypedDict):
    """One point of a reliability diagram."""

    #: The mean score of the bin's predictions.
    confidence: float
    #: The fraction of them that are correct.
    right: float
    count: int


class LengthBin(TypedDict):
    """The primary metric on the rows whose length in characters is from ``shortest`` to ``longest``."""

    shortest: int
    longest: int
    rows: int
    score: float


class ThresholdPoint(TypedDict):
    """The effect of one value of ``min_score`` or ``max_out_of_scope``, without the other and without back-off."""

    threshold: float
    #: The fraction of in-scope rows that get a label.
    coverage: float
    #: The fraction of predicted labels that are correct, over in-scope and out-of-scope rows. None without any.
    precision: float | None
    #: The fraction of in-scope rows that are correct and lose no label.
    in_scope_accuracy: float
    #: The fraction of out-of-scope rows that get no label.
    out_of_scope_recall: float


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A model's metrics on one dataset, as fractions. A metric that does not apply to the task is None.

    Attributes:
        source: The name of the dataset.
        task: The model's task.
        rows: The number of rows.
        accuracy: The fraction of rows whose labels are all correct. Abstention is ignored.
        accuracy_interval: The 95 % Wilson interval of ``accuracy``.
        macro_f1: The mean F1 of the classes that occur in the dataset or in the predictions.
        micro_f1: The F1 of all labels together.
        f1: The micro F1 of entities, or the mean token F1 of answers.
        exact_match: The fraction of answers that equal an expected answer.
        answered: For a model that can abstain, the fraction of rows that it answered.
        precision: The fraction of answered rows, predicted labels or predicted entities that are correct.
        recall: The fraction of expected labels or entities that were predicted.
        calibration_error: The expected calibration error of the predicted labels, over ten bins.
        seen_rows: The number of rows that are also in the training data.
        seen_score: The primary metric on those rows.
        unseen_score: The primary metric on the other rows.
        unknown_labels: Labels that the model was not trained on. They count as false negatives.
        classes: The metrics of each class.
        confusions: The 20 most frequent confusions, in descending order.
        reliability: The non-empty bins of the reliability diagram.
        by_length: The primary metric by text length.
        hierarchical_f1: For a hierarchy, the micro F1 of all labels and their ancestors.
        levels: For a hierarchy, the metrics of each level, from the top.
        tree: For a hierarchy, the metrics of each node, followed by those of its descendants.
        confusion_counts: For a hierarchy, the number of confusions under one parent (``within_parent``), between a
            class and its ancestor (``wrong_depth``), and between other classes (``across_parents``).
        out_of_scope_rows: The number of rows in ``out_of_scope``.
        out_of_scope_auroc: The probability that one of them has a higher out-of-scope score than a row of the dataset.
        out_of_scope_recall: For a model that can abstain, the fraction of them that get no label.
        threshold_curves: With ``out_of_scope``, the effect of several values of ``min_score`` and of
            ``max_out_of_scope``, by option name.
    """

    source: str
    task: TaskName
    rows: int
    accuracy: float | None = None
    accuracy_interval: tuple[float, float] | None = None
    macro_f1: float | None = None
    micro_f1: float | None = None
    f1: float | None = None
    exact_match: float | None = None
    answered: float | None = None
    precision: float | None = None
    recall: float | None = None
    calibration_error: float | None = None
    seen_rows: int = 0
    seen_score: float | None = None
    unseen_score: float | None = None
    unknown_labels: list[Label] = field(default_factory=list)
    classes: list[ClassScores] = field(default_factory=list)
    confusions: list[Confusion] = field(default_factory=list)
    reliability: list[ConfidenceBin] = field(default_factory=list)
    by_length: list[LengthBin] = field(default_factory=list)
    hierarchical_f1: float | None = None
    levels: list[LevelScores] | None = None
    tree: list[NodeScores] | None = None
    confusion_counts: dict[ConfusionKind, int] | None = None
    out_of_scope_rows: int | None = None
    out_of_scope_auroc: float | None = None
    out_of_scope_recall: float | None = None
    threshold_curves: dict[str, list[ThresholdPoint]] | None = None

    @property
    def primary_metric(self) -> str:
        """The name of the task's main metric: "accuracy", "micro_f1" or "f1"."""
        return get_task(self.task).primary_metric

    @property
    def metrics(self) -> dict[str, float]:
        """The scalar metrics that apply to the task, by name."""
        return {name: getattr(self, name) for name in METRIC_TITLES if getattr(self, name) is not None}

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes that are not None, as JSON-serializable values."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        metrics = "".join(f", {name}={value:.4f}" for name, value in self.metrics.items())
        return f"<wenlei.Evaluation {self.source}, {self.rows:,} rows{metrics}>"


class Evaluations(list[Evaluation]):
    """The ``Evaluation`` of each dataset, in argument order."""

    def to_dict(self) -> dict[str, Any]:
        """Return ``{"sets": [...]}``, with the result of each ``Evaluation.to_dict``."""
        return {"sets": [evaluation.to_dict() for evaluation in self]}


def build_summary_table(evaluations: list[Evaluation]) -> dict[str, list[Any]]:
    """Return the rows of a table with one column for each evaluation, by title. Empty rows are omitted."""
    attribute_names = {"Rows": "rows"}
    for name, title in METRIC_TITLES.items():
        attribute_names[title] = name
        if name == "accuracy":
            attribute_names["95% interval"] = "accuracy_interval"
    if any(evaluation.seen_rows for evaluation in evaluations):
        primary_title = METRIC_TITLES[evaluations[0].primary_metric]
        attribute_names["Rows seen in training"] = "seen_rows"
        attribute_names[f"{primary_title} on seen rows"] = "seen_score"
        attribute_names[f"{primary_title} on unseen rows"] = "unseen_score"
    table = {title: [getattr(item, name) for item in evaluations] for title, name in attribute_names.items()}
    for index, evaluation in enumerate(evaluations):
        for title, value in _list_hierarchy_rows(evaluation):
            table.setdefault(title, [None] * len(evaluations))[index] = value
    return {title: values for title, values in table.items() if any(value is not None for value in values)}


def _list_hierarchy_rows(evaluation: Evaluation) -> Iterator[tuple[str, float | None]]:
    for scores in evaluation.levels or ():
        yield f"Level {scores['level']} accuracy", scores["accuracy"]
        yield f"Level {scores['level']} macro F1", scores["macro_f1"]
        yield f"Level {scores['level']} answered", scores.get("answered")
        yield f"Level {scores['level']} precision", scores.get("precision")
    for kind, count in (evaluation.confusion_counts or {}).items():
        yield f"Confusions: {CONFUSION_KIND_TITLES[kind].lower()}", count
