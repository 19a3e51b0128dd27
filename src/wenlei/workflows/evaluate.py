"""``evaluate``: a model's metrics on labeled data."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import replace
from typing import Unpack, overload

from wenlei.data.dataset import Dataset, Label
from wenlei.data.examples import MAX_CLASSES, format_label_list
from wenlei.errors import WenleiError
from wenlei.evaluation.alignment import AlignedPredictions
from wenlei.evaluation.hierarchy_scoring import add_hierarchy_scores
from wenlei.evaluation.out_of_scope_scoring import add_out_of_scope_scores
from wenlei.evaluation.results import Evaluation, Evaluations
from wenlei.evaluation.scoring import compute_evaluation
from wenlei.inference.model import Model, load
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset
from wenlei.io.task_validation import validate_dataset_for_task
from wenlei.reports.html import validate_report_path, write_report
from wenlei.utils.atomic_write import AnyPath
from wenlei.workflows.out_of_scope_data import read_out_of_scope_dataset

logger = logging.getLogger(__name__)


@overload
def evaluate(
    model: AnyPath | Model,
    data: Source,
    *,
    report: AnyPath | None = None,
    out_of_scope: Source | None = None,
    min_score: float | None = None,
    max_out_of_scope: float | None = None,
    **read_options: Unpack[ReadOptions],
) -> Evaluation: ...


@overload
def evaluate(
    model: AnyPath | Model,
    data: Source,
    second_data: Source,
    /,
    *more_data: Source,
    report: AnyPath | None = None,
    out_of_scope: Source | None = None,
    min_score: float | None = None,
    max_out_of_scope: float | None = None,
    **read_options: Unpack[ReadOptions],
) -> Evaluations: ...


def evaluate(
    model: AnyPath | Model,
    data: Source,
    *more_data: Source,
    report: AnyPath | None = None,
    out_of_scope: Source | None = None,
    min_score: float | None = None,
    max_out_of_scope: float | None = None,
    **read_options: Unpack[ReadOptions],
) -> Evaluation | Evaluations:
    """Compute a model's metrics on one or more labeled datasets.

    Args:
        model: A Model, or its directory.
        data: A path, a list of dicts, a pandas or Polars frame, or a Hugging Face dataset.
        *more_data: Further datasets, to compare side by side.
        report: An HTML file to write, with charts and the most confident errors.
        out_of_scope: Texts that belong to no class. This adds ``out_of_scope_auroc`` and ``threshold_curves``.
        min_score: As for ``predict``. ``answered`` and ``precision`` show its effect.
        max_out_of_scope: As for ``predict``. ``answered`` and ``precision`` show its effect.
        **read_options: Options for reading the data, such as ``label_column``. By default, the columns of the
            training data are used.

    Returns:
        An ``Evaluation`` for one dataset, or a list of them for several.

    Raises:
        WenleiError: If a dataset has no labeled rows, or does not match the model's task.

    Example:
        >>> import wenlei
        >>> model = wenlei.train([{"text": "很干净", "label": "好"}, {"text": "坏了", "label": "差"}], model="ngram")
        >>> evaluate(model, [{"text": "干净", "label": "好"}, {"text": "不干净", "label": "差"}]).accuracy
        0.5
    """
    sources = (data, *more_data)
    inputs = sources if out_of_scope is None else (*sources, out_of_scope)
    if report is not None:
        validate_report_path(report, inputs)
    if read_options.get("weight_column"):
        logger.warning("`weight_column` is ignored: each row counts once in an evaluation.")
    model = load(model).with_options(min_score=min_score, max_out_of_scope=max_out_of_scope)
    datasets = [_read_labeled_dataset(source, model, read_options) for source in sources]
    aligned_out_of_scope = None
    if out_of_scope is not None:
        out_of_scope_dataset = read_out_of_scope_dataset(out_of_scope, datasets[0], read_options)
        model.decision_rule.require_out_of_scope_scorer()
        aligned_out_of_scope = AlignedPredictions.from_model(model, out_of_scope_dataset, model.classes_)
    evaluations = Evaluations()
    aligned_predictions = []
    for dataset in _make_sources_unique(datasets):
        unknown_labels = _find_unknown_labels(dataset, model)
        aligned = AlignedPredictions.from_model(model, dataset, _list_classes(dataset, model))
        evaluation = add_hierarchy_scores(compute_evaluation(aligned, unknown_labels), aligned)
        if aligned_out_of_scope is not None:
            evaluation = add_out_of_scope_scores(evaluation, aligned, aligned_out_of_scope)
        if evaluation.seen_rows:
            logger.warning(
                "%s: %d of %d rows are also in the training data, which inflates the scores.",
                dataset.source,
                evaluation.seen_rows,
                len(dataset),
            )
        aligned_predictions.append(aligned)
        evaluations.append(evaluation)
    if report is not None:
        from wenlei.reports.evaluation import render_evaluation_report

        write_report(report, render_evaluation_report(model, evaluations, aligned_predictions), inputs)
    return evaluations if more_data else evaluations[0]


def _read_labeled_dataset(source: Source, model: Model, read_options: ReadOptions) -> Dataset:
    dataset = read_dataset(
        source, default_columns=replace(model.manifest.columns, weight=None), keep_originals=False, **read_options
    )
    if not len(dataset) or dataset.labels is None:
        raise WenleiError(f"{dataset.source} has no labeled rows to evaluate.")
    return validate_dataset_for_task(dataset, model.label_space, has_pairs=model.manifest.pairs)


def _make_sources_unique(datasets: list[Dataset]) -> list[Dataset]:
    """Append the argument position to each source name that occurs more than once."""
    counts = Counter(dataset.source for dataset in datasets)
    return [
        replace(dataset, source=f"{dataset.source} ({position})") if counts[dataset.source] > 1 else dataset
        for position, dataset in enumerate(datasets, 1)
    ]


def _list_classes(dataset: Dataset, model: Model) -> list[Label]:
    return [*model.classes_, *model.label_space.find_unknown_labels(dataset)]


def _find_unknown_labels(dataset: Dataset, model: Model) -> list[Label]:
    unknown_labels = model.label_space.find_unknown_labels(dataset)
    if (hierarchy := model.label_space.task.hierarchy) is not None:  # A label may end at a parent.
        unknown_labels = [label for label in unknown_labels if label not in hierarchy.labels]
    if len(unknown_labels) > MAX_CLASSES:
        raise WenleiError(
            f"{dataset.source} has {len(unknown_labels):,} labels that the model lacks. "
            "Select the labels with `label_column`."
        )
    if unknown_labels:
        logger.warning(
            "%s: %d label(s) were never seen in training, and count as wrong: %s. The model has: %s",
            dataset.source,
            len(unknown_labels),
            format_label_list(unknown_labels),
            format_label_list(model.classes_),
        )
    return unknown_labels
