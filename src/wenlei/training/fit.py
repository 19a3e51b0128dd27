"""Fitting one model: training it, calibrating it on validation rows, and measuring its scores."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wenlei.data.examples import Examples
from wenlei.errors import WenleiError
from wenlei.inference.model import Model
from wenlei.protocols import FitRequest, FitResult, ModelOutput
from wenlei.registry import ModelSpec, find_predictor_class, get_model_spec
from wenlei.settings import Settings
from wenlei.tasks import get_span_task
from wenlei.text.seen_texts import SeenTexts
from wenlei.training.augmented_data import get_augmented_examples
from wenlei.training.fit_requests import build_fit_request, run_fit_request
from wenlei.training.model_builder import build_model, compute_validation_metrics
from wenlei.training.out_of_scope_examples import add_example_detector
from wenlei.training.training_data import TrainingData
from wenlei.training.validation import (
    DEFAULT_FOLD_COUNT,
    ValidationPlan,
    ValidationStrategy,
    compute_fold_probabilities,
    plan_validation,
)
from wenlei.utils.deadline import split_deadline

logger = logging.getLogger(__name__)

#: The fraction of the time limit for the augmented run, if a baseline run without augmentation follows.
_AUGMENTED_TIME_FRACTION = 0.75


@dataclass(frozen=True)
class RunOptions:
    """The options of a training run that are not saved with the model. See ``FitRequest``."""

    deadline: float | None = None
    checkpoint_directory: Path | None = None
    resume: bool = False


class ValidatedModel(NamedTuple):
    model: Model
    validation_examples: Examples
    #: The output for ``validation_examples``, out-of-fold if cross-validated. None for span tasks.
    validation_output: ModelOutput | None
    #: The indices of ``validation_examples`` among all validation rows. A deadline can cause rows to be skipped.
    validation_indices: np.ndarray
    #: Whether the user interrupted training.
    interrupted: bool = False


def parse_model_settings(model_name: str, values: Mapping[str, Any]) -> Settings:
    return get_model_spec(model_name).load_settings_class().parse(values, model_name)


def fit_model(data: TrainingData, model_name: str, settings: Settings, *, deadline: float | None = None) -> Model:
    return fit_and_validate_model(data, model_name, settings, RunOptions(deadline)).model


def fit_and_validate_model(
    data: TrainingData,
    model_name: str,
    settings: Settings,
    run_options: RunOptions,
    *,
    initial_model: Model | None = None,
    update_weight: float = 1.0,
) -> ValidatedModel:
    """Return the calibrated model, together with its validation rows and its output for them."""
    spec = get_model_spec(model_name)
    _validate_model_for_data(spec, settings, data)
    plan = plan_validation(data, spec, settings)
    augmented = get_augmented_examples(plan.data, settings)
    baseline_request = replace(
        build_fit_request(plan.data, model_name, settings, plan.folds),
        initial_model=initial_model.artifact if initial_model else None,
        update_weight=update_weight,
        deadline=run_options.deadline,
    )
    request = replace(
        baseline_request, checkpoint_directory=run_options.checkpoint_directory, resume=run_options.resume
    )
    needs_baseline = augmented is not None and settings.augment_check and plan.strategy is not ValidationStrategy.NONE
    if needs_baseline:
        request = replace(request, deadline=split_deadline(request.deadline, _AUGMENTED_TIME_FRACTION))

    validated = _calibrate_and_validate(plan, request, run_fit_request(request, augmented))
    if needs_baseline and not validated.interrupted:
        baseline = _calibrate_and_validate(plan, baseline_request, run_fit_request(baseline_request))
        _log_augmentation_effect(validated.model, baseline.model)
    return validated


def predict_out_of_fold(
    data: TrainingData, model_name: str, settings: Settings, fold_count: int = DEFAULT_FOLD_COUNT
) -> np.ndarray:
    """Return calibrated probabilities (rows, classes), each from a model that saw neither the row nor a duplicate.

    A row that cannot be held out, such as the only text of its class, is NaN.
    """
    spec = get_model_spec(model_name)
    _validate_model_for_data(spec, settings, data)
    folds = data.split_into_folds(fold_count, settings.seed)
    if folds and spec.can_cross_validate(settings):
        request = build_fit_request(data, model_name, settings, folds)
        return compute_fold_probabilities(request, data.prior, get_augmented_examples(data, settings))

    probabilities = np.full((len(data.train), len(data.classes)), np.nan, np.float32)
    settings = settings.model_copy(update={"augment_check": False})
    for fold in folds:
        fold_data = data.hold_out_rows(fold)
        # Early stopping and calibration use a separate holdout set, so that they do not see the fold.
        model = fit_model(replace(fold_data, dev=None), model_name, settings)
        probabilities[fold] = model.predict_proba(
            fold_data.validation_examples.texts, fold_data.validation_examples.pairs
        )
    return probabilities


def _validate_model_for_data(spec: ModelSpec, settings: Settings, data: TrainingData) -> None:
    if data.task not in spec.tasks:
        raise WenleiError(
            f"{spec.name} supports {' and '.join(spec.tasks)} data, but this data has {data.task}. Pass `model='bert'`."
        )
    if data.has_pairs and not spec.supports_pairs:
        raise WenleiError(
            f"{spec.name} cannot compare a pair of texts. Pass `model='bert'`, or pass both columns as `text_column` "
            "to join them into one text."
        )
    if settings.uses_linear_probe and not data.label_space.task.is_classification:
        raise WenleiError(f"freeze=all supports only classification. For {data.task}, set freeze to a layer count.")
    settings.validate_task(data.task)
    max_label_count = min(settings.max_labels or len(data.classes), len(data.classes))
    if settings.min_labels > max_label_count:
        raise WenleiError(
            f"min_labels={settings.min_labels} exceeds max_labels or the number of classes. "
            f"Set it to at most {max_label_count}."
        )


def _calibrate_and_validate(
    plan: ValidationPlan, request: FitRequest[Settings], result: FitResult[Settings]
) -> ValidatedModel:
    data, settings = plan.data, request.settings
    examples = request.train.take(np.concatenate(plan.folds)) if plan.folds else request.dev
    assert examples is not None
    artifact, output, predictor = result.artifact, result.validation_output, None
    if output is None:
        validation_indices = np.arange(len(examples))
        predictor = find_predictor_class(artifact.kind)(artifact)
        if data.label_space.task.is_classification:
            output = predictor.compute_logits(examples.texts, examples.pairs)
    else:
        validation_indices = np.flatnonzero(~np.isnan(output.logits[:, 0]))
        examples, output = examples.take(validation_indices), output.take(validation_indices)

    if output is None:
        assert predictor is not None
        calibration, scores = None, get_span_task(data.task).evaluate_predictor(predictor, examples)
    else:
        artifact, output = add_example_detector(request, data.out_of_scope_texts, artifact, output, validation_indices)
        if plan.strategy is ValidationStrategy.NONE:  # Compared with training rows, every new text would be novel.
            output = output._replace(novelty=None)
        calibration = data.label_space.classification_task.fit_calibration(
            output, examples.targets, examples.weights, data.prior, settings.min_precision
        )
        scores = compute_validation_metrics(calibration, settings, output, examples)

    is_validated = plan.strategy is not ValidationStrategy.NONE
    model = build_model(
        artifact,
        model_name=request.model_name,
        label_space=data.label_space,
        columns=data.columns,
        has_pairs=data.has_pairs,
        settings=result.settings.model_dump(mode="json"),
        calibration=calibration,
        seen_texts=SeenTexts(data.groups, row_hashes=data.source_row_hashes),
        # The result's count includes augmented rows.
        training_row_count=min(len(data.train), result.training_row_count or len(data.train)),
        validation_row_count=len(examples) if is_validated else 0,
        is_cross_validated=plan.strategy is ValidationStrategy.CROSS_VALIDATION,
        scores=scores if is_validated else {},
        history=result.history,
    )
    model.timings = result.timings
    if predictor is not None:
        model.predictor = predictor
    return ValidatedModel(model, examples, output, validation_indices, result.interrupted)


def _log_augmentation_effect(augmented: Model, baseline: Model) -> None:
    metric = augmented.label_space.task.primary_metric
    score, baseline_score = augmented.manifest.scores[metric], baseline.manifest.scores[metric]
    row_count = augmented.manifest.held_out_rows
    change = f"the {metric.replace('_', ' ')} on {row_count:,} held-out rows from {baseline_score:.2%} to {score:.2%}"
    if score < baseline_score:
        logger.warning("Augmentation lowered %s. Train without it, or with fewer edits.", change)
    else:
        logger.info("Augmentation changed %s.", change)
