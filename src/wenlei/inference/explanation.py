"""Model-agnostic attribution, and the mapping of attributions to the original text."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wenlei.protocols import Attribution
from wenlei.tasks.outputs import Highlight
from wenlei.text.tokenization import Tokenizer

_MAX_SPAN_COUNT = 48
#: Limits the total length of the variants of one text.
_MAX_SCORED_CHARACTERS = 1_000_000


def compute_occlusion_attribution(
    text: str, score_texts: Callable[[list[str]], np.ndarray], pair_length: int = 0
) -> Attribution:
    """Weight each span by the decrease in ``score_texts`` when the span is removed.

    A long input gets fewer, longer spans. ``pair_length`` counts because the model reads the pair with each variant.
    """
    token_spans = Tokenizer(words=True)([text]).get_original_spans()
    affordable_count = _MAX_SCORED_CHARACTERS // (len(text) + pair_length + 1) + 2
    span_count = min(len(token_spans), _MAX_SPAN_COUNT, affordable_count)
    groups = np.array_split(token_spans, span_count) if span_count else []
    spans = np.array([[group[0, 0], group[-1, 1]] for group in groups], np.int64).reshape(-1, 2)
    scores = score_texts([text, *(text[:start] + text[end:] for start, end in spans)])
    return Attribution(spans, scores[0] - scores[1:])


def build_highlights(text: str, attribution: Attribution, offset_mapping: np.ndarray) -> list[Highlight]:
    """Map ``attribution`` to offsets in ``text``, merging tokens that were normalized from the same character.

    ``offset_mapping`` gives the offset in ``text`` of each character of the text that was attributed.
    """
    highlights: list[Highlight] = []
    for (span_start, span_end), weight in zip(attribution.spans.tolist(), attribution.weights.tolist(), strict=True):
        start = int(offset_mapping[span_start])
        end = int(offset_mapping[span_end - 1]) + 1
        if highlights and start < highlights[-1]["end"]:
            previous = highlights.pop()
            start, weight = previous["start"], weight + previous["weight"]
        highlights.append(Highlight(text=text[start:end], start=start, end=end, weight=weight))
    return highlights
