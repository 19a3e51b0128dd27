import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import f1_score
from synthetic_logits import (
    MULTI_LABEL,
    SINGLE_LABEL,
    UNIFORM_PRIOR,
    build_output,
    fit_multi_label_calibration,
    sample_multi_label,
    sample_single_label,
    select_labels,
)

from wenlei.calibration.thresholds import find_precision_threshold
from wenlei.data.examples import NO_CLASS


@pytest.mark.parametrize("min_precision", [0.7, 0.8, 0.9])
def test_precision_threshold_is_lowest_with_sufficient_lower_bound(min_precision):
    rng = np.random.default_rng(0)
    confidence = rng.integers(1, 41, 1500) / 40  # Has ties.
    is_correct = rng.random(1500) < confidence

    def compute_lower_bound(threshold):
        outcomes = is_correct[confidence >= threshold]
        return binomtest(outcomes.sum(), len(outcomes), alternative="greater").proportion_ci(method="wilson").low

    expected = min(threshold for threshold in set(confidence) if compute_lower_bound(threshold) >= min_precision)
    assert find_precision_threshold(confidence, is_correct, min_precision) == expected


def test_precision_threshold_warns_when_rows_are_too_few(caplog):
    find_precision_threshold(np.linspace(0.5, 1, 30), np.ones(30, bool), 0.98)
    assert "`min_precision=0.98` cannot be reached" in caplog.text


def test_abstention_reaches_min_precision_on_new_rows():
    logits, targets = sample_single_label(3000)
    calibration = SINGLE_LABEL.fit_calibration(build_output(logits), targets, np.ones(3000), UNIFORM_PRIOR, 0.95)
    logits, targets = sample_single_label(20_000, seed=1)
    predicted = select_labels(SINGLE_LABEL, calibration, build_output(logits))
    is_answered = predicted != NO_CLASS
    assert is_answered.mean() > 0.3
    assert (predicted == targets)[is_answered].mean() >= 0.95
    assert (select_labels(SINGLE_LABEL, calibration, build_output(logits, has_known_features=False)) == NO_CLASS).all()


@pytest.mark.parametrize("transform", [lambda x: x, lambda x: 2 * expit(x) - 1], ids=["logits", "margins"])
def test_label_thresholds_are_near_optimal_for_micro_and_macro_f1(transform):
    logits, targets = sample_multi_label(3000)
    calibration = fit_multi_label_calibration(build_output(transform(logits)), targets)
    logits, targets = sample_multi_label(10_000, seed=1)
    predicted = select_labels(MULTI_LABEL, calibration, build_output(transform(logits)))
    for average in ("micro", "macro"):
        best_f1 = max(
            f1_score(targets, logits > threshold, average=average) for threshold in (-2.5, -2, -1.5, -1, -0.5)
        )
        assert f1_score(targets, predicted, average=average) > best_f1 - 0.015


def test_label_threshold_follows_shifted_class():
    logits, targets = sample_multi_label(5000)
    output = build_output(logits - [0, 2.5, 0, 0])
    predicted = select_labels(MULTI_LABEL, fit_multi_label_calibration(output, targets), output)
    assert f1_score(targets[:, 1], predicted[:, 1]) > f1_score(targets[:, 1], logits[:, 1] > -1.2) - 0.02


def test_min_precision_raises_label_thresholds():
    logits, targets = sample_multi_label(20_000)
    output = build_output(logits)

    def compute_precision(min_precision):
        calibration = fit_multi_label_calibration(output, targets, min_precision)
        return targets[select_labels(MULTI_LABEL, calibration, output)].mean()

    assert compute_precision(None) < 0.6
    assert compute_precision(0.75) >= 0.75


@pytest.mark.parametrize(
    ("logits", "targets"),
    [(np.zeros((6, 4)), np.eye(6, 4)), (np.eye(6, 4), np.zeros((6, 4))), (np.ones((1, 1)), np.ones((1, 1)))],
    ids=["equal logits", "no label", "one row"],
)
def test_label_thresholds_are_valid_for_degenerate_validation_data(logits, targets):
    prior = UNIFORM_PRIOR[: logits.shape[1]]
    calibration = MULTI_LABEL.fit_calibration(build_output(logits), targets == 1, np.ones(len(logits)), prior)
    assert all(0 < threshold < 1 for threshold in calibration.thresholds)
