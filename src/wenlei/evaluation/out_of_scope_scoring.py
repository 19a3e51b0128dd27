"""How well a model separates out-of-scope texts from a labeled dataset, and what each threshold would do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wenlei.evaluation.alignment import AlignedPredictions
from wenlei.evaluation.results import Evaluation, ThresholdPoint

_MIN_SCORES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MAX_OUT_OF_SCOPE_SCORES = (1, 0.99, 0.98, 0.97, 0.96, 0.95, 0.93, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5)


def add_out_of_scope_scores(
    evaluation: Evaluation, in_scope: AlignedPredictions, out_of_scope: AlignedPredictions
) -> Evaluation:
    """Return ``evaluation`` with its out-of-scope fields. ``out_of_scope`` has no labels."""
    from sklearn.metrics import roc_auc_score

    both = (in_scope, out_of_scope)
    is_out_of_scope = np.repeat([False, True], [len(aligned.dataset) for aligned in both])
    row_scores = [aligned.out_of_scope_scores for aligned in both if aligned.out_of_scope_scores is not None]
    label_scores = [scores[aligned.predicted.row_indices] for aligned, scores in zip(both, row_scores, strict=True)]

    def compute_point(threshold: float, is_kept: list[np.ndarray]) -> ThresholdPoint:
        """``is_kept`` has, for each of the two datasets, a mask of the predicted labels that pass the threshold."""
        is_answered, is_wrongly_answered = map(_find_answered_rows, both, is_kept)
        label_count = sum(int(mask.sum()) for mask in is_kept)
        return ThresholdPoint(
            threshold=threshold,
            coverage=float(is_answered.mean()),
            precision=float(in_scope.predicted.is_matched[is_kept[0]].sum() / label_count) if label_count else None,
            in_scope_accuracy=float((in_scope.is_correct & _find_unchanged_rows(in_scope, is_kept[0])).mean()),
            out_of_scope_recall=float(1 - is_wrongly_answered.mean()),
        )

    return replace(
        evaluation,
        out_of_scope_rows=len(out_of_scope.dataset),
        out_of_scope_auroc=float(roc_auc_score(is_out_of_scope, np.concatenate(row_scores))),
        out_of_scope_recall=None if out_of_scope.is_answered is None else float(1 - out_of_scope.is_answered.mean()),
        threshold_curves={
            "min_score": [
                compute_point(threshold, [aligned.confidence >= threshold for aligned in both])
                for threshold in _MIN_SCORES
            ],
            "max_out_of_scope": [
                compute_point(threshold, [scores <= threshold for scores in label_scores])
                for threshold in _MAX_OUT_OF_SCOPE_SCORES
            ],
        },
    )


def _find_answered_rows(aligned: AlignedPredictions, is_selected: np.ndarray) -> np.ndarray:
    """Return whether each row has at least one of the selected predicted labels."""
    return np.bincount(aligned.predicted.row_indices[is_selected], minlength=len(aligned.dataset)) > 0


def _find_unchanged_rows(aligned: AlignedPredictions, is_kept: np.ndarray) -> np.ndarray:
    return ~_find_answered_rows(aligned, ~is_kept)
