"""Runs every check on a training set and an optional test set."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from wenlei.data.dataset import Columns, Dataset
from wenlei.data.examples import Examples
from wenlei.data_quality.audit_models import compute_fold_groups, predict_audit_probabilities
from wenlei.data_quality.checks.distribution_shift import (
    MAX_UNSHIFTED_AUC,
    find_frequency_differences,
    find_shifted_features,
)
from wenlei.data_quality.checks.duplicates import find_duplicates
from wenlei.data_quality.checks.label_issues import find_label_issues
from wenlei.data_quality.checks.malformed_data import find_canonical_spellings, find_garbled_texts
from wenlei.data_quality.domain_classifier import MIN_TEXT_COUNT, fit_domain_classifier
from wenlei.data_quality.pattern_search import find_patterns
from wenlei.data_quality.results import Audit, RareClass, Shift
from wenlei.data_quality.review_builder import ReviewBuilder
from wenlei.data_quality.review_file import FINDINGS
from wenlei.errors import WenleiError
from wenlei.io.parsing.labels import convert_labels_to_task, parse_labels
from wenlei.io.source_table import SourceTable, get_table, join_text_pairs
from wenlei.progress import track_progress
from wenlei.task_names import TaskName
from wenlei.tasks import get_task
from wenlei.training.training_data import TrainingData

_SHIFT_SAMPLE_SIZE = 5_000
# A class is rare below this row count, or below this fraction of the median class size.
_RARE_CLASS_SIZE = 10
_RARE_CLASS_FRACTION = 0.05


def run_audit(
    sources: Sequence[SourceTable], model_name: str, setting_overrides: dict[str, Any], quick: bool, seed: int
) -> Audit:
    """Audit ``sources``: a training set and, optionally, a test set. They are cross-validated as one dataset."""
    dataset = _concatenate_datasets([_restore_label_spellings(source.dataset) for source in sources])
    train_count = len(sources[0].dataset)
    texts = join_text_pairs(dataset)
    text_series = pl.Series(texts)
    training_data = TrainingData.from_dataset(dataset)
    label_space = training_data.train.label_space
    task, classes = label_space.classification_task, label_space.classes
    original_targets = training_data.train.targets

    with track_progress("Auditing", 3) as report_progress, ThreadPoolExecutor(1) as executor:
        clusters = find_duplicates(dataset.texts, dataset.pairs)
        canonical_indices = find_canonical_spellings(
            classes, label_space.count_classes(original_targets), sources[-1].dataset.columns.distinct_labels
        )
        examples = _merge_classes(training_data.train, canonical_indices)
        group_ids = compute_fold_groups(clusters)
        training_data = replace(training_data, train=examples, groups=group_ids)
        report_progress(1, "labels")
        # The pattern search is mostly Python code, so it can run while the training kernels release the GIL.
        pattern_future = executor.submit(find_patterns, training_data, text_series[:train_count], seed)
        probabilities = predict_audit_probabilities(training_data, model_name, setting_overrides, quick)
        issues = find_label_issues(probabilities, examples.targets, task)
        report_progress(2, "shift")
        shift = _measure_shift(examples, text_series, train_count, seed)
        patterns = pattern_future.result()

    builder = ReviewBuilder(sources, texts, label_space, original_targets, examples.targets)
    entries = [
        *builder.build_leak_entries(clusters),
        *builder.build_wrong_label_entries(issues),
        *builder.build_conflict_entries(group_ids.astype(np.int64), clusters, issues.scores),
        *builder.build_pattern_entries(patterns),
        *builder.build_spelling_entries(),
        *builder.build_garbled_entries(find_garbled_texts(text_series)),
        *builder.build_empty_entries(),
        *builder.build_duplicate_entries(clusters),
    ]
    train_scores, test_scores = np.split(issues.scores, [train_count])
    return Audit(
        sources=[source.dataset.source for source in sources],
        dataset_id=builder.compute_dataset_id(),
        task=task.name,
        allows_empty_labels=task.is_multilabel and not original_targets.any(1).all(),
        classes=classes,
        label_scores=_align_with_source_rows(sources[0], train_scores),
        test_label_scores=_align_with_source_rows(sources[1], test_scores) if len(sources) > 1 else None,
        entries=sorted(entries, key=lambda entry: FINDINGS.index(entry.finding)),
        leaked_test_rows=int(np.isin(clusters.near[train_count:], clusters.near[:train_count]).sum()),
        boilerplate=patterns.boilerplate,
        shortcuts=patterns.shortcuts,
        previews=patterns.previews,
        shift=shift,
        rare_classes=_find_rare_classes(examples, train_count),
        spellings=[
            (classes[index], classes[canonical_index])
            for index, canonical_index in enumerate(canonical_indices)
            if index != canonical_index
        ],
    )


def _restore_label_spellings(dataset: Dataset) -> Dataset:
    """Undo the reader's label normalization, so that inconsistent spellings can be reported."""
    task_name, labels, _ = parse_labels(get_table(dataset), dataset.columns, dataset.source)
    return convert_labels_to_task(replace(dataset, task=task_name, labels=labels), dataset.task, ())


