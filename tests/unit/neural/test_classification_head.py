import numpy as np
import pytest
import torch

from wenlei.neural.heads.classification import aggregate_chunk_logits

#: Two texts with the same padded chunks. The first has three chunks, and the second has one.
PROBABILITIES = torch.tensor([[[0.6, 0.4], [0.6, 0.4], [0.1, 0.9], [0.99, 0.01]]] * 2)
CHUNK_COUNTS = torch.tensor([3, 1])
MEAN_PROBABILITIES = [[13 / 30, 17 / 30], [0.6, 0.4]]


@pytest.mark.parametrize(("aggregation", "expected"), [("mean", MEAN_PROBABILITIES), ("max", [[0.4, 0.6], [0.6, 0.4]])])
def test_single_label_aggregation_matches_formula(aggregation, expected):
    logits = aggregate_chunk_logits(PROBABILITIES.log(), CHUNK_COUNTS, aggregation, is_multilabel=False)
    np.testing.assert_allclose(logits.softmax(1), expected, atol=1e-5)


def test_multi_label_mean_averages_probabilities():
    logits = aggregate_chunk_logits(PROBABILITIES.logit(), CHUNK_COUNTS, "mean", is_multilabel=True)
    np.testing.assert_allclose(logits.sigmoid(), MEAN_PROBABILITIES, atol=1e-5)


def test_single_label_vote_selects_majority():
    logits = aggregate_chunk_logits(PROBABILITIES.log(), CHUNK_COUNTS, "vote", is_multilabel=False)
    assert logits.argmax(1).tolist() == [0, 0]


def test_multi_label_vote_selects_majority():
    logits = aggregate_chunk_logits(PROBABILITIES.logit(), CHUNK_COUNTS, "vote", is_multilabel=True)
    assert (logits > 0).tolist() == [[True, False], [True, False]]


def test_vote_breaks_tie_by_mean_probability():
    assert aggregate_chunk_logits(PROBABILITIES[:1, 1:].log(), torch.tensor([2]), "vote", False).argmax() == 1


def test_logsumexp_equals_log_mean_exp_without_padding():
    logits = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    expected = torch.stack([logits[0, :3].exp().mean(0).log(), logits[1, 0]])
    np.testing.assert_allclose(aggregate_chunk_logits(logits, CHUNK_COUNTS, "logsumexp", False), expected, atol=1e-6)


@pytest.mark.parametrize("window_count", [8, 1000])
def test_logsumexp_is_not_diluted_beyond_eight_windows(window_count):
    logits = torch.zeros(1, window_count, 2)
    logits[0, 5, 1] = 4
    aggregated = aggregate_chunk_logits(logits, torch.tensor([window_count]), "logsumexp", is_multilabel=False)
    mean = (np.exp(4) + window_count - 1) / window_count
    np.testing.assert_allclose(aggregated, [[0, np.log((np.exp(4) + 7 + mean) / 9)]], atol=1e-5)
