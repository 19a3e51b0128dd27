"""An ``ngram`` classifier that separates a user's out-of-scope examples from the training texts.

Any model can have one. Its logit is the novelty signal ``EXAMPLE_SIMILARITY``.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from wenlei.data.examples import Examples
from wenlei.linear.svm import NgramSettings, NgramSVM
from wenlei.linear.training import fit_linear_model
from wenlei.protocols import FitRequest, ModelArtifact, ModelFiles, ModelOutput, NoveltySignal
from wenlei.tasks import LabelSpace, get_task

_FILE_PREFIX = "out_of_scope_"
_CONFIG_FILE = "config.json"
_MODEL_NAME = "ngram"
_IN_SCOPE, _OUT_OF_SCOPE = 0, 1
#: The SVM's target for an in-scope text. A lower logit is no further evidence.
_IN_SCOPE_LOGIT = -1


class ExampleDetector:
    def __init__(self, artifact: ModelArtifact) -> None:
        self._artifact = artifact
        self._predictor = NgramSVM(artifact)

    @classmethod
    def fit(
        cls, in_scope_texts: list[str], out_of_scope_texts: list[str], folds: Sequence[np.ndarray], seed: int
    ) -> tuple[ExampleDetector, ModelOutput | None]:
        """Return the detector, and its out-of-fold output for ``folds``, which index ``in_scope_texts``."""
        label_space = LabelSpace(get_task("single-label"), [_IN_SCOPE, _OUT_OF_SCOPE])
        targets = np.repeat([_IN_SCOPE, _OUT_OF_SCOPE], [len(in_scope_texts), len(out_of_scope_texts)])
        weights = np.ones(len(targets), np.float32)
        train = Examples(in_scope_texts + out_of_scope_texts, targets, weights, label_space=label_space)
        request = FitRequest(
            _MODEL_NAME, "single-label", label_space.classes, NgramSettings(seed=seed), train, None, folds
        )
        result = fit_linear_model(NgramSVM, request)
        return cls(result.artifact), result.validation_output

    @classmethod
    def from_files(cls, files: ModelFiles) -> ExampleDetector | None:
        own_files = {name.removeprefix(_FILE_PREFIX): files[name] for name in files if name.startswith(_FILE_PREFIX)}
        if not own_files:
            return None
        config = json.loads(bytes(own_files.pop(_CONFIG_FILE)))
        return cls(ModelArtifact(_MODEL_NAME, config, own_files))

    def to_files(self) -> ModelFiles:
        files = {**self._artifact.files, _CONFIG_FILE: json.dumps(self._artifact.config).encode()}
        return {_FILE_PREFIX + name: content for name, content in files.items()}

    def apply(self, output: ModelOutput, texts: list[str]) -> ModelOutput:
        """Return a model's ``output`` for ``texts``, with this detector's signal."""
        return set_example_similarity(output, self._predictor.compute_logits(texts, None))


def set_example_similarity(output: ModelOutput, detector_output: ModelOutput) -> ModelOutput:
    assert output.novelty is not None
    novelty = output.novelty.copy()
    similarity = np.maximum(detector_output.logits[:, _OUT_OF_SCOPE] - _IN_SCOPE_LOGIT, 0)
    novelty[:, NoveltySignal.EXAMPLE_SIMILARITY] = similarity
    return output._replace(novelty=novelty)
