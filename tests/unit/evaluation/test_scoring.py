from collections import Counter

import numpy as np
import pytest
from samples import generate_multi_label_rows, generate_single_label_rows
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import wenlei
from wenlei.data.dataset import Dataset, Span
from wenlei.metrics import compute_entity_metrics

TEXTS = [f"{row} " + "x" * (row % 37) for row in range(500)]
LOGITS = np.random.default_rng(0).normal(0, 2, (500, 5)).astype(np.float32)
NOISY_LOGITS = LOGITS + np.random.default_rng(1).normal(0, 2, (500, 5))
LOGITS_BY_TEXT = dict(zip(TEXTS, LOGITS, strict=True))
CLASSES = [0, 1, 2, 3, 4]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("wenlei.evaluation.alignment._MAX_BATCH_PROBABILITIES", 400)


def assert_agrees_with_scikit_learn(result, expected_labels, predicted):
    assert result.accuracy == pytest.approx(metrics.accuracy_score(expected_labels, predicted))
    assert result.macro_f1 == pytest.approx(metrics.f1_score(expected_labels, predicted, average="macro"))
    assert result.micro_f1 == pytest.approx(metrics.f1_score(expected_labels, predicted, average="micro"))
    by_class = [[row[name] for row in result.classes] for name in ("precision", "recall", "f1", "support")]
    np.testing.assert_allclose(
        by_class, metrics.precision_recall_fscore_support(expected_labels, predicted, zero_division=0)
    )


def test_single_label_metrics_match_scikit_learn_with_absent_and_unknown_classes(build_stub_model, caplog):
    expected_labels, predicted = np.array([0, 1, 2, 3, 9])[NOISY_LOGITS.argmax(1)], LOGITS.argmax(1)
    result = wenlei.evaluate(
        build_stub_model("single-label", CLASSES, LOGITS_BY_TEXT), Dataset(TEXTS, expected_labels.tolist())
    )
    assert_agrees_with_scikit_learn(result, expected_labels, predicted)
    assert result.unknown_labels == [9]
    assert "never seen in training, and count as wrong: 9" in caplog.text
    interval = binomtest((expected_labels == predicted).sum(), 500).proportion_ci(method="wilson")
    assert result.accuracy_interval == pytest.approx(interval, abs=1e-5)
    confusion_counts = Counter(pair for pair in zip(expected_labels, predicted, strict=True) if pair[0] != pair[1])
    assert [pair["count"] for pair in result.confusions] == sorted(confusion_counts.values(), reverse=True)[:20]
    assert all(confusion_counts[pair["label"], pair["predicted"]] == pair["count"] for pair in result.confusions)


def test_calibration_error_and_length_bins_match_reference(build_stub_model):
    result = wenlei.evaluate(
        build_stub_model("single-label", CLASSES, LOGITS_BY_TEXT), Dataset(TEXTS, NOISY_LOGITS.argmax(1).tolist())
    )
    is_correct, confidence = NOISY_LOGITS.argmax(1) == LOGITS.argmax(1), softmax(LOGITS, axis=1).max(1)
    correct_fractions, means = calibration_curve(is_correct, confidence, n_bins=10)
    counts = np.histogram(confidence, 10, (0, 1))[0]
    assert result.calibration_error == pytest.approx(
        counts[counts > 0] @ abs(correct_fractions - means) / 500, abs=1e-6
    )
    lengths = np.char.str_len(TEXTS)
    assert sum(length_bin["rows"] for length_bin in result.by_length) == 500
    for length_bin in result.by_length:
        assert length_bin["score"] == pytest.approx(
            is_correct[(lengths >= length_bin["shortest"]) & (lengths <= length_bin["longest"])].mean()
        )


def test_evaluate_reports_answered_fraction_for_abstaining_model(build_stub_model):
    model = build_stub_model("single-label", CLASSES, LOGITS_BY_TEXT, abstain_below=0.8)
    result = wenlei.evaluate(model, Dataset(TEXTS, NOISY_LOGITS.argmax(1).tolist()))
    answers = [
        (answer, reference)
        for answer, reference in zip(model.predict(TEXTS), NOISY_LOGITS.argmax(1), strict=True)
        if answer is not None
    ]
    assert result.answered == len(answers) / 500
    assert result.precision == pytest.approx(np.mean([answer == reference for answer, reference in answers]))
    assert_agrees_with_scikit_learn(result, NOISY_LOGITS.argmax(1), LOGITS.argmax(1))


def test_multi_label_metrics_match_scikit_learn(build_stub_model):
    expected_labels, predicted = (
        np.column_stack([NOISY_LOGITS > 1, NOISY_LOGITS[:, 0] > 4]),
        np.column_stack([LOGITS > 0, np.zeros(500, bool)]),
    )
    data = Dataset(TEXTS, [np.flatnonzero(row).tolist() for row in expected_labels], "multi-label")
    result = wenlei.evaluate(build_stub_model("multi-label", CLASSES, LOGITS_BY_TEXT, thresholds=[0.5] * 5), data)
    assert_agrees_with_scikit_learn(result, expected_labels, predicted)
    expected = metrics.precision_recall_fscore_support(expected_labels, predicted, average="micro")[:2]
    assert (result.precision, result.recall) == pytest.approx(expected)
    confusion_counts = (expected_labels & ~predicted).T.astype(int) @ (predicted & ~expected_labels)
    assert result.confusions[0]["count"] == confusion_counts.max()
    assert all(confusion_counts[pair["label"], pair["predicted"]] == pair["count"] for pair in result.confusions)


