"""Fitting a trained network's ``Centroids``, and computing out-of-fold novelty signals with them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wenlei.data.examples import Examples
from wenlei.inference.centroids import Centroids
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.protocols import NoveltySignal
from wenlei.utils.ragged import concatenate_ranges

#: Encoding this fraction of the rows takes about 3 % of the time of one training epoch.
_SAMPLE_FRACTION = 0.1
_MIN_ROWS_PER_GROUP, _MAX_ROWS_PER_GROUP = 5, 32


def get_centroid_groups(examples: Examples) -> np.ndarray:
    """Return the centroid of each row: its class or, for multi-label data, its rarest class."""
    return examples.label_space.task.compute_strata(examples.targets)


def fit_centroids_on_sample(predictor: NeuralPredictor, train: Examples, seed: int) -> Centroids:
    """Encode an equal number of random training rows from each group."""
    groups = get_centroid_groups(train)
    _, group_sizes = np.unique(groups, return_counts=True)
    max_rows = int(np.clip(_SAMPLE_FRACTION * group_sizes.mean(), _MIN_ROWS_PER_GROUP, _MAX_ROWS_PER_GROUP))
    order = np.lexsort((np.random.default_rng(seed).random(len(train)), groups))
    row_indices = order[concatenate_ranges(group_sizes.cumsum() - group_sizes, np.minimum(group_sizes, max_rows))]
    sample = train.take(row_indices)
    return Centroids.fit(predictor.encode_texts(sample.texts, sample.pairs), groups[row_indices])


def compute_fold_novelty(
    features: np.ndarray, unknown_fractions: np.ndarray, groups: np.ndarray, folds: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the signals of the concatenated ``folds``, each from the centroids of the other rows."""
    novelty = NoveltySignal.allocate(sum(map(len, folds)))
    novelty[:, NoveltySignal.UNKNOWN_FRACTION] = unknown_fractions[np.concatenate(folds)]
    novelty[:, NoveltySignal.CENTROID_DISTANCE] = np.concatenate(
        [
            Centroids.fit(np.delete(features, fold, 0), np.delete(groups, fold)).compute_distances(features[fold])
            for fold in folds
        ]
    )
    return novelty
