import numpy as np
import pytest
from scipy.special import expit
from synthetic_logits import (
    MULTI_LABEL,
    SINGLE_LABEL,
    UNIFORM_PRIOR,
    build_output,
    fit_multi_label_calibration,
    sample_multi_label,
    sample_single_label,
)


@pytest.mark.parametrize("factor", [0.02, 1, 30])
def test_softmax_scaling_recovers_temperature(factor):
    logits, targets = sample_single_label(5000)
    scaling = SINGLE_LABEL.fit_scaling(logits * factor, targets, np.ones(5000), UNIFORM_PRIOR)
    assert scaling.scale * factor == pytest.approx(1, 0.06)


def test_sigmoid_scaling_recovers_scale_and_shifts():
    logits, targets = sample_multi_label(10_000)
    output = build_output(logits / 5 + [0.3, 0, -0.2, 0.1])
    rule = MULTI_LABEL.create_decision_rule(fit_multi_label_calibration(output, targets))
    assert np.abs(rule.compute_probabilities(output) - expit(logits)).mean() < 0.005


def test_sigmoid_scaling_recovers_compressed_low_logits():
    rng = np.random.default_rng(0)
    logits = 2.5 * rng.standard_normal((20_000, 3)) - 4
    targets = rng.random(logits.shape) < expit(logits)
    output = build_output(np.where(logits > -0.5, logits + 0.5, (logits + 0.5) / 5))
    rule = MULTI_LABEL.create_decision_rule(fit_multi_label_calibration(output, targets))
    np.testing.assert_allclose(rule.compute_probabilities(output), expit(logits), atol=0.06)


def test_scaling_treats_weight_as_repeated_rows():
    logits, targets = sample_single_label(600)
    weights = np.where(logits.argmax(1) == targets, 1, 4)
    repeated = np.repeat(np.arange(600), weights)
    expected = SINGLE_LABEL.fit_scaling(logits[repeated], targets[repeated], np.ones(len(repeated)), UNIFORM_PRIOR)
    actual = SINGLE_LABEL.fit_scaling(logits, targets, weights, UNIFORM_PRIOR)
    assert actual.scale == pytest.approx(expected.scale, rel=0.02)


def test_scaling_samples_large_periodic_input_without_bias():
    logits, targets = sample_single_label(250_000)
    weights = np.arange(250_000) % 2.0
    assert SINGLE_LABEL.fit_scaling(logits, targets, weights, UNIFORM_PRIOR).scale == pytest.approx(1, 0.03)


def test_scaling_limits_confidence_for_few_rows_without_errors():
    output = build_output(np.tile(np.eye(4), (3, 1)))
    calibration = SINGLE_LABEL.fit_calibration(output, np.arange(12) % 4, np.ones(12), UNIFORM_PRIOR)
    confidence = SINGLE_LABEL.create_decision_rule(calibration).compute_probabilities(output).max(1)
    assert ((confidence > 0.85) & (confidence < 0.99)).all()
