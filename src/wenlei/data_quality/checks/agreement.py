"""Inter-annotator agreement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypedDict

#: One annotator's labels for one text. It is empty if no class applies.
LabelSet = frozenset[str]


class Agreement(TypedDict):
    #: The number of texts that both annotators labeled.
    rows: int
    #: The fraction of those texts with identical labels.
    agreement: float
    #: Cohen's kappa. None if only one label was used, because kappa is then undefined.
    kappa: float | None


def compute_agreement(first: Sequence[LabelSet], second: Sequence[LabelSet], is_multilabel: bool) -> Agreement:
    """Compare two annotators. For multi-label data, kappa is pooled over one binary decision per class."""
    row_count = len(first)
    row_pairs = list(zip(first, second, strict=True))
    match_count = sum(first_labels == second_labels for first_labels, second_labels in row_pairs)
    if is_multilabel:
        first_counts = Counter(label for labels in first for label in labels)
        second_counts = Counter(label for labels in second for label in labels)
        observed_disagreement = sum(len(first_labels ^ second_labels) for first_labels, second_labels in row_pairs)
        chance_disagreement = sum(
            first_counts[label] + second_counts[label] - 2 * first_counts[label] * second_counts[label] / row_count
            for label in first_counts | second_counts
        )
    else:
        label_set_counts = Counter(second)
        observed_disagreement = row_count - match_count
        chance_disagreement = row_count - sum(label_set_counts[labels] for labels in first) / row_count
    kappa = 1 - observed_disagreement / chance_disagreement if chance_disagreement else None
    return Agreement(rows=row_count, agreement=match_count / row_count, kappa=kappa)


def list_confused_pairs(first: LabelSet, second: LabelSet) -> Iterator[tuple[str, ...]]:
    """Yield each sorted pair of a label that is only in ``first`` and a label that is only in ``second``."""
    return (tuple(sorted(pair)) for pair in product(first - second, second - first))
