"""Labeled data prepared for any model: the encoded training rows, and the rows held out for validation."""

from __future__ import annotations

import hashlib
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from wenlei.data.cross_validation import assign_stratified_folds
from wenlei.data.dataset import Columns, Dataset, Label
from wenlei.data.examples import MAX_CLASSES, Examples, format_label_list
from wenlei.data.hierarchy import LabelHierarchy
from wenlei.errors import WenleiError
from wenlei.io.task_validation import validate_dataset_for_task
from wenlei.task_names import TaskName
from wenlei.tasks import ClassificationTask, LabelSpace
from wenlei.text.fingerprints import compute_fingerprints, match_fingerprints
from wenlei.text.seen_texts import SeenTexts, combine_row_hashes

logger = logging.getLogger(__name__)

#: A label column with more new classes than both limits probably holds ids or texts.
_MAX_SPARSE_CLASSES, _MAX_CLASSES_PER_ROW = 200, 0.9
#: The automatic holdout set is one of at least this many folds, and has about ``_MAX_HOLDOUT_ROWS`` rows at most.
_MIN_HOLDOUT_FOLD_COUNT, _MAX_HOLDOUT_ROWS = 10, 5_000


class PrecomputedAugmentations(NamedTuple):
    """Augmented rows that were read with the data. Parents are identified by fingerprint, which survives ``take``."""

    texts: list[str]
    parent_fingerprints: np.ndarray
    edits: list[str]


