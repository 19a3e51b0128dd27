"""The output columns of a prediction, which the command line, the server and Spark share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wenlei.errors import WenleiError
from wenlei.inference.model import Model
from wenlei.tasks.outputs import Explanation, LabelScore, OutputSchema


class Ranking(NamedTuple):
    """Each text's most probable labels as two arrays (texts, top), which avoids a dict for each cell of a table."""

    labels: np.ndarray
    scores: np.ndarray

    def tolist(self) -> list[list[LabelScore]]:
        rows = zip(self.labels.tolist(), self.scores.tolist(), strict=True)
        return [[{"label": label, "score": score} for label, score in zip(*row, strict=True)] for row in rows]


def validate_output_options(model: Model, top: int | None, explain: bool) -> None:
    """Reject options that the model does not support, before any text is read."""
    if top is not None and top < 1:
        raise WenleiError(f"`top` must be 1 or more, not {top}.")
    if (top or explain) and not model.label_space.task.is_classification:
        raise WenleiError(f"A model for {model.task} extracts spans, not classes. Remove `top` and `explain`.")


def get_output_schema(model: Model, top: int | None = None, explain: bool = False) -> OutputSchema:
    """Return the cell type of each column of ``compute_prediction_columns``."""
    validate_output_options(model, top, explain)
    task = model.label_space.task
    is_requested = {
        "out_of_scope": model.options.max_out_of_scope is not None,
        "top": bool(top),
        "explanation": explain,
    }
    requested_schema = {name: cell for name, cell in task.optional_output_schema.items() if is_requested[name]}
    return task.get_output_schema() | requested_schema


def compute_prediction_columns(
    model: Model, texts: list[str], pairs: list[str] | None = None, top: int | None = None, explain: bool = False
) -> dict[str, Any]:
    """Return the columns of ``get_output_schema``: ``prediction``, ``score`` and those that are requested."""
    validate_output_options(model, top, explain)
    predictions = model.predict_with_scores(texts, pairs)
    probabilities = predictions.probabilities
    columns: dict[str, Any] = {"prediction": predictions.prediction, "score": predictions.score}
    columns |= predictions.levels or {}
    if predictions.out_of_scope is not None:
        columns["out_of_scope"] = predictions.out_of_scope
    if top and probabilities is not None:
        class_indices = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
        labels = np.array(model.classes_, object)[class_indices]
        columns["top"] = Ranking(labels, np.take_along_axis(probabilities, class_indices, 1))
    if explain and probabilities is not None:
        columns["explanation"] = [
            _explain_prediction(model, text, pairs[row] if pairs else None, prediction, probabilities[row])
            for row, (text, prediction) in enumerate(zip(texts, predictions.prediction, strict=True))
        ]
    return columns


def convert_columns_to_rows(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return one dict of built-in Python values for each text."""
    lists = [column if isinstance(column, list) else column.tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def _explain_prediction(
    model: Model, text: str, pair: str | None, prediction: Any, probabilities: np.ndarray
) -> Explanation:
    """Explain the first predicted label or, without one, the most probable class.

    These can differ for multi-label data, because each class has its own threshold.
    """
    task = model.label_space.classification_task
    labels = task.list_row_labels(prediction)
    if labels and task.hierarchy is not None and labels[0] not in model.manifest.labels:
        # The prediction backed off to an ancestor, which has no logit. Its most probable descendant is explained.
        is_descendant = task.hierarchy.paths[: len(probabilities)] == task.hierarchy.labels.index(labels[0])
        labels, probabilities = [], probabilities * is_descendant.any(1)
    return model.explain(text, pair, label=labels[0] if labels else model.manifest.labels[probabilities.argmax()])
