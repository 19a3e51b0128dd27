"""The ``match`` command."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Any, Unpack

import numpy as np
import polars as pl

from wenlei.data.dataset import Dataset, Label
from wenlei.data.examples import get_label_key
from wenlei.data_quality.checks.distribution_shift import find_shifted_features
from wenlei.data_quality.domain_classifier import MIN_TEXT_COUNT, fit_domain_classifier
from wenlei.data_quality.domain_normalization import normalize_to_target
from wenlei.data_quality.importance_sampling import (
    compute_effective_sample_size,
    compute_importance_weights,
    sample_by_weight,
)
from wenlei.data_quality.results import Matched
from wenlei.errors import WenleiError, validate_names
from wenlei.io.column_types import cast_to_text
from wenlei.io.parsing.texts import check_string_texts, join_columns
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset
from wenlei.io.source_table import get_table, join_text_pairs, read_source_table, replace_labels, take_originals
from wenlei.io.writer import validate_table_path, write_table
from wenlei.tasks import find_classes
from wenlei.utils.atomic_write import AnyPath

logger = logging.getLogger(__name__)

# A sample of this size estimates the AUC precisely enough.
_MAX_SAMPLE_SIZE = 20_000


def match(
    data: Source,
    like: Source,
    *,
    output: AnyPath | None = None,
    weights: bool = False,
    labels: Mapping[Any, Label | None] | None = None,
    like_column: str | None = None,
    seed: int = 0,
    **read_options: Unpack[ReadOptions],
) -> Matched:
    """Adapt labeled data from another source to a target domain, by normalization and importance sampling.

    Args:
        data: The labeled source data.
        like: Texts of the target domain; labels are not required. Do not pass the test set.
        output: The file to write, with every column of ``data``. If None, nothing is written.
        weights: Instead of sampling, keep every row and add a column of weights for ``train``'s ``weight_column``.
        labels: A mapping from source labels to new labels. A label that maps to None is dropped.
        like_column: The text column of ``like``. If None, it is detected.
        seed: The random seed.
        **read_options: Read options for ``data``, such as ``text_column``.

    Returns:
        The adapted table, and a domain classifier's AUC before and after each step.

    Raises:
        WenleiError: If either set has fewer than 20 texts, or a key of ``labels`` is not a label of ``data``.

    Example:
        >>> rows = [{"text": f"<p>review {index}</p>", "label": index % 2} for index in range(40)]
        >>> match(rows, [f"review {index}" for index in range(40, 80)], weights=True).table["text"][0]
        'review 0'
    """
    if output is not None:
        validate_table_path(output, inputs=[data, like])
    source = _map_labels(read_source_table(data, read_options, quiet=False).dataset, labels or {})
    target = read_dataset(like, labeled=False, default_columns=source.columns, text_column=like_column)
    target_texts = pl.Series(join_text_pairs(target), dtype=pl.String)
    target_texts = target_texts.filter(target_texts.str.contains(r"\S"))
    if min(len(source), len(target_texts)) < MIN_TEXT_COUNT:
        raise WenleiError(
            f"{source.source} has {len(source):,} text(s) and {target.source} has {len(target_texts):,}. "
            f"Each needs at least {MIN_TEXT_COUNT}."
        )
    target_texts = _subsample_texts(target_texts, seed)
    original_texts = _subsample_texts(pl.Series(join_text_pairs(source)), seed)

    table, texts, change_counts = _normalize_text_columns(source, target, target_texts, seed)
    normalized_result = fit_domain_classifier(texts, target_texts, seed)
    importance_weights = compute_importance_weights(normalized_result)
    effective_size = compute_effective_sample_size(importance_weights)
    is_sampled = sample_by_weight(importance_weights, effective_size, seed)
    sampled_texts = _subsample_texts(texts.filter(is_sampled), seed)
    # The final AUC uses other folds than those that the weights were estimated on.
    evaluation_seed = seed + 1
    if weights:
        weight_column = source.columns.weight or _choose_weight_column(table)
        row_weights = importance_weights if source.weights is None else importance_weights * source.weights
        table = table.with_columns(pl.Series(weight_column, row_weights).round(4))
        originals = source.originals
        final_auc = fit_domain_classifier(texts, target_texts, evaluation_seed, importance_weights).auc
    else:
        weight_column = None
        table = table.filter(is_sampled)
        originals = take_originals(source, is_sampled)
        effective_size = float(len(table))
        final_auc = normalized_result.auc
        if len(table) >= MIN_TEXT_COUNT:
            final_auc = fit_domain_classifier(sampled_texts, target_texts, evaluation_seed).auc
        _warn_about_removed_classes(source, is_sampled)
    if output is not None:
        write_table(table, output, originals=originals)
    original_result = fit_domain_classifier(original_texts, target_texts, seed) if change_counts else normalized_result
    return Matched(
        table=table,
        borrowed_rows=len(source),
        effective_rows=effective_size,
        auc_before=original_result.auc,
        auc_normalised=normalized_result.auc,
        auc_after=final_auc,
        changes=change_counts,
        signs_before=find_shifted_features(original_texts, target_texts),
        signs_after=find_shifted_features(sampled_texts, target_texts),
        weight_column=weight_column,
    )


def _subsample_texts(texts: pl.Series, seed: int) -> pl.Series:
    return texts if len(texts) <= _MAX_SAMPLE_SIZE else texts.sample(_MAX_SAMPLE_SIZE, seed=seed)


def _choose_weight_column(table: pl.DataFrame) -> str:
    names = chain(["weight"], (f"weight{number}" for number in count(2)))
    return next(name for name in names if name not in table)


def _warn_about_removed_classes(source: Dataset, is_sampled: np.ndarray) -> None:
    removed_classes = set(find_classes(source)) - set(find_classes(source.take(np.flatnonzero(is_sampled))))
    if removed_classes:
        names = ", ".join(sorted(map(repr, removed_classes))[:8])
        logger.warning("Sampling removed every row of %s. Pass `weights=True` to keep all rows.", names)


def _normalize_text_columns(
    source: Dataset, target: Dataset, target_texts: pl.Series, seed: int
) -> tuple[pl.DataFrame, pl.Series, dict[str, int]]:
    """Return the normalized table, its joined texts, and the number of changes by each rule."""
    table, target_table = get_table(source), get_table(target)
    check_string_texts(table, source.columns, source.source)
    change_counts: Counter[str] = Counter()
    names = [name for name in (*source.columns.text, source.columns.pair) if name]
    for name in names:
        # A title and a body differ in style, so each is compared with its own target column if there is one.
        has_target_column = len(names) > 1 and name in target_table
        reference_texts = cast_to_text(target_table[name]).fill_null("") if has_target_column else target_texts
        texts, column_counts = normalize_to_target(cast_to_text(table[name]).fill_null(""), reference_texts, seed)
        if column_counts:
            table = table.with_columns(texts.set(table[name].is_null(), None))
            change_counts.update(column_counts)
    return table, join_columns(table, names, source.source), dict(change_counts)


def _map_labels(dataset: Dataset, label_mapping: Mapping[Any, Label | None]) -> Dataset:
    if not label_mapping:
        return dataset
    label_mapping = {get_label_key(old): new for old, new in label_mapping.items()}
    validate_names(label_mapping, list(map(get_label_key, find_classes(dataset))), f"{dataset.source} has no label")

    def map_label(label: Any) -> Any:
        if isinstance(label, list):
            return list(dict.fromkeys(new for new in map(map_label, label) if new is not None))
        return label_mapping.get(get_label_key(label), label)

    old_labels = dataset.labels or []
    new_labels = list(map(map_label, old_labels))
    kept_indices = np.flatnonzero([label is not None for label in new_labels])
    changes = {index: new_labels[index] for index in kept_indices.tolist() if new_labels[index] != old_labels[index]}
    table = replace_labels(get_table(dataset), dataset.columns, changes)
    return replace(dataset, labels=new_labels, table=table).take(kept_indices)
