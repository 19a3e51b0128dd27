import pytest
from scipy.stats import binomtest

from wenlei.data.dataset import Span
from wenlei.metrics import compute_answer_metrics, compute_entity_metrics, compute_wilson_interval


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 5), (5, 5), (81, 263), (9_000, 10_000)])
def test_wilson_interval_matches_scipy(success_count, trial_count):
    assert compute_wilson_interval(success_count, trial_count) == pytest.approx(
        binomtest(success_count, trial_count).proportion_ci(method="wilson"), abs=1e-4
    )


def test_entity_metrics_require_matching_bounds_and_type():
    expected = [[Span(0, 2, "PER"), Span(3, 5, "LOC")], [Span(0, 2, "ORG")], [Span(1, 2, "PER")]]
    predicted = [[Span(0, 2, "PER"), Span(3, 6, "LOC")], [Span(0, 2, "LOC")], []]
    assert compute_entity_metrics(predicted, expected) == pytest.approx(
        {"f1": 2 / 7, "precision": 1 / 3, "recall": 1 / 4}
    )


@pytest.mark.parametrize(
    ("passage", "predicted", "expected", "f1", "exact_match"),
    [
        ("在北京大学。", "北京大学。", ["北京大学"], 1, 1),
        ("在北京大学。", "北京", ["北京大学"], 2 / 3, 0),
        ("在北京大学。", "北京", ["北京大学", "北京"], 1, 1),
        ("The big cat sat", "The big cat", ["big cat"], 1, 1),
        ("The big cat sat", "cat sat", ["big cat"], 0.5, 0),
        ("The big cat sat", "", ["big cat"], 0, 0),
        ("The big cat sat", "", [], 1, 1),
        ("The big cat sat", "cat", [], 0, 0),
    ],
)
def test_answer_metrics_use_chinese_characters_and_english_words(passage, predicted, expected, f1, exact_match):
    def find_spans(answers):
        return [[Span(passage.find(answer), passage.find(answer) + len(answer)) for answer in answers if answer]]

    assert compute_answer_metrics([passage], find_spans([predicted]), find_spans(expected)) == pytest.approx(
        {"f1": f1, "exact_match": exact_match}
    )
