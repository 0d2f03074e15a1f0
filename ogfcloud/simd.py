"""Parts of the kernels whose inner loop is written in LLVM's vectors, as a Numba intrinsic.

A compiled Python loop cannot hold several vectors in registers from one step to the next. LLVM's
vectors can, and they name no processor: it cuts them to the registers that it finds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types

Intrinsic = tuple[Any, Callable[..., None]]
"""A signature, and the function that writes the code."""

_CACHE_LINE = 64


@njit(nogil=True, cache=True)
def aligned_bytes(length: int) -> np.ndarray:
    """An empty array that starts on a cache line. A vector that spans two is slow to load."""
    spare = np.empty(length + _CACHE_LINE, np.uint8)
    start = -np.int64(spare.ctypes.data) % _CACHE_LINE
    return spare[start : start + length]


def arguments(context: Any, code: ir.IRBuilder, signature: Any, given: tuple) -> list[Any]:
    """Those of an intrinsic, in which each array has its `data` and `shape`."""
    return [
        context.make_array(kind)(context, code, one) if isinstance(kind, types.Array) else one
        for kind, one in zip(signature.args, given, strict=True)
    ]


def broadcast(code: ir.IRBuilder, value: ir.Value, vector: ir.VectorType) -> ir.Value:
    """A vector with an integer's low bits in every lane."""
    place = ir.IntType(32)
    first = code.insert_element(vector(None), code.trunc(value, vector.element), place(0))
    return code.shuffle_vector(first, first, ir.VectorType(place, vector.count)(None))
