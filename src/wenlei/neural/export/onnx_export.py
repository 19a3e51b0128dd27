"""Exporting a trained network: its weights, and ONNX graphs that are verified against torch."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
import torch

from wenlei.data.examples import Examples
from wenlei.inference.backends import INT8_GRAPH, OnnxBackend, add_int8_reference
from wenlei.inference.neural_config import CHUNK_GRAPH, DOCUMENT_GRAPH, SENTENCE_ATTENTION_GRAPH
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.inference.weight_storage import INT8_WEIGHTS_FILE, WEIGHT_NAME_PREFIX, WEIGHTS_FILE, compress_weights
from wenlei.metrics import compute_wilson_interval
from wenlei.neural.export.graph_files import add_graphs, extend_artifact, trace_graph
from wenlei.neural.export.quantization import QuantizationParameters, collect_quantization_parameters, quantize_graph
from wenlei.neural.heads.base import TaskModel
from wenlei.neural.torch_backend import TorchBackend
from wenlei.protocols import ModelArtifact
from wenlei.text.pipeline import TextPipeline

logger = logging.getLogger(__name__)

#: int8 and float predictions are compared in batches of this many validation rows.
AGREEMENT_ROWS = 200
_MIN_INT8_AGREEMENT = 0.99
_AGREEMENT_Z_SCORE = 1.3  # One-sided 90 % confidence.
CALIBRATION_ROWS = 16
_CALIBRATION_TOKENS = 48
_REFERENCE_ROWS = 2
_FLOAT_TOLERANCE = 1e-3
#: These graphs take chunk features instead of token ids.
_DOCUMENT_LEVEL_GRAPHS = (DOCUMENT_GRAPH, SENTENCE_ATTENTION_GRAPH)


class _UnsupportedNetworkError(Exception):
    """ONNX cannot express this network. Any other export error is a defect, or an incompatible torch."""


def export_network(
    model: TaskModel,
    artifact: ModelArtifact,
    validation: Examples,
    int8: bool,
    validated_quantization: dict[str, QuantizationParameters] | None = None,
) -> ModelArtifact:
    """Return ``artifact``, which has the text pipeline, with the weights and graphs added.

    ``validation`` must be shuffled. If the export fails, it is logged and the result has only the weights.
    ``validated_quantization`` has the layers that already ran in int8 during training and validation. Exactly these are
    quantized, with no agreement check.
    """
    weights = {name: parameter.detach().numpy() for name, parameter in model.named_parameters()}
    files = {WEIGHTS_FILE: safetensors.numpy.save(weights)}
    batch_tokens = model.network.max_inference_batch_tokens
    artifact = extend_artifact(artifact, files, graphs=[], stores={}, batch_tokens=batch_tokens)
    try:
        artifact, chunk_graph, float_backend = _export_float_graphs(model, artifact, validation)
        if int8:
            return _export_int8_graph(model, artifact, chunk_graph, float_backend, validation, validated_quantization)
    except (_UnsupportedNetworkError, torch.onnx.OnnxExporterError) as error:
        reason = str(error).partition("\n")[0][:200]
        logger.warning("This model will need torch to predict, from the [train] extra: %s.", reason.rstrip("."))
    except Exception as error:  # Raising would discard the trained weights.
        has_float_graphs = bool(artifact.config["graphs"])
        logger.exception(
            "%s failed unexpectedly with torch %s and onnx %s (%r). The trained weights are kept, but the model %s.",
            "int8 quantization" if has_float_graphs else "ONNX export",
            torch.__version__,
            onnx.__version__,
            error,
            "has no int8 graph" if has_float_graphs else "will need torch to predict",
        )
    return _compress_artifact(model, artifact)


def _compress_artifact(model: TaskModel, artifact: ModelArtifact) -> ModelArtifact:
    return compress_weights(artifact) if model.network.compresses_weights else artifact


def _export_float_graphs(
    model: TaskModel, artifact: ModelArtifact, validation: Examples
) -> tuple[ModelArtifact, onnx.ModelProto, OnnxBackend]:
    """Trace each graph on one input shape, and compare ONNX Runtime with torch on two others."""
    if model.network.onnx_unsupported_reason:
        raise _UnsupportedNetworkError(model.network.onnx_unsupported_reason)
    torch_backend = TorchBackend(model)
    pipeline = NeuralPredictor(artifact, torch_backend).pipeline
    ids = pipeline(validation.texts[:CALIBRATION_ROWS], validation.pairs and validation.pairs[:CALIBRATION_ROWS]).ids

    def build_inputs(graph_name: str, lengths: list[int]) -> tuple[np.ndarray, np.ndarray]:
        clipped_lengths = np.minimum(lengths, pipeline.chunking.max_length)
        shape = (len(lengths), clipped_lengths.max())
        if graph_name in _DOCUMENT_LEVEL_GRAPHS:
            features = np.random.default_rng(0).standard_normal((*shape, model.network.output_size), np.float32)
            return features, clipped_lengths
        return np.resize(ids, (*shape, 2)).astype(np.int64), clipped_lengths

    graphs = {name: trace_graph(model, name, build_inputs(name, [7, 5, 6])) for name in model.graph_names}
    artifact = add_graphs(artifact, graphs, WEIGHTS_FILE)
    onnx_backend = OnnxBackend(artifact, int8=False)
    for lengths in ([3], [300, 9]):
        for name in graphs:
            inputs = build_inputs(name, lengths)
            outputs = zip(onnx_backend.run_graph(name, *inputs), torch_backend.run_graph(name, *inputs), strict=True)
            if not all(_is_close(actual, expected) for actual, expected in outputs):
                raise _UnsupportedNetworkError("its ONNX graph gives different results")
    return artifact, graphs[CHUNK_GRAPH], onnx_backend


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, _FLOAT_TOLERANCE, _FLOAT_TOLERANCE)


def build_calibration_inputs(pipeline: TextPipeline, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids and lengths that calibrate quantization: the first tokens of the last rows."""
    chunks = pipeline(examples.texts[-CALIBRATION_ROWS:], examples.pairs and examples.pairs[-CALIBRATION_ROWS:])
    ids, lengths = chunks.pad_chunks(chunks.text_offsets[:-1])
    return ids[:, :_CALIBRATION_TOKENS], np.minimum(lengths, _CALIBRATION_TOKENS)


