import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wenlei.text.tokenization import Tokenizer, split_into_batches

MIXED_SCRIPT_TEXTS = st.text("abZ19中文字，.! \n😀", max_size=30)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("  张三 在 iPhone15", ["张", "三", "在", "iPhone15"]),
        ("don't café", ["don", "'", "t", "café"]),
        ("Привет мир", ["Привет", "мир"]),
        ("これは", ["こ", "れ", "は"]),
        ("ab\u200bc", ["ab\u200bc"]),
        (" \t\n", []),
    ],
)
def test_tokenizer_splits_chinese_into_characters_and_other_scripts_into_words(text, tokens):
    assert Tokenizer().split(text) == tokens


@given(MIXED_SCRIPT_TEXTS)
def test_tokenizer_matches_regular_expression(text):
    assert Tokenizer().split(text) == re.findall(r"[a-zA-Z0-9]+|\S", text)


@given(st.text(max_size=30), st.booleans())
def test_original_spans_are_sorted_and_in_range(text, words):
    spans = Tokenizer(words=words)([text]).get_original_spans().tolist()
    assert all(0 <= start < end <= len(text) for start, end in spans)
    assert spans == sorted(spans)


@given(st.lists(MIXED_SCRIPT_TEXTS, max_size=6), st.booleans())
def test_tokenizer_output_is_independent_of_batch(texts, words):
    tokenizer = Tokenizer(words=words)
    tokens = tokenizer(texts)
    assert [tokens.hashes[start:end].tolist() for start, end in pairwise(tokens.offsets)] == [
        tokenizer([text]).hashes.tolist() for text in texts
    ]


@given(MIXED_SCRIPT_TEXTS)
def test_token_hashes_match_iff_normalized_tokens_match(text):
    lowercase_tokens, hashes = [token.lower() for token in Tokenizer().split(text)], Tokenizer()([text]).hashes.tolist()
    assert len(set(lowercase_tokens)) == len(set(hashes)) == len(set(zip(lowercase_tokens, hashes, strict=True)))


def test_token_hash_is_stable_for_saved_models():
    state = 0xCBF29CE484222325
    for character in "nba":
        state = (state ^ ord(character)) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 29
    assert Tokenizer()(["ＮＢＡ"]).hashes.tolist() == [state]


def test_word_tokenizer_returns_original_substrings():
    assert Tokenizer(words=True).split("中國銀行，今天 iPhone15 上市") == ["中國銀行", "，", "今天", "iPhone15", "上市"]


@given(st.lists(st.text(max_size=9), max_size=80), st.integers(1, 50))
def test_split_into_batches_covers_every_text_once(texts, batch_characters):
    assert [text for batch in split_into_batches(texts, batch_characters) for text in texts[batch]] == texts
