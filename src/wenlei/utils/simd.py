"""A blocked matrix layout with rows of 16 float32 values: one cache line, and one SIMD vector.

A (row_count, column_count) matrix is stored as (block_count, row_count, LANES). Numba does not vectorize a loop as
short as one row, so the row addition is an LLVM intrinsic.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wenlei.utils.parallel import inline_kernel, kernel
from wenlei.utils.prefetch import prefetch

_LANE_BITS = 4
LANES = 1 << _LANE_BITS
_CACHE_LINE_BYTES = 64
_VECTOR_TYPE = ir.VectorType(ir.FloatType(), LANES)

# IEEE 754 bit patterns. float32 has 23 mantissa bits and exponent bias 127; float16 has 10 and 15.
_FLOAT32_MAGNITUDE_MASK = 0x7FFFFFFF
_EXPONENT_BIAS_DIFFERENCE = (127 - 15) << 23
_DROPPED_MANTISSA_BITS = 23 - 10
_ROUNDING_OFFSET = 1 << (_DROPPED_MANTISSA_BITS - 1)
_FLOAT16_SUBNORMAL_SCALE = 1 << 24
_FLOAT16_MIN_NORMAL, _FLOAT16_MAX_FINITE, _FLOAT16_SIGN_MASK = 0x0400, 0x7BFF, 0x8000


def allocate_simd_blocks(*shape: int) -> np.ndarray:
    """Return float32 zeros of shape ``(*shape, LANES)``, with each row aligned to a cache line."""
    size = int(np.prod(shape)) * LANES
    buffer = np.zeros(size + LANES, np.float32)
    start = (-buffer.ctypes.data % _CACHE_LINE_BYTES) // buffer.itemsize
    return buffer[start : start + size].reshape(*shape, LANES)


def pack_simd_blocks(matrix: np.ndarray, row_count: int | None = None, column_count: int | None = None) -> np.ndarray:
    """Convert ``matrix`` to the blocked layout, padded with zeros to ``row_count`` and ``column_count``."""
    block_count = math.ceil((column_count or matrix.shape[1]) / LANES)
    blocks = allocate_simd_blocks(block_count, row_count or len(matrix))
    for block_index, block in enumerate(blocks):
        columns = matrix[:, block_index * LANES : (block_index + 1) * LANES]
        block[: len(columns), : columns.shape[1]] = columns
    return blocks


def unpack_simd_blocks(blocks: np.ndarray, column_count: int) -> np.ndarray:
    """Convert ``blocks`` to a matrix of shape (row_count, column_count)."""
    unpadded = [block[:, : column_count - block_index * LANES] for block_index, block in enumerate(blocks)]
    return np.concatenate(unpadded, axis=1)


def convert_to_float16(blocks: np.ndarray, column_count: int) -> np.ndarray:
    """``unpack_simd_blocks`` with a float16 result. NumPy's conversion would take an eighth of the training time."""
    return _encode_float16(blocks, blocks.view(np.int32), column_count).view(np.float16)


def convert_from_float16(matrix: np.ndarray) -> np.ndarray:
    """``pack_simd_blocks`` for a float16 matrix."""
    blocks = allocate_simd_blocks(math.ceil(matrix.shape[1] / LANES), len(matrix))
    lookup_table = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    _decode_float16(matrix.view(np.uint16), lookup_table, blocks)
    return blocks


@kernel
def _encode_float16(blocks: np.ndarray, float32_bits: np.ndarray, column_count: int) -> np.ndarray:
    """Return the bits of the nearest float16 to each value. Overflow saturates at the largest finite value."""
    float16_bits = np.empty((blocks.shape[1], column_count), np.uint16)
    for row in range(len(float16_bits)):
        for column in range(column_count):
            index = (column >> _LANE_BITS, row, column & (LANES - 1))
            rebiased = (float32_bits[index] & _FLOAT32_MAGNITUDE_MASK) - _EXPONENT_BIAS_DIFFERENCE
            normal = (rebiased + _ROUNDING_OFFSET) >> _DROPPED_MANTISSA_BITS
            subnormal = np.int32(abs(blocks[index]) * np.float32(_FLOAT16_SUBNORMAL_SCALE) + np.float32(0.5))
            magnitude = min(normal if normal > _FLOAT16_MIN_NORMAL else subnormal, _FLOAT16_MAX_FINITE)
            sign = (float32_bits[index] >> 16) & _FLOAT16_SIGN_MASK
            float16_bits[row, column] = magnitude | sign
    return float16_bits


@kernel
def _decode_float16(float16_bits: np.ndarray, lookup_table: np.ndarray, blocks: np.ndarray) -> None:
    for row in range(len(float16_bits)):
        for column in range(float16_bits.shape[1]):
            blocks[column >> _LANE_BITS, row, column & (LANES - 1)] = lookup_table[float16_bits[row, column]]


@inline_kernel
def prefetch_rows(
    features: np.ndarray, values: np.ndarray, offsets: np.ndarray, row_order: np.ndarray, position: int
) -> tuple[int, int]:
    """Prefetch the CSR rows that follow ``row_order[position]``.

    Each load depends on the one before, so the stages are staggered: offsets four rows ahead, entries two rows ahead.
    Returns the range of the next row's first entries, whose weights the caller prefetches.
    """
    last_position = len(row_order) - 1
    prefetch(offsets, row_order[min(position + 4, last_position)])
    row_after_next = row_order[min(position + 2, last_position)]
    start = offsets[row_after_next]
    for entry_index in range(start, min(offsets[row_after_next + 1], start + 8 * LANES), LANES):
        prefetch(features, entry_index)
        prefetch(values, entry_index)
    next_row = row_order[min(position + 1, last_position)]
    return offsets[next_row], min(offsets[next_row + 1], offsets[next_row] + 4 * LANES)


def _get_row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row_index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR_TYPE.as_pointer()), [row_index])


def _define_add_scaled(
    typing_context: Any, target: Any, target_row: Any, source: Any, source_row: Any, factor: Any
) -> Any:
    """Define ``target[target_row] += factor * source[source_row]`` for contiguous (row_count, LANES) float32 arrays."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target_pointer = _get_row_pointer(context, builder, target, arguments[0], arguments[1])
        source_pointer = _get_row_pointer(context, builder, source, arguments[2], arguments[3])
        # Broadcast the factor to every lane.
        factors = builder.insert_element(_VECTOR_TYPE(None), arguments[4], ir.IntType(32)(0))
        factors = builder.shuffle_vector(factors, factors, ir.VectorType(ir.IntType(32), LANES)(None))
        product = builder.fmul(factors, builder.load(source_pointer, align=4), flags=["fast"])
        total = builder.fadd(builder.load(target_pointer, align=4), product, flags=["fast"])
        builder.store(total, target_pointer, align=4)

    return types.void(target, types.intp, source, types.intp, types.float32), generate_code


add_scaled: Any = intrinsic(_define_add_scaled)
