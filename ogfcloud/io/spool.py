"""Keep a file's unpacked blocks on the worker's disk, for the neighbouring tiles that need them.

A tile of 512 pixels touches 2.25 blocks of 1,024 on average, which is nine times its own pixels.
"""

import math
from threading import Condition

import numpy as np
from cachetools import LRUCache, cached

from ogfcloud.io.scratch import ScratchFile
from ogfcloud.io.tiff import BlockFile
from ogfcloud.io.warp import copy_overlap, covering_blocks

SPOOL_BYTES = 3 * 2**29
"""The most that a process keeps: for AlphaEarth, the blocks under a row of tiles 80 km long."""

_BANDS_AT_ONCE = 8


def read_spooled(file: BlockFile, version: str, rows: slice, columns: slice) -> np.ndarray:
    """All bands of a window, as stored. `version` tells this content of the file from others."""
    shape = len(file.descriptions), rows.stop - rows.start, columns.stop - columns.start
    out = np.empty(shape, file.dtype)
    for place, corner in covering_blocks(rows, columns, file.block_shape).items():
        scratch, block_shape = block_of(file, version, *place)
        copy_overlap(scratch.view(file.dtype).reshape(block_shape), out, *corner)
    return out


@cached(
    LRUCache(SPOOL_BYTES, getsizeof=lambda block: math.prod(block[1])),
    key=lambda file, *rest: (file.href, file.geobox.shape.yx, *rest),
    condition=Condition(),
)
def block_of(file: BlockFile, version: str, row: int, column: int) -> tuple[ScratchFile, list[int]]:
    """All bands of an int8 block, and their shape. Threads that want the same wait for it."""
    rows, columns = (
        slice(k * side, min((k + 1) * side, end))
        for k, side, end in zip((row, column), file.block_shape, file.geobox.shape.yx, strict=True)
    )
    bands, scratch = list(file.descriptions), ScratchFile()
    for first in range(0, len(bands), _BANDS_AT_ONCE):
        scratch.append(file.read_window(bands[first : first + _BANDS_AT_ONCE], rows, columns))
    return scratch, [len(bands), rows.stop - rows.start, columns.stop - columns.start]
