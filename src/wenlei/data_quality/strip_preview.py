"""Before-and-after previews of the text that a strip pattern removes."""

from __future__ import annotations

from typing import TypedDict

import numpy as np
import polars as pl

from wenlei.text.pattern_removal import PatternRemover, remove_number_guard

_EXAMPLE_COUNT = 3
_CONTEXT_LENGTH = 20
_MAX_EXCERPT_LENGTH = 200
_MAX_SAMPLE_SIZE = 200


class StripExample(TypedDict):
    before: str
    after: str
    #: Start and end offsets in ``before``.
    removed: list[tuple[int, int]]


class StripPreview(TypedDict):
    pattern: str
    #: The number of texts that this pattern changes when it is applied alone.
    changed_texts: int
    examples: list[StripExample]


def preview_pattern(pattern: str, texts: list[str]) -> StripPreview:
    """Apply ``pattern`` to every text, and return the number of changed texts with a few examples."""
    remover = PatternRemover([pattern])
    changed_texts = [text for text, stripped in zip(texts, remover(texts), strict=True) if text != stripped]
    examples = [_build_example(text, remover) for text in list(dict.fromkeys(changed_texts))[:_EXAMPLE_COUNT]]
    return StripPreview(pattern=pattern, changed_texts=len(changed_texts), examples=examples)


def estimate_preview(pattern: str, texts: pl.Series) -> StripPreview:
    """Like ``preview_pattern``, but extrapolate from a sample of the matching texts.

    Apart from its number guard, ``pattern`` must be valid in Polars.
    """
    candidates = texts.filter(texts.str.contains(remove_number_guard(pattern)))
    sample = candidates.head(_MAX_SAMPLE_SIZE).to_list()
    preview = preview_pattern(pattern, sample)
    preview["changed_texts"] = round(preview["changed_texts"] * len(candidates) / max(len(sample), 1))
    return preview


def format_example(example: StripExample) -> str:
    """Return one line, with control characters escaped."""
    return f"{example['before']!r} → {example['after']!r}"


def _build_example(text: str, remover: PatternRemover) -> StripExample:
    """Return an excerpt around the first removed span."""
    is_removed = np.ones(len(text), np.bool_)
    is_removed[remover.remove_with_offsets(text)[1]] = False
    spans = np.flatnonzero(np.diff(is_removed, prepend=False, append=False)).reshape(-1, 2).tolist()
    start = max(spans[0][0] - _CONTEXT_LENGTH, 0)
    end = min(spans[0][1] + _CONTEXT_LENGTH, start + _MAX_EXCERPT_LENGTH, len(text))
    prefix = "…" if start > 0 else ""
    suffix = "…" if end < len(text) else ""
    offset = len(prefix) - start
    return StripExample(
        before=prefix + text[start:end] + suffix,
        after=prefix + "".join(text[index] for index in range(start, end) if not is_removed[index]) + suffix,
        removed=[(left + offset, min(right, end) + offset) for left, right in spans if left < end],
    )
