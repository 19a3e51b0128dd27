"""Metric formulas that training and evaluation share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from wenlei.data.dataset import Span
from wenlei.text.tokenization import PUNCTUATION_MARK, Tokenizer

_TWO_SIDED_95_Z = 1.96
_ARTICLES = {"a", "an", "the"}


def compute_wilson_interval(
    success_count: ArrayLike, trial_count: ArrayLike, z: float = _TWO_SIDED_95_Z
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the Wilson score interval for a proportion, elementwise.

    >>> [round(float(bound), 3) for bound in compute_wilson_interval(40, 200)]
    [0.15, 0.261]
    """
    successes, trials = np.asarray(success_count), np.asarray(trial_count)
    center = successes + z * z / 2
    half_width = z * np.sqrt(successes * (trials - successes) / np.maximum(trials, 1) + z * z / 4)
    return (center - half_width) / (trials + z * z), (center + half_width) / (trials + z * z)


def compute_confidence_interval(success_count: float, trial_count: float) -> tuple[float, float]:
    """Return the 95 % Wilson interval as Python floats."""
    lower, upper = np.clip(compute_wilson_interval(success_count, trial_count), 0, 1).tolist()
    return lower, upper


def compute_f1(true_positive_count: float, predicted_count: float, expected_count: float) -> float:
    total = predicted_count + expected_count
    return float(2 * true_positive_count / total) if total else 0.0


def compute_entity_metrics(predicted: Sequence[Sequence[Span]], expected: Sequence[Sequence[Span]]) -> dict[str, float]:
    """Return micro-averaged metrics. An entity is correct if its bounds and its type both match."""
    true_positive_count = sum(
        len(set(predicted_spans) & set(expected_spans))
        for predicted_spans, expected_spans in zip(predicted, expected, strict=True)
    )
    predicted_count, expected_count = sum(map(len, predicted)), sum(map(len, expected))
    return {
        "f1": compute_f1(true_positive_count, predicted_count, expected_count),
        "precision": true_positive_count / max(predicted_count, 1),
        "recall": true_positive_count / max(expected_count, 1),
    }


def compute_answer_metrics(
    passages: Sequence[str], predicted: Sequence[Sequence[Span]], expected: Sequence[Sequence[Span]]
) -> dict[str, float]:
    """Return the SQuAD metrics, averaged over the rows."""
    rows = zip(passages, predicted, expected, strict=True)
    row_scores = [score_answer(*row) for row in rows]
    row_count = max(len(passages), 1)
    return {
        "f1": sum(f1 for f1, _ in row_scores) / row_count,
        "exact_match": sum(is_exact_match for _, is_exact_match in row_scores) / row_count,
    }


def score_answer(passage: str, predicted: Sequence[Span], expected: Sequence[Span]) -> tuple[float, bool]:
    """Return the token F1 against the closest expected answer, and whether one matches exactly.

    Tokens are Chinese characters and English words.
    """
    answer = _tokenize_answers(passage, predicted)[0]
    references = _tokenize_answers(passage, expected)
    if answer in references:
        return 1.0, True
    f1_scores = [
        compute_f1((Counter(answer) & Counter(reference)).total(), len(answer), len(reference))
        for reference in references
    ]
    return max(f1_scores), False


def _tokenize_answers(passage: str, spans: Sequence[Span]) -> list[list[str]]:
    """Return each span's tokens without punctuation and articles. No spans give one empty answer."""
    answers = []
    for span in spans:
        tokens = Tokenizer()([passage[span.start : span.end]])
        normalized = tokens.normalized.to_strings()[0]
        words = [normalized[start:end] for start, end in tokens.bounds[tokens.kinds != PUNCTUATION_MARK]]
        answers.append([word for word in words if word not in _ARTICLES])
    return answers or [[]]
