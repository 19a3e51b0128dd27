"""Adding an ``ExampleDetector`` to a fitted model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wenlei.linear.example_detector import ExampleDetector, set_example_similarity
from wenlei.protocols import FitRequest, ModelArtifact, ModelOutput
from wenlei.text.pattern_removal import PatternRemover


def add_example_detector(
    request: FitRequest,
    out_of_scope_texts: Sequence[str],
    artifact: ModelArtifact,
    output: ModelOutput,
    validation_indices: np.ndarray,
) -> tuple[ModelArtifact, ModelOutput]:
    """Fit a detector on ``out_of_scope_texts`` or, without any, keep that of the request's initial model.

    Returns:
        ``artifact`` with the detector's files, and ``output`` with its signal. ``output`` is for the rows
        ``validation_indices`` of the request's folds or dev set.
    """
    detector, fold_output = request.initial_model and ExampleDetector.from_files(request.initial_model.files), None
    if out_of_scope_texts:
        stripped_texts = PatternRemover(request.settings.strip)(list(out_of_scope_texts))
        detector, fold_output = ExampleDetector.fit(
            request.train.texts, stripped_texts, request.folds, request.settings.seed
        )
    if detector is None:
        return artifact, output
    if fold_output is not None:
        output = set_example_similarity(output, fold_output.take(validation_indices))
    else:
        examples = request.dev or request.train.take(np.concatenate(request.folds))
        output = detector.apply(output, examples.take(validation_indices).texts)
    return artifact._replace(files={**artifact.files, **detector.to_files()}), output
