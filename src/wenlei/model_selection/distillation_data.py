"""Building a student's training set from labeled rows, unlabeled texts, spliced texts and soft labels."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wenlei.augmentation.splicing import generate_spliced_texts
from wenlei.data.dataset import Dataset, take_items
from wenlei.data.examples import NO_CLASS
from wenlei.inference.model import Model
from wenlei.model_selection.soft_labels import compute_soft_labels
from wenlei.registry import ModelSpec
from wenlei.settings import Settings
from wenlei.text.fingerprints import compute_fingerprints
from wenlei.training.training_data import TrainingData

logger = logging.getLogger(__name__)

#: Used for a student that does not have the settings ``temperature`` and ``teacher_weight``.
_DEFAULT_TEMPERATURE, _DEFAULT_TEACHER_WEIGHT = 2.0, 0.5
#: A linear student cannot fit both real and spliced texts, so all spliced ones weigh this fraction of the real ones.
_LINEAR_SPLICED_WEIGHT = 0.4
#: The scoring order under a deadline. Unlabeled texts add the most information.
_UNLABELED_PRIORITY, _LABELED_PRIORITY, _SPLICED_PRIORITY = range(3)


def build_distillation_data(
    data: TrainingData,
    teachers: Sequence[Model],
    unlabeled: Dataset,
    spliced_ratio: float,
    student_spec: ModelSpec,
    settings: Settings,
    deadline: float | None,
) -> TrainingData:
    """Return the labeled rows, then the unlabeled and the spliced texts, each with the teachers' probabilities.

    ``spliced_ratio`` is the number of spliced texts for each real text. Of the rows that the teachers do not score
    before ``deadline``, labeled rows keep their label as the soft target, and the others are dropped.
    """
    train, task = data.train, data.label_space.classification_task
    validation_fingerprints = compute_fingerprints(data.validation_examples.texts, data.validation_examples.pairs)
    unlabeled = _drop_unusable_texts(unlabeled, validation_fingerprints)
    texts, pairs = train.texts + unlabeled.texts, train.pairs and train.pairs + (unlabeled.pairs or [])
    spliced = _drop_unusable_texts(_splice_texts(texts, pairs, spliced_ratio, settings.seed), validation_fingerprints)
    labeled_count, real_count = len(train), len(texts)
    texts, pairs = texts + spliced.texts, pairs and pairs + (spliced.pairs or [])

    priorities = np.repeat(
        [_LABELED_PRIORITY, _UNLABELED_PRIORITY, _SPLICED_PRIORITY], [labeled_count, len(unlabeled), len(spliced)]
    )
    temperature = getattr(settings, "temperature", _DEFAULT_TEMPERATURE)
    scored_indices, probabilities = compute_soft_labels(
        teachers, texts, pairs, data.classes, temperature, deadline, priorities
    )
    if len(scored_indices) < len(texts):
        logger.warning("Within `time`, the teachers scored only %d of %d texts.", len(scored_indices), len(texts))
    label_matrix = data.label_space.build_indicator_matrix(train.targets)
    soft_targets = np.zeros((len(texts), len(data.classes)), np.float32)
    soft_targets[:labeled_count] = label_matrix
    soft_targets[scored_indices] = probabilities

    targets = np.concatenate([train.targets, task.predict_targets(soft_targets[labeled_count:], threshold=0.5)])
    if task.is_single_label:
        # A linear student computes feature statistics from hard labels, so its real texts keep the predicted ones.
        targets[labeled_count if student_spec.is_neural else real_count :] = NO_CLASS
    # Only the neural single-label loss has separate terms for the label and the teacher. The others get a mixture.
    if not (student_spec.is_neural and task.is_single_label):
        label_weight = 1 - getattr(settings, "teacher_weight", _DEFAULT_TEACHER_WEIGHT)
        soft_targets[:labeled_count] += label_weight * (label_matrix - soft_targets[:labeled_count])

    weights = np.ones(len(texts), np.float32)
    weights[:labeled_count] = train.weights / train.weights.mean()
    if not student_spec.is_neural:
        weights[real_count:] = _LINEAR_SPLICED_WEIGHT / max(spliced_ratio, 1)

    examples = replace(
        train, texts=texts, targets=targets, weights=weights, pairs=pairs, teacher_probabilities=soft_targets
    ).take(np.union1d(np.arange(labeled_count), scored_indices))
    return replace(data, train=examples, groups=compute_fingerprints(examples.texts, examples.pairs))


def _splice_texts(texts: list[str], pairs: list[str] | None, ratio: float, seed: int) -> Dataset:
    generator = np.random.default_rng(seed)
    parent_indices = np.resize(generator.permutation(len(texts)), round(ratio * len(texts)))
    spliced_texts = generate_spliced_texts(texts, parent_indices, generator)
    return Dataset(spliced_texts, pairs=pairs and take_items(pairs, parent_indices))


def _drop_unusable_texts(dataset: Dataset, validation_fingerprints: np.ndarray) -> Dataset:
    """Drop blank texts and duplicates of validation rows."""
    is_blank = np.array([not text.strip() for text in dataset.texts], np.bool_)
    is_duplicate = np.isin(compute_fingerprints(dataset.texts, dataset.pairs), validation_fingerprints)
    return dataset.take(np.flatnonzero(~is_blank & ~is_duplicate))
