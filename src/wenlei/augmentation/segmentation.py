"""Splitting a text into the segments that edits operate on, and marking those that must not change."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache

from wenlei.text.normalization import HAN_CHARACTER, HAN_RANGE

HAN_SEQUENCE = re.compile(f"{HAN_CHARACTER}+")

_PUNCTUATION_RANGES = "!-/:-@\\[-`{-~¡«·»¿\u2010-\u2027\u2030-\u205e\u3001-\u3003\u3008-\u301f！-／：-＠［-｀｛-･"
_LETTERS = f"[^\\s{HAN_RANGE}{_PUNCTUATION_RANGES}]+"
_PUNCTUATION_PATTERN = re.compile(f"[{_PUNCTUATION_RANGES}]")
# Group 1 is a sequence of Han characters, and group 2 is any other segment.
# A URL or email address is one segment, and so are "don't", "3.5" and "1,000".
_SEGMENT_PATTERN = re.compile(
    f"({HAN_SEQUENCE.pattern})|(https?://[!-~]+|{_LETTERS}(?:(?:['’.@/_-]|(?<=\\d)[,:，：．](?=\\d)){_LETTERS})*|\\s+|.)"
)
# Negations and numbers, in Chinese and English.
_PROTECTED_PATTERN = re.compile(
    r"""
    [\d不没沒无無非未别別勿否莫甭毋零〇一二两兩三四五六七八九十百千万萬亿億半] | n['’]t\b |
    \b(?: no|not|non|never|none|nor|neither|nothing|nobody|nowhere|cannot|without|hardly|barely|scarcely
        | (?:do|does|did|is|are|was|were|has|have|had|ca|wo|ai|could|would|should)nt
        | zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|half|once|twice|first|second|third
        | (?:thir|four|fif|six|seven|eigh|nine)teen | (?:twen|thir|for|fif|six|seven|eigh|nine)ty
        | (?:dozen|hundred|thousand|million|billion|trillion)s?
    )\b
    """,
    re.IGNORECASE | re.VERBOSE,
)

#: Segment roles.
WORD, PROTECTED, PUNCTUATION, SPACE = range(4)

_MAX_CHARACTERS_PER_HAN = 5


@lru_cache(maxsize=1 << 16)
def get_segment_role(segment: str) -> int:
    """Return the role of ``segment``. One that contains a negation or a number is ``PROTECTED``."""
    if segment.isspace():
        return SPACE
    if _PUNCTUATION_PATTERN.fullmatch(segment):
        return PUNCTUATION
    return PROTECTED if _PROTECTED_PATTERN.search(segment) else WORD


class SegmentedText:
    """A text split into words, punctuation and whitespace. The segments concatenate to the original text.

    >>> SegmentedText("房间不大, isn't 3.5m").segments
    ['房间', '不', '大', ',', ' ', "isn't", ' ', '3.5m']
    """

    def __init__(self, text: str) -> None:
        import rjieba

        self.text = text
        self.segments: list[str] = []
        han_count = 0
        for han_sequence, other_segment in _SEGMENT_PATTERN.findall(text):
            self.segments += rjieba.cut(han_sequence) if han_sequence else [other_segment]
            han_count += len(han_sequence)
        self.roles = list(map(get_segment_role, self.segments))
        has_high_han_density = 0 < len(text) <= _MAX_CHARACTERS_PER_HAN * han_count
        self.is_chinese = has_high_han_density or han_count > self.roles.count(SPACE)

    def find_indices(self, role: int) -> list[int]:
        """Return the indices of the segments that have ``role``."""
        return [index for index, segment_role in enumerate(self.roles) if segment_role == role]

    def is_protected(self, index: int) -> bool:
        return 0 <= index < len(self.roles) and self.roles[index] == PROTECTED

    @cached_property
    def insertion_indices(self) -> list[int]:
        """The segment indices before which text can be inserted. ``len(segments)`` is the end of the text.

        An insertion must not separate a negation or a number from its operand or its sign, or extend a URL.
        """
        roles = self.roles
        if not roles:
            return []
        start_indices = [] if roles[0] == PROTECTED else [0]
        inner_indices = [
            index
            for index in range(1, len(roles))
            if roles[index - 1] == WORD or (roles[index - 1] == PUNCTUATION and roles[index] != PROTECTED)
            if not self.segments[index - 1].startswith("http") and self.segments[index].lower() != "n't"
        ]
        return [*start_indices, *inner_indices, len(roles)]

    def replace_segments(self, replacements: dict[int, str]) -> str:
        """Return the text with the segment at each index replaced."""
        segments = self.segments.copy()
        for index, replacement in replacements.items():
            segments[index] = replacement
        return "".join(segments)

    def insert_segments(self, insertions: dict[int, str]) -> str:
        """Return the text with a string inserted before the segment at each index."""
        segments = [*self.segments, ""]
        for index, insertion in insertions.items():
            segments[index] = insertion + segments[index]
        return "".join(segments)
