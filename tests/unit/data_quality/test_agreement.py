import random

import pytest
from sklearn.metrics import cohen_kappa_score

from wenlei.data_quality.checks.agreement import compute_agreement


def test_compute_agreement_matches_scikit_learn():
    rng = random.Random(0)
    first = rng.choices("abcd", k=99)
    second = [label if rng.random() < 0.6 else rng.choice("abcde") for label in first]
    for is_multilabel in (False, True):
        agreement = compute_agreement(list(map(frozenset, first)), list(map(frozenset, second)), is_multilabel)
        assert agreement["kappa"] == pytest.approx(cohen_kappa_score(first, second))
