"""Rule-based sentence splitting for Chinese and English."""

from __future__ import annotations

import re

_ABBREVIATIONS = "mr mrs ms dr prof sr jr st vs etc inc ltd co corp fig approx dept".split()  # noqa: SIM905
_NOT_AFTER_ABBREVIATION = "".join(rf"(?<!\b{word}\.)" for word in [*_ABBREVIATIONS, "[a-z]"])
_CLOSING_PUNCTUATION = r"""[”’"'）)\]】》」』]*"""
# The first of a sequence of periods that whitespace follows, unless it ends an abbreviation or an initial.
_FINAL_PERIOD = rf"\.(?<!\.\.)(?=\.*+{_CLOSING_PUNCTUATION}\s){_NOT_AFTER_ABBREVIATION}"
_SENTENCE_END = re.compile(
    rf"(?:[。！？!?]|{_FINAL_PERIOD})[。！？!?.…]*{_CLOSING_PUNCTUATION}|(?P<separator>[\n\r\u2028\u2029]|\[SEP\])",
    re.IGNORECASE,
)


def find_sentence_spans(text: str) -> list[tuple[int, int]]:
    """Return each sentence's character span. A line break or ``[SEP]`` ends a sentence and is not part of it.

    >>> text = "他说：“好！”Dr. Li paid 3.5 yuan. [SEP] 完"
    >>> [text[start:end].strip() for start, end in find_sentence_spans(text)]
    ['他说：“好！”', 'Dr. Li paid 3.5 yuan.', '完']
    """
    spans, start = [], 0
    for match in _SENTENCE_END.finditer(text):
        spans.append((start, match.start() if match["separator"] else match.end()))
        start = match.end()
    return [(start, end) for start, end in [*spans, (start, len(text))] if text[start:end].strip()]
