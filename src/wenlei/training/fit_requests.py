"""Building a ``FitRequest`` from training data, and running it with or without augmented rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wenlei.data.dataset import take_items
from wenlei.data.examples import Examples
from wenlei.protocols import FitRequest, FitResult, SettingsT
from wenlei.registry import get_model_spec
from wenlei.text.pattern_removal import PatternRemover
from wenlei.training.class_weights import apply_class_weights
from wenlei.training.training_data import TrainingData


class AugmentedExamples(NamedTuple):
    """Augmented texts, each with the index of its parent training row and the name of its edit."""

    texts: list[str]
    parent_indices: np.ndarray
    edits: list[str]

    def filter_rows(self, row_mask: np.ndarray) -> AugmentedExamples:
        row_indices = np.flatnonzero(row_mask)
        texts, edits = take_items(self.texts, row_indices), take_items(self.edits, row_indices)
        return AugmentedExamples(texts, self.parent_indices[row_indices], edits)


def build_fit_request(
    data: TrainingData, model_name: str, settings: SettingsT, folds: Sequence[np.ndarray] = ()
) -> FitRequest[SettingsT]:
    """Apply ``class_weight`` and ``strip``. A request with ``folds`` has no dev set."""
    remove_patterns = PatternRemover(settings.strip)

    def strip_texts(examples: Examples) -> Examples:
        pairs = examples.pairs and remove_patterns(examples.pairs)
        return replace(examples, texts=remove_patterns(examples.texts), pairs=pairs)

    data = apply_class_weights(data, settings)
    dev = None if folds else strip_texts(data.validation_examples)
    return FitRequest(model_name, data.task, data.classes, settings, strip_texts(data.train), dev, folds)


def run_fit_request(request: FitRequest[SettingsT], augmented: AugmentedExamples | None = None) -> FitResult[SettingsT]:
    """Fit the model. ``augmented`` rows are trained on, but excluded from the validation output."""
    spec = get_model_spec(request.model_name)
    if augmented is None:
        return spec.fit(request)
    augmented_request = add_augmented_examples(request, augmented)
    result = spec.fit(augmented_request)
    if not request.folds or result.validation_output is None:
        return result
    is_original = np.concatenate(augmented_request.folds) < len(request.train)
    return replace(result, validation_output=result.validation_output.take(is_original))


def add_augmented_examples(
    request: FitRequest[SettingsT], augmented: AugmentedExamples, relative_weight: float = 1.0
) -> FitRequest[SettingsT]:
    """Append augmented rows, each in its parent's fold and with ``relative_weight`` times its parent's weight."""
    row_count = len(request.train)
    train = request.train.take(np.append(np.arange(row_count), augmented.parent_indices))
    train.weights[row_count:] *= relative_weight
    texts = request.train.texts + PatternRemover(request.settings.strip)(augmented.texts)
    folds = [
        np.append(fold, row_count + np.flatnonzero(np.isin(augmented.parent_indices, fold))) for fold in request.folds
    ]
    return replace(request, train=replace(train, texts=texts), folds=folds)
