"""``distill``: train a small student model on the soft labels of one or more teachers."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wenlei.data.dataset import Dataset
from wenlei.data.examples import format_label_list
from wenlei.errors import WenleiError
from wenlei.inference.model import Model, load
from wenlei.inference.serialization import validate_model_destination
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset, read_unlabeled_dataset
from wenlei.io.task_validation import validate_dataset_for_task
from wenlei.model_selection.distillation_data import build_distillation_data
from wenlei.model_selection.ensemble_builder import validate_compatible_models
from wenlei.model_selection.soft_labels import compute_soft_labels
from wenlei.protocols import ModelOutput
from wenlei.registry import AUTO, get_model_spec
from wenlei.text.seen_texts import SeenTexts
from wenlei.training.augmented_data import build_training_data
from wenlei.training.fit import fit_model, parse_model_settings
from wenlei.training.model_builder import update_manifest
from wenlei.training.partial_labels import CompletedLabels, complete_partial_labels
from wenlei.training.training_data import TrainingData
from wenlei.utils.atomic_write import AnyPath
from wenlei.utils.deadline import split_deadline
from wenlei.workflows.arguments import compute_deadline, read_recipe, split_options

logger = logging.getLogger(__name__)

_DEFAULT_STUDENT = "dpcnn"
_MAX_COPIES = 100
#: The smallest useful holdout set of rows that no teacher was trained on, as a fraction of all rows.
_MIN_UNSEEN_HOLDOUT_FRACTION = 0.01
# Fractions of the time that remains when each stage starts. The student gets the rest.
_BASELINE_TIME_FRACTION = 0.25
_TEACHER_VALIDATION_TIME_FRACTION = 0.15
_NEURAL_LABELING_TIME_FRACTION, _LINEAR_LABELING_TIME_FRACTION = 0.4, 0.7


def distill(
    data: Source,
    teacher: AnyPath | Model | Sequence[AnyPath | Model],
    model: str | None = None,
    *,
    unlabelled: Source | None = None,
    dev: Source | None = None,
    copies: float = 1.0,
    time: str | float | None = None,
    output: AnyPath | None = None,
    config: AnyPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Model:
    """Train a student model on the labels of ``data`` and on the teachers' probabilities.

    Args:
        data: Labeled rows.
        teacher: A model or model directory, or several whose probabilities are averaged.
        model: The student's model name. The default is ``"dpcnn"``.
        unlabelled: Unlabeled texts from the same distribution. They improve the student more than any setting.
        dev: Validation rows. By default, rows of ``data`` that no teacher was trained on.
        copies: The number of synthetic texts to generate by splicing, for each real text.
        time: A time limit, such as ``"5m"``, for teacher inference and both training runs together.
        output: The directory to save the student to.
        config: A TOML file of the student's settings.
        overwrite: Replace an existing model in ``output``.
        **options: Read options, and the student's settings.

    Returns:
        The student. Its ``manifest.scores`` also hold the validation scores of the teachers, and of the same model
        trained without them.

    Raises:
        WenleiError: If the teachers differ in task or classes, or ``data`` has a class that they lack.

    Example:
        >>> import wenlei
        >>> rows = [{"text": f"{word} {index}", "label": word} for index in range(20) for word in ("good", "bad")]
        >>> teacher = wenlei.train(rows[:30], "fasttext")
        >>> distill(rows[:30], teacher, "ngram", dev=rows[30:]).predict(["good"])
        ['good']
    """
    deadline = compute_deadline(time)
    read_options, setting_overrides = split_options(read_recipe(config) | options)
    recipe_model = setting_overrides.pop("model", None)
    model_name = str(model or recipe_model or _DEFAULT_STUDENT).lower()
    if model_name == AUTO:
        raise WenleiError("The student cannot be auto. Name a model, such as `model='dpcnn'` or `model='ngram'`.")
    spec, settings = get_model_spec(model_name), parse_model_settings(model_name, setting_overrides)
    if not 0 <= copies <= _MAX_COPIES:
        raise WenleiError(f"`copies={copies}` must be from 0 to {_MAX_COPIES}.")
    if output is not None:
        validate_model_destination(output, overwrite)
    teachers = list(map(load, [teacher] if isinstance(teacher, str | os.PathLike | Model) else teacher))
    if not teachers:
        raise WenleiError("Pass at least one model as `teacher`.")
    validate_compatible_models(teachers)

    completed = _read_labeled_dataset(data, teachers[0], read_options)
    dataset = completed.dataset
    dev_dataset = (
        None
        if dev is None
        else read_dataset(dev, default_columns=dataset.columns, keep_originals=False, **read_options)
    )
    training_data = _split_validation_set(
        completed.exclude_from_validation(build_training_data(dataset, dev_dataset, teachers[0].classes_)),
        teachers,
        settings.seed,
    ).subsample_validation_set(settings.dev_rows, settings.seed)
    unlabeled = Dataset([]) if unlabelled is None else read_unlabeled_dataset(unlabelled, dataset, read_options)

    logger.info("Training %s without the teachers, as a baseline.", model_name)
    baseline_deadline = split_deadline(deadline, _BASELINE_TIME_FRACTION)
    baseline = fit_model(training_data, model_name, settings, deadline=baseline_deadline)
    validation_deadline = split_deadline(deadline, _TEACHER_VALIDATION_TIME_FRACTION)
    teacher_score = _validate_teachers(training_data, teachers, validation_deadline)

    labeling_fraction = _NEURAL_LABELING_TIME_FRACTION if spec.is_neural else _LINEAR_LABELING_TIME_FRACTION
    distillation_data = build_distillation_data(
        training_data, teachers, unlabeled, copies, spec, settings, split_deadline(deadline, labeling_fraction)
    )
    row_count = len(training_data.train)
    logger.info(
        "Training the student on %d rows and %d more texts.", row_count, len(distillation_data.train) - row_count
    )
    if spec.is_neural:  # Spliced texts are shorter than real ones, so they must not determine these defaults.
        settings = settings.apply_defaults(**{key: baseline.manifest.settings[key] for key in ("long", "max_length")})
    student = fit_model(distillation_data, model_name, settings, deadline=deadline)

    scores = student.manifest.scores
    if teacher_score is not None:
        scores = scores | _compare_scores(student, baseline, teacher_score)
    student = update_manifest(student, scores=scores, training_rows=row_count)
    if output is not None:
        student.save(output, overwrite=overwrite)
    return student


def _read_labeled_dataset(source: Source, teacher: Model, read_options: ReadOptions) -> CompletedLabels:
    dataset = read_dataset(source, default_columns=teacher.manifest.columns, keep_originals=False, **read_options)
    dataset = validate_dataset_for_task(dataset, teacher.label_space, has_pairs=teacher.manifest.pairs)
    completed = complete_partial_labels(dataset, teacher)
    if unknown_labels := teacher.label_space.find_unknown_labels(completed.dataset):
        raise WenleiError(
            f"{dataset.source} has labels that the teacher lacks: {format_label_list(unknown_labels)}. "
            "Train the teacher on them, or remove their rows."
        )
    return completed


def _split_validation_set(data: TrainingData, teachers: Sequence[Model], seed: int) -> TrainingData:
    """Prefer rows that no teacher was trained on. With too few, the student is validated on the teachers' rows."""
    excluded_texts = data.seen_texts
    data = data.exclude_seen_rows_from_validation(SeenTexts.from_union(teacher.seen_texts for teacher in teachers))
    if data.dev is not None:
        return data
    split_data = data.ensure_validation_set(seed)
    if split_data.dev is not None and len(split_data.dev) >= _MIN_UNSEEN_HOLDOUT_FRACTION * len(data.train):
        return split_data
    logger.warning(
        "The teachers were trained on the validation rows, which inflates their score. Pass new rows as `dev`."
    )
    return replace(data, seen_texts=excluded_texts).ensure_validation_set(seed)


