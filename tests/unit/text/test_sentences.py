import pytest

from wenlei.text.sentences import find_sentence_spans


@pytest.mark.parametrize(
    "sentences",
    [
        ["今天下雨。", "“真的吗？！”", "他问"],
        ["Mr. Li met J. Wang in the U.S. at 3.30 p.m. today.", " Really?", " Yes...", " (It rained.)", " End"],
    ],
)
def test_sentence_spans_respect_quotes_and_abbreviations(sentences):
    text = "".join(sentences)
    assert [text[start:end] for start, end in find_sentence_spans(text)] == sentences


def test_sentence_spans_do_not_backtrack_on_repeated_dots():
    assert find_sentence_spans("a" + "." * 1_000_000 + "b") == [(0, 1_000_002)]
