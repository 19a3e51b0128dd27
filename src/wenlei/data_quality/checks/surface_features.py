"""Binary features of a text's form rather than its meaning: punctuation, markup, whitespace and length.

Every pattern must be valid both in Python's ``re`` and in Polars.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from wenlei.text.normalization import HAN_CHARACTER

_EMOJI_PATTERN = "[☀-➿\U0001f300-\U0001faff]"

#: Where a removable substring occurs in a text.
Position = Literal["start", "end", "inside"]


class SurfaceFeature(NamedTuple):
    #: Completes the phrase "a text that ...".
    name: str
    pattern: str
    #: The position of a substring that can be stripped, or the type of a feature that cannot.
    kind: Position | Literal["short", "long", "style"]
    #: For a length feature, the maximum character count of a short text.
    length_threshold: int = 0

    @property
    def can_be_stripped(self) -> bool:
        return self.kind in ("start", "end", "inside")

    @property
    def is_length(self) -> bool:
        return self.kind in ("short", "long")


FINAL_PERIOD = SurfaceFeature("ends with a full stop", r"[。．.]+\s*$", "end")
FINAL_PUNCTUATION_FEATURES = [
    FINAL_PERIOD,
    SurfaceFeature("ends with a question mark", r"[？?]+\s*$", "end"),
    SurfaceFeature("ends with an exclamation mark", r"[！!]+\s*$", "end"),
    SurfaceFeature("ends with an ellipsis or a tilde", r"[…~～]+\s*$", "end"),
    SurfaceFeature("ends with a comma or a semicolon", r"[，,、；;]+\s*$", "end"),
]
NOISE_FEATURES = [
    SurfaceFeature("has an HTML tag", r"</?[A-Za-z][A-Za-z0-9]{0,9}(?:\s[^<>]{0,300})?/?>", "inside"),
    SurfaceFeature("has an HTML entity", r"&#?[A-Za-z0-9]{2,8};", "inside"),
    SurfaceFeature("has a URL", r"(?:https?://|www\.)[!-~]+", "inside"),
    SurfaceFeature("has a mention", r"\B@[\w-]{1,30}", "inside"),
    SurfaceFeature("has an emoji", f"{_EMOJI_PATTERN}+\ufe0f?", "inside"),
    SurfaceFeature("has an emoticon's name", rf"\[{HAN_CHARACTER}{{1,4}}\]", "inside"),
    SurfaceFeature("starts with a space", r"^\s+", "start"),
    SurfaceFeature("ends with a space", r"\s+$", "end"),
]
LINE_BREAK = SurfaceFeature("has a line break", r"\n", "inside")
REPEATED_SPACES = SurfaceFeature("has several spaces in a row", r"[ \t　]{2,}", "inside")
SPACE_BETWEEN_HAN = SurfaceFeature(
    "has a space between Chinese characters", f"{HAN_CHARACTER}[ 　]+{HAN_CHARACTER}", "style"
)
FULL_WIDTH_ALPHANUMERIC = SurfaceFeature("has full-width letters or digits", "[０-９Ａ-Ｚａ-ｚ]", "style")
UPPERCASE_LETTER = SurfaceFeature("has a capital letter", "[A-Z]", "style")
STYLE_FEATURES = [
    LINE_BREAK,
    REPEATED_SPACES,
    SPACE_BETWEEN_HAN,
    FULL_WIDTH_ALPHANUMERIC,
    UPPERCASE_LETTER,
    SurfaceFeature("has a digit", r"\d", "style"),
]

PUNCTUATION_NAME_PREFIX = "has the symbol "
_MAX_PUNCTUATION_FEATURES = 40
_PUNCTUATION_SAMPLE_SIZE = 5000
_PUNCTUATION_PREFIX_LENGTH = 1000
_BRACKET_PAIRS = ("()", "[]", "{}", "（）", "【】", "《》", "“”", "「」")
_SHORT_PERCENTILES = (5, 25, 50)
_LONG_PERCENTILES = (75, 95)


def list_surface_features(texts: pl.Series) -> list[SurfaceFeature]:
    """Return the fixed features, and the length and punctuation features that are derived from ``texts``."""
    fixed_features = [*FINAL_PUNCTUATION_FEATURES, *NOISE_FEATURES, *STYLE_FEATURES]
    return [*fixed_features, *build_length_features(texts), *build_punctuation_features(texts)]


def build_punctuation_features(texts: pl.Series) -> list[SurfaceFeature]:
    """Return a feature for each frequent punctuation character or symbol. A bracket pair is one feature."""
    sample = texts.gather_every(len(texts) // _PUNCTUATION_SAMPLE_SIZE + 1).str.head(_PUNCTUATION_PREFIX_LENGTH)
    symbols = sample.str.extract_all(r"[\p{P}\p{S}]").list.unique().explode().drop_nulls().alias("symbol")
    frequent_symbols = symbols.value_counts().sort("count", "symbol", descending=True)["symbol"]
    symbol_groups = dict.fromkeys(
        next((pair for pair in _BRACKET_PAIRS if symbol in pair), symbol)
        for symbol in frequent_symbols[:_MAX_PUNCTUATION_FEATURES]
    )
    return [
        SurfaceFeature(PUNCTUATION_NAME_PREFIX + group, "|".join(map(re.escape, group)), "inside")
        for group in symbol_groups
    ]


def build_length_features(texts: pl.Series) -> list[SurfaceFeature]:
    """Return threshold features at several percentiles of the lengths of ``texts``."""
    lengths = texts.str.len_chars().to_numpy()

    def compute_thresholds(percentiles: Sequence[int]) -> list[int]:
        return np.unique(np.percentile(lengths, percentiles).astype(int)).tolist()

    short_features = [
        SurfaceFeature(f"has at most {threshold} characters", rf"(?s)^.{{0,{threshold}}}$", "short", threshold)
        for threshold in compute_thresholds(_SHORT_PERCENTILES)
    ]
    long_features = [
        SurfaceFeature(f"has over {threshold} characters", rf"(?s)^.{{{threshold + 1},}}", "long", threshold)
        for threshold in compute_thresholds(_LONG_PERCENTILES)
    ]
    return short_features + long_features


def compute_feature_presence(texts: pl.Series, features: Sequence[SurfaceFeature]) -> np.ndarray:
    """Return a boolean array of shape (texts, features)."""
    if not features:
        return np.zeros((len(texts), 0), np.bool_)
    expressions = {str(index): _build_expression(feature) for index, feature in enumerate(features)}
    return texts.to_frame("text").select(**expressions).to_numpy()


def _build_expression(feature: SurfaceFeature) -> pl.Expr:
    text = pl.col("text")
    if feature.kind == "short":
        return text.str.len_chars() <= feature.length_threshold
    if feature.kind == "long":
        return text.str.len_chars() > feature.length_threshold
    return text.str.contains(feature.pattern)
