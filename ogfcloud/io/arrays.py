"""Windows of arrays that are no rasters: Zarr in any layout, Zarr shards in few requests, NPY."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Any, TypeVar

import numcodecs
import numpy as np
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from numpy.lib import format as npy
from zarr.errors import NodeNotFoundError
from zarr.storage import FsspecStore, WrapperStore

from ogfcloud.errors import InputError, ReadError
from ogfcloud.io.remote import attempt, file_system, read_bytes, read_spans
from ogfcloud.io.warp import copy_overlap, covering_blocks
from ogfcloud.threads import PARSING_NPY

T = TypeVar("T")

_UNWRITTEN = 2**64 - 1
_SELF_DESCRIBING = {"blosc", "crc32c", "gzip", "pcodec", "zstd"}
_LITTLE_ENDIAN = [{"name": "bytes"}, {"name": "bytes", "configuration": {"endian": "little"}}]
_NPY_HEADER_BYTES = 128  # NumPy pads a plain array's header to this length


class WithoutPickle(WrapperStore):
    """Refuses the one codec of Zarr 2 that runs code from the store."""

    async def get(self, key: str, *others: Any, **options: Any) -> Any:
        content = await super().get(key, *others, **options)
        if content and key.endswith((".zarray", ".zmetadata", "zarr.json")):
            json.loads(content.to_bytes(), object_hook=_refuse_pickle)
        return content


def _refuse_pickle(entry: dict[str, Any]) -> None:
    if entry.get("id") == "pickle":
        raise InputError(
            "A Zarr array is stored as pickles, which could run any code, so it is not read. Save "
            "it again with another codec."
        )


def open_zarr(location: str) -> Any:
    """The group or array at an address, in either version of Zarr. None if there is none."""
    files, path = file_system(location)
    # zarr would rebuild the file system for its own event loop, without its options.
    store = FsspecStore(AsyncFileSystemWrapper(files, asynchronous=True), read_only=True, path=path)

    def find() -> Any:
        for zarr_format in 3, 2:
            try:
                return zarr.open(WithoutPickle(store), mode="r", zarr_format=zarr_format)
            except (NodeNotFoundError, FileNotFoundError):
                continue
        return None

    return through_zarr(location, find)


def through_zarr(location: str, action: Callable[[], T]) -> T:
    """Run an action of zarr's with retries, and word its failure."""
    try:
        return attempt(location, action)
    except InputError:
        raise
    except (RuntimeError, ValueError, EOFError):
        raise ReadError(f"{location} is damaged. Copy or download it again.") from None


def dimensions(array: zarr.Array) -> list[str]:
    """The names of an array's axes, if it has any."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names or ())  # type: ignore[arg-type]


@dataclass(frozen=True)
class Shard:
    """One file of a Zarr array that `can_read`.

    Zarr's own reader asks for each chunk in turn, which is some 700 requests for one tile of
    TESSERA. Here neighbouring chunks share a request, and requests run at once.
    """

    href: str
    array: dict[str, Any]
    """The array's metadata."""

    @staticmethod
    def can_read(array: dict[str, Any]) -> bool:
        """Whether an array has shards that are cut only along its last two axes, in usual ways."""
        first, *others = array.get("codecs", [{}])
        if first.get("name") != "sharding_indexed" or others:
            return False
        own, shape = first["configuration"], array["chunk_grid"]["configuration"]["chunk_shape"]
        return (
            list(own["chunk_shape"][:-2]) == list(shape[:-2])
            and own.get("index_location", "end") == "end"
            and all(
                codec in _LITTLE_ENDIAN or _name_of(codec) in _SELF_DESCRIBING
                for codec in (*own["codecs"], *own["index_codecs"])
            )
        )

    @property
    def chunk_shape(self) -> list[int]:
        """The shape of the chunks inside."""
        return self._sharding["chunk_shape"]

    @cached_property
    def written(self) -> np.ndarray:
        """A (y, x) mask of the chunks that are stored."""
        return self._index[..., 0] != _UNWRITTEN

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        """A window of the last two axes, from the shard's corner, with all of the others."""
        *others, height, width = self.chunk_shape
        shape = *others, rows.stop - rows.start, columns.stop - columns.start
        out = np.full(shape, float(self.array["fill_value"]), self.array["data_type"])
        corners = covering_blocks(rows, columns, (height, width))
        chunks = [chunk for chunk in corners if self.written[chunk]]
        packed = read_spans(self.href, [tuple(self._index[k].cumsum().tolist()) for k in chunks])
        for place, content in zip(chunks, packed, strict=True):
            chunk = self._decode(content, "codecs", out.dtype, self.chunk_shape)
            copy_overlap(chunk, out, *corners[place])
        return out

    @property
    def _sharding(self) -> dict[str, Any]:
        return self.array["codecs"][0]["configuration"]

    @cached_property
    def _index(self) -> np.ndarray:
        """(y, x, 2): where each chunk starts in the file, and its length."""
        shape = self.array["chunk_grid"]["configuration"]["chunk_shape"]
        down, across = np.floor_divide(shape, self.chunk_shape).tolist()[-2:]
        checksums = sum(codec["name"] == "crc32c" for codec in self._sharding["index_codecs"])
        content = read_bytes(self.href, -16 * down * across - 4 * checksums)
        return self._decode(content, "index_codecs", np.dtype("<u8"), [down, across, 2])

    def _decode(self, content: Any, codecs: str, dtype: np.dtype, shape: list[int]) -> np.ndarray:
        try:
            for name in map(_name_of, reversed(self._sharding[codecs])):
                if name != "bytes":
                    content = bytes(content) if name == "pcodec" else content
                    content = numcodecs.get_codec({"id": name}).decode(content)
            return np.frombuffer(content, dtype).reshape(shape)
        except (RuntimeError, ValueError, OSError, EOFError):
            raise ReadError(f"{self.href} is damaged. Copy or download it again.") from None


class NpyFile:
    """An NPY file that is read by rows. Its header is read at once."""

    def __init__(self, href: str) -> None:
        header = BytesIO(read_bytes(href, 0, _NPY_HEADER_BYTES))
        try:
            npy.read_magic(header)
            with PARSING_NPY:
                self._declared: Any = npy.read_array_header_1_0(header)
        except ValueError:
            self._declared = None
        self.href, self._start = href, header.tell()

    def read(self, rows: slice, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """Some rows of the array, which must have this shape and type."""
        if self._declared != (shape, False, np.dtype(dtype)):
            raise ReadError(
                f"{self.href} is not an array of {dtype} with the shape {shape} that its land mask "
                "implies. Download both again."
            )
        row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        start, stop = (self._start + row * row_bytes for row in (rows.start, rows.stop))
        return np.frombuffer(read_bytes(self.href, start, stop), dtype).reshape(-1, *shape[1:])


def _name_of(codec: dict[str, Any]) -> str:
    return codec["name"].removeprefix("numcodecs.")
