"""A matrix product of 16-bit integers, for the nearest-row search.

x86 multiplies twice as many of these in an instruction as it does floats, but neither BLAS nor a
compiled Python loop uses that instruction. The sums are exact on any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once_value, for_range, unpack_tuple
from numba.extending import intrinsic

from ogfcloud.simd import Intrinsic, aligned_bytes, arguments, broadcast

LANES = 16
"""Rows that are multiplied side by side. With four points, their sums fill eight AVX2 registers."""


def interleave(pairs: np.ndarray) -> np.ndarray:
    """Lay out (row, pair) values as (run, pair, lane), for a multiple of `LANES` rows."""
    runs = pairs.reshape(-1, LANES, pairs.shape[1]).transpose(0, 2, 1)
    laid_out = aligned_bytes(runs.nbytes).view(np.int32).reshape(runs.shape)
    laid_out[:] = runs
    return laid_out


@intrinsic
def multiply(
    typing: Any, points: Any, chosen: Any, rows: Any, first_run: Any, out: Any
) -> Intrinsic:
    """Fill `out`, of shape (chosen point, row), with dot products. It checks no index.

    All arrays are C-ordered int32, and in `points` and `rows` each value is a pair of int16.
    `chosen` is a tuple of positions in `points`. The rows are those of `interleave`, from
    `first_run` on.
    """
    table, runs = types.int32[:, ::1], types.int32[:, :, ::1]
    positions = types.UniTuple(types.intp, len(chosen))
    return types.void(table, positions, runs, types.intp, table), _write_multiply


def _write_multiply(context: Any, code: ir.IRBuilder, signature: Any, given: tuple) -> None:
    points, positions, rows, first_run, out = arguments(context, code, signature, given)
    chosen = unpack_tuple(code, positions)
    pairs, length = (code.extract_value(array.shape, 1) for array in (points, out))
    lanes, number = ir.VectorType(ir.IntType(32), LANES), pairs.type
    runs = code.udiv(length, number(LANES))
    alternate = [lanes(list(range(first, 2 * LANES, 2))) for first in (0, 1)]

    def place(array: Any, kind: ir.Type, row: ir.Value, width: ir.Value, at: ir.Value) -> ir.Value:
        start = code.bitcast(array.data, kind.as_pointer())
        return code.gep(start, [code.add(code.mul(row, width), at)])

    def widen(vector: ir.Value) -> ir.Value:
        halves = code.bitcast(vector, ir.VectorType(ir.IntType(16), 2 * LANES))
        return code.sext(halves, ir.VectorType(lanes.element, 2 * LANES))

    sums = [alloca_once_value(code, lanes(None)) for _ in chosen]
    with for_range(code, runs) as run:
        for total in sums:
            code.store(lanes(None), total)
        with for_range(code, pairs) as pair:
            source = place(rows, lanes, code.add(first_run, run.index), pairs, pair.index)
            values = widen(code.load(source, align=4))
            for point, total in zip(chosen, sums, strict=True):
                own = code.load(place(points, lanes.element, point, pairs, pair.index))
                terms = code.mul(values, widen(broadcast(code, own, lanes)))
                even, odd = (code.shuffle_vector(terms, terms, half) for half in alternate)
                code.store(code.add(code.load(total), code.add(even, odd)), total)
        for row, total in enumerate(sums):
            code.store(code.load(total), place(out, lanes, number(row), runs, run.index), align=4)
