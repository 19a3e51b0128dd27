import numpy as np
import pytest
from scipy.special import expit, softmax
from synthetic_logits import (
    MULTI_LABEL,
    SINGLE_LABEL,
    UNIFORM_PRIOR,
    build_output,
    sample_single_label,
    select_labels,
)

from wenlei.calibration.parameters import Calibration

SCALING = {"scale": 2, "shifts": [0, 1, -1, 0], "prior": [0.1, 0.2, 0.3, 0.4]}


@pytest.mark.parametrize(
    ("task", "slope_change", "activation"), [(SINGLE_LABEL, 0, lambda x: softmax(x, axis=1)), (MULTI_LABEL, 1.5, expit)]
)
def test_probabilities_follow_equation_or_equal_prior_for_unknown_text(task, slope_change, activation):
    logits = np.vstack([sample_single_label(20)[0], [1e4, -1e4, 0, 0]])
    calibration = Calibration(**SCALING, knee=0.5, bend=slope_change)
    actual = task.create_decision_rule(calibration).compute_probabilities(build_output(logits, np.arange(21) > 0))
    expected = activation(2 * logits + slope_change * np.maximum(logits - 0.5, 0) + calibration.shifts)
    np.testing.assert_allclose(actual, [calibration.prior, *expected[1:]], atol=1e-5)


@pytest.mark.parametrize(
    ("task", "parameters"), [(SINGLE_LABEL, {}), (MULTI_LABEL, {"bend": 1.5, "thresholds": [0.2, 0.5, 0.9, 0.7]})]
)
def test_decision_offsets_reproduce_selected_labels(task, parameters):
    logits, _ = sample_single_label(500)
    calibration = Calibration(**SCALING, **parameters)
    offsets = task.create_decision_rule(calibration).compute_decision_offsets()
    expected = select_labels(task, calibration, build_output(logits))
    np.testing.assert_array_equal(task.predict_targets(logits - offsets), expected)


@pytest.mark.parametrize(
    ("label_limits", "expected"),
    [
        ({}, [[], [0, 1, 3], [1]]),
        ({"min_labels": 2}, [[2, 3], [0, 1, 3], [1, 2]]),
        ({"max_labels": 1}, [[], [1], [1]]),
    ],
)
def test_multi_label_rule_respects_label_limits(label_limits, expected):
    calibration = Calibration(shifts=[0] * 4, prior=UNIFORM_PRIOR.tolist(), thresholds=[0.5, 0.5, 0.9, 0.5])
    output = build_output([[-4, -3, -2, -1], [1, 3, -1, 2], [-2, 1, 2, -1]])
    predicted = select_labels(MULTI_LABEL, calibration, output, **label_limits)
    assert [np.flatnonzero(row).tolist() for row in predicted] == expected
