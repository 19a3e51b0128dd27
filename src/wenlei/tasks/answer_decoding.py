"""Decoding start and end logits into the best answer span of each passage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wenlei.data.dataset import Span
from wenlei.text.pipeline import SPECIAL_TOKEN_INDEX, ChunkBatch


def decode_answers(
    texts: Sequence[str], chunks: ChunkBatch, token_logits: np.ndarray, config: dict[str, Any]
) -> tuple[list[list[Span]], list[list[float]]]:
    """Return each passage's most probable span over all its windows, and the span's probability.

    Each chunk is one sliding window over a passage, together with the question. ``token_logits`` is (tokens of all
    chunks, 2): start and end. As in SQuAD 2.0, the score of a window's first token ([CLS]) is its null score, the log
    probability of no answer, and a passage's null score is the lowest among its windows.

    ``config`` is the saved head configuration: ``longest_answer`` is the maximum answer length in tokens, and
    ``may_lack_answer`` allows an empty answer.
    """
    token_spans = chunks.sequences.spans
    assert token_spans is not None
    answers: list[list[Span]] = []
    scores: list[list[float]] = []
    for text_index in range(len(texts)):
        best_score, null_score, answer = -np.inf, 0.0, []
        for chunk_index in range(*chunks.text_offsets[text_index : text_index + 2]):
            window = slice(*chunks.offsets[chunk_index : chunk_index + 2])
            log_probabilities = token_logits[window] - np.logaddexp.reduce(token_logits[window], axis=0)
            null_score = min(null_score, log_probabilities[0].sum())
            is_passage_token = chunks.source_token_indices[window] != SPECIAL_TOKEN_INDEX
            if not is_passage_token.any():
                continue
            score, start_index, end_offset = _find_best_span(
                log_probabilities[is_passage_token], config["longest_answer"]
            )
            if score > best_score:
                best_score = score
                start_token = chunks.source_token_indices[window][is_passage_token][start_index]
                answer = [Span(int(token_spans[start_token, 0]), int(token_spans[start_token + end_offset, 1]))]
        if not answer or (config["may_lack_answer"] and null_score > best_score):
            best_score, answer = null_score, []
        answers.append(answer)
        scores.append([float(np.exp(best_score))])
    return answers, scores


def _find_best_span(log_probabilities: np.ndarray, max_answer_tokens: int) -> tuple[float, int, int]:
    """Return the best span's log probability, its first token, and the offset from there to its last token."""
    start_scores, end_scores = log_probabilities.T
    padded_end_scores = np.pad(end_scores, (0, max_answer_tokens - 1), constant_values=-np.inf)
    span_scores = start_scores[:, None] + sliding_window_view(padded_end_scores, max_answer_tokens)
    start_index, end_offset = divmod(int(span_scores.argmax()), max_answer_tokens)
    return span_scores[start_index, end_offset], start_index, end_offset
