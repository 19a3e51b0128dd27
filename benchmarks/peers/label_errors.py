"""cleanlab on five-fold TF-IDF logistic regression, with the tokenizer of the other linear peers."""

from __future__ import annotations

import numpy as np

from benchmarks.peers.linear import tokenize
from wenlei.utils.parallel import get_thread_count

METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def compute_cleanlab_scores(texts: list[str], labels: list[str]) -> dict[str, np.ndarray]:
    """Return one score per row for each method in ``METHODS``. Higher means more likely mislabeled."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    vectorizer = TfidfVectorizer(
        tokenizer=tokenize, token_pattern=None, ngram_range=(1, 2), sublinear_tf=True, min_df=2
    )
    targets = np.unique(labels, return_inverse=True)[1]
    probabilities = cross_val_predict(
        LogisticRegression(C=5, max_iter=200),
        vectorizer.fit_transform(texts).astype(np.float32),
        targets,
        cv=StratifiedKFold(5, shuffle=True, random_state=0),
        method="predict_proba",
        n_jobs=get_thread_count(),
    )
    return {method: 1 - get_label_quality_scores(targets, probabilities, method=method) for method in METHODS}
