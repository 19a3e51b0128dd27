"""Boilerplate detection: credits, datelines, page links and notices that are repeated in many texts."""

from __future__ import annotations

import re
from typing import TypedDict

import numpy as np
import polars as pl

from wenlei.data_quality.checks.fragments import (
    BOUNDARY_ID,
    CLOSING_BRACKETS,
    MAX_FIELD_TOKENS,
    MAX_NAME_TOKENS,
    NUMBER_ID,
    NUMBER_PATTERN,
    OPENING_BRACKETS,
    WILDCARD_ID,
    Fragment,
    TokenStream,
)
from wenlei.data_quality.checks.surface_features import Position, SurfaceFeature, compute_feature_presence
from wenlei.text.normalization import HAN_CHARACTER

_MAX_PATTERN_COUNT = 30
_MAX_SAMPLE_CHARACTERS = 1_500_000
_MAX_SAMPLE_SIZE = 20_000
# Only this many characters at each end of a text are searched.
_SEARCH_WINDOW = 400
_MIN_TEXT_FRACTION = 0.005
_MIN_TEXT_COUNT = 5
# A pattern is redundant unless over this fraction of its matches remains after the previous patterns are removed.
_MIN_REMAINING_FRACTION = 0.3
# Content lengths (see `_compute_content_length`) that identify boilerplate: anywhere, at a text boundary, and at a
# text boundary with a colon, number or wildcard.
_MIN_LENGTH_ANYWHERE = 14
_MIN_LENGTH_AT_BOUNDARY = 8
_MIN_FIELD_LENGTH_AT_BOUNDARY = 4
# A pattern is anchored to the text, not to a line, if over this fraction of its occurrences is at a text boundary.
_MIN_ANCHORED_FRACTION = 0.9
_MIN_HAN_NAME_FRACTION = 0.9
_MAX_WILDCARD_CHARACTERS = 60
_SENTENCE_PUNCTUATION = '。.!?,、;…”"'
# Matches the generated pattern of page links such as "[1] [2] [3]", whose count varies between articles.
_PAGE_LINKS = re.compile(r"(?:\\\[\\d\+\\\](?:\\s\*)?){2,}")


class Boilerplate(TypedDict):
    pattern: str
    place: Position
    #: The number and the fraction of texts that match.
    rows: int
    share: float
    examples: list[str]


def find_boilerplate(texts: pl.Series) -> list[Boilerplate]:
    """Return boilerplate patterns, the most frequent and longest first.

    ``texts`` must be distinct, or a duplicated text would be reported as boilerplate.
    """
    sample = _sample_texts(texts)
    stream = TokenStream(sample)

    def trim_and_classify(fragment: Fragment) -> bool:
        _trim_fragment(stream, fragment)
        return _is_boilerplate(stream, fragment)

    def compute_priority(fragment: Fragment) -> int:
        return len(fragment.offsets) * min(_compute_content_length(stream, fragment), _MIN_LENGTH_AT_BOUNDARY)

    min_text_count = max(_MIN_TEXT_COUNT, int(_MIN_TEXT_FRACTION * len(sample)))
    fragments = sorted(stream.find_fragments(min_text_count, trim_and_classify), key=compute_priority, reverse=True)
    features = [
        SurfaceFeature("has boilerplate", _build_pattern(stream, fragment), _get_position(stream, fragment))
        for fragment in fragments[: 2 * _MAX_PATTERN_COUNT]
    ]
    selected_indices = _select_nonredundant_features(features, pl.Series(sample))[:_MAX_PATTERN_COUNT]
    presence = compute_feature_presence(texts, [features[index] for index in selected_indices])
    results = []
    for index, is_present in zip(selected_indices, presence.T, strict=True):
        if is_present.sum() < _MIN_TEXT_COUNT:
            continue
        pattern = features[index].pattern
        matches = texts.gather(np.flatnonzero(is_present)[:50]).str.extract(pattern, 0).str.strip_chars()
        results.append(
            Boilerplate(
                pattern=pattern,
                place=_get_position(stream, fragments[index]),
                rows=int(is_present.sum()),
                share=float(is_present.mean()),
                examples=matches.unique(maintain_order=True)[:3].to_list(),
            )
        )
    return results


