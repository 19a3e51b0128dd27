import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wenlei import WenleiError
from wenlei.augmentation import word_lists
from wenlei.augmentation.edit_types import EDITS
from wenlei.augmentation.resources import create_augmenter
from wenlei.augmentation.segmentation import PROTECTED, SegmentedText, get_segment_role
from wenlei.augmentation.transforms import TextAugmenter, parse_edit_names
from wenlei.text.function_words import FUNCTION_WORDS

CHINESE = "酒店的房间很干净，但是早餐不好吃，花了358元，NBA也没有看成"
ENGLISH = "The movie is not good, and I didn't pay $1,200.50 for two of their big tickets."
AUGMENTER = TextAugmenter(edit_fraction=0.5)


def generate_edits(text, edit_name, edit_fraction=0.3, count=40, augmenter=None):
    augmenter = augmenter or TextAugmenter(edit_fraction=edit_fraction)
    return [augmenter.apply_edit(SegmentedText(text), edit_name) for _ in range(count)]


@pytest.mark.parametrize("edit_name", EDITS)
def test_edit_changes_text_deterministically(edit_name):
    assert CHINESE not in generate_edits(CHINESE, edit_name)
    assert generate_edits(CHINESE, edit_name) == generate_edits(CHINESE, edit_name)
    assert (ENGLISH in generate_edits(ENGLISH, edit_name)) == (edit_name == "traditional")


def test_different_seeds_give_different_edits():
    assert generate_edits(CHINESE, "filler", augmenter=TextAugmenter(1)) != generate_edits(
        CHINESE, "filler", augmenter=TextAugmenter(2)
    )


@pytest.mark.parametrize(
    ("text", "punctuation"), [("酒店的房间很干净", "。，！？；："), ("the room was very clean", ".,!?;:")]
)
def test_punctuation_edit_only_inserts_punctuation(text, punctuation):
    for edited_text in generate_edits(text, "punctuation"):
        assert re.sub(f"[{punctuation}]", "", edited_text) == text


def test_filler_edit_keeps_english_words_separate():
    augmenter = TextAugmenter(edit_fraction=0.5, fillers=word_lists.WordsByLanguage(["um"], []))
    for edited_text in generate_edits('the (big) room, "so" clean.', "filler", augmenter=augmenter):
        assert [word for word in re.findall(r"\w+", edited_text) if word != "um"] == [
            "the",
            "big",
            "room",
            "so",
            "clean",
        ]


@pytest.mark.parametrize("edit_name", ["punctuation", "no-punctuation", "filler", "emoji", "delete", "synonym", "typo"])
def test_edit_preserves_negations_and_numbers(edit_name):
    for edited_text in generate_edits(CHINESE, edit_name):
        assert re.findall(r"[不没]|\d+.", edited_text)[:2] in (["不", "358元"], ["不", "358原"], ["不", "358园"])
        assert "没有" in edited_text
    for edited_text in generate_edits(ENGLISH, edit_name):
        assert re.search(r"\bnot (good|fine)\b.*didn't pay.*\$1,200\.50 for.* two of\b", edited_text)


def test_built_in_word_lists_have_no_negations_or_numbers():
    lists = [*word_lists.FILLERS, *word_lists.SYNONYMS, *word_lists.HOMOPHONES, FUNCTION_WORDS.split()]
    assert [word for words in lists for word in words if get_segment_role(word) == PROTECTED] == []


def test_no_punctuation_edit_preserves_words_and_numbers():
    assert set(generate_edits("red,green", "no-punctuation")) == {"red green"}
    for text in ("3.5", "12:30", "3、5", "down .5", "?!"):
        assert set(generate_edits(text, "no-punctuation")) == {text}


def test_delete_edit_keeps_one_word_without_extra_space():
    assert set(generate_edits("good film", "delete", edit_fraction=1)) == {"good", "film"}
    assert set(generate_edits("good", "delete")) == {"good"}


