"""The forward pass of encoders with BERT's module layout, on the modules of a Transformers model.

It adds two things to that of Transformers: the last layer can compute only the ``[CLS]`` position, and Longformer's
sliding-window attention can be exported to ONNX.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wenlei.neural.architectures.layers import MASK_VALUE, build_attention_mask
from wenlei.neural.pretrained.loading import get_position_offset

SUPPORTED_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "longformer")


def compute_hidden_states(
    backbone: Any, embeddings: Tensor, segment_ids: Tensor, lengths: Tensor, cls_only: bool
) -> list[Tensor]:
    """Return the outputs of the embedding layer and of each layer, as (batch, time, hidden_size).

    With ``cls_only``, the last one is (batch, 1, hidden_size).
    """
    x = apply_embedding_layer(backbone, embeddings, segment_ids)
    return apply_layers(backbone, backbone.encoder.layer, x, lengths, cls_only)


def apply_embedding_layer(backbone: Any, embeddings: Tensor, segment_ids: Tensor) -> Tensor:
    embedding_layer = backbone.embeddings
    positions = torch.arange(embeddings.shape[1], device=embeddings.device) + get_position_offset(backbone)
    x = embeddings + embedding_layer.position_embeddings(positions) + embedding_layer.token_type_embeddings(segment_ids)
    return embedding_layer.dropout(embedding_layer.LayerNorm(x))


def apply_layers(backbone: Any, layers: Any, x: Tensor, lengths: Tensor, cls_only: bool = False) -> list[Tensor]:
    """Return ``x``, followed by the output of each of ``layers``."""
    head_count = backbone.config.num_attention_heads
    hidden_states = [x]
    attention_mask = build_attention_mask(x, lengths)
    key_mask = attention_mask.unsqueeze(1)
    for layer_index, layer in enumerate(layers):
        x, attention = hidden_states[-1], layer.attention.self
        is_cls_only_layer = cls_only and layer_index == len(layers) - 1
        query_input = x[:, :1] if is_cls_only_layer else x
        if backbone.config.model_type == "longformer":
            projections = attention.query_global(x[:, :1]), attention.key_global(x), attention.value_global(x)
            context = _compute_attention(*projections, key_mask, head_count)
            if not is_cls_only_layer:
                local_context = _compute_window_attention(x, attention_mask, head_count, attention)
                context = torch.cat([context, local_context[:, 1:]], 1)
        else:
            projections = attention.query(query_input), attention.key(x), attention.value(x)
            context = _compute_attention(*projections, key_mask, head_count)
        x = layer.attention.output(context, query_input)
        hidden_states.append(layer.output(layer.intermediate(x), x))
    return hidden_states


def compute_cls_state(backbone: Any, layer: Any, x: Tensor, lengths: Tensor) -> Tensor:
    """Return the ``[CLS]`` output (batch, hidden_size) of ``layer``, with no matrix product over the tokens of ``x``.

    With one query, the key projection can be applied to the query, and the value projection after the weighted sum.
    The key bias cancels in the softmax.
    """
    attention, head_count = layer.attention.self, backbone.config.num_attention_heads
    cls_state, hidden_size = x[:, 0], x.shape[2]
    queries = attention.query(cls_state).view(len(x), head_count, -1)
    key_weight = attention.key.weight.view(head_count, -1, hidden_size)
    value_weight = attention.value.weight.view(head_count, -1, hidden_size)
    scores = torch.einsum("bhd,hde->bhe", queries, key_weight) @ x.transpose(1, 2) / queries.shape[2] ** 0.5
    weights = scores.masked_fill(~build_attention_mask(x, lengths).unsqueeze(1), MASK_VALUE).softmax(2)
    context = torch.einsum("bhe,hde->bhd", weights @ x, value_weight).flatten(1) + attention.value.bias
    cls_state = layer.attention.output(context, cls_state)
    return layer.output(layer.intermediate(cls_state), cls_state)


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, head_count: int) -> Tensor:
    """Multi-head scaled dot-product attention. ``mask`` is (batch, queries or 1, keys), and True where allowed."""

    def split_heads(x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], head_count, -1).transpose(1, 2)

    bias = (~mask).unsqueeze(1).to(queries.dtype) * MASK_VALUE
    context = F.scaled_dot_product_attention(split_heads(queries), split_heads(keys), split_heads(values), bias)
    return context.transpose(1, 2).reshape(queries.shape)


def _compute_window_attention(x: Tensor, attention_mask: Tensor, head_count: int, attention: Any) -> Tensor:
    """Attend to ``radius`` tokens on each side and to ``[CLS]``, at a cost that is linear in the length.

    The sequence is split into blocks of ``radius`` queries. A block's keys are its own and its two neighbors' tokens.
    """
    radius = attention.one_sided_attn_window_size
    batch_size, length, _ = x.shape
    block_count = (length + radius - 1) // radius
    query_positions = torch.arange(block_count * radius, device=x.device).reshape(-1, radius)  # (blocks, radius)
    key_positions = query_positions[:, :1] + torch.arange(-radius, 2 * radius, device=x.device)  # (blocks, 3 * radius)
    is_in_window = (query_positions.unsqueeze(2) - key_positions.unsqueeze(1)).abs() <= radius
    is_in_window = is_in_window & ((key_positions > 0) & (key_positions < length)).unsqueeze(1)
    # Position 0, [CLS], is prepended to every block. Out-of-range positions are masked, so any valid index will do.
    key_positions = F.pad(key_positions, (1, 0)).clamp(min=0) % length
    mask = F.pad(is_in_window.long(), (1, 0), value=1).bool() & attention_mask[:, key_positions].unsqueeze(2)

    def gather_blocks(projection: Tensor, positions: Tensor) -> Tensor:
        selected = projection.index_select(1, positions.reshape(-1))
        return selected.reshape(batch_size * block_count, positions.shape[1], -1)

    queries = gather_blocks(attention.query(x), query_positions % length)
    keys = gather_blocks(attention.key(x), key_positions)
    values = gather_blocks(attention.value(x), key_positions)
    context = _compute_attention(queries, keys, values, mask.reshape(batch_size * block_count, radius, -1), head_count)
    return context.reshape(batch_size, block_count * radius, -1)[:, :length]
