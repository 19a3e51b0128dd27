"""Dynamic int8 quantization of an ONNX graph's linear layers, with one activation scale for each token.

ONNX Runtime's own dynamic quantization uses one scale for the whole batch, so a text's result would depend on the
other texts. Encoders also have outlier activation channels. Part of their magnitude is first migrated into the
weights, which halves the error: Xiao et al., "SmoothQuant", ICML 2023.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

_MIN_WEIGHT_COUNT = 128 * 128  # In a smaller layer, quantizing the input costs more time than it saves.
_INT8_MAX, _UINT8_MAX = 127, 255
_MIN_ZERO_POINT, _MAX_ZERO_POINT = 32, 223  # Leaves some range for both signs.
_MIN_SCALE = 1e-12
_CONTRIB_DOMAIN = "com.microsoft"


class QuantizationParameters(NamedTuple):
    #: (out_features, in_features)
    weight: np.ndarray
    #: (in_features,) The input is divided by these, and the weight multiplied.
    smoothing_factors: np.ndarray
    #: The uint8 value that represents an input of zero.
    zero_point: int


def collect_quantization_parameters(
    model: torch.nn.Module, run_calibration: Callable[[], object]
) -> dict[str, QuantizationParameters]:
    """Return the parameters of each large linear layer that ``run_calibration`` calls, by the name of its weight."""
    layer_names = {module: name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    layer_inputs = defaultdict(list)

    def record_input(layer: Any, inputs: tuple[torch.Tensor]) -> None:
        layer_inputs[layer].append(inputs[0].flatten(0, -2))

    large_layers = [layer for layer in layer_names if layer.weight.numel() >= _MIN_WEIGHT_COUNT]
    hooks = [layer.register_forward_pre_hook(record_input) for layer in large_layers]
    run_calibration()
    for hook in hooks:
        hook.remove()

    # Layers with the same input, such as query, key and value, share parameters so that it is quantized once.
    layers_by_input = defaultdict(list)
    for layer, inputs in layer_inputs.items():
        layers_by_input[inputs[0].data_ptr(), inputs[0].shape].append(layer)
    parameters = {}
    for layers in layers_by_input.values():
        activations = torch.cat(layer_inputs[layers[0]]).numpy()
        weights = [layer.weight.detach().numpy() for layer in layers]
        factors = np.sqrt(_compute_channel_ranges(activations) / _compute_channel_ranges(np.concatenate(weights)))
        zero_point = _compute_zero_point(activations / factors)
        for layer, weight in zip(layers, weights, strict=True):
            parameters[f"{layer_names[layer]}.weight"] = QuantizationParameters(weight, factors, zero_point)
    return parameters


def _compute_channel_ranges(matrix: np.ndarray) -> np.ndarray:
    """Return each column's largest magnitude, plus a floor for a channel that is zero in the sample or the weights."""
    ranges = np.abs(matrix).max(0)
    return ranges + np.median(ranges) / 8 + np.float32(1e-6)


def _compute_zero_point(activations: np.ndarray) -> int:
    """Divide the uint8 range in the ratio of a token's mean minimum to its mean maximum."""
    minimum = activations.min(1).clip(None, 0).mean()
    maximum = activations.max(1).clip(1e-6).mean()
    return int(np.clip(_UINT8_MAX * -minimum / (maximum - minimum), _MIN_ZERO_POINT, _MAX_ZERO_POINT))


def quantize_graph(
    float_model: onnx.ModelProto, parameters: dict[str, QuantizationParameters]
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """Return a copy in which the layers in ``parameters`` are int8, and their weights, which become graph inputs."""
    int8_model = onnx.ModelProto()
    int8_model.CopyFrom(float_model)
    graph, builder = int8_model.graph, _Int8GraphBuilder()
    # A traced linear layer is MatMul(input, Transpose(weight)).
    transpose_inputs = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Transpose"}
    for node in float_model.graph.node:
        weight_name = transpose_inputs.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight_name in parameters:
            builder.add_linear(node.input[0], weight_name, parameters[weight_name], node.output[0])
        else:
            builder.nodes.append(node)
    _replace_nodes(graph, builder.nodes)
    for name, array in builder.weights.items():
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element_type, array.shape))
    int8_model.opset_import.add(domain=_CONTRIB_DOMAIN, version=1)
    return int8_model, builder.weights