def test_form_edits_give_expected_variants():
    assert generate_edits("NBA 总决赛，7场", "width", count=1) == ["ＮＢＡ 总决赛,７场"]
    assert set(generate_edits("Nba 总决赛", "case")) == {"NBA 总决赛", "nba 总决赛"}
    assert generate_edits("头发 发展", "traditional", count=1) == ["頭髮 發展"]
    assert set(generate_edits("Their film", "typo")) == {"There film"}
    assert {edited_text.replace(" ", "") for edited_text in generate_edits(CHINESE, "spaces")} == {CHINESE}


@settings(max_examples=150)
@given(st.text(st.sampled_from("ab N3.,'不好的酒店，。\n\t\0\ud83d😀İ\u0301") | st.characters(), max_size=20))
def test_edits_preserve_line_count_and_digits(text):
    def extract_digits(text):
        return [unicodedata.digit(character) for character in text if character.isdecimal()]

    segmented_text = SegmentedText(text)
    assert "".join(segmented_text.segments) == text
    for edit_name in EDITS:
        edited_text = AUGMENTER.apply_edit(segmented_text, edit_name)
        assert (edited_text.count("\n"), extract_digits(edited_text)) == (text.count("\n"), extract_digits(text))


def test_parse_edit_names_normalizes_and_deduplicates():
    assert parse_edit_names(["Filler, no_punctuation", "filler"]) == ["filler", "no-punctuation"]


def test_parse_edit_names_suggests_similar_name():
    with pytest.raises(WenleiError, match="Did you mean 'synonym'"):
        parse_edit_names("synonyms")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gb18030", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        "Bn01A01= 酒店 饭店 店 不夜城\r\nBn01A02# 酒店 医院 学校\r\nBn01A03@ 酒店\r\n",
        "# 我们自己的同义词\n\n酒店 饭店\n",
        "酒店，饭店",
        "酒店\t饭店\n",
    ],
    ids=["cilin", "plain", "commas", "tabs"],
)
def test_thesaurus_yields_only_synonyms(tmp_path, content, encoding):
    (path := tmp_path / "thesaurus.txt").write_bytes(content.encode(encoding))
    assert set(generate_edits("酒店很大", "synonym", augmenter=create_augmenter([], 0, 0, path, None, None))) == {
        "饭店很大"
    }


def test_vectors_yield_nearest_neighbors_except_negations(tmp_path):
    angles = {"good": 0, "Good": 1, "fine": 10, "not": 5, "table": 80, "film": 180}
    lines = [f"{word} {np.cos(np.radians(angle))} {np.sin(np.radians(angle))}" for word, angle in angles.items()]
    (path := tmp_path / "vectors.txt").write_text("\n".join(lines))
    augmenter = create_augmenter(["Good film"], 0, 0, None, path, None)
    assert set(generate_edits("Good film", "synonym", augmenter=augmenter)) == {"Fine film"}
    with pytest.raises(WenleiError, match="another language"):
        create_augmenter(["酒店"], 0, 0, None, path, None)


def test_stop_word_list_skips_negations_numbers_and_punctuation(tmp_path):
    (path := tmp_path / "stop.txt").write_text("，\n不\n并非\n3\n反正\nwell\nnot\nisn't\n\n", encoding="utf-8")
    augmenter = create_augmenter([], 0, 0, None, None, path)
    assert set(generate_edits("干净", "filler", augmenter=augmenter)) == {"反正干净", "干净反正"}
    assert set(generate_edits("clean", "filler", augmenter=augmenter)) == {"well clean", "clean well"}


def test_create_augmenter_rejects_unusable_files(tmp_path):
    (path := tmp_path / "words.txt").write_text("not\n")
    for files, message in [
        ((path, None, None), "contains no synonyms"),
        ((None, None, path), "contains no stop words"),
        ((tmp_path / "absent.txt", None, None), "Cannot read"),
    ]:
        with pytest.raises(WenleiError, match=message):
            create_augmenter([], 0, 0, *files)
