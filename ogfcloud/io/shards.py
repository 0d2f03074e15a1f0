"""Windows of one Zarr v3 shard.

Zarr's own reader asks for each chunk in turn, which is some 700 requests for one tile of TESSERA.
Here neighbouring chunks share a request, and requests run at once.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numcodecs
import numpy as np

from ogfcloud.errors import InputError, ReadError
from ogfcloud.io.remote import read_bytes, read_spans
from ogfcloud.io.warp import copy_overlap, covering_blocks

Json = dict[str, Any]

_UNWRITTEN = 2**64 - 1
_SELF_DESCRIBING = {"blosc", "crc32c", "gzip", "pcodec", "zstd"}


def read_node(location: str) -> Json:
    """The metadata of the Zarr group or array at an address."""
    try:
        return json.loads(read_bytes(f"{location}/zarr.json"))
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise ReadError(f"{location}/zarr.json is not JSON. Check the address.") from None


def shard_shape(array: Json) -> list[int]:
    """The shape of the part of an array that one file holds."""
    return array["chunk_grid"]["configuration"]["chunk_shape"]


def shard_key(array: Json, *position: int) -> str:
    """The name of a shard's file within its array."""
    separator = array["chunk_key_encoding"].get("configuration", {}).get("separator", "/")
    return separator.join(map(str, ("c", *position)))


@dataclass(frozen=True)
class Shard:
    """One file of an array. In an array without shards it is a single chunk."""

    href: str
    array: Json
    """The array's metadata."""

    @cached_property
    def chunk_shape(self) -> list[int]:
        """The shape of the chunks inside."""
        return self._sharding.get("chunk_shape", shard_shape(self.array))

    @cached_property
    def written(self) -> np.ndarray:
        """A (y, x) mask of the chunks that are stored."""
        return self._index[..., 0] != _UNWRITTEN if self._sharding else np.ones((1, 1), bool)

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        """A window of the last two axes, from the shard's corner, with all of the others."""
        *others, height, width = self.chunk_shape
        shape = *others, rows.stop - rows.start, columns.stop - columns.start
        out = np.full(shape, float(self.array["fill_value"]), self.array["data_type"])
        corners = covering_blocks(rows, columns, (height, width))
        chunks = [chunk for chunk in corners if self.written[chunk]]
        for place, content in zip(chunks, self._fetch(chunks), strict=True):
            chunk = self._decode(content, self._codecs, self.array["data_type"], self.chunk_shape)
            copy_overlap(chunk, out, *corners[place])
        return out

    @cached_property
    def _sharding(self) -> Json:
        first = self.array["codecs"][0]
        return first["configuration"] if first["name"] == "sharding_indexed" else {}

    @cached_property
    def _codecs(self) -> list[Json]:
        return (self._sharding or self.array)["codecs"]

    @cached_property
    def _index(self) -> np.ndarray:
        """(y, x, 2): where each chunk starts in the file, and its length."""
        *others, down, across = np.floor_divide(shard_shape(self.array), self.chunk_shape).tolist()
        if np.prod(others) > 1:
            raise InputError(f"{self.href} is cut along time or band. Use the provider's layout.")
        codecs = self._sharding["index_codecs"]
        size = 16 * down * across + 4 * sum(codec["name"] == "crc32c" for codec in codecs)
        span = (0, size) if self._sharding.get("index_location") == "start" else (-size,)
        return self._decode(read_bytes(self.href, *span), codecs, "uint64", [down, across, 2])

    def _fetch(self, chunks: list[tuple[int, int]]) -> list[Any]:
        if not self._sharding:
            return [read_bytes(self.href) for _ in chunks]
        return read_spans(self.href, [tuple(self._index[c].cumsum().tolist()) for c in chunks])

    def _decode(self, content: Any, codecs: list[Json], dtype: str, shape: list[int]) -> np.ndarray:
        kind = np.dtype(dtype)
        try:
            for codec in reversed(codecs):
                name = codec["name"].removeprefix("numcodecs.")
                if name == "bytes":
                    big = codec.get("configuration", {}).get("endian") == "big"
                    kind = kind.newbyteorder(">" if big else "<")
                elif name in _SELF_DESCRIBING:
                    content = bytes(content) if name == "pcodec" else content
                    content = numcodecs.get_codec({"id": name}).decode(content)
                else:
                    raise InputError(
                        f"{self.href} uses the codec {name}. Use the provider's layout."
                    )
            return np.frombuffer(content, kind).reshape(shape)
        except InputError:
            raise
        except (RuntimeError, ValueError, OSError, EOFError):
            raise ReadError(f"{self.href} is damaged. Copy or download it again.") from None
