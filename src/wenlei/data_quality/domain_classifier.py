"""Adversarial validation: a classifier that predicts which of two sets a text belongs to."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import logit

from wenlei.data.dataset import Dataset
from wenlei.data_quality.checks.surface_features import compute_feature_presence, list_surface_features
from wenlei.training.fit import parse_model_settings, predict_out_of_fold
from wenlei.training.training_data import TrainingData

#: With fewer texts in either set, the AUC is mostly noise.
MIN_TEXT_COUNT = 20
_MAX_TEXT_LENGTH = 1000
_MAX_TRAINING_ROWS_PER_SET = 20_000
_FOLD_COUNT = 5
_MAX_ABSOLUTE_LOGIT = 30


class DomainClassifierResult(NamedTuple):
    #: Out-of-fold ROC AUC: 0.5 for indistinguishable sets, 1 for perfectly separable sets.
    auc: float
    #: For each text of the first set, its estimated density in the second set divided by that in the first.
    density_ratios: np.ndarray


def fit_domain_classifier(
    first_texts: pl.Series, second_texts: pl.Series, seed: int, first_weights: np.ndarray | None = None
) -> DomainClassifierResult:
    """Cross-validate a logistic regression on surface features and the out-of-fold logit of an ``ngram`` model.

    Sample weights are normalized so that both sets have the same total weight.
    """
    from sklearn.metrics import roc_auc_score  # Slow to import, and an audit without a test set does not need it.

    texts = pl.concat([first_texts, second_texts])
    is_second = np.arange(len(texts)) >= len(first_texts)
    if first_weights is None:
        first_weights = np.ones(len(first_texts))
    second_weights = np.full(len(second_texts), 1 / len(second_texts))
    weights = np.append(first_weights / first_weights.sum(), second_weights) * len(texts) / 2
    dataset = Dataset(texts.str.head(_MAX_TEXT_LENGTH).to_list(), is_second.tolist(), weights=weights)
    training_data = TrainingData.from_dataset(dataset)
    features = _build_features(texts, training_data, seed)

    # Folds are not stratified by set, and each fit is balanced, so that no fold is biased toward either set.
    constant_targets = replace(training_data.train, targets=np.zeros(len(texts), np.int64))
    logits = np.zeros(len(texts))
    for fold_indices in replace(training_data, train=constant_targets).split_into_folds(_FOLD_COUNT, seed):
        indices = np.delete(np.arange(len(texts)), fold_indices)
        indices_by_set = indices[~is_second[indices]], indices[is_second[indices]]
        if not all(map(len, indices_by_set)):  # A set of identical texts falls into a single fold.
            continue
        indices = np.concatenate([part[:: len(part) // _MAX_TRAINING_ROWS_PER_SET + 1] for part in indices_by_set])
        coefficients = _fit_balanced_regression(features[indices], is_second[indices], weights[indices])
        logits[fold_indices] = features[fold_indices] @ coefficients
    density_ratios = np.exp(logits[~is_second].clip(-_MAX_ABSOLUTE_LOGIT, _MAX_ABSOLUTE_LOGIT))
    return DomainClassifierResult(float(roc_auc_score(is_second, logits, sample_weight=weights)), density_ratios)


def _build_features(texts: pl.Series, training_data: TrainingData, seed: int) -> np.ndarray:
    """Return a (texts, features) matrix whose first column is the constant 1."""
    settings = parse_model_settings("ngram", {"seed": seed, "epochs": 3, "cost": 0.3, "class_weight": "none"})
    probabilities = np.nan_to_num(predict_out_of_fold(training_data, "ngram", settings)[:, 1], nan=0.5)
    ngram_logits = logit(probabilities.clip(1e-4, 1 - 1e-4))
    log_lengths = np.log1p(texts.str.len_chars().to_numpy())
    log_lengths = (log_lengths - log_lengths.mean()) / (log_lengths.std() or 1)
    numeric_features = np.column_stack([np.ones(len(texts)), ngram_logits, log_lengths, log_lengths**2])
    binary_features = compute_feature_presence(texts, list_surface_features(texts))
    return np.hstack([numeric_features, binary_features], dtype=np.float32)


def _fit_balanced_regression(features: np.ndarray, is_second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the coefficients, with each set weighted like the smaller one."""
    from sklearn.linear_model import LogisticRegression

    targets = is_second.astype(np.int64)
    weights = weights / np.bincount(targets, weights)[targets] * np.bincount(targets).min()
    return LogisticRegression(fit_intercept=False, max_iter=1000).fit(features, targets, weights).coef_[0]
