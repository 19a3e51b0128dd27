"""Features whose frequency differs between two sets of texts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import polars as pl

from wenlei.data_quality.checks.surface_features import compute_feature_presence, list_surface_features
from wenlei.text.tokenization import PUNCTUATION_MARK, Tokenizer

#: Two sets count as identically distributed if a domain classifier's ROC AUC is at most this value.
MAX_UNSHIFTED_AUC = 0.6
_MAX_REPORTED_FEATURES = 6
_MIN_FREQUENCY_DIFFERENCE = 0.02
_MIN_Z_SCORE = 4
# Words are counted in a prefix of each text in a sample.
_WORD_SAMPLE_SIZE = 3000
_WORD_PREFIX_LENGTH = 300
_MIN_WORD_COUNT = 5


class FeatureShift(TypedDict):
    name: str
    #: The fraction of texts that have the feature, in the first set and in the second.
    shares: tuple[float, float]


def find_shifted_features(first_texts: pl.Series, second_texts: pl.Series) -> list[FeatureShift]:
    """Return the surface features, and then the words, whose frequencies differ most."""
    return _find_shifted_surface_features(first_texts, second_texts) + _find_shifted_words(first_texts, second_texts)


def find_frequency_differences(
    names: Sequence[str], counts: Sequence[np.ndarray], totals: tuple[int, int]
) -> list[FeatureShift]:
    """Rank features by a two-proportion z-test, and return the significant ones.

    ``counts`` has one array of shape (features,) for each set, and ``totals`` has the sizes of the sets.
    """
    first_frequencies = counts[0] / totals[0]
    second_frequencies = counts[1] / totals[1]
    differences = np.abs(first_frequencies - second_frequencies)
    pooled_frequencies = (counts[0] + counts[1]) / sum(totals)
    variances = pooled_frequencies * (1 - pooled_frequencies) * (1 / totals[0] + 1 / totals[1])
    z_scores = differences / np.sqrt(variances + 1e-12)
    z_scores[differences < _MIN_FREQUENCY_DIFFERENCE] = 0
    return [
        FeatureShift(name=names[index], shares=(float(first_frequencies[index]), float(second_frequencies[index])))
        for index in np.argsort(-z_scores, kind="stable")[:_MAX_REPORTED_FEATURES]
        if z_scores[index] > _MIN_Z_SCORE
    ]


def _find_shifted_surface_features(first_texts: pl.Series, second_texts: pl.Series) -> list[FeatureShift]:
    features = list_surface_features(pl.concat([first_texts, second_texts]))
    # Length features are highly correlated, so only the one at the median is tested.
    median_length_feature = [feature for feature in features if feature.kind == "short"][-1]
    features = [median_length_feature, *(feature for feature in features if not feature.is_length)]
    counts = [compute_feature_presence(texts, features).sum(0) for texts in (first_texts, second_texts)]
    names = [feature.name for feature in features]
    return find_frequency_differences(names, counts, (len(first_texts), len(second_texts)))


def _find_shifted_words(first_texts: pl.Series, second_texts: pl.Series) -> list[FeatureShift]:
    samples = [
        texts.gather_every(len(texts) // _WORD_SAMPLE_SIZE + 1).str.head(_WORD_PREFIX_LENGTH)
        for texts in (first_texts, second_texts)
    ]
    counters = [_count_document_frequencies(sample.to_list()) for sample in samples]
    words = [word for word, count in (counters[0] + counters[1]).items() if count >= _MIN_WORD_COUNT]
    counts = [np.array([counter[word] for word in words]) for counter in counters]
    names = [f"has the word {word}" for word in words]
    return find_frequency_differences(names, counts, (len(samples[0]), len(samples[1])))


def _count_document_frequencies(texts: list[str]) -> Counter[str]:
    tokens = Tokenizer(words=True)(texts)
    is_word = tokens.kinds != PUNCTUATION_MARK
    concatenated_text = "".join(tokens.normalized.to_strings())
    text_indices = np.repeat(np.arange(len(texts)), np.diff(tokens.offsets))[is_word].tolist()
    words = [concatenated_text[start:end] for start, end in tokens.bounds[is_word].tolist()]
    return Counter(word for _, word in dict.fromkeys(zip(text_indices, words, strict=True)))
