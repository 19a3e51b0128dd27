import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wenlei.text.normalization import CharacterNormalizer, get_default_normalizer

TEXTS = st.lists(
    st.text(st.characters() | st.sampled_from("ＡＢ１，總決İßﬁ㈱…“ \u200b\ufe0f\r\n"), max_size=12), max_size=5
)
#: Scripts with no traditional characters, curly quotes or invisible characters, for which the table equals NFKD.
BASIC_CHARACTERS = st.characters(max_codepoint=0x1FFF, exclude_categories=["C"]) | st.characters(
    min_codepoint=0xFF01, max_codepoint=0xFF5E
)
SERIALIZED_TABLE = get_default_normalizer().to_bytes()


def normalize_text(text):
    return get_default_normalizer()([text]).to_strings()[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ＮＢＡ　１２３", "nba 123"),
        ("總決賽，臺灣", "总决赛,台湾"),
        ("“好”「好」", '"好""好"'),
        ("Straße", "strasse"),
        ("a\u200bb\ufeffc❤\ufe0f", "abc❤"),
        ("a\tb\r\nc", "a b \nc"),
        ("cut\ud83d", "cut"),
        ("한국어", "한국어"),
    ],
)
def test_normalizer_maps_equivalent_forms_to_one(text, expected):
    assert normalize_text(text) == expected


@given(st.text(BASIC_CHARACTERS))
def test_normalizer_matches_unicodedata(text):
    assert normalize_text(text) == "".join(unicodedata.normalize("NFKD", character).casefold() for character in text)


def test_normalizer_is_idempotent_for_every_character():
    characters = [chr(code_point) for code_point in range(min(sys.maxunicode, 0x32000))]
    once = get_default_normalizer()(characters).to_strings()
    twice = get_default_normalizer()(once).to_strings()
    assert [(character, a, b) for character, a, b in zip(characters, once, twice, strict=True) if a != b] == []


@given(TEXTS)
def test_offset_mapping_points_to_source_characters(texts):
    normalized = get_default_normalizer()(texts)
    assert normalized.to_strings() == ["".join(map(normalize_text, text)) for text in texts]
    assert normalized.offset_mapping.tolist() == [
        index for text in texts for index, character in enumerate(text) for _ in normalize_text(character)
    ]


@given(TEXTS)
def test_deserialized_normalizer_gives_same_output(texts):
    assert (
        CharacterNormalizer.from_bytes(SERIALIZED_TABLE)(texts).to_strings()
        == get_default_normalizer()(texts).to_strings()
    )


def test_normalizer_can_preserve_case_and_accents():
    assert get_default_normalizer("NFKC", lower=False)(["Ｃafé"]).to_strings() == ["Café"]
