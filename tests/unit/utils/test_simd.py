import numpy as np

from wenlei.utils.simd import convert_from_float16, convert_to_float16, pack_simd_blocks


def test_float16_conversion_round_trips_every_finite_value():
    float16_values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    matrix = float16_values[np.isfinite(float16_values)].reshape(-1, 31)
    np.testing.assert_array_equal(convert_from_float16(matrix), pack_simd_blocks(matrix.astype(np.float32)))
    np.testing.assert_array_equal(convert_to_float16(convert_from_float16(matrix), 31), matrix)


def test_convert_to_float16_rounds_to_nearest_finite_value():
    generator = np.random.default_rng(0)
    matrix = (generator.standard_normal((2000, 20)) * 10.0 ** generator.uniform(-10, 6, (2000, 20))).astype(np.float32)
    nearest = np.clip(matrix, -65504, 65504).astype(np.float16)
    np.testing.assert_array_equal(
        np.abs(convert_to_float16(pack_simd_blocks(matrix), 20) - matrix), np.abs(nearest - matrix)
    )