def test_evaluate_scores_model_that_predicts_no_labels(build_stub_model, tmp_path):
    model = build_stub_model("multi-label", ["a", "b"], {"x": [-9, -9], "y": [-9, -9]}, thresholds=[0.5] * 2)
    result = wenlei.evaluate(model, Dataset(["x", "y"], [["a"], []], "multi-label"), report=tmp_path / "page.html")
    assert (result.accuracy, result.micro_f1, result.macro_f1) == (0.5, 0, 0)


def test_evaluate_matches_labels_by_spelling(build_stub_model):
    data = Dataset(TEXTS, list(map(str, LOGITS.argmax(1))))
    assert wenlei.evaluate(build_stub_model("single-label", CLASSES, LOGITS_BY_TEXT), data).accuracy == 1


def test_evaluate_reads_and_requires_pairs(build_stub_model):
    model = build_stub_model(
        "single-label", ["no", "yes"], {("a", "a"): [0, 1], ("a", "b"): [1, 0], ("a", "c"): [0, 1]}
    )
    rows = [{"text": "a", "other": other, "label": "yes" if other == "a" else "no"} for other in "abc"]
    assert wenlei.evaluate(model, rows, pair_column="other").accuracy == pytest.approx(2 / 3)
    with pytest.raises(wenlei.WenleiError, match="`pair_column`"):
        wenlei.evaluate(model, Dataset(["a"], ["no"]))


def test_entity_metrics_count_bounds_and_types(build_stub_model, tmp_path):
    texts = ["张三在北京大学", "李四去上海", "没有"]
    expected = [[Span(0, 2, "PER"), Span(3, 7, "ORG")], [Span(0, 2, "PER"), Span(3, 5, "GPE")], []]
    predicted = [[Span(0, 2, "PER"), Span(3, 5, "LOC")], [Span(3, 5, "LOC")], []]
    model = build_stub_model("entities", ["LOC", "ORG", "PER"], dict(zip(texts, predicted, strict=True)))
    result = wenlei.evaluate(model, Dataset(texts, expected, "entities"), report=tmp_path / "page.html")
    assert result.to_dict().items() >= compute_entity_metrics(predicted, expected).items()
    assert {row["label"]: row["f1"] for row in result.classes} == {"LOC": 0, "ORG": 0, "PER": 2 / 3, "GPE": 0}
    assert result.confusions == [{"label": "GPE", "predicted": "LOC", "count": 1}]
    assert "accuracy" not in result.to_dict()
    assert "北京大学 ORG" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_answer_metrics_give_partial_credit(build_stub_model, tmp_path):
    passage, questions = "张三在北京大学", ["谁", "哪里", "何时"]
    predicted, expected = [[Span(0, 2)], [Span(3, 5)], []], [[Span(0, 2)], [Span(3, 7)], [Span(2, 3)]]
    model = build_stub_model(
        "answers", [""], {(passage, question): row for question, row in zip(questions, predicted, strict=True)}
    )
    result = wenlei.evaluate(
        model, Dataset([passage] * 3, expected, "answers", questions), report=tmp_path / "page.html"
    )
    assert result.metrics == pytest.approx({"f1": (1 + 2 / 3) / 3, "exact_match": 1 / 3})
    assert "哪里" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_evaluate_scores_seen_rows_separately():
    model = wenlei.train(generate_single_label_rows(), model="ngram")
    seen_rows = [row | {"text": row["text"] + "！"} for row in generate_single_label_rows(10)]
    unseen_rows = [row | {"label": "体育"} for row in generate_single_label_rows(30, seed=1)]
    result, other = wenlei.evaluate(model, seen_rows + unseen_rows, unseen_rows)
    assert (result.seen_rows, result.seen_score, result.unseen_score, result.accuracy) == (10, 1, 1 / 3, 0.5)
    assert (other.seen_rows, other.seen_score, other.source) == (0, None, "the data (2)")


def test_evaluate_converts_between_single_and_multi_label_data():
    single_label_model, multi_label_model = (
        wenlei.train(rows, model="ngram") for rows in (generate_single_label_rows(), generate_multi_label_rows())
    )
    rows = generate_single_label_rows(30, seed=1)
    assert wenlei.evaluate(multi_label_model, rows).micro_f1 > 0.95
    assert wenlei.evaluate(single_label_model, [row | {"label": [row["label"]]} for row in rows]).accuracy == 1
    with pytest.raises(wenlei.WenleiError, match="holds multi-label data, but the model's task is single-label"):
        wenlei.evaluate(single_label_model, generate_multi_label_rows())
