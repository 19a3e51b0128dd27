"""Normalization of source texts to a target domain's markup, character width, case, spacing and punctuation.

A rule is applied only if its feature's frequency differs between the two sets, and only to enough randomly chosen
rows to equalize that frequency.
"""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from wenlei.data_quality.checks import surface_features
from wenlei.data_quality.checks.surface_features import FINAL_PERIOD, FINAL_PUNCTUATION_FEATURES, SurfaceFeature
from wenlei.text.normalization import HAN_CHARACTER, get_default_normalizer

TextTransform = Callable[[str], str]

_FULL_TO_HALF_WIDTH = {"，": ",", "！": "!", "？": "?", "：": ":", "；": ";", "（": "(", "）": ")"}
_MIN_FREQUENCY_DIFFERENCE = 0.02
# Text length or topic can explain a smaller ratio, except for final punctuation, which is purely a matter of style.
_MIN_FREQUENCY_RATIO = 3


def normalize_to_target(texts: pl.Series, target_texts: pl.Series, seed: int) -> tuple[pl.Series, dict[str, int]]:
    """Return the normalized texts and the number of rows that each rule changed. No text becomes empty."""
    rng = np.random.default_rng(seed)
    change_counts: dict[str, int] = {}

    def apply_rule(name: str, transform: TextTransform, is_eligible: np.ndarray, probability: float) -> None:
        nonlocal texts
        indices = np.flatnonzero(is_eligible & (rng.random(len(texts)) < probability))
        old_texts = texts.gather(indices).to_list()
        new_texts = [new_text if (new_text := transform(text)).strip() else text for text in old_texts]
        if change_count := sum(old != new for old, new in zip(old_texts, new_texts, strict=True)):
            texts = texts.clone().scatter(indices, new_texts)
            change_counts[name] = change_count

    for feature, transform in _list_removal_rules(target_texts):
        has_feature = _test_feature(texts, feature)
        source_frequency = float(has_feature.mean())
        target_frequency = float(_test_feature(target_texts, feature).mean())
        min_ratio = 1 if feature in FINAL_PUNCTUATION_FEATURES else _MIN_FREQUENCY_RATIO
        if source_frequency > min_ratio * target_frequency + _MIN_FREQUENCY_DIFFERENCE:
            apply_rule(f"no longer {feature.name}", transform, has_feature, 1 - target_frequency / source_frequency)

    # Only a period is ever added, because other final punctuation changes the meaning.
    source_frequency = float(_test_feature(texts, FINAL_PERIOD).mean())
    target_frequency = float(_test_feature(target_texts, FINAL_PERIOD).mean())
    ends_with_word = texts.str.contains(r"\w$").to_numpy()
    if target_frequency > source_frequency + _MIN_FREQUENCY_DIFFERENCE and ends_with_word.any():
        period = target_texts.str.extract(FINAL_PERIOD.pattern, 0).drop_nulls().str.head(1).mode().sort()[0]
        probability = (target_frequency - source_frequency) / ends_with_word.mean()
        apply_rule(f"now {FINAL_PERIOD.name}", lambda text: text + period, ends_with_word, probability)
    return texts, change_counts


def _test_feature(texts: pl.Series, feature: SurfaceFeature) -> np.ndarray:
    return surface_features.compute_feature_presence(texts, [feature])[:, 0]


def _list_removal_rules(target_texts: pl.Series) -> Iterator[tuple[SurfaceFeature, TextTransform]]:
    """Yield each feature with the transform that removes it, in the order of application."""
    for feature in surface_features.NOISE_FEATURES:
        if "HTML entity" in feature.name:
            yield feature, html.unescape
        elif feature.kind == "inside":
            yield feature, partial(_remove_matches, re.compile(feature.pattern))
        else:
            yield feature, str.strip
    yield surface_features.LINE_BREAK, _build_substitution(r"\s*\n\s*", " ")
    yield surface_features.REPEATED_SPACES, _build_substitution(surface_features.REPEATED_SPACES.pattern, " ")
    yield surface_features.SPACE_BETWEEN_HAN, _build_substitution(r"(?<=[^ -~])[ 　]+|[ 　]+(?=[^ -~])", "")
    full_width = surface_features.FULL_WIDTH_ALPHANUMERIC
    yield full_width, _build_substitution(full_width.pattern, lambda match: unicodedata.normalize("NFKC", match[0]))
    yield surface_features.UPPERCASE_LETTER, str.lower

    to_simplified = {old: new for old, new in get_default_normalizer().table.items() if re.match(HAN_CHARACTER, old)}
    translation_table = str.maketrans(to_simplified)
    traditional = SurfaceFeature("has traditional characters", f"[{''.join(to_simplified)}]", "style")
    yield traditional, lambda text: text.translate(translation_table)

    for full, half in _FULL_TO_HALF_WIDTH.items():
        for old, new in ((full, half), (half, full)):
            if target_texts.str.contains(new, literal=True).sum() > target_texts.str.contains(old, literal=True).sum():
                # Punctuation between digits, as in 12:30 and 1,000, keeps its width.
                transform = _build_substitution(rf"(?<!\d){re.escape(old)}|{re.escape(old)}(?!\d)", new)
                yield SurfaceFeature(f"has {old} for {new}", re.escape(old), "inside"), transform
    for feature in FINAL_PUNCTUATION_FEATURES:
        yield feature, _build_substitution(rf" ?{feature.pattern}", "")


def _build_substitution(pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> TextTransform:
    return partial(re.compile(pattern).sub, replacement)


def _remove_matches(pattern: re.Pattern[str], text: str) -> str:
    """Remove each match. One space remains where ASCII characters would become adjacent."""
    segments: list[str] = []
    for segment in filter(None, (part.strip(" ") for part in pattern.split(text))):
        if segments and segments[-1][-1].isascii() and segment[0].isascii():
            segments.append(" ")
        segments.append(segment)
    return "".join(segments)
