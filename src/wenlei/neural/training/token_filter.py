"""Finds the punctuation and function words that a network trained from scratch drops from its input.

Inserting a dropped token, such as "um" or "!", cannot change a prediction. The alternative, data augmentation with
such tokens, makes a network much less robust to them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from wenlei.data.examples import Examples
from wenlei.text.fingerprints import SENTENCE_PUNCTUATION
from wenlei.text.function_words import FUNCTION_WORDS
from wenlei.text.token_encoder import TokenSequences
from wenlei.text.vocabulary import Vocabulary

#: Signs, operators and brackets are not listed: their meaning depends on context, so they are never skipped.
_FILTERED_PUNCTUATION = SENTENCE_PUNCTUATION + "?~—–·・"
#: Punctuation with at least this relative frequency is part of the data's writing style, and is never skipped.
_COMMON_PUNCTUATION_FREQUENCY = 0.0025
#: A token with at least this class association (see ``_compute_class_associations``) is never skipped.
_MIN_INFORMATIVE_ASSOCIATION = 0.7
#: Additive smoothing of P(class | token) towards P(class), in rows.
_PRIOR_PSEUDOCOUNT = 4
#: Rows are sampled so that the indicator matrix (rows, classes) has at most this many elements.
_MAX_INDICATOR_MATRIX_SIZE = 50_000_000


def mark_uninformative_tokens(
    vocabulary: Vocabulary, examples: Examples, class_count: int, with_function_words: bool
) -> Vocabulary:
    """Return ``vocabulary`` with ``is_uninformative`` set for the tokens to skip.

    Function words are candidates only if ``with_function_words`` is true. That requires bigram features: a Chinese
    token is one character, and only the bigram distinguishes the particle 的 from the 的 in 目的.
    """
    task = examples.label_space.classification_task
    labeled_indices = np.flatnonzero(task.find_labeled_rows(examples.targets))
    sample_size = _MAX_INDICATOR_MATRIX_SIZE // class_count
    sample = examples.take(np.random.default_rng(0).permutation(labeled_indices)[:sample_size])
    encode_unfiltered = replace(vocabulary, is_uninformative=np.zeros_like(vocabulary.is_uninformative))
    sequences = encode_unfiltered(sample.texts)  # Column 0 of `sequences.ids` has token ids, and column 1 bigram ids.

    is_uninformative = np.zeros_like(vocabulary.is_uninformative)
    function_word_ids = encode_unfiltered([FUNCTION_WORDS]).ids[:, 0]  # FUNCTION_WORDS is one space-separated string.
    is_uninformative[function_word_ids] = with_function_words
    punctuation_ids = encode_unfiltered([" ".join(_FILTERED_PUNCTUATION)]).ids[:, 0]
    punctuation_counts = np.bincount(sequences.ids[:, 0], minlength=len(is_uninformative))[punctuation_ids]
    is_uninformative[punctuation_ids] = punctuation_counts < _COMMON_PUNCTUATION_FREQUENCY * len(sequences.ids)

    candidate_ids = np.flatnonzero(is_uninformative)
    class_indicators = task.build_indicator_matrix(sample.targets, range(class_count))
    associations = _compute_class_associations(sequences, len(is_uninformative), candidate_ids, class_indicators)
    is_uninformative[candidate_ids] = associations < _MIN_INFORMATIVE_ASSOCIATION
    is_uninformative[vocabulary.unknown_id] = True
    return replace(vocabulary, is_uninformative=is_uninformative)


def _compute_class_associations(
    sequences: TokenSequences, vocabulary_size: int, candidate_ids: np.ndarray, class_indicators: np.ndarray
) -> np.ndarray:
    """Return, for each candidate token, the maximum over classes of (P(class | token) - P(class)) / (1 - P(class))."""
    token_ids, row_count = sequences.ids[:, 0], len(class_indicators)
    ones = np.ones(len(token_ids), np.float32)
    token_counts = csr_array((ones, token_ids, sequences.offsets), (row_count, vocabulary_size))
    is_present = (token_counts[:, candidate_ids] > 0).T.astype(np.float32)  # (candidates, rows)
    priors = class_indicators.sum(0) / (row_count + 1)  # The added 1 keeps `1 - priors` above zero.
    smoothed_class_counts = is_present @ class_indicators + _PRIOR_PSEUDOCOUNT * priors
    posteriors = smoothed_class_counts / (is_present.sum(1)[:, None] + _PRIOR_PSEUDOCOUNT)
    return ((posteriors - priors) / (1 - priors)).max(1, initial=0)
