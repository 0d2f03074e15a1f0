"""Keep a file's unpacked blocks on the worker's disk, for the neighbouring tiles that need them.

A tile of 512 pixels touches 2.25 blocks of 1,024 on average, which is nine times its own pixels.
"""

import weakref
from collections.abc import Iterable
from mmap import ACCESS_READ, mmap
from tempfile import TemporaryFile
from threading import Condition

import numpy as np
from cachetools import LRUCache, cached

from ogfcloud.sources.blocks import BlockFile
from ogfcloud.sources.warp import copy_overlap, covering_blocks

SPOOL_BYTES = 3 * 2**29
"""The most that a process keeps: for AlphaEarth, the blocks under a row of tiles 80 km long."""

_BANDS_AT_ONCE = 8


class _Spooled:
    """Stacked arrays in a nameless file, which goes with this object or with the process."""

    def __init__(self, arrays: Iterable[np.ndarray]) -> None:
        self._file = TemporaryFile(prefix="ogfcloud-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for array in arrays:
            self._file.write(array.data)
        self._file.flush()
        self._dtype, self._shape, self.nbytes = array.dtype, array.shape[1:], self._file.tell()

    def view(self) -> np.ndarray:
        """Mapped anew each time, so that it counts as the worker's memory only while in use."""
        mapped = mmap(self._file.fileno(), 0, access=ACCESS_READ)
        return np.frombuffer(mapped, self._dtype).reshape(-1, *self._shape)


def read_spooled(file: BlockFile, version: str, rows: slice, columns: slice) -> np.ndarray:
    """All bands of a window, as stored. `version` tells this content of the file from others."""
    shape = len(file.descriptions), rows.stop - rows.start, columns.stop - columns.start
    out = np.empty(shape, file.dtype)
    for place, corner in covering_blocks(rows, columns, file.block_shape).items():
        copy_overlap(block_of(file, version, *place).view(), out, *corner)
    return out


@cached(
    LRUCache(SPOOL_BYTES, getsizeof=lambda block: block.nbytes),
    key=lambda file, *rest: (file.href, file.geobox.shape.yx, *rest),
    condition=Condition(),
)
def block_of(file: BlockFile, version: str, row: int, column: int) -> _Spooled:
    """All bands of one block. Threads that want the same wait for the first."""
    rows, columns = (
        slice(k * side, min((k + 1) * side, end))
        for k, side, end in zip((row, column), file.block_shape, file.geobox.shape.yx, strict=True)
    )
    bands = list(file.descriptions)
    groups = (bands[k : k + _BANDS_AT_ONCE] for k in range(0, len(bands), _BANDS_AT_ONCE))
    return _Spooled(file.read_window(group, rows, columns) for group in groups)
