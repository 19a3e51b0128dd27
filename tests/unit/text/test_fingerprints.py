import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wenlei.text.fingerprints import (
    compute_alphanumeric_fingerprints,
    compute_fingerprints,
    compute_symbol_fingerprints,
)


@pytest.mark.parametrize(
    "texts",
    [
        ["ＮＢＡ總決賽！", "nba 总决赛", "NBA，总决赛。"],
        ["Hello, World", "hello   world\n"],
        ["", "\u200b"],
        ["涨了 +1%。", "涨了＋１％", "涨了，+1%"],
        ["好吗？", "好吗???"],
        ["Game 7!", "game 7."],
        ["Note:done.Then go!Now", "note: done... then go now", "note done...then, go now"],
        ["好！NBA", "好。NBA", "好 NBA"],
    ],
)
def test_fingerprints_match_for_equivalent_texts(texts):
    assert len(set(compute_fingerprints(texts))) == 1


@pytest.mark.parametrize(
    "texts",
    [
        ["好", "不好", "好不", "好好", "😀", "😡", "", "好😀", "...", "!!!", *map(str, range(50_000))],
        ["今日 +1%", "今日 -1%", "今日 1%", "今日 1"],
        ["I like C", "I like C++", "I like C#"],
        ["a > b", "a < b", "a = b", "a != b", "a >= b", "a b"],
        ["1.5", "15", "1 5", "1:5", "1,5", ".15", "1/5", "1⁵", "15'", '15"'],
        ["fine :)", "fine :(", "fine", "fine :D", "fine ;D", "fine D", "fine:P.", "fine P"],
        [".NET", "NET", "use .NET", "use NET", "学习.NET", "学习NET", "!flag", "flag", "if (!flag)", "if (flag)"],
        ["now here", "nowhere", "we're", "were"],
        ["他来了。", "他来了？"],
    ],
)
def test_fingerprints_differ_for_different_texts(texts):
    assert len(set(compute_fingerprints(texts))) == len(texts)


@given(st.lists(st.text("aAb中，. +", max_size=5), max_size=40))
def test_fingerprints_group_texts_like_token_lists(texts):
    keys = [tuple(re.findall(r"[ab]+|[中+]|(?<![ab，.])\.(?=[ab])", text.lower())) or text for text in texts]
    fingerprints = compute_fingerprints(texts).tolist()
    assert len(set(keys)) == len(set(fingerprints)) == len(set(zip(keys, fingerprints, strict=True)))


def test_pair_fingerprints_depend_on_both_texts_and_their_order():
    fingerprints = compute_fingerprints(["甲", "甲！", "甲", "乙", "甲乙"], ["乙", "乙", "丙", "甲", ""]).tolist()
    assert fingerprints[0] == fingerprints[1]
    assert len(set(fingerprints)) == 4


def test_symbol_fingerprints_ignore_words():
    first, second, third = compute_symbol_fingerprints(["涨 +1%", "up +1%", "涨 -1%"])
    assert first == second != third


def test_alphanumeric_fingerprints_ignore_symbols():
    assert len(set(compute_alphanumeric_fingerprints(["C", "c++", "C #"]))) == 1
