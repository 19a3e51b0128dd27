"""Keeping URLs, email addresses and serial numbers from making an ordinary text look out of scope."""

from __future__ import annotations

import re

import numpy as np

from wenlei.calibration.out_of_scope import OutOfScopeScorer
from wenlei.protocols import ModelOutput, NoveltySignal, Predictor

#: A URL, an email address, or a code of at least six characters with a digit. Lookbehinds keep the search linear.
_IDENTIFIER_PATTERN = re.compile(
    r"(?:https?://|www\.)[!-~]+|(?<![\w.+-])[\w.+-]+@[\w.-]+|(?<![\w-])(?=[a-z_-]*\d)[\w-]{6,}",
    re.ASCII | re.IGNORECASE,
)
_PREDICTOR_SIGNALS = [NoveltySignal.UNKNOWN_FRACTION, NoveltySignal.CENTROID_DISTANCE]


def discount_identifiers(
    predictor: Predictor,
    scorer: OutOfScopeScorer | None,
    output: ModelOutput,
    texts: list[str],
    pairs: list[str] | None,
) -> ModelOutput:
    """Return ``output`` with each novel row's signals lowered to those of its text without identifiers.

    Identifiers are unknown to every model, and say nothing about the topic. The logits do not change.
    """
    if scorer is None or output.novelty is None:
        return output
    row_indices = [
        row for row in scorer.find_novel_rows(output.novelty).tolist() if _IDENTIFIER_PATTERN.search(texts[row])
    ]
    if not row_indices:
        return output
    stripped_texts = [_IDENTIFIER_PATTERN.sub(" ", texts[row]) for row in row_indices]
    stripped = predictor.compute_logits(stripped_texts, pairs and [pairs[row] for row in row_indices])
    assert stripped.novelty is not None
    novelty = output.novelty.copy()
    stripped_signals = np.where(stripped.has_known_features[:, None], stripped.novelty, np.inf)[:, _PREDICTOR_SIGNALS]
    cells = np.ix_(row_indices, _PREDICTOR_SIGNALS)
    novelty[cells] = np.minimum(novelty[cells], stripped_signals)
    return output._replace(novelty=novelty)
