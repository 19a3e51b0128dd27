import re
from collections import Counter
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wenlei.linear.ngram_features import BIAS, NgramFeaturizer
from wenlei.text.tokenization import Tokenizer

TOKENS = ["中", "文", "的", "a", "cat", "cats", "scat", "，", "!", "😀"]
TEXTS = st.lists(st.lists(st.sampled_from(TOKENS), max_size=9).map(" ".join), min_size=1, max_size=6)
OPTIONS = st.tuples(
    st.integers(1, 4), st.booleans(), st.booleans(), st.sampled_from(["", "的"]), st.booleans(), st.booleans()
)


def count_by_brute_force(
    text, order, subwords, skip_punctuation, function_words, punctuation_bigrams, boundary_bigrams
):
    tokens = text.split()
    words = [token for token in tokens if not (skip_punctuation and token in "，!😀")]
    features = [("bias",), *(("token", token) for token in tokens)]
    for size in range(2, order + 1):
        features += [("phrase", *words[index : index + size]) for index in range(len(words) - size + 1)]
    if punctuation_bigrams and order > 1:
        features += [("weak phrase", *pair) for pair in pairwise(tokens) if not set(pair) <= set(words)]
    content_indices = [index for index, word in enumerate(words) if word != function_words]
    features += [("phrase", words[a], words[b]) for a, b in pairwise(content_indices) if b > a + 1 and order > 1]
    if boundary_bigrams and order > 1 and words:
        content_words = [words[index] for index in content_indices] or words
        for boundary, index in (("start", 0), ("end", -1)):
            features += [(boundary, word) for word in {words[index], content_words[index]}]
    for word in (f" {token} " for token in tokens if subwords and re.fullmatch("[a-z]+", token)):
        features += [("subword", word[index : index + 4]) for index in range(len(word) - 3)]
    return Counter(features)


def count_features(texts, *options):
    keys, counts, offsets = NgramFeaturizer(Tokenizer(), *options)(texts)
    assert (keys[offsets[:-1]] == BIAS).all()
    return [dict(zip(keys[a:b].tolist(), counts[a:b].tolist(), strict=True)) for a, b in pairwise(offsets)]


def sort_columns(rows):
    """Return the columns of a count matrix in an order that does not depend on the feature names."""
    return sorted([row.get(name, 0) for row in rows] for name in set().union(*rows))


@given(TEXTS, OPTIONS)
def test_featurizer_matches_brute_force(texts, options):
    assert sort_columns(count_features(texts, *options)) == sort_columns(
        [count_by_brute_force(text, *options) for text in texts]
    )


def test_bigram_key_depends_on_tokens_and_order():
    texts = ["a b", "a c", "b a", "c b", "a a", "b b"]
    bigrams = [
        set(all_ngrams) - set(unigrams)
        for unigrams, all_ngrams in zip(count_features(texts, 1, False), count_features(texts, 2, False), strict=True)
    ]
    assert len(set.union(*bigrams)) == len(texts)


def test_count_saturates_at_uint16_limit():
    assert sorted(count_features(["哈" * 70_000], 1, False)[0].values()) == [1, np.iinfo(np.uint16).max]
