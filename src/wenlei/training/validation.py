"""Choosing how a model is validated, and computing out-of-fold probabilities."""

from __future__ import annotations

import logging
import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from wenlei.errors import WenleiError
from wenlei.protocols import FitRequest, SettingsT
from wenlei.registry import ModelSpec
from wenlei.settings import Settings
from wenlei.training.fit_requests import AugmentedExamples, run_fit_request
from wenlei.training.training_data import TrainingData

logger = logging.getLogger(__name__)

DEFAULT_FOLD_COUNT = 5
_MAX_FOLD_ROWS = 20_000
#: Only as many folds are fitted as give this many validation rows in total, and this many of a rare class.
_TARGET_VALIDATION_ROWS, _TARGET_RARE_CLASS_ROWS = 1_000, 20
_RARE_CLASS_PERCENTILE = 10


class ValidationStrategy(Enum):
    #: The model is validated on a dev set, which it is not trained on.
    HOLDOUT = auto()
    #: The model is trained on all rows, and validated by the out-of-fold logits of separate fits.
    CROSS_VALIDATION = auto()
    #: The model is calibrated on its training rows, and has no validation score.
    NONE = auto()


class ValidationPlan(NamedTuple):
    strategy: ValidationStrategy
    #: With ``HOLDOUT``, the dev set has been split off.
    data: TrainingData
    #: With ``CROSS_VALIDATION``, the row indices of each fold to fit.
    folds: list[np.ndarray]


def plan_validation(data: TrainingData, spec: ModelSpec, settings: Settings) -> ValidationPlan:
    """Use the dev set if there is one. Otherwise cross-validate if that is cheap, or else hold out rows."""
    needs_split = data.dev is None and not data.is_validation_disabled
    if needs_split and spec.can_cross_validate(settings) and (folds := _select_folds(data, settings.seed)):
        return ValidationPlan(ValidationStrategy.CROSS_VALIDATION, data, folds)
    data = data.ensure_validation_set(settings.seed).subsample_validation_set(settings.dev_rows, settings.seed)
    if not data.is_validation_disabled:
        return ValidationPlan(ValidationStrategy.HOLDOUT, data, [])
    if settings.min_precision:
        raise WenleiError(
            f"min_precision={settings.min_precision} requires validation data, but none of the {len(data.train):,} "
            "training rows can be held out. Pass a validation set as `dev`, add more distinct texts for each class, "
            "or remove min_precision."
        )
    logger.warning(
        "No row can be held out, so the model has no validation score and will be overconfident. "
        "Pass a validation set as `dev`."
    )
    return ValidationPlan(ValidationStrategy.NONE, data, [])


def _select_folds(data: TrainingData, seed: int) -> list[np.ndarray]:
    row_count = len(data.train)
    folds = data.split_into_folds(max(DEFAULT_FOLD_COUNT, row_count // _MAX_FOLD_ROWS), seed)
    rare_class_size = max(1, int(np.percentile(data.class_counts, _RARE_CLASS_PERCENTILE, method="lower")))
    count_for_all_rows = math.ceil(DEFAULT_FOLD_COUNT * _TARGET_VALIDATION_ROWS / row_count)
    count_for_rare_classes = min(DEFAULT_FOLD_COUNT, DEFAULT_FOLD_COUNT * _TARGET_RARE_CLASS_ROWS // rare_class_size)
    return folds[: max(count_for_all_rows, count_for_rare_classes)]


def compute_fold_probabilities(
    request: FitRequest[SettingsT], prior: np.ndarray, augmented: AugmentedExamples | None = None
) -> np.ndarray:
    """Run a request with folds, and return calibrated out-of-fold probabilities (rows, classes).

    Rows that are in no fold are NaN.
    """
    train, row_indices = request.train, np.concatenate(request.folds)
    task = train.label_space.classification_task
    output = run_fit_request(request, augmented).validation_output
    assert output is not None
    calibration = task.fit_calibration(output, train.targets[row_indices], train.weights[row_indices], prior)
    probabilities = np.full((len(train), len(request.classes)), np.nan, np.float32)
    probabilities[row_indices] = task.create_decision_rule(calibration).compute_probabilities(output)
    return probabilities
