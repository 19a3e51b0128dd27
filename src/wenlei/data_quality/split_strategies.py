"""Assignment of rows to the train, dev, online and ability sets.

Every array has one entry for each row. ``cluster_ids`` identify clusters of near duplicates.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from wenlei.data_quality.checks.duplicates import find_first_occurrences
from wenlei.io.column_types import cast_to_text

#: A boolean row mask for each of "train", "dev", "online" and "ability".
SplitMasks = dict[str, np.ndarray]

# A frequently repeated text would dominate the dev set, so one cluster may fill at most 1/20 of it.
_MIN_DEV_CLUSTER_COUNT = 20


def split_stratified(
    cluster_ids: np.ndarray,
    strata: np.ndarray,
    dev_fraction: float,
    test_fraction: float,
    balance: bool,
    rng: np.random.Generator,
) -> SplitMasks:
    """Sample rows for the online set, and clusters for the ability and dev sets."""
    all_rows = np.ones(len(cluster_ids), np.bool_)
    is_online = _sample_stratified(all_rows, strata, test_fraction, rng)
    # Every representative is equally likely to be in the online set, so clusters are still sampled uniformly.
    is_candidate = _sample_one_per_cluster(all_rows, cluster_ids, rng) & ~is_online
    ability_fraction = test_fraction / (1 - test_fraction)
    if balance:
        is_ability = _sample_balanced(is_candidate, strata, ability_fraction * is_candidate.sum(), rng)
    else:
        is_ability = _sample_stratified(is_candidate, strata, ability_fraction, rng)
    is_remaining = ~is_online & ~np.isin(cluster_ids, cluster_ids[is_ability])

    # The dev set takes whole clusters, because a duplicate of a training row would inflate its score.
    max_cluster_size = max(2, dev_fraction * len(cluster_ids) / _MIN_DEV_CLUSTER_COUNT)
    is_in_small_cluster = np.bincount(cluster_ids)[cluster_ids] <= max_cluster_size
    is_candidate = _sample_one_per_cluster(is_remaining & is_in_small_cluster, cluster_ids, rng)
    is_selected = _sample_stratified(is_candidate, strata, dev_fraction / (1 - 2 * test_fraction), rng)
    is_dev = is_remaining & np.isin(cluster_ids, cluster_ids[is_selected])
    return {"train": is_remaining & ~is_dev, "dev": is_dev, "online": is_online, "ability": is_ability}


def split_in_order(
    sort_keys: np.ndarray,
    cluster_ids: np.ndarray,
    strata: np.ndarray,
    dev_fraction: float,
    test_fraction: float,
    balance: bool,
    rng: np.random.Generator,
) -> SplitMasks:
    """Split the rows, ordered by ``sort_keys``, into train, dev and online. Rows with equal keys stay together.

    The ability set has one row of each cluster that occurs only in the online set.
    """
    _, key_ranks, key_counts = np.unique(sort_keys, return_inverse=True, return_counts=True)
    key_offsets = np.cumsum(key_counts) - key_counts

    def find_split_rank(preceding_fraction: float, max_rank: int) -> int:
        nearest_rank = int(np.abs(key_offsets - preceding_fraction * len(sort_keys)).argmin())
        return max(1, min(nearest_rank, max_rank))

    online_start = find_split_rank(1 - test_fraction, len(key_counts) - 1)
    dev_start = find_split_rank(1 - test_fraction - dev_fraction, online_start - 1) if dev_fraction else online_start
    is_train = key_ranks < dev_start
    is_online = key_ranks >= online_start
    is_unseen = is_online & ~np.isin(cluster_ids, cluster_ids[~is_online])
    is_ability = _sample_one_per_cluster(is_unseen, cluster_ids, rng)
    if balance:
        is_ability = _sample_balanced(is_ability, strata, is_ability.sum() / 2, rng)
    return {"train": is_train, "dev": ~is_train & ~is_online, "online": is_online, "ability": is_ability}


def encode_groups(column: pl.Series) -> np.ndarray:
    """Return a group id for each cell. Each blank cell is a separate group."""
    cells = cast_to_text(column).str.strip_chars().replace("", None)
    unique_negative_ids = -1 - pl.int_range(len(cells), eager=True)
    return find_first_occurrences(cells.rank("dense").cast(pl.Int64).fill_null(unique_negative_ids).to_numpy())


def shuffle_groups(group_ids: np.ndarray, test_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return a random sort key for each row that is equal within a group."""
    group_keys = 1 + rng.permutation(group_ids.max() + 1)
    # A group that is too large for a held-out set sorts first, and so belongs to the training set.
    is_oversized = np.bincount(group_ids) > 2 * test_fraction * len(group_ids)
    return np.where(is_oversized, -group_keys, group_keys)[group_ids]


def compute_group_end_times(group_ids: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return, for each row, the latest time in its group."""
    table = pl.DataFrame({"time": times, "group": group_ids})
    return table.select(pl.col("time").max().over("group"))["time"].to_numpy()


def _shuffle_within_keys(
    is_candidate: np.ndarray, keys: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates' indices, sorted by key with ties in random order, and each one's rank within its key."""
    indices = rng.permutation(np.flatnonzero(is_candidate))
    indices = indices[np.argsort(keys[indices], kind="stable")]
    return indices, np.arange(len(indices)) - np.searchsorted(keys[indices], keys[indices])


def _build_mask(indices: np.ndarray, row_count: int) -> np.ndarray:
    mask = np.zeros(row_count, np.bool_)
    mask[indices] = True
    return mask


def _sample_one_per_cluster(is_candidate: np.ndarray, cluster_ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    indices, ranks = _shuffle_within_keys(is_candidate, cluster_ids, rng)
    return _build_mask(indices[ranks == 0], len(is_candidate))


def _sample_stratified(
    is_candidate: np.ndarray, strata: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample ``fraction`` of each stratum. A stratum's only candidate is never sampled, so it remains for training."""
    candidate_counts = np.bincount(strata, is_candidate)[strata]
    indices, _ = _shuffle_within_keys(is_candidate & (candidate_counts > 1), strata, rng)
    # Systematic sampling: select every (1 / fraction)-th row, from a random start.
    is_selected = np.diff(np.floor(np.arange(len(indices) + 1) * fraction + rng.random())) > 0
    return _build_mask(indices[is_selected], len(is_candidate))


def _sample_balanced(
    is_candidate: np.ndarray, strata: np.ndarray, sample_size: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample about ``sample_size`` rows, equally from each stratum, but at most half of a stratum's candidates."""
    indices, ranks = _shuffle_within_keys(is_candidate, strata, rng)
    stratum_sizes = np.bincount(strata[indices], minlength=1)
    quota = sample_size / max(int(np.count_nonzero(stratum_sizes)), 1)
    is_selected = ranks < np.minimum(quota, stratum_sizes[strata[indices]] // 2)
    return _build_mask(indices[is_selected], len(is_candidate))