def _sample_texts(texts: pl.Series) -> list[str]:
    texts = texts.sample(min(len(texts), _MAX_SAMPLE_SIZE), seed=0, shuffle=True)
    cumulative_lengths = texts.str.len_chars().clip(0, 2 * _SEARCH_WINDOW).cum_sum()
    sample_size = int(np.searchsorted(cumulative_lengths, _MAX_SAMPLE_CHARACTERS))
    return [
        text if len(text) <= 2 * _SEARCH_WINDOW else f"{text[:_SEARCH_WINDOW]}。{text[-_SEARCH_WINDOW:]}"
        for text in texts[:sample_size]
    ]


def _select_nonredundant_features(features: list[SurfaceFeature], texts: pl.Series) -> list[int]:
    selected_indices = []
    stripped_texts = texts
    for index, feature in enumerate(features):
        match_count = compute_feature_presence(texts, [feature]).sum()
        if compute_feature_presence(stripped_texts, [feature]).sum() > _MIN_REMAINING_FRACTION * match_count:
            selected_indices.append(index)
            stripped_texts = stripped_texts.str.replace_all(feature.pattern, "")
    return selected_indices


def _trim_fragment(stream: TokenStream, fragment: Fragment) -> None:
    """Remove, in place, outer wildcards and the punctuation that belongs to the surrounding text."""

    def can_trim(index: int, punctuation: str) -> bool:
        type_id = fragment.type_ids[index]
        return len(fragment.type_ids) > 2 and (type_id == WILDCARD_ID or stream.type_strings[type_id] in punctuation)

    while can_trim(0, _SENTENCE_PUNCTUATION + CLOSING_BRACKETS):
        fragment.type_ids, fragment.offsets = fragment.type_ids[1:], fragment.offsets[:, 1:]
    while can_trim(-1, OPENING_BRACKETS):
        fragment.type_ids, fragment.offsets = fragment.type_ids[:-1], fragment.offsets[:, :-1]


def _get_tokens(stream: TokenStream, fragment: Fragment) -> list[str]:
    """Return the normalized tokens, without boundaries. A wildcard is an empty string."""
    type_ids = [type_id for type_id in fragment.type_ids if type_id != BOUNDARY_ID]
    return ["" if type_id == WILDCARD_ID else stream.type_strings[type_id] for type_id in type_ids]


def _compute_content_length(stream: TokenStream, fragment: Fragment) -> int:
    """Count a Chinese character as 1 and an alphabetic word as 2. Numbers and punctuation do not count."""
    return sum(min(len(token), 2) for token in _get_tokens(stream, fragment) if token.isalpha())


def _compute_boundary_fractions(stream: TokenStream, fragment: Fragment) -> tuple[float, float]:
    """Return the fractions of occurrences at the start of a text and at the end of a text."""
    is_at_start = stream.is_text_boundary[fragment.offsets[:, 0]]
    is_at_end = stream.is_text_boundary[fragment.offsets[:, -1] - 1]
    return float(is_at_start.mean()), float(is_at_end.mean())


def _get_position(stream: TokenStream, fragment: Fragment) -> Position:
    start_fraction, end_fraction = _compute_boundary_fractions(stream, fragment)
    if start_fraction > 0.5:
        return "start"
    return "end" if end_fraction > 0.5 else "inside"


def _is_ascii_word(token: str) -> bool:
    return token.isascii() and token.isalpha()


def _is_boilerplate(stream: TokenStream, fragment: Fragment) -> bool:
    """Distinguish boilerplate from a common phrase: it is long, delimited, or at a text boundary."""
    tokens = _get_tokens(stream, fragment)
    content_length = _compute_content_length(stream, fragment)
    starts_text, ends_text = (fraction > 0.5 for fraction in _compute_boundary_fractions(stream, fragment))
    if starts_text and ends_text:  # A whole text is a duplicate.
        return False
    if content_length == 0 and len(tokens) < 5:
        return False
    if content_length >= _MIN_LENGTH_ANYWHERE:
        return True

    start_delimiters = OPENING_BRACKETS + ("—|/#-" if ends_text else "—|/#")
    is_start_delimited = fragment.type_ids[0] == BOUNDARY_ID or tokens[0] in tuple(start_delimiters)
    is_end_delimited = fragment.type_ids[-1] == BOUNDARY_ID or tokens[-1] in tuple(CLOSING_BRACKETS + ":-—|#")
    if not tokens[0].isascii():  # In Chinese text, a space is a delimiter.
        is_start_delimited |= _usually_follows_space(stream, fragment.offsets[:, 0])
        is_end_delimited |= _usually_follows_space(stream, fragment.offsets[:, -1]) and content_length > 2
    if is_start_delimited and is_end_delimited and (content_length > 1 or len(tokens) > 2):
        return True

    is_opening_phrase = starts_text and all(_is_ascii_word(token) for token in tokens if token)  # "Can you tell me"
    if is_opening_phrase or not (starts_text or ends_text):
        return False
    is_field = ":" in tokens or WILDCARD_ID in fragment.type_ids or NUMBER_ID in fragment.type_ids
    return content_length >= (_MIN_FIELD_LENGTH_AT_BOUNDARY if is_field else _MIN_LENGTH_AT_BOUNDARY)


