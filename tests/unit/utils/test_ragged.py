import numpy as np

from wenlei.utils.ragged import bucket_by_length


def test_bucket_by_length_isolates_long_sequence():
    lengths = np.array([20] * 500 + [2048] + [19] * 500)
    buckets = bucket_by_length(lengths, max_batch_tokens=8192, max_padding_tokens=64)
    assert buckets[0].tolist() == [500]
    assert sorted(np.concatenate(buckets)) == list(range(1001))
