import random
import tracemalloc
from itertools import combinations

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from wenlei.data_quality.checks.duplicates import find_duplicates


def test_find_duplicates_matches_brute_force():
    rng = random.Random(0)
    letters = [chr(code_point) for code_point in range(0x4E00, 0x4E12) if chr(code_point) not in "丏丐"]
    texts = ["".join(rng.choices(letters, k=rng.randint(15, 120))) for _ in range(250)]
    for text in texts[:250]:
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(text))
            text = text[:index] + rng.choice(letters) + text[index + 1 :]
        texts.append(text)
    trigram_sets = [{text[index : index + 3] for index in range(len(text) - 2)} for text in texts]
    pairs = [
        (first, second)
        for first, second in combinations(range(500), 2)
        if len(trigram_sets[first] & trigram_sets[second]) >= 0.8 * len(trigram_sets[first] | trigram_sets[second])
    ]
    cluster_ids, (first_indices, second_indices) = find_duplicates(texts).near, np.array(pairs).T
    assert 50 < len(pairs) < 240
    assert (cluster_ids[first_indices] == cluster_ids[second_indices]).mean() >= 0.97
    expected_components = connected_components(
        coo_matrix((np.ones(len(pairs)), (first_indices, second_indices)), (500, 500))
    )[1]
    assert (expected_components[cluster_ids] == expected_components).all()


def test_find_duplicates_merges_short_texts_only_if_normalized_forms_are_equal():
    clusters = find_duplicates(["ＮＢＡ總決賽！", "好", "nba 总决赛", "差", ":)", ":(", ""])
    assert clusters.exact.tolist() == clusters.near.tolist() == [0, 1, 0, 3, 4, 5, 6]


def test_find_duplicates_uses_linear_memory():
    rng, peaks = random.Random(0), []
    for row_count in (100, 4_000, 40_000):  # The first call compiles the kernels.
        texts = ["本报记者今日报道" * 3 + "".join(rng.choices("甲乙丙丁戊己庚辛壬癸", k=6)) for _ in range(row_count)]
        tracemalloc.start()
        find_duplicates(texts)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 12 * peaks[1]