def _validate_teachers(data: TrainingData, teachers: Sequence[Model], deadline: float | None) -> float | None:
    """Return the teachers' primary metric on the dev rows that they score before ``deadline``, if there are any."""
    if (dev := data.dev) is None:
        return None
    row_indices, probabilities = compute_soft_labels(teachers, dev.texts, dev.pairs, data.classes, 1.0, deadline)
    if len(row_indices) < len(dev):
        logger.warning("Within `time`, the teachers were validated on only %d of %d rows.", len(row_indices), len(dev))
    task = data.label_space.classification_task
    if task.is_multilabel:
        output = ModelOutput(probabilities, np.ones(len(row_indices), np.bool_))
        predicted = teachers[0].decision_rule.select_labels_without_abstention(probabilities, output)
    else:  # The primary metric ignores abstention.
        predicted = task.predict_targets(probabilities)
    return task.compute_metrics(predicted, dev.targets[row_indices])[task.primary_metric]


def _compare_scores(student: Model, baseline: Model, teacher_score: float) -> dict[str, float]:
    """Warn if distillation lowered the score, and return the reference scores for the student's manifest."""
    metric = student.label_space.task.primary_metric
    baseline_score = baseline.manifest.scores[metric]
    if student.manifest.scores[metric] < baseline_score:
        if teacher_score > baseline_score:
            advice = "Pass unlabeled texts as `unlabelled`."
        else:
            advice = "The teachers score no higher than that model, so train a better teacher."
        logger.warning("The student's validation score is higher without the teachers. %s", advice)
    return {f"teacher_{metric}": teacher_score, f"plain_student_{metric}": baseline_score}
