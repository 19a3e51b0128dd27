"""Making a trained model predict the given labels, by fitting a residual on its logits."""

from __future__ import annotations

import numpy as np

from wenlei.data.dataset import take_items
from wenlei.data.examples import Examples
from wenlei.inference.model import Model
from wenlei.linear.residual import RESIDUAL_FILES, Residual
from wenlei.text.pattern_removal import PatternRemover

#: Limits on the rows that the n-gram weights are fitted on, which bound their size and the fitting time.
_MAX_CORRECTION_ROWS, _MAX_ANCHOR_ROWS = 1_000, 20_000


def apply_corrections(model: Model, examples: Examples, is_required: np.ndarray, *, generalize: bool) -> Model:
    """Return a model that predicts the labels of each required row. With ``generalize``, similar texts change too."""
    if not is_required.any():
        return model
    task, rule = model.label_space.classification_task, model.decision_rule
    output = model.compute_logits(examples.texts, examples.pairs)
    is_error = task.find_errors(rule, output, examples.targets)
    is_correction = is_error & is_required

    remove_patterns = PatternRemover(model.manifest.settings.get("strip", ()))
    texts, pairs = remove_patterns(examples.texts), examples.pairs and remove_patterns(examples.pairs)
    labels = task.build_indicator_matrix(examples.targets, range(len(model.classes_)))
    residual = model.residual or Residual.create_empty(len(model.classes_))
    if generalize and pairs is None:
        shuffle = np.random.default_rng(0).permutation
        row_indices = np.append(
            shuffle(np.flatnonzero(is_correction))[:_MAX_CORRECTION_ROWS],
            shuffle(np.flatnonzero(~is_error & output.has_known_features))[:_MAX_ANCHOR_ROWS],
        )
        logits, fitted_texts = output.logits[row_indices], take_items(texts, row_indices)
        residual = residual.fit_ngrams(fitted_texts, logits, labels[row_indices], is_correction[row_indices], rule)
        output = replace_residual(model, residual).compute_logits(examples.texts)
        # The n-gram weights must not turn a correct row of the data into an error.
        is_required = is_required | (~is_error & task.find_errors(rule, output, examples.targets))
    row_indices = np.flatnonzero(is_required)
    texts, pairs = take_items(texts, row_indices), pairs and take_items(pairs, row_indices)
    return replace_residual(model, residual.add_labels(texts, pairs, labels[row_indices]))


def replace_residual(model: Model, residual: Residual) -> Model:
    files = {name: content for name, content in model.files.items() if name not in RESIDUAL_FILES}
    updated = Model(model.manifest, files | residual.to_files(), model.device)
    updated.predictor, updated.timings = model.predictor, model.timings
    return updated
