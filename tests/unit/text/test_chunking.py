import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st

from wenlei.text.chunking import get_text_ranges, split_into_windows, truncate_to_head_and_tail
from wenlei.text.keywords import KeywordSelector
from wenlei.text.normalization import get_default_normalizer
from wenlei.text.pipeline import ChunkingConfig, TextPipeline
from wenlei.text.token_encoder import TokenSequences
from wenlei.text.tokenization import Tokenizer
from wenlei.text.vocabulary import Vocabulary
from wenlei.utils.ragged import compute_offsets

SENTENCES = "一二。三四五。六七八九十甲乙丙丁。戊。"


def build_sequences(*lengths):
    return TokenSequences(np.zeros((sum(lengths), 2), np.int32), compute_offsets(np.array(lengths)))


def split_into_chunk_texts(text, strategy, max_length, keyword_selector=None):
    vocabulary = Vocabulary(Tokenizer()).extend_with_texts([text])
    pipeline = TextPipeline(vocabulary, ChunkingConfig(strategy, max_length), keyword_selector)
    chunks = pipeline([text], return_offsets=True)
    tokens = [text[start:end] for start, end in chunks.sequences.spans[chunks.source_token_indices]]
    return ["".join(chunk_tokens) for chunk_tokens in np.split(tokens, chunks.offsets[1:-1])]


@pytest.mark.parametrize(
    ("length", "max_length", "expected_indices"),
    [
        (1000, 510, [*range(128), *range(618, 1000)]),
        (510, 510, [*range(510)]),
        (511, 510, [*range(128), *range(129, 511)]),
        (9, 1, [8]),
        (0, 5, []),
    ],
)
def test_head_tail_keeps_both_ends(length, max_length, expected_indices):
    chunks = truncate_to_head_and_tail(build_sequences(length), np.array([max_length]))
    assert chunks.token_indices.tolist() == expected_indices


@given(st.lists(st.integers(0, 200), min_size=1, max_size=4), st.integers(1, 40), st.sampled_from([0, 0.1, 0.34]))
def test_windows_cover_every_token_within_max_length(lengths, max_length, overlap):
    text_ranges = get_text_ranges(build_sequences(*lengths))
    windows = split_into_windows(text_ranges, np.full(len(lengths), max_length), overlap).to_chunk_indices()
    assert windows.lengths.max() <= max_length
    assert set(windows.token_indices) == set(range(sum(lengths)))
    assert set(windows.text_indices) == set(range(len(lengths)))
    text_index_by_token = np.repeat(range(len(lengths)), lengths)
    assert (text_index_by_token[windows.token_indices] == np.repeat(windows.text_indices, windows.lengths)).all()
    assert overlap or len(windows.token_indices) == sum(lengths)


def test_sentences_strategy_drops_separators():
    assert split_into_chunk_texts("[SEP]甲 [SEP][SEP] 乙\n\n丙 [SEP]", "sentences", 8) == ["甲", "乙", "丙"]


def test_sentences_strategy_splits_long_sentence():
    assert split_into_chunk_texts(SENTENCES, "sentences", 8) == [
        "一二。",
        "三四五。",
        "六七八九十",
        "甲乙丙丁。",
        "戊。",
    ]


def test_packs_strategy_joins_short_sentences():
    assert split_into_chunk_texts(SENTENCES, "packs", 8) == ["一二。三四五。", "六七八九十", "甲乙丙丁。戊。"]


def test_head_keywords_keeps_rare_words_beyond_head():
    selector = KeywordSelector.fit([f"我们今天{word}" for word in samples.FILLERS["zh"] * 2], get_default_normalizer())
    text = "我们今天" * 500 + "可能，芯片" + "我们今天" * 20
    assert split_into_chunk_texts(text, "head-keywords", 8, selector) == ["我们今天我们芯片"]
    assert split_into_chunk_texts(text, "head-keywords", 24, selector) == ["我们今天" * 5 + "可能芯片"]
