"""The temporary models of an audit: those that score the labels, and one that measures shortcuts."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from wenlei.data_quality.checks.duplicates import DuplicateClusters
from wenlei.data_quality.checks.shortcuts import ShortcutModel
from wenlei.linear.auxiliary_classifiers import predict_auxiliary_logits
from wenlei.registry import get_model_spec
from wenlei.text.pattern_removal import PatternRemover
from wenlei.training.fit import fit_model, parse_model_settings, predict_out_of_fold
from wenlei.training.training_data import TrainingData

logger = logging.getLogger(__name__)

# A larger cluster is a template. Holding it out as one group would remove a whole type of text from training.
_MAX_NEAR_DUPLICATE_GROUP_SIZE = 10
_SHORTCUT_FOLD_COUNT = 5
# Strong regularization, so that the model does not memorize the label errors.
_ENSEMBLE_NGRAM_SETTINGS = {"epochs": 3, "cost": 0.5}
_LOGISTIC_REGRESSION_WEIGHT = 1.5
# Below both limits, 10 folds instead of 5 cost little and give each model more training rows.
_SMALL_DATASET_ROWS = 30_000
_SMALL_DATASET_CHARACTERS = 6_000_000


def compute_fold_groups(clusters: DuplicateClusters) -> np.ndarray:
    """Return a group id for each row, for grouped cross-validation. A duplicate would leak the row's label."""
    is_first_occurrence = clusters.exact == np.arange(len(clusters.exact))
    distinct_counts = np.bincount(clusters.near, is_first_occurrence)[clusters.near]
    return np.where(distinct_counts <= _MAX_NEAR_DUPLICATE_GROUP_SIZE, clusters.near, clusters.exact).astype(np.uint64)


def predict_audit_probabilities(
    training_data: TrainingData, model_name: str, setting_overrides: dict[str, Any], quick: bool
) -> np.ndarray:
    """Return out-of-fold probabilities of shape (rows, classes). A row that cannot be scored is NaN.

    With ``quick``, they are in-sample probabilities from one short training run instead.
    """
    examples = training_data.train
    if examples.pairs is not None and model_name == "ngram":
        logger.warning("ngram does not support text pairs, so the labels were not checked. Pass `model='bert'`.")
        return np.full((len(examples), len(training_data.classes)), np.nan, np.float32)
    if quick:
        defaults: dict[str, Any] = {"epochs": 2}
        if "cost" in get_model_spec(model_name).load_settings_class().model_fields:
            defaults["cost"] = 0.1
        settings = parse_model_settings(model_name, defaults | setting_overrides)
        model = fit_model(training_data.disable_validation(), model_name, settings)
        return model.predict_proba(examples.texts, examples.pairs)
    if model_name == "ngram" and examples.label_space.task.is_single_label:
        return _predict_with_audit_ensemble(training_data, setting_overrides)
    return predict_out_of_fold(training_data, model_name, parse_model_settings(model_name, setting_overrides))


def _predict_with_audit_ensemble(training_data: TrainingData, setting_overrides: dict[str, Any]) -> np.ndarray:
    """Combine ``ngram``, logistic regression and naive Bayes as a product of experts."""
    settings = parse_model_settings("ngram", _ENSEMBLE_NGRAM_SETTINGS | setting_overrides)
    examples = training_data.train
    is_small = len(examples) < _SMALL_DATASET_ROWS and sum(map(len, examples.texts)) < _SMALL_DATASET_CHARACTERS
    fold_count = 10 if is_small else 5
    probabilities = predict_out_of_fold(training_data, "ngram", settings, fold_count)
    folds = training_data.split_into_folds(fold_count, settings.seed)
    if not folds:
        return probabilities
    indices = np.concatenate(folds)
    label_space = examples.label_space
    prior = label_space.compute_prior(examples.targets)

    def calibrate_logits(logits: np.ndarray) -> np.ndarray:
        task = label_space.classification_task
        return task.fit_scaling(logits, examples.targets[indices], examples.weights[indices], prior).apply(logits)

    stripped_examples = replace(examples, texts=PatternRemover(settings.strip)(examples.texts))
    auxiliary_logits = predict_auxiliary_logits(stripped_examples, label_space.class_count, folds, settings.seed)
    regression_logits, bayes_logits = map(calibrate_logits, auxiliary_logits)
    logits = np.log(probabilities[indices] + 1e-30) + _LOGISTIC_REGRESSION_WEIGHT * regression_logits + bayes_logits
    probabilities[indices] = softmax(calibrate_logits(logits), axis=1)
    return probabilities


def fit_shortcut_model(training_data: TrainingData, texts: list[str], seed: int) -> ShortcutModel:
    """Fit ``ngram`` on ``texts`` with the labels of ``training_data``, holding out one fold."""
    training_data = replace(training_data, train=replace(training_data.train, texts=texts, pairs=None))
    folds = training_data.split_into_folds(_SHORTCUT_FOLD_COUNT, seed)
    training_data = training_data.hold_out_rows(folds[0]) if len(folds) > 1 else training_data.disable_validation()
    model = fit_model(training_data, "ngram", parse_model_settings("ngram", {"seed": seed}))
    return ShortcutModel(model.predict, training_data.validation_examples.texts)
