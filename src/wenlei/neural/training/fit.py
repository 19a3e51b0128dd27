"""The fit function of neural models: resolve the settings, build the model, train it and export it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import monotonic

import numpy as np
import torch

from wenlei.data.examples import Examples
from wenlei.inference.centroids import Centroids, average_chunk_features
from wenlei.neural.architectures.base import Network
from wenlei.neural.devices import DeviceContext, fork_random_state
from wenlei.neural.export.graph_files import extend_artifact
from wenlei.neural.export.onnx_export import AGREEMENT_ROWS, CALIBRATION_ROWS, build_calibration_inputs, export_network
from wenlei.neural.heads.base import TaskModel
from wenlei.neural.heads.classification import ClassificationModel
from wenlei.neural.settings import NetworkSettings
from wenlei.neural.training.centroid_fitting import compute_fold_novelty, fit_centroids_on_sample, get_centroid_groups
from wenlei.neural.training.checkpointing import CheckpointManager, compute_run_digest
from wenlei.neural.training.frozen_encoder import encode_training_rows, scatter_output, select_training_rows
from wenlei.neural.training.linear_probe import fit_linear_probe
from wenlei.neural.training.long_texts import resolve_long_text_strategy
from wenlei.neural.training.sampling import compute_sampling_probabilities
from wenlei.neural.training.schedule import get_evaluation_count
from wenlei.neural.training.setup import TrainingSetup, set_up_training
from wenlei.neural.training.trainer import Trainer, estimate_export_seconds
from wenlei.protocols import FitRequest, FitResult
from wenlei.text.pipeline import TextPipeline
from wenlei.text.token_encoder import TokenEncoder

logger = logging.getLogger(__name__)

#: The validation rows scored by all evaluations during training, as a fraction of the rows trained on in all epochs.
_EVALUATION_ROW_FRACTION = 0.1
_MIN_EVALUATION_ROW_COUNT = 500
#: The time for inference on a token, relative to the time for training on it.
_RELATIVE_INFERENCE_COST = 0.4


def fit_network(network_class: type[Network], request: FitRequest[NetworkSettings]) -> FitResult:
    """Train and export a ``network_class``. Without ``request.dev``, early stopping uses the training rows."""
    device_context = DeviceContext(request.settings.device, request.settings.bf16)
    if request.train.base_logits is not None:
        return _fit_residual_encoder(network_class, request, device_context)
    request, token_encoder = _resolve_request(network_class, request)
    settings = request.settings
    # Evaluation and export use prefixes of the validation set, so it is shuffled.
    validation_examples = request.dev or request.train
    validation_order = np.random.default_rng(settings.seed).permutation(len(validation_examples))
    validation_examples = validation_examples.take(validation_order)
    with fork_random_state(device_context.device):
        torch.manual_seed(settings.seed)
        encoder_config = request.initial_model.config["blueprint"] if request.initial_model else None
        network = network_class.create(settings, token_encoder, encoder_config)
        setup = set_up_training(request, network, token_encoder, device_context)
        if network.frozen:
            result, export_examples = _fit_head(setup, validation_examples, validation_order, device_context)
        else:
            result, export_examples = _run_trainer(setup, validation_examples, device_context), validation_examples
            if isinstance(setup.model, ClassificationModel):
                setup.model.eval()
                setup.predictor.centroids = fit_centroids_on_sample(setup.predictor, request.train, settings.seed)
        start_time = monotonic()
        artifact = export_network(setup.model.cpu(), setup.artifact, export_examples, result.settings.int8)
    if setup.predictor.centroids is not None:
        artifact = extend_artifact(artifact, setup.predictor.centroids.to_files())
    return replace(result, artifact=artifact, timings={"export": monotonic() - start_time})


def _resolve_request(
    network_class: type[Network], request: FitRequest[NetworkSettings]
) -> tuple[FitRequest[NetworkSettings], TokenEncoder]:
    """Return ``request`` with its data-dependent defaults set, and the token encoder that they were chosen for."""
    initial_token_encoder = None
    if initial_model := request.initial_model:
        initial_token_encoder = TextPipeline.load(initial_model.config["pipeline"], initial_model.files).token_encoder
    settings, token_encoder = network_class.prepare_token_encoder(request, initial_token_encoder)
    token_counts = token_encoder(request.train.texts).lengths
    if request.train.pairs:
        token_counts = token_counts + token_encoder(request.train.pairs).lengths
    settings = network_class.resolve_defaults(settings, request, token_counts)
    return replace(request, settings=resolve_long_text_strategy(settings, request.task)), token_encoder


def _fit_head(
    setup: TrainingSetup, validation_examples: Examples, validation_order: np.ndarray, device_context: DeviceContext
) -> tuple[FitResult, Examples]:
    """Fit the head of a frozen encoder on as many rows as the time limit allows.

    ``validation_order`` has the original index of each of the shuffled ``validation_examples``.

    Returns:
        The result, and the validation examples that export has time to score.
    """
    request = setup.request
    deadline = None if request.deadline is None else request.deadline - estimate_export_seconds(setup.model)
    plan = encode_training_rows(request, setup.chunks, setup.predictor, validation_examples, deadline)
    head_request = select_training_rows(request, plan.row_indices)
    training_examples = head_request.train
    if len(training_examples) < len(request.train):
        setup = setup._replace(chunks=setup.predictor.pipeline(training_examples.texts, training_examples.pairs))
    scored_examples = validation_examples.take(np.arange(plan.validation_row_count))
    features = average_chunk_features(plan.features, setup.chunks.text_offsets)
    groups = get_centroid_groups(training_examples)
    setup.predictor.centroids = Centroids.fit(features, groups)

    if request.settings.uses_linear_probe:
        assert isinstance(setup.model, ClassificationModel)
        fold_output = fit_linear_probe(setup.model, plan.features, setup.chunks.text_offsets, head_request)
        if fold_output is not None:
            unknown_fractions = setup.predictor.compute_unknown_fractions(setup.chunks)
            novelty = compute_fold_novelty(features, unknown_fractions, groups, head_request.folds)
            fold_output = fold_output._replace(novelty=novelty)
            is_encoded = np.isin(np.concatenate(request.folds), plan.row_indices)
            fold_output = scatter_output(fold_output, np.flatnonzero(is_encoded), len(is_encoded))
        result = FitResult(setup.artifact, request.settings, fold_output)
    else:
        if request.deadline is not None:
            head_request = replace(head_request, deadline=request.deadline - plan.evaluation_seconds)
        head_setup = setup._replace(request=head_request, frozen_features=plan.features)
        result = _run_trainer(head_setup, scored_examples, device_context)
    result = replace(result, training_row_count=len(training_examples))

    scored_count, validation_count = len(scored_examples), len(validation_examples)
    if scored_count < validation_count:
        logger.warning("Within `time`, the model is validated on only %d of %d rows.", scored_count, validation_count)
        output = setup.predictor.compute_logits(scored_examples.texts, scored_examples.pairs)
        output = scatter_output(output, validation_order[:scored_count], validation_count)
        result = replace(result, validation_output=output)
    if plan.agreement_row_count:
        return result, validation_examples.take(np.arange(plan.agreement_row_count))
    logger.warning("Skipped the int8 graph, since `time` is too short to check it.")
    return replace(result, settings=result.settings.model_copy(update={"int8": False})), validation_examples


def _fit_residual_encoder(
    network_class: type[Network], request: FitRequest[NetworkSettings], device_context: DeviceContext
) -> FitResult:
    """Train the top layers of an encoder on cached states, using the prefixes of the rows that the time allows."""
    # These import Transformers, which the other networks do not need.
    from wenlei.neural.architectures.bert import Bert
    from wenlei.neural.training.frozen_states import FrozenStateCache
    from wenlei.neural.training.residual_encoder import encode_rows_until, truncate_to_one_window

    request, token_encoder = _resolve_request(network_class, request)
    settings = request.settings
    assert request.dev is not None and settings.max_length is not None
    # The cache holds one window for each row. Prediction reads every window.
    dev = truncate_to_one_window(request.dev, token_encoder, settings.max_length)
    request = replace(request, train=truncate_to_one_window(request.train, token_encoder, settings.max_length), dev=dev)
    with fork_random_state(device_context.device):
        torch.manual_seed(settings.seed)
        network = network_class.create(settings, token_encoder)
        assert isinstance(network, Bert)
        setup = set_up_training(request, network, token_encoder, device_context)
        pipeline = setup.predictor.pipeline
        calibration_examples = dev.take(np.arange(min(len(dev), CALIBRATION_ROWS)))
        cache = FrozenStateCache(network, *build_calibration_inputs(pipeline, calibration_examples))
        deadline = None if request.deadline is None else request.deadline - estimate_export_seconds(setup.model)
        counts = encode_rows_until(cache, setup.chunks, pipeline(dev.texts), network, deadline)
        logger.info("The encoder trains on %d of %d rows, mostly uncertain ones.", counts.training, len(request.train))

        train, scored_examples = request.train.take(np.arange(counts.training)), dev.take(np.arange(counts.validation))
        train = replace(train, weights=train.weights / (train.weights.mean() or 1))
        setup = setup._replace(request=replace(request, train=train), chunks=pipeline(train.texts))
        network.get_cached_states = cache.get_states
        result = _run_trainer(setup, scored_examples, device_context)
        output = setup.predictor.compute_logits(scored_examples.texts, None)
        network.get_cached_states = None

        start_time = monotonic()
        artifact = export_network(setup.model, setup.artifact, calibration_examples, True, cache.quantization)
    return replace(
        result,
        artifact=artifact,
        validation_output=scatter_output(output, np.arange(counts.validation), len(dev)),
        timings={"export": monotonic() - start_time},
        training_row_count=counts.training,
    )


def _run_trainer(setup: TrainingSetup, validation_examples: Examples, device_context: DeviceContext) -> FitResult:
    """Evaluations during training use only a prefix of ``validation_examples``, which must be shuffled."""
    request, settings = setup.request, setup.request.settings
    training_count, validation_count = len(request.train), len(validation_examples)
    rows_in_all_evaluations = _EVALUATION_ROW_FRACTION * settings.epochs * training_count
    evaluation_row_count = int(rows_in_all_evaluations / get_evaluation_count(settings.epochs))
    evaluation_row_count = min(max(evaluation_row_count, _MIN_EVALUATION_ROW_COUNT), validation_count)
    objective = setup.build_objective(validation_examples.take(np.arange(evaluation_row_count)))

    # The last step is followed by one more evaluation, the int8 agreement check and calibration.
    agreement_row_count = min(validation_count, 2 * AGREEMENT_ROWS) if settings.int8 else 0
    final_row_count = evaluation_row_count + agreement_row_count + validation_count
    objective.final_evaluation_token_count = int(
        _RELATIVE_INFERENCE_COST * final_row_count * objective.token_counts.sum() / training_count
    )
    if settings.skip_easy:
        objective.sampling_probabilities = compute_sampling_probabilities(request)

    checkpoints = None
    if request.checkpoint_directory is not None:
        run_digest = compute_run_digest([request], device_context.world_size)
        checkpoints = CheckpointManager(request.checkpoint_directory, run_digest, setup.model)
    trainer = Trainer(objective, settings, device_context)
    with _interpolate_weights(setup.model, request.update_weight):
        state = trainer.train(request.deadline, checkpoints, request.resume)
    if state.max_steps < len(trainer.batches):
        # The saved recipe then reproduces a time-limited run without a clock.
        settings = settings.model_copy(update={"max_steps": state.max_steps})
    return FitResult(setup.artifact, settings, history=state.history, interrupted=state.interrupted)


@contextmanager
def _interpolate_weights(model: TaskModel, update_weight: float) -> Iterator[None]:
    """Keep the fraction ``update_weight`` of the change that the block makes to each parameter."""
    if update_weight >= 1:
        yield
        return
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    initial_values = [parameter.detach().to("cpu", copy=True) for parameter in parameters]
    yield
    for parameter, initial_value in zip(parameters, initial_values, strict=True):
        parameter.data.lerp_(initial_value.to(parameter.device), 1 - update_weight)