def _usually_follows_space(stream: TokenStream, positions: np.ndarray) -> bool:
    follows_space = [stream.token_strings[token_id][0].isspace() for token_id in stream.token_ids[positions[:100]]]
    return bool(np.mean(follows_space) > 0.8)


def _build_pattern(stream: TokenStream, fragment: Fragment) -> str:
    """Return a regular expression for the fragment, with anchors or word boundaries."""
    type_ids = fragment.type_ids
    tokens = _get_tokens(stream, fragment)
    element_indices = [index for index, type_id in enumerate(type_ids) if type_id != BOUNDARY_ID]
    pattern = "".join(_build_element_pattern(stream, fragment, index) for index in element_indices)
    pattern = _PAGE_LINKS.sub(lambda _: r"(?:\[\d+\]\s*)+", pattern).removeprefix(r"\s*")
    start_fraction, end_fraction = _compute_boundary_fractions(stream, fragment)
    # A bracketed or long fragment is boilerplate at any position, so it needs an anchor only next to a wildcard.
    is_bracketed = tokens[0] in tuple(OPENING_BRACKETS) and tokens[-1] in tuple(CLOSING_BRACKETS)
    matches_anywhere = is_bracketed or _compute_content_length(stream, fragment) >= _MIN_LENGTH_ANYWHERE

    if type_ids[0] == BOUNDARY_ID and not (matches_anywhere and tokens[0]):
        anchor = "^" if start_fraction > _MIN_ANCHORED_FRACTION else "(?m:^)"
        pattern = rf"{anchor}\s*{pattern}"
    elif _is_ascii_word(tokens[0]) and end_fraction < 0.5:
        pattern = rf"\b{pattern}"

    if type_ids[-1] == BOUNDARY_ID and not (matches_anywhere and tokens[-1]):
        if end_fraction <= _MIN_ANCHORED_FRACTION:
            return rf"{pattern}\s*?(?m:$)"
        return pattern.removesuffix("。").removesuffix(r"\.") + r"[。.]?\s*$"  # The final period is optional.
    return rf"{pattern}\b" if _is_ascii_word(tokens[-1]) else pattern


def _build_element_pattern(stream: TokenStream, fragment: Fragment, index: int) -> str:
    """Return a regular expression for the observed forms of one element, including leading whitespace."""
    starts, ends = fragment.offsets[:, index], fragment.offsets[:, index + 1]
    first_tokens = [stream.token_strings[token_id] for token_id in np.unique(stream.token_ids[starts])]
    whitespace = r"\s*" if any(token[0].isspace() for token in first_tokens) else ""
    if fragment.type_ids[index] == NUMBER_ID:
        return whitespace + (r"\d+" if all(token.strip().isdecimal() for token in first_tokens) else NUMBER_PATTERN)
    if fragment.type_ids[index] != WILDCARD_ID:
        alternatives = sorted({re.escape(token.strip()) for token in first_tokens})
        return whitespace + (alternatives[0] if len(alternatives) == 1 else f"(?:{'|'.join(alternatives)})")
    values = [
        "".join(stream.token_strings[token_id] for token_id in stream.token_ids[start:end]).strip()
        for start, end in zip(starts[:500].tolist(), ends[:500].tolist(), strict=True)
    ]
    max_length = max(MAX_NAME_TOKENS, *map(len, values))
    if np.mean([bool(re.fullmatch(f"{HAN_CHARACTER}+", value)) for value in values]) >= _MIN_HAN_NAME_FRACTION:
        return f"{whitespace}{HAN_CHARACTER}{{1,{min(max_length, MAX_FIELD_TOKENS)}}}"
    # Allow values that are a quarter longer than any in the sample.
    return rf"{whitespace}[\w ]{{1,{min(max_length + max_length // 4, _MAX_WILDCARD_CHARACTERS)}}}"
