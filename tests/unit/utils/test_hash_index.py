import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wenlei.utils.hash_index import MISSING, HashIndex

# Small keys share slots, and the largest wrap around the table's end.
KEYS = st.lists(st.integers(0, 40) | st.integers(2**32 - 20, 2**32 - 1) | st.integers(0, 2**32 - 1), max_size=30)


def assert_matches_dict(additions, queries):
    index, expected = HashIndex(), {}
    for keys in additions:
        assert index.add(np.array(keys, np.uint32)).tolist() == [
            expected.setdefault(key, len(expected)) for key in keys
        ]
    assert (len(index), index.keys.tolist()) == (len(expected), list(expected))
    assert index.find(np.array(queries, np.uint32)).tolist() == [expected.get(key, MISSING) for key in queries]


@given(st.lists(KEYS, max_size=4), KEYS)
def test_hash_index_matches_dict(additions, queries):
    assert_matches_dict(additions, queries)


def test_hash_index_keeps_indices_after_resize():
    keys = np.random.default_rng(0).integers(200_000, size=(30, 700)).tolist()
    assert_matches_dict(keys, range(20_000))
