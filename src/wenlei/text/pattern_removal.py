"""Removing regular expression matches, such as a byline, from texts (the ``strip`` setting)."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from wenlei.errors import WenleiError

# Fails at a position inside a number: between digits, next to a separator (1,000 or 12:30), after a sign, currency
# symbol or leading decimal point (-5, $5, .5), or before a percent sign.
_NUMBER_BOUNDARY = (
    r"(?!(?<=\d)(?:[.,:/．，：／]?\d|[%％‰])|(?<=\d[,:/，：／])\d|(?<=[-+−–±~－＋～$＄¥￥€£.．])[$＄¥￥€£.．]?\d)"
)
# Group 1 is set if a digit precedes the match. Then no digit may follow it, or two numbers would be joined.
_GUARD_PREFIX = _NUMBER_BOUNDARY + r"(?:(?<=\d)()|(?<!\d))(?>(?:"
_GUARD_SUFFIX = r")+)(?(1)(?!\d))" + _NUMBER_BOUNDARY


def add_number_guard(pattern: str) -> str:
    r"""Return a regular expression that matches like ``pattern``, but never splits a number or joins two.

    The guard is part of the expression, so a saved model strips exactly what its training data had stripped.
    ``pattern`` must have no backreferences or global flags.

    >>> re.sub(add_number_guard(r"\."), "", "Up 127.66. Good.")
    'Up 127.66 Good'
    """
    return _GUARD_PREFIX + remove_number_guard(pattern) + _GUARD_SUFFIX


def remove_number_guard(pattern: str) -> str:
    """Invert ``add_number_guard``. A pattern without the guard is returned unchanged."""
    is_guarded = pattern.startswith(_GUARD_PREFIX) and pattern.endswith(_GUARD_SUFFIX)
    return pattern[len(_GUARD_PREFIX) : -len(_GUARD_SUFFIX)] if is_guarded else pattern


class PatternRemover:
    """Removes every match of ``patterns``. Removal is idempotent, and is skipped where it would empty a text."""

    def __init__(self, patterns: Sequence[str]) -> None:
        try:
            # The guard is slow to evaluate at every position, so the unguarded pattern finds the candidates.
            self._patterns = [(re.compile(remove_number_guard(pattern)), re.compile(pattern)) for pattern in patterns]
        except re.error as error:
            raise WenleiError(
                f"The `strip` pattern {error.pattern!r} is not a regular expression: {error.msg}. "
                "Escape literal characters with a backslash."
            ) from None

    def __call__(self, texts: list[str]) -> list[str]:
        return [self._remove_matches(text)[0] for text in texts] if self._patterns else texts

    def remove_with_offsets(self, text: str) -> tuple[str, np.ndarray]:
        """Return the remaining text, and the index in ``text`` of each of its characters."""
        remainder, removal_steps = self._remove_matches(text)
        offset_mapping = np.arange(len(text))
        for spans in removal_steps:
            offset_mapping = np.delete(offset_mapping, np.concatenate([np.arange(*span) for span in spans]))
        return remainder, offset_mapping

    def _remove_matches(self, text: str) -> tuple[str, list[list[tuple[int, int]]]]:
        """Return the remaining text and the spans removed in each step, relative to the text before that step."""
        removal_steps = []
        previous_length = None
        while previous_length != len(text):  # A removal can create a new match.
            previous_length = len(text)
            for prefilter, pattern in self._patterns:
                spans = _find_spans(prefilter, pattern, text)
                if spans and (remainder := _remove_spans(text, spans)).strip():
                    text = remainder
                    removal_steps.append(spans)
        return text, removal_steps


def _find_spans(prefilter: re.Pattern[str], pattern: re.Pattern[str], text: str) -> list[tuple[int, int]]:
    """Return the non-empty matches of ``pattern``, which can match only where ``prefilter`` does."""
    if not (candidate := prefilter.search(text)):
        return []
    if prefilter == pattern:
        return [match.span() for match in pattern.finditer(text, candidate.start()) if match[0]]
    spans, offset = [], 0
    while candidate and offset < len(text):
        offset = candidate.start() + 1
        if (match := pattern.match(text, candidate.start())) and match[0]:
            spans.append(match.span())
            offset = match.end()
        candidate = prefilter.search(text, offset)
    return spans


def _remove_spans(text: str, spans: list[tuple[int, int]]) -> str:
    remainder, offset = "", 0
    for start, end in spans:
        remainder += text[offset:start]
        offset = end
    return remainder + text[offset:]
