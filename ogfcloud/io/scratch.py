"""Pixels that wait on the worker's disk, in files that have no name and so are never left over."""

import os
import weakref
from mmap import ACCESS_READ, mmap
from tempfile import TemporaryFile, gettempdir
from threading import Lock

import numpy as np

from ogfcloud.errors import InputError

_PIECE_BYTES = 2**21  # so that an array in another order is never copied whole


class ScratchFile:
    """Arrays one after another, for any number of threads. The file goes with this object."""

    def __init__(self) -> None:
        self._file = TemporaryFile(buffering=0, prefix="ogfcloud-")  # noqa: SIM115
        self.close, self._lock = weakref.finalize(self, self._file.close), Lock()

    def append(self, array: np.ndarray) -> int:
        """Add an array, and return the byte at which it starts."""
        try:
            with self._lock:
                start = self._file.seek(0, os.SEEK_END)
                for piece in np.array_split(array, array.nbytes // _PIECE_BYTES + 1):
                    left = piece.ravel().data.cast("B")
                    while left:
                        left = left[self._file.write(left) :]
        except OSError as error:
            raise InputError(
                f"Cannot keep pixels in {gettempdir()}: {error.strerror}. Free 2 GiB there for "
                "each worker, or set TMPDIR to another folder, and run again to resume."
            ) from None
        return start

    def read_into(self, out: np.ndarray, start: int) -> None:
        """Fill an array with the bytes from `start` on."""
        with self._lock:
            self._file.seek(start)
            self._file.readinto(out.data)

    def view(self, dtype: np.dtype) -> np.ndarray:
        """Everything, mapped anew so that it counts as the worker's memory only while in use."""
        return np.frombuffer(mmap(self._file.fileno(), 0, access=ACCESS_READ), dtype)


class DayStack(ScratchFile):
    """A (day, input, y, x) float32 array, written by day and read by row."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self._row_shape = inputs, width
        self._starts: dict[int, int] = {}

    @property
    def days(self) -> list[int]:
        """The days that have any value, in order."""
        return sorted(self._starts)

    def write(self, day: int, observation: np.ndarray) -> None:
        """Keep one day's (input, y, x). A day with no value is left out."""
        if not np.isnan(observation).all():
            self._starts[day] = self.append(observation.astype("f4", copy=False).swapaxes(0, 1))

    def read(self, rows: slice) -> np.ndarray:
        """Some rows of all `days`."""
        stack = np.empty((len(self._starts), rows.stop - rows.start, *self._row_shape), np.float32)
        for day, by_row in zip(self.days, stack, strict=True):
            self.read_into(by_row, self._starts[day] + rows.start * by_row[0].nbytes)
        return stack.swapaxes(1, 2)
