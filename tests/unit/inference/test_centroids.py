import numpy as np
from scipy.spatial.distance import cdist

from wenlei.inference.centroids import Centroids, average_chunk_features


def test_distances_match_brute_force_after_round_trip():
    generator = np.random.default_rng(0)
    features, queries = (generator.normal(3, 1, (row_count, 8)).astype(np.float32) for row_count in (60, 20))
    groups = generator.choice([2, 5, 9], len(features))
    centered = features - features.mean(0)
    unit_vectors = centered / np.linalg.norm(centered, axis=1, keepdims=True)
    class_means = [unit_vectors[groups == group].mean(0) for group in (2, 5, 9)]
    expected = cdist(queries - features.mean(0), class_means, "cosine").min(1)
    centroids = Centroids.from_files(Centroids.fit(features, groups).to_files())
    np.testing.assert_allclose(centroids.compute_distances(queries), expected, atol=1e-5)


def test_average_chunk_features_returns_mean_of_each_text():
    assert average_chunk_features(np.float32([[1], [2], [6]]), np.array([0, 1, 3])).tolist() == [[1], [4]]
