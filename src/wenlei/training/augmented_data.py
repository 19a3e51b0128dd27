"""Generating augmented training rows, and dropping those that change the label or leak validation data."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wenlei.augmentation import provenance
from wenlei.augmentation.resources import create_augmenter
from wenlei.augmentation.segmentation import SegmentedText
from wenlei.augmentation.transforms import parse_edit_names
from wenlei.data.dataset import Dataset, Label, take_items
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.progress import track_progress
from wenlei.registry import get_model_spec
from wenlei.settings import CommonSettings, Settings
from wenlei.text.fingerprints import compute_fingerprints
from wenlei.training.fit_requests import AugmentedExamples, add_augmented_examples, build_fit_request
from wenlei.training.training_data import PrecomputedAugmentations, TrainingData
from wenlei.training.validation import DEFAULT_FOLD_COUNT, compute_fold_probabilities

logger = logging.getLogger(__name__)

#: The fraction of a text's words that one edit changes.
_EDIT_RATE = 0.1
#: An augmented row is dropped if a label's probability falls below this fraction of that for its parent.
_MIN_PROBABILITY_RATIO = 0.5
_FILTER_MODEL_NAME = "ngram"
_PROGRESS_INTERVAL_ROWS = 1024


def build_training_data(
    dataset: Dataset, dev: Dataset | None = None, known_classes: Sequence[Label] = ()
) -> TrainingData:
    """Return ``TrainingData.from_dataset``, with any rows that ``augment`` generated moved to ``augmentations``."""
    data = TrainingData.from_dataset(provenance.drop_augmented_rows(dataset), dev, known_classes)
    table = dataset.table
    if table is None or not provenance.is_augmented(table):
        return data
    is_generated, parent_indices = provenance.find_augmented_rows(table), provenance.find_parent_rows(table)
    is_orphan = parent_indices == provenance.NO_PARENT
    if is_orphan.any():
        logger.warning(
            "%s: dropped %d augmented row(s) whose parent is not in the file.", dataset.source, is_orphan.sum()
        )
    fingerprints = np.zeros(len(dataset), np.uint64)
    fingerprints[~is_generated] = data.groups
    row_indices = np.flatnonzero(is_generated & ~is_orphan)
    augmentations = PrecomputedAugmentations(
        take_items(dataset.texts, row_indices),
        fingerprints[parent_indices[row_indices]],
        take_items(cast_to_text(table[provenance.EDIT_COLUMN]).to_list(), row_indices),
    )
    return replace(data, augmentations=augmentations)


def get_augmented_examples(data: TrainingData, settings: Settings) -> AugmentedExamples | None:
    """Return the augmented rows from the data or from ``settings``. Call this after the validation split."""
    if settings.augment and data.augmentations is not None:
        raise WenleiError("The data already has augmented rows. Remove the setting augment.")
    if settings.augment:
        augmented, _ = generate_augmented_examples(data, settings)
    elif data.augmentations is not None:
        augmented = _link_to_training_rows(data, data.augmentations)
    else:
        for key in ("thesaurus", "synonym_vectors", "stop_words"):
            if getattr(settings, key):
                logger.warning("The setting %s is not used without augment=true.", key)
        return None
    logger.info("Added %s augmented training rows.", f"{len(augmented.texts):,}")
    return augmented if augmented.texts else None


def generate_augmented_examples(data: TrainingData, settings: Settings) -> tuple[AugmentedExamples, dict[str, int]]:
    """Return the filtered augmented rows, and the number of rows dropped for each reason."""
    generated = _apply_edits(data.train.texts, settings)
    filtered = unique = generated.filter_rows(_find_unique_rows(data, generated))
    if settings.augment_clean and not data.has_pairs:  # The filter model does not support pairs.
        filtered = unique.filter_rows(~find_label_changing_augmentations(data, unique, settings))
    dropped_counts = {
        "repeated": len(generated.texts) - len(unique.texts),
        "doubtful": len(unique.texts) - len(filtered.texts),
    }
    return filtered, dropped_counts


def find_label_changing_augmentations(
    data: TrainingData, augmented: AugmentedExamples, settings: CommonSettings
) -> np.ndarray:
    """Return whether each augmented row has under half of its parent's out-of-fold probability for a label.

    Misclassification alone does not count, since hard augmented rows are the most useful ones.
    """
    folds = data.split_into_folds(DEFAULT_FOLD_COUNT, settings.seed)
    if not folds or not augmented.texts:
        return np.zeros(len(augmented.texts), np.bool_)
    filter_settings = get_model_spec(_FILTER_MODEL_NAME).load_settings_class()(
        seed=settings.seed, strip=settings.strip, class_weight=settings.class_weight
    )
    request = build_fit_request(data, _FILTER_MODEL_NAME, filter_settings, folds)
    # With zero weight, the augmented rows are scored but not trained on.
    request = add_augmented_examples(request, augmented, relative_weight=0)
    probabilities = compute_fold_probabilities(request, data.prior)
    # The comparison is false for the NaN probabilities of rows that are in no fold.
    is_lower = probabilities[len(data.train) :] < _MIN_PROBABILITY_RATIO * probabilities[augmented.parent_indices]
    has_label = data.label_space.build_indicator_matrix(data.train.targets[augmented.parent_indices])
    return (is_lower & has_label).any(1)


def _link_to_training_rows(data: TrainingData, augmentations: PrecomputedAugmentations) -> AugmentedExamples:
    """Convert parent fingerprints to row indices, dropping the rows whose parent is no longer a training row."""
    fingerprints, first_indices = np.unique(data.groups, return_index=True)
    row_indices = np.flatnonzero(np.isin(augmentations.parent_fingerprints, fingerprints))
    augmented = AugmentedExamples(
        take_items(augmentations.texts, row_indices),
        first_indices[np.searchsorted(fingerprints, augmentations.parent_fingerprints[row_indices])],
        take_items(augmentations.edits, row_indices),
    )
    return augmented.filter_rows(_find_unique_rows(data, augmented))


def _apply_edits(texts: list[str], settings: Settings) -> AugmentedExamples:
    """Apply the edits in round-robin order, skipping results that are blank or repeat an earlier one."""
    edit_names = parse_edit_names(settings.augment)
    max_attempt_count = settings.augment_copies * len(edit_names)
    augmenter = create_augmenter(
        texts, settings.seed, _EDIT_RATE, settings.thesaurus, settings.synonym_vectors, settings.stop_words
    )
    augmented_texts, parent_indices, edits = [], [], []
    with track_progress("Augmenting", len(texts)) as report_progress:
        for row_index, text in enumerate(texts):
            segmented_text, variants = SegmentedText(text), {text}
            first_edit_index = augmenter.random.randrange(len(edit_names))
            for attempt_index in range(max_attempt_count):
                edit_name = edit_names[(first_edit_index + attempt_index) % len(edit_names)]
                variant = augmenter.apply_edit(segmented_text, edit_name)
                if variant in variants or not variant.strip():
                    continue
                variants.add(variant)
                augmented_texts.append(variant)
                parent_indices.append(row_index)
                edits.append(edit_name)
                if len(variants) > settings.augment_copies:
                    break
            if row_index % _PROGRESS_INTERVAL_ROWS == 0:
                report_progress(row_index, "")
    return AugmentedExamples(augmented_texts, np.array(parent_indices, np.int64), edits)


def _find_unique_rows(data: TrainingData, augmented: AugmentedExamples) -> np.ndarray:
    """Return False for duplicates of an earlier augmented row, a dev row, or a training row other than the parent."""
    pairs = data.train.pairs and take_items(data.train.pairs, augmented.parent_indices)
    fingerprints = compute_fingerprints(augmented.texts, pairs)
    is_unique = ~np.isin(fingerprints, data.groups) | (fingerprints == data.groups[augmented.parent_indices])
    if data.dev is not None:
        is_unique &= ~np.isin(fingerprints, compute_fingerprints(data.dev.texts, data.dev.pairs))
    first_indices: dict[object, int] = {}
    keys = augmented.texts if pairs is None else zip(augmented.texts, pairs, strict=True)
    is_first = [first_indices.setdefault(key, index) == index for index, key in enumerate(keys)]
    return is_unique & np.array(is_first, np.bool_)
