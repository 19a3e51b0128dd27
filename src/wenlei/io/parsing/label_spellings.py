"""Merging of labels that are one class spelled in several ways."""

from __future__ import annotations

import logging
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain, combinations, pairwise

from wenlei.data.dataset import Dataset
from wenlei.data.examples import normalize_label, strip_zero_fraction
from wenlei.tasks import get_classification_task, get_task

logger = logging.getLogger(__name__)

_TOKEN = re.compile(r"[a-z]+|\w")
_MIN_SAMPLE_TEXTS, _MAX_SAMPLE_TEXTS, _MAX_SAMPLE_CHARACTERS = 5, 200, 500
# Two spellings are different classes if a classifier separates their texts this well, and significantly.
_MIN_ACCURACY, _MIN_Z_SCORE = 0.8, 3.0
_PSEUDOCOUNT = 0.5


def merge_label_spellings(dataset: Dataset) -> Dataset:
    """Give labels with the same ``normalize_label`` key their most frequent spelling.

    Spellings in ``dataset.columns.distinct_labels`` are kept. So are those that differ in case and label clearly
    different texts, such as ``IT`` and ``it``; they are added to ``distinct_labels``.
    """
    labels = dataset.labels or []
    task = get_task(dataset.task)
    flat_labels = list(task.flatten_labels(labels))
    spellings_by_key = defaultdict(list)
    for label in set(flat_labels):
        if isinstance(label, str):
            spellings_by_key[normalize_label(label)].append(label)
    groups = sorted(sorted(group) for group in spellings_by_key.values() if len(group) > 1)
    if not groups:
        return dataset

    distinct_labels = set(dataset.columns.distinct_labels)
    # If most classes have several spellings, the file joins sources with different conventions, and different texts.
    if len(groups) == 1 or 2 * len(groups) <= len(spellings_by_key):
        distinct_labels |= _find_distinct_spellings(dataset, groups, distinct_labels)
    dataset = replace(dataset, columns=replace(dataset.columns, distinct_labels=tuple(sorted(distinct_labels))))

    counts = Counter(flat_labels)
    replacements: dict[str, str] = {}
    for group in groups:
        canonical = max(group, key=lambda label: (label == strip_zero_fraction(label), counts[label]))
        replacements |= {label: canonical for label in group if label != canonical and label not in distinct_labels}
    if not replacements:
        return dataset
    changes = [f"{label!r} as {canonical!r}" for label, canonical in replacements.items()]
    logger.warning("%s: read the label %s%s", dataset.source, ", ".join(changes[:5]), " ..." if changes[5:] else ".")
    if task.is_multilabel:
        return replace(dataset, labels=[list(dict.fromkeys(map(replacements.get, row, row))) for row in labels])
    return replace(dataset, labels=list(map(replacements.get, labels, labels)))


def _find_distinct_spellings(dataset: Dataset, groups: list[list[str]], known_distinct: Collection[str]) -> set[str]:
    task = get_classification_task(dataset.task)
    texts_by_label: dict[str, dict[str, None]] = {label: {} for group in groups for label in group}
    for text, row in zip(dataset.texts, dataset.labels or [], strict=True):
        for label in task.list_row_labels(row):
            if label in texts_by_label:
                texts_by_label[label][text] = None
    distinct_labels: set[str] = set()
    for group in groups:
        frequent = [label for label in group if len(texts_by_label[label]) >= _MIN_SAMPLE_TEXTS]
        for first, second in combinations(frequent, 2):
            is_candidate = _differ_in_case(first, second) and not (first in known_distinct and second in known_distinct)
            if is_candidate and _are_separable(list(texts_by_label[first]), list(texts_by_label[second])):
                logger.warning(
                    "%s: kept the labels %r and %r as two classes, because their texts differ clearly. "
                    "If they are one class, give them one spelling.",
                    *(dataset.source, first, second),
                )
                distinct_labels |= {first, second}
    return distinct_labels


def _differ_in_case(first: str, second: str) -> bool:
    first, second = (unicodedata.normalize("NFKC", label) for label in (first, second))
    return any(left != right for left, right in zip(first, second, strict=False))


def _are_separable(first_texts: Sequence[str], second_texts: Sequence[str]) -> bool:
    """Test by leave-pair-out naive Bayes on samples of equal size, where chance accuracy is 0.5."""
    sample_size = min(len(first_texts), len(second_texts), _MAX_SAMPLE_TEXTS)
    first_rows, second_rows = (
        [_extract_features(texts[index * len(texts) // sample_size]) for index in range(sample_size)]
        for texts in (first_texts, second_texts)
    )
    first_counts, second_counts = (Counter(chain.from_iterable(rows)) for rows in (first_rows, second_rows))
    correct_count = 0
    for first_row, second_row in zip(first_rows, second_rows, strict=True):
        log_ratios = {
            feature: math.log(first_counts[feature] - (feature in first_row) + _PSEUDOCOUNT)
            - math.log(second_counts[feature] - (feature in second_row) + _PSEUDOCOUNT)
            for feature in first_row | second_row
        }
        correct_count += math.fsum(log_ratios[feature] for feature in first_row) > 0
        correct_count += math.fsum(log_ratios[feature] for feature in second_row) < 0
    accuracy = correct_count / (2 * sample_size)
    return accuracy >= _MIN_ACCURACY and (2 * accuracy - 1) * math.sqrt(2 * sample_size) >= _MIN_Z_SCORE


def _extract_features(text: str) -> set[str]:
    tokens = _TOKEN.findall(text[:_MAX_SAMPLE_CHARACTERS].casefold())
    return {*tokens, *map(" ".join, pairwise(tokens))}
