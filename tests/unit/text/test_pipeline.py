from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wenlei.text.pipeline import ChunkingConfig, TextPipeline
from wenlei.text.token_encoder import FIRST_TEXT, SECOND_TEXT, TokenSequences
from wenlei.utils.ragged import compute_offsets, get_lengths


class CodePointEncoder:
    """Encodes each character as its code point, with BERT's pair template."""

    unknown_id = 0

    def __call__(self, texts, return_offsets=False):
        ids = np.array([(ord(character), 0) for text in texts for character in text], np.int32).reshape(-1, 2)
        return TokenSequences(ids, compute_offsets(get_lengths(texts)))

    def get_template(self, pair):
        return [(1, 0), (FIRST_TEXT, 0), (2, 0), (SECOND_TEXT, 1), (2, 1)]


def make_text(first_code_point, length):
    return "".join(map(chr, range(first_code_point, first_code_point + length)))


def chunk_pairs(lengths, config):
    """Return the texts, the pairs, and each row's chunks as strings. No character occurs twice."""
    texts = [make_text(1_000 + 6_000 * row, first) for row, (first, _) in enumerate(lengths)]
    pairs = [make_text(4_000 + 6_000 * row, second) for row, (_, second) in enumerate(lengths)]
    batch = TextPipeline(CodePointEncoder(), config)(texts, pairs)
    chunks = ["".join(map(chr, ids)) for ids in np.split(batch.ids[:, 0], batch.offsets[1:-1])]
    return texts, pairs, [chunks[start:end] for start, end in pairwise(batch.text_offsets)]


@given(
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300)), min_size=1, max_size=4),
    st.integers(8, 64),
    st.sampled_from([1 / 16, 1 / 3]),
    st.booleans(),
)
def test_pair_windows_fit_and_cover_both_texts(lengths, max_length, overlap, pair_first):
    config = ChunkingConfig("windows", max_length, overlap, pair_first, window_pairs=True)
    for text, pair, chunks in zip(*chunk_pairs(lengths, config), strict=True):
        assert max(map(len, chunks)) <= max_length
        assert set("".join(chunks)) == set(f"\1\2{text}{pair}")
        for chunk in chunks:
            first, second, _ = chunk[1:].split("\2")
            assert first in (pair if pair_first else text)
            assert second in (text if pair_first else pair)
        if len(text) + len(pair) + 3 <= max_length:
            assert len(chunks) == 1


def test_pair_windows_repeat_a_short_first_text():
    (text,), _, (chunks,) = chunk_pairs([(5, 200)], ChunkingConfig("windows", 28, window_pairs=True))
    assert len(chunks) == 10
    assert all(text in chunk for chunk in chunks)


def test_pair_windows_include_every_combination_up_to_three_windows():
    (text,), (pair,), (chunks,) = chunk_pairs([(100, 30)], ChunkingConfig("windows", 23, window_pairs=True))
    assert all(any(first in chunk and second in chunk for chunk in chunks) for first in text for second in pair)


@pytest.mark.parametrize("length", [300, 3000])
def test_pair_window_count_is_linear_in_length(length):
    *_, (chunks,) = chunk_pairs([(length, length)], ChunkingConfig("windows", 23, window_pairs=True))
    assert len(chunks) == 3 * length // 10


def test_format_1_pipeline_truncates_second_text():
    (text,), (pair,), (chunks,) = chunk_pairs([(5, 200)], ChunkingConfig("windows", 28))
    assert chunks == [f"\1{text}\2{pair[:20]}\2"]
