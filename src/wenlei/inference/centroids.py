"""The centroids of the classes in a network's feature space. Distance from all of them is a novelty signal."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import safetensors.numpy

from wenlei.protocols import ModelFiles

CENTROIDS_FILE = "centroids.safetensors"
_NORM_EPSILON = 1e-12


class Centroids(NamedTuple):
    #: (feature_size,) The mean of all rows. It is subtracted first, since an encoder's features share a direction.
    center: np.ndarray
    #: (groups, feature_size) Unit vectors.
    directions: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, group_indices: np.ndarray) -> Centroids:
        """Return one centroid for each value of ``group_indices`` (rows,), from ``features`` (rows, feature_size)."""
        center = features.mean(0)
        groups, positions = np.unique(group_indices, return_inverse=True)
        sums = np.zeros((len(groups), len(center)), np.float32)
        np.add.at(sums, positions, _normalize_rows(features - center))
        return cls(center, _normalize_rows(sums))

    @classmethod
    def from_files(cls, files: ModelFiles) -> Centroids | None:
        return cls(**safetensors.numpy.load(bytes(files[CENTROIDS_FILE]))) if CENTROIDS_FILE in files else None

    def to_files(self) -> dict[str, bytes]:
        return {CENTROIDS_FILE: safetensors.numpy.save(self._asdict())}

    def compute_distances(self, features: np.ndarray) -> np.ndarray:
        """Return each row's cosine distance from the nearest centroid."""
        return 1 - (_normalize_rows(features - self.center) @ self.directions.T).max(1)


def average_chunk_features(chunk_features: np.ndarray, text_offsets: np.ndarray) -> np.ndarray:
    """Return the features (texts, feature_size). Every text has at least one chunk."""
    chunk_counts = np.diff(text_offsets).astype(np.float32)
    return np.add.reduceat(chunk_features, text_offsets[:-1]) / chunk_counts[:, None]


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(_NORM_EPSILON))
