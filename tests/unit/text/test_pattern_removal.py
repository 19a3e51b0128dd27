import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wenlei.errors import WenleiError
from wenlei.text.pattern_removal import PatternRemover, add_number_guard, remove_number_guard

NUMBERS = "127.66 1,000 12:30 -5 +5 .5 -.5 1/2 2024-01-05 1e-5 3~5 5% $5 -$5"
FULL_WIDTH_NUMBERS = "１２７．６６ １，０００ １２：３０ －５ −5 ５％ ￥5"
PATTERNS = st.lists(st.sampled_from(["ab", "b+", "^a", "c$", "a*", r"\s", "(?<=a)c"]), max_size=3)
TEXTS = st.text("abc ", max_size=14)


def test_remover_removes_every_match():
    remover = PatternRemover([r"（记者.{2,3}）", r"。$"])
    assert remover(["央行降准（记者张三）。", "没有署名"]) == ["央行降准", "没有署名"]


def test_remover_removes_matches_created_by_removal():
    assert PatternRemover(["ab"])(["xaabb"]) == ["x"]


@given(PATTERNS, TEXTS)
def test_remover_is_idempotent_and_never_empties_text(patterns, text):
    [once] = PatternRemover(patterns)([text])
    assert PatternRemover(patterns)([once]) == [once]
    assert bool(once.strip()) == bool(text.strip())


@given(PATTERNS, TEXTS)
def test_remove_with_offsets_maps_to_original_text(patterns, text):
    stripped, offset_mapping = PatternRemover(patterns).remove_with_offsets(text)
    assert ["".join(text[index] for index in offset_mapping)] == [stripped] == PatternRemover(patterns)([text])
    assert offset_mapping.tolist() == sorted(set(offset_mapping))


def test_remover_rejects_invalid_pattern():
    with pytest.raises(WenleiError, match=r"'\(记者' is not a regular expression"):
        PatternRemover(["(记者"])


@pytest.mark.parametrize("number", NUMBERS.split() + FULL_WIDTH_NUMBERS.split())
def test_number_guard_keeps_number_and_strips_same_punctuation_elsewhere(number):
    for punctuation in re.findall(r"\W", number):
        remover = PatternRemover([add_number_guard(re.escape(punctuation))])
        assert remover([f"{punctuation}涨{number}亿{punctuation * 2}"]) == [f"涨{number}亿"]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"[。．.]+\s*$", "rose by 1.5.", "rose by 1.5"),
        (r"0元包邮\s*$", "满100元包邮", "满100元包邮"),
        (r"^\d+\.", "1.5 million", "1.5 million"),
        (r"^\d+\.", "1. million", " million"),
        ("<br>", "a<br>12<br><br>34", "a12<br>34"),
        (r"\n", "12\n34\nb", "12\n34b"),
        (r"\.", "1...5", "1...5"),
    ],
)
def test_number_guard_neither_splits_nor_joins_numbers(pattern, text, expected):
    assert PatternRemover([add_number_guard(pattern)])([text]) == [expected]


def test_unguarded_pattern_strips_inside_numbers():
    assert PatternRemover([r"\."])(["127.66亿."]) == ["12766亿"]


def test_add_number_guard_is_idempotent_and_invertible():
    guarded = add_number_guard("a|b")
    assert (add_number_guard(guarded), remove_number_guard(guarded)) == (guarded, "a|b")


@given(st.text("12.,-% a\n", max_size=12), st.sampled_from([r"\.", ",|-", r"^\s*a", r"\b1*", r"(?m:^)-", r"\.+\s*$"]))
def test_remover_matches_repeated_re_sub(text, unguarded):
    for pattern in (unguarded, add_number_guard(unguarded)):
        expected = text
        while (remainder := re.sub(pattern, "", expected)) != expected and remainder.strip():
            expected = remainder
        assert PatternRemover([pattern])([text]) == [expected]
