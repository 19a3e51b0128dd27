"""The cost model of training an encoder's top layers on cached states. It needs no torch.

The unit is one float32 forward pass of one layer over one row.
"""

from __future__ import annotations

#: int8 is about 1.7 times as fast as float32 with AVX2.
_INT8_LAYER_COST = 0.6
#: A forward and a backward pass.
_TRAINED_LAYER_COST = 3
#: The last layer computes only ``[CLS]``, so it has little work for each token.
_LAST_LAYER_COST = 0.05
# As the length of a forward pass that takes as long: the last layer's work for a row, and an optimizer step on a layer.
_CLS_TOKEN_COUNT, _OPTIMIZER_STEP_TOKEN_COUNT = 2, 200


def estimate_encoding_cost(frozen_layer_count: int) -> float:
    return _INT8_LAYER_COST * frozen_layer_count


def estimate_epoch_cost(trained_layer_count: int, batch_size: int, tokens_per_row: float) -> float:
    token_cost = _TRAINED_LAYER_COST * (trained_layer_count - 1) + _LAST_LAYER_COST
    row_token_count = _CLS_TOKEN_COUNT + _OPTIMIZER_STEP_TOKEN_COUNT * trained_layer_count / batch_size
    return token_cost + row_token_count / tokens_per_row
