"""The data of a residual encoder: a cascade stage that is trained to correct ``ngram`` where ``ngram`` is uncertain.

The encoder's logits are added to scaled log probabilities of ``ngram``, as in boosting. It therefore spends no steps on
what ``ngram`` has learned, and needs only the uncertain rows, in training as in validation and prediction.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wenlei.calibration.parameters import Calibration
from wenlei.inference.ensemble import compute_aligned_log_probabilities, compute_confidence
from wenlei.model_selection.ensemble_builder import EnsembleBuilder, EnsembleMember
from wenlei.protocols import ModelOutput
from wenlei.settings import Settings
from wenlei.training.class_weights import apply_class_weights
from wenlei.training.fit import ValidatedModel, predict_out_of_fold
from wenlei.training.model_builder import update_manifest
from wenlei.training.training_data import TrainingData

#: Settings that the encoder must not inherit. Its rows are already weighted and sampled, and the cascade abstains.
RESIDUAL_OVERRIDES = {"class_weight": "none", "dev_rows": None, "min_precision": None, "device": "cpu"}
#: The weight of the first stage's log probabilities in the encoder's training logits.
_BASE_WEIGHT = 0.5
#: Added to a row's uncertainty in sampling, so that some confident rows are trained on too.
_MIN_SAMPLING_WEIGHT = 0.01
#: The encoder is validated on the least confident rows that hold this fraction of the first stage's expected errors.
_DEFERRED_ERROR_FRACTION = 0.95
_MIN_PROBABILITY = 1e-7


class ResidualData(NamedTuple):
    #: Training rows in descending order of priority, and the deferred validation rows. Both have ``base_logits``.
    data: TrainingData
    #: The ascending indices of the deferred rows among the first stage's validation rows.
    deferred_indices: np.ndarray

    def take_prefixes(self, training_count: int, validation_count: int) -> ResidualData:
        data = self.data.take(np.arange(min(training_count, len(self.data.train))))
        dev = self.data.validation_examples
        return self._replace(data=replace(data, dev=dev.take(np.arange(min(validation_count, len(dev))))))


def build_residual_data(data: TrainingData, first_stage: ValidatedModel, settings: Settings) -> ResidualData:
    """``first_stage`` was fitted to ``data`` with ``settings``. The result has its class weights applied."""
    probabilities = predict_out_of_fold(data, first_stage.model.manifest.model, settings)
    probabilities = np.where(np.isnan(probabilities), data.prior, probabilities)
    base_logits = (_BASE_WEIGHT * np.log(probabilities + _MIN_PROBABILITY)).astype(np.float32)
    data = apply_class_weights(data, settings)
    data = replace(data, train=replace(data.train, base_logits=base_logits))
    # Sorting by these keys makes every prefix a weighted sample without replacement (Efraimidis and Spirakis, 2006).
    sampling_weights = 1 - probabilities.max(1) + _MIN_SAMPLING_WEIGHT
    keys = np.random.default_rng(settings.seed).exponential(size=len(sampling_weights)) / sampling_weights

    log_probabilities = _get_log_probabilities(first_stage).logits
    deferred_indices = _find_deferred_rows(1 - compute_confidence(log_probabilities))
    dev = replace(first_stage.validation_examples, base_logits=_BASE_WEIGHT * log_probabilities).take(deferred_indices)
    # Only the first stage scores how far a text is out of scope.
    return ResidualData(replace(data.take(np.argsort(keys)), dev=dev, out_of_scope_texts=()), deferred_indices)


def build_cascade_members(
    first_stage: ValidatedModel, encoder: ValidatedModel, deferred_indices: np.ndarray, settings: Settings
) -> tuple[EnsembleBuilder, list[EnsembleMember]]:
    """Return both members on the longest prefix of the shuffled validation rows whose deferred rows were all scored."""
    assert first_stage.validation_output is not None and encoder.validation_output is not None
    scored_count = len(encoder.validation_examples)
    row_count = np.append(deferred_indices, len(first_stage.validation_examples))[scored_count]
    row_indices = np.arange(row_count)
    examples = first_stage.validation_examples.take(row_indices)
    builder = EnsembleBuilder(examples, settings)
    first_member = builder.build_member(first_stage.model, first_stage.validation_output.take(row_indices))

    # A confident row gets the logits with which the second stage repeats the first. It gains nothing by being
    # deferred, so the fitted threshold stays within the rows that the encoder was validated on.
    logits = (1 - _BASE_WEIGHT) * first_member.validation_output.logits
    has_known_features = first_member.validation_output.has_known_features.copy()
    logits[deferred_indices[:scored_count]] = encoder.validation_output.logits
    has_known_features[deferred_indices[:scored_count]] = encoder.validation_output.has_known_features
    # The encoder's logits are a correction, which must not be calibrated or scored as a prediction.
    prior = examples.label_space.compute_prior(examples.targets).tolist()
    calibration = Calibration(shifts=[0.0] * len(prior), prior=prior)
    model = update_manifest(encoder.model, calibration=calibration, scores={})
    return builder, [first_member, builder.build_member(model, ModelOutput(logits, has_known_features))]


def _get_log_probabilities(result: ValidatedModel) -> ModelOutput:
    assert result.validation_output is not None
    return compute_aligned_log_probabilities(result.model, result.validation_output, result.model.classes_)


def _find_deferred_rows(uncertainty: np.ndarray) -> np.ndarray:
    order = np.argsort(-uncertainty, kind="stable")
    expected_errors = np.cumsum(uncertainty[order])
    return np.sort(order[: np.searchsorted(expected_errors, _DEFERRED_ERROR_FRACTION * expected_errors[-1]) + 1])