def _concatenate_datasets(datasets: list[Dataset]) -> Dataset:
    if len({dataset.pairs is None for dataset in datasets}) > 1:
        raise WenleiError(
            f"Only one of {datasets[0].source} and {datasets[1].source} has text pairs. Use the same columns in both."
        )
    is_multilabel = any(get_task(dataset.task).is_multilabel for dataset in datasets)
    task_name: TaskName = "multi-label" if is_multilabel else "single-label"
    labels = [label for dataset in datasets for label in convert_labels_to_task(dataset, task_name, ()).labels or []]
    pairs = datasets[0].pairs and [pair for dataset in datasets for pair in dataset.pairs or []]
    texts = [text for dataset in datasets for text in dataset.texts]
    columns = Columns(level_separator=datasets[0].columns.level_separator)
    return Dataset(texts, labels, task_name, pairs, columns=columns, source=datasets[0].source)


def _merge_classes(examples: Examples, new_class_indices: np.ndarray) -> Examples:
    """Replace class ``i`` with class ``new_class_indices[i]`` in every row."""
    if examples.label_space.task.is_single_label:
        return replace(examples, targets=new_class_indices[examples.targets])
    row_indices, class_indices = np.nonzero(examples.targets)
    targets = np.zeros_like(examples.targets)
    targets[row_indices, new_class_indices[class_indices]] = True
    return replace(examples, targets=targets)


def _measure_shift(examples: Examples, texts: pl.Series, train_count: int, seed: int) -> Shift | None:
    test_count = len(texts) - train_count
    if min(train_count, test_count) < MIN_TEXT_COUNT:
        return None
    train_sample = texts[:train_count].sample(min(train_count, _SHIFT_SAMPLE_SIZE), seed=seed)
    test_sample = texts[train_count:].sample(min(test_count, _SHIFT_SAMPLE_SIZE), seed=seed)
    auc = fit_domain_classifier(train_sample, test_sample, seed).auc
    label_space = examples.label_space
    class_counts = [label_space.count_classes(targets) for targets in np.split(examples.targets, [train_count])]
    names = [f"has the label {label}" for label in label_space.classes]
    return Shift(
        auc=auc,
        features=find_shifted_features(train_sample, test_sample) if auc > MAX_UNSHIFTED_AUC else [],
        labels=find_frequency_differences(names, class_counts, (train_count, test_count)),
    )


def _find_rare_classes(examples: Examples, train_count: int) -> list[RareClass]:
    label_space = examples.label_space
    is_used = label_space.count_classes(examples.targets) > 0  # A merged spelling has no rows.
    class_counts = label_space.count_classes(examples.targets[:train_count])
    threshold = max(_RARE_CLASS_SIZE, _RARE_CLASS_FRACTION * np.median(class_counts[is_used]))
    return [
        RareClass(label=label_space.classes[index], rows=int(class_counts[index]))
        for index in np.argsort(class_counts, kind="stable")
        if is_used[index] and class_counts[index] < threshold
    ]


def _align_with_source_rows(source: SourceTable, scores: np.ndarray) -> np.ndarray:
    """Return one score for each row of the source table. Rows that the reader skipped score 0."""
    aligned_scores = np.zeros(len(source.table))
    aligned_scores[source.dataset.row_numbers - 1] = scores
    return aligned_scores