def _replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Set the graph's nodes, omitting the nodes, initializers and inputs that no output depends on."""
    used_names = {output.name for output in graph.output}
    del graph.node[:]
    for node in reversed(nodes):
        if used_names.intersection(node.output):
            used_names.update(node.input)
            graph.node.insert(0, node)
    for tensors in (graph.initializer, graph.input):
        for tensor in list(tensors):
            if tensor.name not in used_names:
                tensors.remove(tensor)


class _Int8GraphBuilder:
    """Accumulates ONNX nodes. Tensors are referred to by name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, np.ndarray] = {}
        self._node_indices = itertools.count()
        self._quantized_inputs: dict[tuple[str, bytes], tuple[str, str, str]] = {}

    def add_linear(
        self, input_name: str, weight_name: str, parameters: QuantizationParameters, output_name: str
    ) -> None:
        """Add ``output = input @ weight.T``, with one weight scale for each output channel."""
        weight = parameters.weight * parameters.smoothing_factors
        # Without VNNI, x86 sums adjacent products in 16 bits. It saturates if two adjacent weights sum to over 128.
        pair_sums = np.add.reduceat(weight, np.arange(0, weight.shape[1], 2), axis=1)
        magnitudes = np.maximum(np.abs(weight).max(1), np.abs(pair_sums).max(1))
        scales = np.maximum(magnitudes, _MIN_SCALE) / np.float32(_INT8_MAX)
        scales_name, int8_name = f"{weight_name}.scales", f"{weight_name}.int8"
        self.weights[scales_name] = scales
        self.weights[int8_name] = np.ascontiguousarray(np.rint(weight / scales[:, None]).astype(np.int8).T)

        cache_key = (input_name, parameters.smoothing_factors.tobytes())
        if cache_key not in self._quantized_inputs:
            self._quantized_inputs[cache_key] = self._add_input_quantization(input_name, parameters)
        tokens, token_scales, batch_shape = self._quantized_inputs[cache_key]
        # The operator takes only a scalar input scale, so the token scales are applied to its result.
        unit_scale = self._add_constant(1, np.float32)
        zero_point = self._add_constant(parameters.zero_point, np.uint8)
        product = self._add_node(
            "MatMulIntegerToFloat", tokens, int8_name, unit_scale, scales_name, zero_point, domain=_CONTRIB_DOMAIN
        )
        product = self._add_node("Mul", product, token_scales)
        output_shape = self._add_node("Concat", batch_shape, self._add_constant([len(weight)]), axis=0)
        self.nodes.append(helper.make_node("Reshape", [product, output_shape], [output_name]))

    def _add_input_quantization(self, input_name: str, parameters: QuantizationParameters) -> tuple[str, str, str]:
        """Return the uint8 input (tokens, in_features), its scales (tokens, 1), and the input's leading dimensions."""
        add_node, add_constant = self._add_node, self._add_constant
        zero_point = parameters.zero_point
        channel_axis = add_constant([1])
        tokens = add_node("Reshape", input_name, add_constant([-1, len(parameters.smoothing_factors)]))
        tokens = add_node("Mul", tokens, add_constant(1 / parameters.smoothing_factors, np.float32))
        maxima = add_node("ReduceMax", tokens, channel_axis, keepdims=0)
        positive_scales = add_node("Div", maxima, add_constant(_UINT8_MAX - zero_point, np.float32))
        minima = add_node("ReduceMin", tokens, channel_axis, keepdims=0)
        negative_scales = add_node("Div", minima, add_constant(-zero_point, np.float32))
        scales = add_node("Max", positive_scales, negative_scales, add_constant(_MIN_SCALE, np.float32))
        zero_points = add_node("Expand", add_constant(zero_point, np.uint8), add_node("Shape", scales))
        quantized = add_node("QuantizeLinear", tokens, scales, zero_points, axis=0)
        return quantized, add_node("Unsqueeze", scales, channel_axis), add_node("Shape", input_name, end=-1)

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output_name = f"int8_{next(self._node_indices)}"
        self.nodes.append(helper.make_node(operator, inputs, [output_name], **attributes))
        return output_name

    def _add_constant(self, value: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        return self._add_node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))
