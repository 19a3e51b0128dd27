"""Label-preserving text edits.

The defaults of ``augment`` follow EDA (Wei and Zou, 2019) and AEDA (Karimi et al., 2021).
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from functools import cache

from wenlei.augmentation.edit_types import EDITS
from wenlei.augmentation.segmentation import HAN_SEQUENCE, PROTECTED, PUNCTUATION, SPACE, WORD, SegmentedText
from wenlei.augmentation.synonyms import SynonymMap, build_synonym_map
from wenlei.augmentation.word_lists import EMOJI, FILLERS, HOMOPHONES, PUNCTUATION_MARKS, SYNONYMS, WordsByLanguage
from wenlei.errors import validate_names

_FULL_WIDTH_OFFSET = 0xFEE0
_TO_FULL_WIDTH = {code_point: code_point + _FULL_WIDTH_OFFSET for code_point in range(ord("!"), ord("~") + 1)}
_TO_OTHER_WIDTH = _TO_FULL_WIDTH | {full: half for half, full in _TO_FULL_WIDTH.items()}
#: Other punctuation, such as "%", "-" and "#", carries meaning.
_REMOVABLE_PUNCTUATION = frozenset('.,!?;:。，！？；：、…"“”')
#: Punctuation is inserted at up to this multiple of ``edit_fraction``.
_PUNCTUATION_RATE_FACTOR = 3


class TextAugmenter:
    """Applies seeded random edits. Each changes ``edit_fraction`` of a text's words, and at least one if possible.

    >>> TextAugmenter().apply_edit(SegmentedText("房间不干净"), "synonym") in ("客房不干净", "房间不整洁")
    True
    """

    def __init__(
        self,
        seed: int = 0,
        edit_fraction: float = 0.0,
        *,
        synonyms: SynonymMap | None = None,
        fillers: WordsByLanguage = FILLERS,
        punctuation: WordsByLanguage = PUNCTUATION_MARKS,
    ) -> None:
        self.random = random.Random(seed)
        self._edit_fraction = edit_fraction
        self._synonyms = build_synonym_map(SYNONYMS) if synonyms is None else synonyms
        self._homophones = build_synonym_map(HOMOPHONES)
        self._fillers = fillers
        self._punctuation = punctuation
        self._edit_functions: dict[str, Callable[[SegmentedText], str]] = {
            "punctuation": self._insert_punctuation,
            "no-punctuation": self._remove_punctuation,
            "filler": lambda text: self._insert_words(text, self._fillers[text.is_chinese]),
            "spaces": self._insert_spaces,
            "width": lambda text: text.text.translate(_TO_OTHER_WIDTH),
            "case": self._change_case,
            "emoji": lambda text: self._insert_words(text, EMOJI),
            "traditional": _convert_to_traditional,
            "delete": self._delete_words,
            "synonym": self._substitute_synonyms,
            "typo": self._substitute_homophones,
        }

    def apply_edit(self, text: SegmentedText, edit_name: str) -> str:
        """Return the edited text, or the original text if the edit does not apply to it."""
        return self._edit_functions[edit_name](text)

    def _sample_indices(self, candidates: list[int], text: SegmentedText, count: int | None = None) -> list[int]:
        count = count or max(1, int(self._edit_fraction * text.roles.count(WORD)))
        return self.random.sample(candidates, min(count, len(candidates)))

    def _insert_punctuation(self, text: SegmentedText) -> str:
        max_count = 1 + int(_PUNCTUATION_RATE_FACTOR * self._edit_fraction * text.roles.count(WORD))
        indices = self._sample_indices(text.insertion_indices, text, self.random.randint(1, max_count))
        choices = self._punctuation[text.is_chinese]
        return text.insert_segments({index: self.random.choice(choices) for index in indices})

    def _remove_punctuation(self, text: SegmentedText) -> str:
        candidates = [index for index in text.find_indices(PUNCTUATION) if _is_removable_punctuation(text, index)]
        indices = self._sample_indices(candidates, text)
        if WORD not in text.roles and PROTECTED not in text.roles:
            return text.text
        return text.replace_segments({index: _get_required_separator(text, index) for index in indices})

    def _insert_words(self, text: SegmentedText, words: list[str]) -> str:
        insertions = {}
        for index in self._sample_indices(text.insertion_indices, text):
            word = self.random.choice(words)
            if not text.is_chinese:
                if index > 0:
                    word = " " + word
                if index < len(text.roles) and text.roles[index] in (WORD, PROTECTED):
                    word += " "
            insertions[index] = word
        return text.insert_segments(insertions)

    def _insert_spaces(self, text: SegmentedText) -> str:
        outer_indices = [0, len(text.segments)] if text.segments else []
        indices = [*outer_indices, *self._sample_indices(text.insertion_indices, text)]
        return text.insert_segments(dict.fromkeys(indices, " "))

    def _change_case(self, text: SegmentedText) -> str:
        original = text.text
        # Some conversions lose information: the Turkish dotless ı becomes I, which is also the uppercase of i.
        variants = [
            variant
            for variant in (original.lower(), original.upper())
            if variant != original and variant.casefold() == original.casefold()
        ]
        return self.random.choice(variants or [original])

    def _delete_words(self, text: SegmentedText) -> str:
        """Delete words, but keep at least one, and keep the operand of each negation or number."""

        def follows_protected_segment(index: int) -> bool:
            follows_space = index > 0 and text.roles[index - 1] == SPACE
            return text.is_protected(index - 2 if follows_space else index - 1)

        word_indices = text.find_indices(WORD)
        candidates = [index for index in word_indices if not follows_protected_segment(index)]
        deleted_indices = self._sample_indices(candidates, text)[: len(word_indices) - 1]
        if not text.is_chinese:
            adjacent_indices = [index - 1 if index else 1 for index in deleted_indices]
            deleted_indices += [index for index in adjacent_indices if text.segments[index] == " "]
        return text.replace_segments(dict.fromkeys(deleted_indices, ""))

    def _substitute_synonyms(self, text: SegmentedText) -> str:
        segments = text.segments
        candidates = [index for index in text.find_indices(WORD) if segments[index].lower() in self._synonyms]
        indices = self._sample_indices(candidates, text)
        return text.replace_segments(
            {index: self._choose_replacement(segments[index], self._synonyms) for index in indices}
        )

    def _substitute_homophones(self, text: SegmentedText) -> str:
        """Replace one character of a Chinese word, or a whole English word, with a homophone."""
        segments, homophones = text.segments, self._homophones

        def split_into_tokens(word: str) -> list[str]:
            return list(word) if HAN_SEQUENCE.match(word) else [word]

        def misspell_word(word: str) -> str:
            token = self.random.choice([token for token in split_into_tokens(word) if token.lower() in homophones])
            return word.replace(token, self._choose_replacement(token, homophones), 1)

        candidates = [
            index
            for index in text.find_indices(WORD)
            if not homophones.keys().isdisjoint(split_into_tokens(segments[index].lower()))
        ]
        indices = self._sample_indices(candidates, text)
        return text.replace_segments({index: misspell_word(segments[index]) for index in indices})

    def _choose_replacement(self, word: str, replacements: SynonymMap) -> str:
        """Return a random replacement for ``word``, capitalized if ``word`` is."""
        replacement = self.random.choice(replacements[word.lower()])
        return replacement[0].upper() + replacement[1:] if word[0].isupper() else replacement


def parse_edit_names(edits: str | Iterable[str]) -> list[str]:
    """Return the distinct, validated edit names. Each string can hold several comma-separated names."""
    joined = (edits if isinstance(edits, str) else ",".join(edits)).lower().replace("_", "-")
    names = list(dict.fromkeys(joined.replace(",", " ").replace("，", " ").split())) or [""]
    validate_names(names, EDITS, "There is no edit named")
    return names


def _is_removable_punctuation(text: SegmentedText, index: int) -> bool:
    """Return false for punctuation that can be part of a number, as in ".5" or "3、5"."""
    segment = text.segments[index]
    if segment not in _REMOVABLE_PUNCTUATION or (segment == "." and text.is_protected(index + 1)):
        return False
    return not text.is_protected(index - 1) or index + 1 == len(text.segments) or text.roles[index + 1] == SPACE


def _get_required_separator(text: SegmentedText, index: int) -> str:
    """Return a space if removing the segment at ``index`` would join two non-Chinese words or numbers."""
    if not 0 < index < len(text.segments) - 1:
        return ""
    adjacent_characters = text.segments[index - 1][-1] + text.segments[index + 1][0]
    return " " if adjacent_characters.isalnum() and not HAN_SEQUENCE.search(adjacent_characters) else ""


def _convert_to_traditional(text: SegmentedText) -> str:
    return HAN_SEQUENCE.sub(lambda match: _get_traditional_converter()(match[0]), text.text)


@cache
def _get_traditional_converter() -> Callable[[str], str]:
    import opencc

    return opencc.OpenCC("s2t").convert
