import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

import wenlei
from wenlei.data.dataset import Columns

CLASSES = ["a/x", "a/y", "b/x", "b/y", "c"]


@pytest.fixture
def evaluate_paths(build_stub_model):
    def evaluate(task_name, logits, labels, **options):
        texts = [f"text {index}" for index in range(len(labels))]
        stub = build_stub_model(task_name, CLASSES, dict(zip(texts, logits, strict=True)), thresholds=[0.5] * 5)
        model = wenlei.Model(stub.manifest.model_copy(update={"columns": Columns(level_separator="/")}), {})
        model.predictor = stub.predictor
        return wenlei.evaluate(model, {"text": texts, "label": labels}, **options)

    return evaluate


def list_nodes(label):
    return {label.split("/")[0], label}


def test_level_metrics_match_scikit_learn(evaluate_paths):
    rng = np.random.default_rng(0)
    predicted, labels = rng.choice(CLASSES, 300), rng.choice([*CLASSES, "a", "b/new"], 300)
    evaluation = evaluate_paths("single-label", 20.0 * (predicted[:, None] == CLASSES), labels.tolist())

    top_levels = [[label[0] for label in side] for side in (labels, predicted)]
    has_child = np.char.count(labels, "/") > 0
    children = labels[has_child], predicted[has_child]
    assert [(level["rows"], level["accuracy"], level["macro_f1"]) for level in evaluation.levels] == [
        pytest.approx((300, accuracy_score(*top_levels), f1_score(*top_levels, average="macro"))),
        pytest.approx(
            (
                has_child.sum(),
                accuracy_score(*children),
                f1_score(*children, average="macro", labels=[*CLASSES[:4], "b/new"]),
            )
        ),
    ]
    predicted = np.where((labels == "a") & np.char.startswith(predicted, "a"), "a", predicted)  # A partial label.
    node_sets = [(list_nodes(label), list_nodes(path)) for label, path in zip(labels, predicted, strict=True)]
    expected_f1 = (
        2
        * sum(len(left & right) for left, right in node_sets)
        / sum(len(left) + len(right) for left, right in node_sets)
    )
    assert evaluation.hierarchical_f1 == pytest.approx(expected_f1)
    assert [node["label"] for node in evaluation.tree] == ["a", "a/x", "a/y", "b", "b/new", "b/x", "b/y", "c"]


def test_confusions_are_counted_by_kind(evaluate_paths):
    evaluation = evaluate_paths("single-label", [[9.0, 0, 0, 0, 0]] * 6, ["a/x", "a/y", "a/y", "b/x", "a/x/1", "a"])
    assert evaluation.confusion_counts == {"within_parent": 2, "across_parents": 1, "wrong_depth": 1}
    assert evaluation.accuracy == pytest.approx(2 / 6)


def test_confusion_with_descendant_of_sibling_is_within_parent(evaluate_paths):
    evaluation = evaluate_paths("single-label", [[9.0, 0, 0, 0, 0]] * 3, ["a/z/1", "b/z/1", "c"])
    assert evaluation.confusion_counts == {"within_parent": 1, "across_parents": 2, "wrong_depth": 0}


def test_levels_report_coverage_and_precision_after_back_off(evaluate_paths, tmp_path):
    logits = [[9.0, 9, 0, 0, 0]] * 2 + [[9.0, 0, 0, 0, 0]] * 2 + [[0.0] * 5]
    labels = ["a/x", "b/x", "a/x", "a/y", "c"]
    evaluation = evaluate_paths("single-label", logits, labels, min_score=0.9)
    assert [(level["answered"], level["precision"]) for level in evaluation.levels] == [(0.8, 0.75), (0.5, 0.5)]
    evaluation = evaluate_paths("single-label", logits[:2], labels[:2], min_score=0.9, report=tmp_path / "report.html")
    assert (evaluation.levels[1]["answered"], evaluation.levels[1]["precision"]) == (0, None)
    assert "answered" not in evaluate_paths("single-label", logits, labels).levels[0]


def test_multi_label_levels_count_each_parent_once(evaluate_paths):
    logits = [[9.0, 9, -9, -9, -9], [9.0, -9, -9, -9, -9], [-9.0] * 5]
    evaluation = evaluate_paths("multi-label", logits, [["a/x"], ["a/x", "b/y"], []])
    assert [(level["accuracy"], level["micro_f1"]) for level in evaluation.levels] == [
        pytest.approx((2 / 3, 4 / 5)),
        pytest.approx((1 / 3, 4 / 6)),
    ]


def test_precision_counts_ancestor_after_back_off_as_correct(evaluate_paths):
    logits = [[9.0, 9, 0, 0, 0]] * 3 + [[0.0] * 5]
    evaluation = evaluate_paths("single-label", logits, ["a/y", "a/new", "b/x", "c"], min_score=0.9)
    assert (evaluation.answered, evaluation.precision) == pytest.approx((3 / 4, 2 / 3))
