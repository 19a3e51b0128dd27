"""Shortcut detection: surface features that correlate with a class, and their effect on a model's predictions.

Only surface features are tested. Topic words predict a class legitimately, and would dominate the results.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Literal, NamedTuple, TypedDict

import numpy as np
import polars as pl
from scipy.special import ndtri

from wenlei.data.dataset import Label
from wenlei.data_quality.checks.boilerplate import Boilerplate
from wenlei.data_quality.checks.surface_features import (
    FINAL_PUNCTUATION_FEATURES,
    NOISE_FEATURES,
    PUNCTUATION_NAME_PREFIX,
    STYLE_FEATURES,
    SurfaceFeature,
    build_length_features,
    build_punctuation_features,
    compute_feature_presence,
)
from wenlei.tasks import LabelSpace
from wenlei.text.normalization import HAN_CHARACTER
from wenlei.text.pattern_removal import PatternRemover, add_number_guard

_MAX_SHORTCUT_COUNT = 15
_SIGNIFICANCE_LEVEL = 0.01
# The fraction of a class indicator's variance that a feature must explain.
_MIN_EXPLAINED_VARIANCE = 0.01
# The normal approximation of the z-test is invalid for smaller counts.
_MIN_JOINT_COUNT = 5
# Related features are redundant if the sets of texts that have them reach this Jaccard similarity.
_REDUNDANCY_THRESHOLD = 0.8
_MAX_AFFIX_COUNT = 8
_MAX_AFFIX_LENGTH = 30
_MIN_AFFIX_TEXT_COUNT = 10
_MIN_AFFIX_TEXT_FRACTION = 0.02
# Of the texts that contain an affix anywhere, the fraction that must start or end with it.
_MIN_AFFIX_POSITION_FRACTION = 0.8
# Limits on the sample that is edited to measure a flip rate.
_MIN_FLIP_SAMPLE_SIZE = 50
_MAX_FLIP_SAMPLE_SIZE = 1000
_MAX_FLIP_SAMPLE_CHARACTERS = 150_000
_MIN_CONFIRMED_FLIP_RATE = 0.02


class Shortcut(TypedDict):
    pattern: str
    name: str
    can_be_stripped: bool
    label: Label
    #: The number of rows that have the feature.
    rows: int
    #: The fraction of rows with ``label``, among rows with the feature and among rows without it.
    share_with: float
    share_without: float
    #: The z-score of the association between the feature and ``label``.
    z: float
    #: The fraction of held-out predictions that the edit changes. None if the edit is not possible.
    flips_when_added: float | None
    flips_when_removed: float | None
    #: Whether either flip rate shows that the model depends on the feature.
    confirmed: bool


class ShortcutModel(NamedTuple):
    """The model on which flip rates are measured."""

    predict: Callable[[list[str]], list]
    held_out_texts: list[str]


def find_shortcuts(
    texts: pl.Series,
    targets: np.ndarray,
    label_space: LabelSpace,
    boilerplate: list[Boilerplate],
    model: ShortcutModel,
) -> list[Shortcut]:
    """Return shortcuts in descending order of explained variance plus flip rate."""
    text_count = len(texts)
    features, presence = _build_candidate_features(texts, boilerplate)
    class_counts = label_space.count_classes(targets)
    # Both arrays have shape (features, classes).
    joint_counts = np.array([label_space.count_classes(targets[is_present]) for is_present in presence.T])
    z_scores = _compute_z_scores(joint_counts, presence.sum(0)[:, None], class_counts, text_count)

    scored_shortcuts = []
    for feature_index in _select_features(features, presence, z_scores):
        feature = features[feature_index]
        is_present = presence[:, feature_index]
        feature_count = int(is_present.sum())
        class_index = int(z_scores[feature_index].argmax())
        joint_count = joint_counts[feature_index, class_index]
        added_rate, removed_rate = _measure_flip_rates(feature, texts.filter(is_present), model)
        shortcut = Shortcut(
            pattern=add_number_guard(feature.pattern) if feature.can_be_stripped else feature.pattern,
            name=feature.name,
            can_be_stripped=feature.can_be_stripped,
            label=label_space.classes[class_index],
            rows=feature_count,
            share_with=float(joint_count / feature_count),
            share_without=float((class_counts[class_index] - joint_count) / (text_count - feature_count)),
            z=float(z_scores[feature_index, class_index]),
            flips_when_added=added_rate,
            flips_when_removed=removed_rate,
            confirmed=max(added_rate or 0, removed_rate or 0) >= _MIN_CONFIRMED_FLIP_RATE,
        )
        frequency = feature_count / text_count
        mean_flip_rate = (1 - frequency) * (added_rate or 0) + frequency * (removed_rate or 0)
        explained_variance = shortcut["z"] ** 2 / text_count
        scored_shortcuts.append((explained_variance + mean_flip_rate, shortcut))
    return [shortcut for _, shortcut in sorted(scored_shortcuts, key=lambda item: -item[0])]


def _compute_z_scores(
    joint_counts: np.ndarray, feature_counts: np.ndarray, class_counts: np.ndarray, text_count: int
) -> np.ndarray:
    """Standardize ``joint_counts`` under the hypothesis that features and classes are independent."""
    prior = np.clip(class_counts / text_count, 1e-9, 1 - 1e-9)
    variances = np.maximum(feature_counts * (1 - feature_counts / text_count), 1) * prior * (1 - prior)
    z_scores = (joint_counts - feature_counts * prior) / np.sqrt(variances)
    z_scores[joint_counts < _MIN_JOINT_COUNT] = 0
    return z_scores


def _select_features(features: list[SurfaceFeature], presence: np.ndarray, z_scores: np.ndarray) -> list[int]:
    """Return the indices of the significant, non-redundant features, highest z-score first."""
    bonferroni_threshold = -ndtri(_SIGNIFICANCE_LEVEL / z_scores.size)
    threshold = max(bonferroni_threshold, np.sqrt(_MIN_EXPLAINED_VARIANCE * len(presence)))
    max_z_scores = z_scores.max(1)
    indices: list[int] = []
    for index in np.flatnonzero(max_z_scores > threshold).tolist():
        if not any(
            _is_redundant(features[index], features[earlier], presence[:, index], presence[:, earlier])
            for earlier in indices
        ):
            indices.append(index)
    # Keep only the strongest "short" feature and the strongest "long" feature.
    strongest_indices: dict[str | int, int] = {}
    for index in sorted(indices, key=lambda index: -max_z_scores[index]):
        strongest_indices.setdefault(features[index].kind if features[index].is_length else index, index)
    return list(strongest_indices.values())[:_MAX_SHORTCUT_COUNT]


def _build_candidate_features(
    texts: pl.Series, boilerplate: list[Boilerplate]
) -> tuple[list[SurfaceFeature], np.ndarray]:
    """Return the features, simplest first, and their presence as a (texts, features) array."""
    # Boilerplate hides a text's final punctuation and adds its own brackets, so it is removed for those features.
    body_texts = texts
    for item in boilerplate:
        body_texts = body_texts.str.replace_all(item["pattern"], "")
    text_features = [
        *(SurfaceFeature(f"has {item['examples'][0][:40]}", item["pattern"], item["place"]) for item in boilerplate),
        *NOISE_FEATURES,
        *STYLE_FEATURES,
        *build_length_features(texts),
    ]
    body_features = [
        *_find_affixes(body_texts, "start"),
        *_find_affixes(body_texts, "end"),
        *build_punctuation_features(body_texts),
    ]
    presence_blocks = [
        compute_feature_presence(texts, FINAL_PUNCTUATION_FEATURES)
        | compute_feature_presence(body_texts, FINAL_PUNCTUATION_FEATURES),
        compute_feature_presence(texts, text_features),
        compute_feature_presence(body_texts, body_features),
    ]
    return [*FINAL_PUNCTUATION_FEATURES, *text_features, *body_features], np.hstack(presence_blocks)


def _is_redundant(
    feature: SurfaceFeature, earlier: SurfaceFeature, has_feature: np.ndarray, has_earlier: np.ndarray
) -> bool:
    """Correlation alone does not make a removable feature redundant: different substrings must both be stripped."""
    if feature.can_be_stripped:
        if not feature.name.startswith(PUNCTUATION_NAME_PREFIX):
            return False
        symbols = feature.name.removeprefix(PUNCTUATION_NAME_PREFIX)
        if not any(re.search(earlier.pattern, symbol) or symbol in earlier.name for symbol in symbols):
            return False
    return (has_feature & has_earlier).sum() >= _REDUNDANCY_THRESHOLD * (has_feature | has_earlier).sum()


def _find_affixes(texts: pl.Series, position: Literal["start", "end"]) -> list[SurfaceFeature]:
    """Return frequent prefixes or suffixes that rarely occur elsewhere in a text, each at its maximal length."""
    is_prefix = position == "start"
    step = 1 if is_prefix else -1  # Suffixes are found as prefixes of the reversed texts.
    trimmed = texts.str.strip_chars()
    prefixes = trimmed.str.head(_MAX_AFFIX_LENGTH) if is_prefix else trimmed.str.tail(_MAX_AFFIX_LENGTH).str.reverse()
    # Texts are grouped by their first word, first two Chinese characters, or modal particle.
    keys = prefixes.str.extract(rf"^(?:[^\w\s]?(?:[A-Za-z]+|{HAN_CHARACTER}{{2}})|[吗呢吧啊哦呀啦哈])", 0).alias("key")
    key_counts = keys.drop_nulls().value_counts().sort("count", "key", descending=True)[:_MAX_AFFIX_COUNT]
    min_count = max(_MIN_AFFIX_TEXT_COUNT, _MIN_AFFIX_TEXT_FRACTION * len(texts))
    features = []
    for key, count in key_counts.rows():
        total_count = int(texts.str.contains(re.sub(r"\W", "", key[::step]), literal=True).sum())
        if count < max(min_count, _MIN_AFFIX_POSITION_FRACTION * total_count):
            continue
        # The affix is the common prefix of the middle 90 % of the sorted group.
        group = prefixes.filter(keys == key).sort()
        common_prefix = os.path.commonprefix([group[count // 20], group[-1 - count // 20]])  # noqa: RUF071 - not paths
        affix = common_prefix[::step].strip()
        inner_character = affix[-1] if is_prefix else affix[0]
        boundary = r"\b" if inner_character.isascii() and inner_character.isalpha() else ""
        pattern = rf"^\s*{re.escape(affix)}{boundary}" if is_prefix else rf"{boundary}{re.escape(affix)}\s*$"
        features.append(SurfaceFeature(f"{position}s with {affix}", pattern, position))
    return features


def _measure_flip_rates(
    feature: SurfaceFeature, matching_texts: pl.Series, model: ShortcutModel
) -> tuple[float | None, float | None]:
    """Return the fractions of held-out predictions that change when the feature is added and when it is removed."""
    texts = pl.Series(model.held_out_texts, dtype=pl.String)
    is_present = compute_feature_presence(texts, [feature])[:, 0]
    texts_with, texts_without = texts.filter(is_present), texts.filter(~is_present)

    def lengthen_text(text: str) -> str:
        """Repetition changes the length but not the content."""
        return "\n".join([text] * (feature.length_threshold // max(len(text), 1) + 1))

    if feature.kind == "short":
        return None, _measure_flip_rate(model, texts_with, lengthen_text)
    if feature.kind == "long":
        return _measure_flip_rate(model, texts_without, lengthen_text), None
    if not feature.can_be_stripped:
        return None, None
    matches = matching_texts[:200].str.extract(feature.pattern, 0).drop_nulls()
    if matches.is_empty():
        return None, None
    most_frequent_match = matches.mode().sort()[0]
    remover = PatternRemover([add_number_guard(feature.pattern)])

    def add_feature(text: str) -> str:
        return most_frequent_match + text if feature.kind == "start" else text + most_frequent_match

    added_rate = _measure_flip_rate(model, texts_without, add_feature)
    return added_rate, _measure_flip_rate(model, texts_with, lambda text: remover([text])[0])


def _measure_flip_rate(model: ShortcutModel, texts: pl.Series, transform: Callable[[str], str]) -> float | None:
    if texts.is_empty():
        return None
    texts = texts[:_MAX_FLIP_SAMPLE_SIZE]
    sample_size = int(np.searchsorted(texts.str.len_chars().cum_sum(), _MAX_FLIP_SAMPLE_CHARACTERS))
    sample = texts[: max(_MIN_FLIP_SAMPLE_SIZE, sample_size)].to_list()
    predictions = zip(model.predict(sample), model.predict(list(map(transform, sample))), strict=True)
    is_flipped = [set(old) != set(new) if isinstance(old, list) else old != new for old, new in predictions]
    return float(np.mean(is_flipped))
