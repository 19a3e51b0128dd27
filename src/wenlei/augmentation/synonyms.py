"""Building synonym maps from a thesaurus or from word vectors."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import count

import numpy as np

from wenlei.augmentation.segmentation import WORD, get_segment_role
from wenlei.io.word_vectors import read_vectors
from wenlei.utils.atomic_write import AnyPath

#: Maps a lowercase word to its possible replacements.
SynonymMap = dict[str, list[str]]

_CILIN_CODE = re.compile(r"[A-Z][a-z]\d\d[A-Z]\d\d([=#@])")
_SEPARATOR = re.compile(r"[,，、;；\t]|=>")
_MAX_GROUP_SIZE = 200
#: Neighbors are searched among this many words from the start of a vector file, which are the most frequent.
_MAX_CANDIDATES = 30_000
_MAX_NEIGHBORS = 3
_MIN_COSINE_SIMILARITY = 0.6
_QUERY_BATCH_SIZE = 512


def build_synonym_map(groups: Iterable[list[str]]) -> SynonymMap:
    """Map each word to the other words of its groups. Words that contain a negation or a number are excluded."""
    synonyms: SynonymMap = {}
    for group in groups:
        words = [word for word in dict.fromkeys(group) if get_segment_role(word) == WORD][:_MAX_GROUP_SIZE]
        if len(words) > 1:
            for word in words:
                synonyms.setdefault(word.lower(), []).extend(other for other in words if other != word)
    return synonyms


def parse_thesaurus(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield synonym groups from plain lines of words, or from the Cilin thesaurus, where ``=`` marks synonyms.

    Single characters are excluded: they have too many senses to be replaced without context.

    >>> list(parse_thesaurus(["Aa01A01= 人 人物 人士", "Aa01B03# 良民 顺民", "big, very large", "# a comment"]))
    [['人物', '人士'], ['big', 'very large']]
    """
    for line in map(str.strip, lines):
        cilin_code = _CILIN_CODE.match(line)
        if not line or line.startswith("#") or (cilin_code and cilin_code[1] != "="):
            continue
        content = line[cilin_code.end() :] if cilin_code else line
        words = map(str.strip, _SEPARATOR.split(content)) if _SEPARATOR.search(content.strip()) else content.split()
        yield [word for word in words if len(word) > 1]


def find_nearest_words(path: AnyPath, vocabulary: Collection[str]) -> SynonymMap:
    """Map each word of ``vocabulary`` to its nearest frequent words in a vector file, by cosine similarity."""
    word_counter = count()
    candidate_words = set()

    def should_load(word: str) -> bool:
        is_frequent = next(word_counter) < _MAX_CANDIDATES
        if is_frequent and len(word) > 1 and word.isalpha() and get_segment_role(word) == WORD:
            candidate_words.add(word)
        return word in candidate_words or word in vocabulary

    words, vectors = read_vectors(path, should_load)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    candidate_indices = [index for index, word in enumerate(words) if word in candidate_words]
    candidate_vectors = vectors[candidate_indices]
    query_indices = [index for index, word in enumerate(words) if len(word) > 1 and word in vocabulary]
    synonyms: SynonymMap = {}
    for start in range(0, len(query_indices), _QUERY_BATCH_SIZE):
        batch = query_indices[start : start + _QUERY_BATCH_SIZE]
        for query_index, similarities in zip(batch, vectors[batch] @ candidate_vectors.T, strict=True):
            query_word = words[query_index]
            similar_indices = np.flatnonzero(similarities >= _MIN_COSINE_SIMILARITY)
            # More are ranked than needed, because the nearest include the word's own case variants.
            ranked_indices = similar_indices[np.argsort(-similarities[similar_indices])][: 3 * _MAX_NEIGHBORS]
            ranked_words = (words[candidate_indices[index]] for index in ranked_indices)
            if neighbors := [word for word in ranked_words if word.lower() != query_word][:_MAX_NEIGHBORS]:
                synonyms[query_word] = neighbors
    return synonyms