@dataclass(frozen=True)
class TrainingData:
    columns: Columns
    train: Examples
    #: The fingerprint of each training row. Rows with equal fingerprints are held out together.
    groups: np.ndarray
    dev: Examples | None = None
    #: Texts that an earlier model was trained on or whose label it completed, which are never held out.
    seen_texts: SeenTexts | None = None
    #: Kept apart from ``train``, so that no augmented row is used for validation.
    augmentations: PrecomputedAugmentations | None = None
    #: If true, training rows are used for early stopping and calibration, and no score is reported.
    is_validation_disabled: bool = False
    #: Examples of texts that belong to no class. They affect only the out-of-scope score.
    out_of_scope_texts: Sequence[str] = ()
    #: ``compute_row_hashes`` of the data as it was read. ``take`` keeps all of them, so they include held-out rows.
    source_row_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, dev: Dataset | None = None, known_classes: Sequence[Label] = ()
    ) -> TrainingData:
        """Encode the rows, with ``known_classes`` as the first classes, and log any problems of the data."""
        label_space = LabelSpace.from_dataset(dataset, known_classes)
        _validate_class_count(dataset, label_space, len(known_classes))
        fingerprints = compute_fingerprints(dataset.texts, dataset.pairs)
        data = cls(dataset.columns, label_space.encode_dataset(dataset), fingerprints)
        data = replace(data, source_row_hashes=data.compute_row_hashes())
        if label_space.task.is_classification:
            has_one_row = data.class_counts == 1
            has_one_row[: len(known_classes)] = False
            message = "%s: %d class(es) with one row, too few to validate: %s"
            data._warn_about_classes(has_one_row, message, dataset.source)
        return data if dev is None else data._attach_dev_set(dev)

    @property
    def label_space(self) -> LabelSpace:
        return self.train.label_space

    @property
    def task(self) -> TaskName:
        return self.label_space.task.name

    @property
    def classes(self) -> list[Label]:
        return self.label_space.classes

    @property
    def has_pairs(self) -> bool:
        return self.train.pairs is not None

    @property
    def class_counts(self) -> np.ndarray:
        return self.label_space.count_classes(self.train.targets)

    @property
    def prior(self) -> np.ndarray:
        """Each class's relative frequency in the training rows, which is never zero."""
        return self.label_space.compute_prior(self.train.targets)

    @property
    def validation_examples(self) -> Examples:
        """The dev set or, if validation is disabled, the training rows. Call ``ensure_validation_set`` first."""
        examples = self.train if self.is_validation_disabled else self.dev
        assert examples is not None
        return examples

    def compute_row_hashes(self) -> np.ndarray:
        """Return a hash of each training row's text and labels. Saved models store these."""
        task, targets = self.label_space.task, self.train.targets
        if isinstance(task, ClassificationTask):
            # Class names are hashed, since class indices differ between the members of an ensemble.
            digests = b"".join(
                hashlib.sha256(task.get_class_key(label).encode()).digest()[:4] for label in self.classes
            )
            row_indices, class_indices = task.find_positive_indices(targets)
            label_hashes = np.zeros(len(targets), np.uint32)
            np.add.at(label_hashes, row_indices, np.frombuffer(digests, "<u4")[class_indices])
        else:
            rows = (task.serialize_targets(targets[index : index + 1]) for index in range(len(targets)))
            label_hashes = np.fromiter(map(zlib.crc32, rows), np.uint32)
        return combine_row_hashes(self.groups, label_hashes)

    def take(self, row_indices: np.ndarray) -> TrainingData:
        return replace(self, train=self.train.take(row_indices), groups=self.groups[row_indices])

    def disable_validation(self) -> TrainingData:
        return replace(self, dev=None, is_validation_disabled=True)

    def exclude_seen_rows_from_validation(self, seen_texts: SeenTexts) -> TrainingData:
        """Never validate on the training rows of an initial model or a teacher, where scores would be too high."""
        data = replace(self, seen_texts=SeenTexts.from_union([seen_texts, self.seen_texts or seen_texts]))
        if self.dev is None:
            return data
        is_seen = seen_texts.contains(self.dev.texts, self.dev.pairs)
        if is_seen.any():
            logger.warning("Dropped %d dev row(s) that an earlier model was trained on.", is_seen.sum())
        return replace(data, dev=None if is_seen.all() else self.dev.take(np.flatnonzero(~is_seen)))

    def split_into_folds(self, fold_count: int, seed: int) -> list[np.ndarray]:
        """Return the row indices of each non-empty fold. Seen rows, and classes with one text, are in no fold."""
        task = self.label_space.task
        # Questions about one passage stay in one fold.
        groups = compute_fingerprints(self.train.texts) if task.has_queries else self.groups
        fold_indices = assign_stratified_folds(task.compute_strata(self.train.targets), groups, fold_count, seed)
        is_unseen = self._find_unseen_rows()
        folds = (np.flatnonzero((fold_indices == fold_index) & is_unseen) for fold_index in range(fold_count))
        return [fold for fold in folds if len(fold)]

    def hold_out_rows(self, row_indices: np.ndarray) -> TrainingData:
        """Move the given training rows to the dev set, replacing any earlier dev set."""
        remaining_indices = np.delete(np.arange(len(self.train)), row_indices)
        return replace(self.take(remaining_indices), dev=self.train.take(row_indices), is_validation_disabled=False)

    def ensure_validation_set(self, seed: int) -> TrainingData:
        """Hold out a dev set if there is none, or disable validation if no row can be held out."""
        if self.dev is not None or self.is_validation_disabled:
            return self
        fold_count = max(_MIN_HOLDOUT_FOLD_COUNT, len(self.train) // _MAX_HOLDOUT_ROWS)
        # Seen rows are in no fold, so fewer folds are needed for a holdout set of the same size.
        fold_count = max(2, round(fold_count * self._find_unseen_rows().mean()))
        folds = self.split_into_folds(fold_count, seed)
        return self.hold_out_rows(folds[0]) if folds else self.disable_validation()

    def subsample_validation_set(self, row_count: int | None, seed: int) -> TrainingData:
        """Keep a random sample of the dev set. For one seed, a smaller sample is a prefix of a larger one."""
        if self.dev is None or row_count is None:
            return self
        return replace(self, dev=self.dev.take(np.random.default_rng(seed).permutation(len(self.dev))[:row_count]))

    def _find_unseen_rows(self) -> np.ndarray:
        if self.seen_texts is None:
            return np.ones(len(self.train), np.bool_)
        return ~self.seen_texts.contains(self.train.texts, self.train.pairs)

    def _attach_dev_set(self, dev: Dataset) -> TrainingData:
        """Drop the dev rows that have an unknown class or duplicate a training row. The set can end up absent."""
        label_space = self.label_space
        dev = validate_dataset_for_task(dev, label_space, has_pairs=self.has_pairs)
        examples = label_space.encode_dataset(dev)
        unknown_labels = format_label_list(label_space.find_unknown_labels(dev))
        is_labeled = label_space.task.find_labeled_rows(examples.targets)
        if not is_labeled.any():
            raise WenleiError(f"{dev.source} shares no label with the training data. It has: {unknown_labels}.")
        if unknown_labels:
            reason = "the training data lacks" + (", or that end at a parent" if label_space.task.hierarchy else "")
            logger.warning("%s: ignored the label(s) that %s: %s", dev.source, reason, unknown_labels)

        is_duplicate = is_labeled & match_fingerprints(compute_fingerprints(dev.texts, dev.pairs), self.groups)
        if is_duplicate.any():
            logger.warning("%s: dropped %d row(s) that are also in the training data.", dev.source, is_duplicate.sum())
        examples = examples.take(np.flatnonzero(is_labeled & ~is_duplicate))
        if not len(examples):
            return self
        if label_space.task.is_classification:
            is_missing = label_space.count_classes(examples.targets) == 0
            message = "%s has no row of %d class(es), so it cannot validate them: %s"
            self._warn_about_classes(is_missing, message, dev.source)
        return replace(self, dev=examples)

    def _warn_about_classes(self, class_mask: np.ndarray, message: str, source: str) -> None:
        if labels := [self.classes[class_index] for class_index in np.flatnonzero(class_mask)]:
            logger.warning(message, source, len(labels), format_label_list(labels))


def _validate_hierarchy(dataset: Dataset, hierarchy: LabelHierarchy) -> None:
    if hierarchy.level_count == 1:
        cause = f"no label contains `level_separator={hierarchy.separator!r}`"
        if dataset.columns.levels:
            cause = f"the column {dataset.columns.levels[1]!r} is empty"
        raise WenleiError(
            f"{dataset.source} has no hierarchy, because {cause}. It has: {format_label_list(hierarchy.labels)}."
        )
    if hierarchy.is_leaf.sum() == 1:
        raise WenleiError(
            f"{dataset.source}: the hierarchy has only one leaf, {hierarchy.labels[hierarchy.is_leaf.argmax()]!r}, and "
            f"every row, from row {dataset.row_numbers[0]}, is on its path. Add rows of a second leaf."
        )
    parent_count = (hierarchy.depths == 1).sum()
    child_names = [name for name, depth in zip(hierarchy.names, hierarchy.depths, strict=True) if depth == 2]
    if (
        len(dataset.columns.levels) > 1
        and len(set(child_names)) < parent_count <= len(child_names) < 1.5 * parent_count
    ):
        logger.warning(
            "%s: the column %r appears to hold the parents of %r. Pass `label_column` from the top level down.",
            *(dataset.source, dataset.columns.levels[1], dataset.columns.levels[0]),
        )


def _validate_class_count(dataset: Dataset, label_space: LabelSpace, known_class_count: int) -> None:
    class_count, is_single_label = label_space.class_count, label_space.task.is_single_label
    if not class_count:
        raise WenleiError(f"{dataset.source} has no labels, entities or answers to train on.")
    if (hierarchy := label_space.task.hierarchy) is not None:
        _validate_hierarchy(dataset, hierarchy)
    if is_single_label and class_count == 1:
        raise WenleiError(
            f"{dataset.source} has only one class, {label_space.classes[0]!r}, and a classifier needs two or more. "
            "Add rows of another class, or select the labels with `label_column`."
        )
    max_new_class_count = max(_MAX_SPARSE_CLASSES, _MAX_CLASSES_PER_ROW * len(dataset))
    if class_count > MAX_CLASSES or (is_single_label and class_count - known_class_count > max_new_class_count):
        raise WenleiError(
            f"{dataset.source} has {class_count:,} different labels in {len(dataset):,} rows. wenlei supports up to "
            f"{MAX_CLASSES:,} classes, most with several rows. If these are ids or texts, pass `label_column`."
        )
