"""The part of an audit that finds removable patterns: boilerplate and shortcuts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl

from wenlei.data_quality.audit_models import fit_shortcut_model
from wenlei.data_quality.checks.boilerplate import Boilerplate, find_boilerplate
from wenlei.data_quality.checks.shortcuts import Shortcut, find_shortcuts
from wenlei.data_quality.strip_preview import StripPreview, estimate_preview
from wenlei.text.pattern_removal import add_number_guard, remove_number_guard
from wenlei.training.training_data import TrainingData

# A sample of this size estimates frequencies and correlations precisely enough.
_MAX_SAMPLE_SIZE = 40_000
_MAX_SAMPLE_CHARACTERS = 10_000_000


class PatternFindings(NamedTuple):
    boilerplate: list[Boilerplate]
    shortcuts: list[Shortcut]
    #: Keyed by the pattern without its number guard. The counts are estimates.
    previews: dict[str, StripPreview]


def find_patterns(training_data: TrainingData, texts: pl.Series, seed: int) -> PatternFindings:
    """Search ``texts``, which belong to the first rows of ``training_data``."""
    distinct_indices = np.flatnonzero(texts.is_first_distinct())
    boilerplate = find_boilerplate(texts.gather(distinct_indices))

    sample_indices = np.random.default_rng(seed).permutation(distinct_indices)[:_MAX_SAMPLE_SIZE]
    cumulative_lengths = texts.str.len_chars().gather(sample_indices).cast(pl.Int64).cum_sum()
    sample_indices = sample_indices[: np.searchsorted(cumulative_lengths, _MAX_SAMPLE_CHARACTERS) + 1]
    sample_texts = texts.gather(sample_indices)
    sample = training_data.take(sample_indices)
    model = fit_shortcut_model(sample, sample_texts.to_list(), seed)
    shortcuts = find_shortcuts(sample_texts, sample.train.targets, sample.train.label_space, boilerplate, model)

    # The guard is added last, because the search runs the patterns in Polars, which has no lookaround.
    for item in boilerplate:
        item["pattern"] = add_number_guard(item["pattern"])
    patterns = [item["pattern"] for item in boilerplate]
    patterns += [shortcut["pattern"] for shortcut in shortcuts if shortcut["can_be_stripped"]]
    previews = {remove_number_guard(pattern): estimate_preview(pattern, sample_texts) for pattern in patterns}
    for preview in previews.values():
        preview["changed_texts"] = round(preview["changed_texts"] * len(texts) / len(sample_texts))
    return PatternFindings(boilerplate, shortcuts, previews)