def calibrate_quantization(model: TaskModel, ids: np.ndarray, lengths: np.ndarray) -> dict[str, QuantizationParameters]:
    """Return the parameters of the chunk graph's large linear layers, by their weight's name in the graph."""
    parameters = collect_quantization_parameters(
        model, lambda: TorchBackend(model).run_graph(CHUNK_GRAPH, ids, lengths)
    )
    return {WEIGHT_NAME_PREFIX + name: value for name, value in parameters.items()}


def _export_int8_graph(
    model: TaskModel,
    artifact: ModelArtifact,
    chunk_graph: onnx.ModelProto,
    float_backend: OnnxBackend,
    validation: Examples,
    validated_quantization: dict[str, QuantizationParameters] | None,
) -> ModelArtifact:
    """Return the final artifact, with a quantized ``chunk_graph`` if its predictions agree with the float graph's."""
    float_predictor = NeuralPredictor(artifact, float_backend)
    # Calibration uses the last rows, and the agreement test starts from the first.
    ids, lengths = build_calibration_inputs(float_predictor.pipeline, validation)
    parameters = validated_quantization
    if parameters is None:
        parameters = calibrate_quantization(model, ids, lengths)
    int8_graph, int8_weights = quantize_graph(chunk_graph, parameters)
    if not int8_weights:
        return _compress_artifact(model, artifact)
    if model.network.compresses_weights:
        # With these factors, the float weights can be recovered from the int8 ones.
        int8_weights |= {
            f"{name}.smoothing": layer.smoothing_factors
            for name, layer in parameters.items()
            if f"{name}.int8" in int8_weights
        }
    stored_weights = {name.removeprefix(WEIGHT_NAME_PREFIX): array for name, array in int8_weights.items()}
    int8_artifact = extend_artifact(artifact, {INT8_WEIGHTS_FILE: safetensors.numpy.save(stored_weights)})
    int8_artifact = _compress_artifact(model, add_graphs(int8_artifact, {INT8_GRAPH: int8_graph}, INT8_WEIGHTS_FILE))

    if validated_quantization is None:
        int8_predictor = NeuralPredictor(int8_artifact, OnnxBackend(int8_artifact, int8=True))
        counts = _count_agreements(int8_predictor, float_predictor, validation)
        agreement_count, row_count = counts
        if agreement_count < _MIN_INT8_AGREEMENT * row_count:
            logger.info("Keeping the float graph: int8 agrees with it on only %d of %d validation rows.", *counts)
            return _compress_artifact(model, artifact)
        logger.info("Keeping the int8 graph, which agrees with the float graph on %d of %d validation rows.", *counts)
    return add_int8_reference(int8_artifact, ids[:_REFERENCE_ROWS], lengths[:_REFERENCE_ROWS])


def _count_agreements(first: NeuralPredictor, second: NeuralPredictor, validation: Examples) -> tuple[int, int]:
    """Return (equal predictions, compared rows). Stops once the confidence interval excludes the threshold."""
    agreement_count = row_count = 0
    while row_count < len(validation):
        batch = validation.take(np.arange(row_count, min(row_count + AGREEMENT_ROWS, len(validation))))
        prediction_pairs = zip(_predict_targets(first, batch), _predict_targets(second, batch), strict=True)
        agreement_count += sum(actual == expected for actual, expected in prediction_pairs)
        row_count += len(batch)
        lower_bound, upper_bound = compute_wilson_interval(agreement_count, row_count, _AGREEMENT_Z_SCORE)
        if not lower_bound <= _MIN_INT8_AGREEMENT < upper_bound:
            break
    return agreement_count, row_count


def _predict_targets(predictor: NeuralPredictor, examples: Examples) -> list[Any]:
    if not examples.label_space.task.is_classification:
        return predictor.extract_spans(examples.texts, examples.pairs)[0]
    logits = predictor.compute_logits(examples.texts, examples.pairs).logits
    return examples.label_space.classification_task.predict_targets(logits).tolist()
