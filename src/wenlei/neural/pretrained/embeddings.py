"""Pretrained word vectors as the initial embeddings of an ``EmbeddingNetwork``."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wenlei.errors import WenleiError
from wenlei.io.word_vectors import read_vectors
from wenlei.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

#: Vector files are sorted by frequency. This many leading words are kept even if the training data lacks them.
_FREQUENT_WORD_COUNT = 30_000
_VECTOR_FILE_SUFFIXES = (".txt", ".vec", ".gz")
_WORD_START_PREFIXES = ("Ġ", "▁")  # Byte-level BPE and SentencePiece.


def load_pretrained_vectors(source: str, vocabulary: Vocabulary, texts: Sequence[str]) -> Vocabulary:
    """Return ``vocabulary`` extended with the words of ``source``, with ``vectors``. A missing vector is zero."""
    path = Path(source).expanduser()
    if path.is_file() or path.suffix.lower() in _VECTOR_FILE_SUFFIXES:
        words, source_vectors = _read_vector_file(path, vocabulary, texts)
    else:
        words, source_vectors = _read_encoder_embeddings(source)
    # Only single-token words are usable. Where several normalize to one token, reversal lets the most frequent win.
    source_indices = np.flatnonzero(np.diff(vocabulary.tokenizer(words).offsets) == 1)[::-1]
    words = [words[index] for index in source_indices]
    training_token_count = len(vocabulary.tokens)
    vocabulary = vocabulary.extend_with_texts(words)
    sequences = vocabulary(words)
    token_ids = sequences.ids[:, 0]
    vectors = np.zeros((len(vocabulary.tokens) + 1, source_vectors.shape[1]), np.float32)
    vectors[token_ids] = source_vectors[source_indices[sequences.lengths == 1]]
    vectors[vocabulary.unknown_id] = 0
    covered_count = int(vectors[: training_token_count + 1].any(1).sum())
    if not covered_count:
        raise WenleiError(f"{source} has no vector for any token of the data. For Chinese words, set words=true.")
    logger.info("%s has vectors for %d of the data's %d tokens.", source, covered_count, training_token_count)
    return replace(vocabulary, vectors=vectors)


def _read_vector_file(path: Path, vocabulary: Vocabulary, texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Read the most frequent words, and those that occur in ``texts``."""
    tokens = vocabulary.tokenizer(texts)
    _, first_occurrences = np.unique(tokens.hashes, return_index=True)
    normalized_text = "".join(tokens.normalized.to_strings())
    training_words = {normalized_text[start:end] for start, end in tokens.bounds[first_occurrences].tolist()}
    ranks = itertools.count()
    return read_vectors(path, lambda word: next(ranks) < _FREQUENT_WORD_COUNT or word.lower() in training_words)


def _read_encoder_embeddings(encoder: str) -> tuple[list[str], np.ndarray]:
    """Read an encoder's input embeddings. Word-initial subwords come first, so that they take precedence."""
    # Transformers is slow to import, and the other paths do not need it.
    from wenlei.neural.pretrained.hub import find_encoder
    from wenlei.neural.pretrained.loading import load_backbone, load_tokenizer

    directory = find_encoder(encoder)
    tokenizer = load_tokenizer(directory)
    embeddings = load_backbone(directory).get_input_embeddings().weight.detach().numpy()
    subwords = tokenizer.convert_ids_to_tokens(range(min(len(tokenizer), len(embeddings))))
    is_continuation = [not (subword or "").startswith(_WORD_START_PREFIXES) for subword in subwords]
    token_ids = sorted(range(len(subwords)), key=is_continuation.__getitem__)
    return [tokenizer.decode([token_id]).strip() for token_id in token_ids], embeddings[token_ids]
