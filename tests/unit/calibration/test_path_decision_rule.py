import numpy as np
import pytest

from wenlei.calibration.decision_options import DecisionOptions
from wenlei.calibration.parameters import Calibration
from wenlei.protocols import ModelOutput
from wenlei.tasks import LabelSpace, get_task

CLASSES = ["a/x/1", "a/x/2", "a/y", "b/x", "b/y", "c"]


def create_task(task_name, classes=CLASSES):
    return LabelSpace(get_task(task_name), classes, "/").classification_task


def create_output(task, probabilities):
    logits = task.invert_activation(np.atleast_2d(probabilities), 1e-12).astype(np.float32)
    return ModelOutput(logits, np.ones(len(logits), np.bool_))


def decode_paths(task_name, probabilities, classes=CLASSES, min_score=None, **fields):
    task, class_count = create_task(task_name, classes), len(classes)
    defaults = {
        "shifts": [0] * class_count,
        "prior": [1 / class_count] * class_count,
        "thresholds": [0.5] * class_count,
    }
    rule = task.create_decision_rule(Calibration(**defaults | fields), options=DecisionOptions(min_score=min_score))
    return task.decode_predictions(rule, create_output(task, probabilities), np.array([*classes, None], object))


def descend_by_brute_force(probabilities, min_score):
    """Return the names and the scores of the path that follows the most probable child while it reaches the score."""
    names, scores = [], []
    while True:
        totals = {}
        for label, probability in zip(CLASSES, probabilities, strict=True):
            path = label.split("/")
            if path[: len(names)] == names and len(path) > len(names):
                totals[path[len(names)]] = totals.get(path[len(names)], 0) + probability
        if not totals or max(totals.values()) < min_score:
            return names, scores
        names.append(max(totals, key=totals.get))
        scores.append(totals[names[-1]])


@pytest.mark.parametrize("min_score", [None, 0.3, 0.6])
def test_single_path_matches_brute_force(min_score):
    probabilities = np.random.default_rng(0).dirichlet([0.5] * len(CLASSES), 200)
    predictions = decode_paths("single-label", probabilities, min_score=min_score)
    for row, row_probabilities in enumerate(probabilities):
        names, scores = descend_by_brute_force(row_probabilities, min_score or 0)
        padding = [None] * (3 - len(names))
        assert predictions.prediction[row] == ("/".join(names) or None)
        assert [predictions.levels[f"level_{level}"][row] for level in (1, 2, 3)] == names + padding
        level_scores = [predictions.levels[f"level_{level}_score"][row] for level in (1, 2, 3)]
        assert level_scores == pytest.approx(scores + padding, abs=1e-5)
        assert (
            predictions.score[row] == pytest.approx(scores[-1], abs=1e-5)
            if names
            else predictions.score[row] < min_score
        )


def test_parent_class_is_predicted_if_more_probable_than_each_child():
    predictions = decode_paths("single-label", [[0.3, 0.4, 0.1, 0.2], [0.4, 0.3, 0.1, 0.2]], ["a", "a/x", "a/y", "b"])
    assert predictions.prediction == ["a/x", "a"]
    assert predictions.score == pytest.approx([0.4, 0.8], abs=1e-5)


@pytest.mark.parametrize(
    ("probabilities", "options", "expected"),
    [
        ([0, 0, 0, 0.4, 0.3, 0.9], {}, {"c": 0.9, "b/x": 0.4}),
        ([0, 0, 0, 0.2, 0.3, 0.1], {}, {}),
        ([0, 0, 0, 0.6, 0.9, 0], {"min_sibling_ratio": 0.7}, {"b/y": 0.9}),
        ([0, 0, 0, 0.6, 0.7, 0.6], {"min_score": 0.8}, {"b": 1 - 0.4 * 0.3}),
        ([0.6, 0, 0.9, 0, 0, 0], {"min_score": 0.8}, {"a/y": 0.9}),
    ],
)
def test_multiple_paths_are_most_specific_and_sorted(probabilities, options, expected):
    predictions = decode_paths("multi-label", probabilities, **options)
    assert predictions.prediction == [list(expected)]
    assert predictions.score[0] == pytest.approx(list(expected.values()), abs=1e-5)


def test_min_precision_holds_after_back_off():
    task, rng = create_task("single-label"), np.random.default_rng(0)
    probabilities = rng.dirichlet([0.2] * len(CLASSES), 8000)
    targets = (probabilities.cumsum(1) < rng.random((8000, 1))).sum(1)
    calibration = Calibration(shifts=[0] * 6, prior=[1 / 6] * 6)
    fitted = task.fit_thresholds(calibration, create_output(task, probabilities[:4000]), targets[:4000], 0.9)
    predicted = decode_paths("single-label", probabilities[4000:], abstain_below=fitted.abstain_below).prediction
    answers = [(path, CLASSES[target]) for path, target in zip(predicted, targets[4000:], strict=True) if path]
    assert 0.89 < np.mean([label.startswith(path) for path, label in answers]) < 0.93
    assert {"a", "a/x", "b"} <= set(predicted)
