"""Stratified, grouped cross-validation folds."""

from __future__ import annotations

import numpy as np

#: The fold index of rows that are never held out.
NO_FOLD = -1


def assign_stratified_folds(strata: np.ndarray, groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return a fold index for each row. Rows with equal ``groups`` share a fold, and each stratum is spread evenly.

    ``strata`` comes from ``Task.compute_strata``. A stratum with a single group gets ``NO_FOLD``, so that it is always
    trained on. scikit-learn's ``StratifiedGroupKFold`` loops over groups in Python, and takes minutes for a million.
    """
    _, first_row_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    group_strata = strata[first_row_indices]
    group_count = len(group_strata)
    shuffled_groups = np.random.default_rng(seed).permutation(group_count)
    groups_by_stratum = shuffled_groups[np.argsort(group_strata[shuffled_groups], kind="stable")]
    group_folds = np.empty(group_count, np.int64)
    group_folds[groups_by_stratum] = np.arange(group_count) % fold_count
    group_folds[np.bincount(group_strata)[group_strata] == 1] = NO_FOLD
    return group_folds[group_indices]
