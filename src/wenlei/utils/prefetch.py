"""A CPU cache prefetch for kernels that read a large array in an order that is known in advance."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Arguments of llvm.prefetch.
_READ_ACCESS, _MAX_LOCALITY, _DATA_CACHE = 0, 3, 1


def _define_prefetch(typing_context: Any, array_type: Any, row_index_type: Any) -> Any:
    """Define ``prefetch(array, row_index)``, which starts loading ``array[row_index]`` and returns immediately."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(array_type)(context, builder, arguments[0])
        byte_offset = builder.mul(builder.extract_value(array.strides, 0), arguments[1])
        address = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [byte_offset])
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, int32(_READ_ACCESS), int32(_MAX_LOCALITY), int32(_DATA_CACHE)])

    return types.void(array_type, types.intp), generate_code


prefetch: Any = intrinsic(_define_prefetch)
