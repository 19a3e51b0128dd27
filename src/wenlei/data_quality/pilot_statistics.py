"""Difficulty and agreement statistics of a pilot annotation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np

from wenlei.data_quality.checks.agreement import Agreement, LabelSet, compute_agreement, list_confused_pairs
from wenlei.data_quality.pilot_annotations import Annotation, AnnotationPool
from wenlei.data_quality.results import ConfusedPair, Pilot
from wenlei.errors import WenleiError
from wenlei.metrics import compute_confidence_interval
from wenlei.text.tokenization import LETTER, STANDALONE_CHARACTER, Tokenizer
from wenlei.utils.ragged import sum_segments

_MAX_HARD_FRACTION = 0.2
_MIN_KAPPA = 0.6
_MIN_ANNOTATION_COUNT = 30
_MAX_CONFUSED_PAIRS = 5
# A text is hard if its response time exceeds the reading time plus the decision time.
_DECISION_SECONDS = 1.0
_SECONDS_PER_CHINESE_CHARACTER = 1 / 8
_SECONDS_PER_WORD = 1 / 4


def compute_pilot_statistics(
    pool: AnnotationPool,
    annotations: Mapping[str, Annotation],
    other_annotations: Mapping[str, Annotation] | None,
    is_multilabel: bool,
) -> Pilot:
    """Summarize ``annotations``, and compare them with the dataset's labels and with a second annotator's."""
    keys = list(annotations)
    answers = [annotation.answer for annotation in annotations.values()]
    response_seconds = np.array([annotation.response_seconds for annotation in annotations.values()])
    is_slow = response_seconds > _compute_time_limits([pool.get_displayed_text(key) for key in keys])
    # An empty label set is a valid answer only for multi-label data.
    is_uncertain = np.array([answer.unsure or not (answer.labels or is_multilabel) for answer in answers])
    hard_count = int((is_slow | is_uncertain).sum())
    hard_fraction = hard_count / len(keys)

    labels = _get_label_sets(annotations)
    dataset_labels = pool.get_dataset_labels(keys)
    other_labels = _get_label_sets(other_annotations or {})
    second_choices = {key: LabelSet([answer.runner_up]) for key, (answer, _) in annotations.items() if answer.runner_up}
    annotator_agreement = _compare_labels(labels, other_labels, is_multilabel)
    if other_annotations is not None and annotator_agreement is None:
        raise WenleiError("The two answer files have no text in common. Run both pilots with the same `seed`.")
    kappa = annotator_agreement["kappa"] if annotator_agreement else None
    needs_revision = hard_fraction > _MAX_HARD_FRACTION or (kappa is not None and kappa < _MIN_KAPPA)
    return Pilot(
        rows=len(keys),
        hard=hard_count,
        hard_share=hard_fraction,
        hard_interval=compute_confidence_interval(hard_count, len(keys)),
        median_seconds=float(np.median(response_seconds)),
        confused_pairs=_count_confused_pairs(labels, [second_choices, dataset_labels, other_labels]),
        with_data=_compare_labels(labels, dataset_labels, is_multilabel),
        with_other=annotator_agreement,
        needs_rethinking=needs_revision if len(keys) >= _MIN_ANNOTATION_COUNT else None,
    )


def _get_label_sets(annotations: Mapping[str, Annotation]) -> dict[str, LabelSet]:
    return {key: LabelSet(annotation.answer.labels) for key, annotation in annotations.items()}


def _compare_labels(first: dict[str, LabelSet], second: dict[str, LabelSet], is_multilabel: bool) -> Agreement | None:
    common_keys = [key for key in first if key in second]
    if not common_keys:
        return None
    return compute_agreement([first[key] for key in common_keys], [second[key] for key in common_keys], is_multilabel)


def _count_confused_pairs(labels: dict[str, LabelSet], references: list[dict[str, LabelSet]]) -> list[ConfusedPair]:
    """Return the most frequently confused label pairs. A pair counts at most once for each text."""
    pair_counts: Counter[tuple[str, ...]] = Counter()
    for key, label_set in labels.items():
        reference_sets = [reference[key] for reference in references if key in reference]
        pair_counts.update(sorted({pair for other in reference_sets for pair in list_confused_pairs(label_set, other)}))
    return [ConfusedPair(labels=list(pair), rows=count) for pair, count in pair_counts.most_common(_MAX_CONFUSED_PAIRS)]


def _compute_time_limits(texts: list[str]) -> np.ndarray:
    tokens = Tokenizer()(texts)
    character_counts = sum_segments(tokens.kinds == STANDALONE_CHARACTER, tokens.offsets)
    word_counts = sum_segments(tokens.kinds == LETTER, tokens.offsets)
    return _DECISION_SECONDS + _SECONDS_PER_CHINESE_CHARACTER * character_counts + _SECONDS_PER_WORD * word_counts
