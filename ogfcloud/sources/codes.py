"""Class codes, as a study file lists them and as a raster holds them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from ogfcloud.config.base import as_list
from ogfcloud.errors import InputError, some

MAX_CODE = 65_535


def _expand(given: Any) -> list[int]:
    codes: set[int] = set()
    for entry in as_list(given):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", str(entry))
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last <= MAX_CODE:
            raise ValueError(
                f"{entry!r} is not a class code. Give whole numbers from 0 to {MAX_CODE}, or "
                "ranges of them, as in [3, 111-118]"
            )
        codes.update(range(first, last + 1))
    return sorted(codes)


Codes = Annotated[tuple[int, ...], BeforeValidator(_expand), Field(min_length=1)]
"""A code, a range such as ``111-118``, or a list of either."""


def classify(pixels: np.ndarray, table: np.ndarray, paths: Sequence[str]) -> np.ndarray:
    """Look up each pixel's code in an int16 table of all codes. Missing pixels get -1."""
    missing = np.isnan(pixels)
    with np.errstate(invalid="ignore"):
        codes = pixels.astype(np.uint16)
    if (strays := (codes != pixels) & ~missing).any():
        raise InputError(
            f"{some(paths)} holds {pixels[strays][0]:g}, but class codes are whole numbers from 0 "
            f"to {MAX_CODE}. Give a map of classes, and mark its missing pixels as nodata."
        )
    classes = table.take(codes)
    classes[missing] = -1
    return classes


@dataclass(frozen=True)
class Sought:
    """A class code, or a range of them, that a setting names and the rasters should hold."""

    key: str
    first: int
    last: int
    rasters: tuple[int, ...]
    """Where to look: 0 for a layer's first raster, and 1 for its second."""

    def is_in(self, *rasters: np.ndarray | None) -> bool:
        """Whether any pixel has one of the codes."""
        wanted = (pixels for k, pixels in enumerate(rasters) if k in self.rasters)
        return any(p is not None and ((p >= self.first) & (p <= self.last)).any() for p in wanted)

    def __str__(self) -> str:
        codes = f"{self.first}" if self.first == self.last else f"{self.first}-{self.last}"
        return (
            f"No pixel in or near the area has the code {codes} of {self.key}. Check it against "
            "the map's legend and its nodata value."
        )


def seek(key: str, codes: Sequence[int], rasters: tuple[int, ...]) -> list[Sought]:
    """Divide sorted codes into runs. A legend may skip numbers within a range, but not all.

    >>> [(one.first, one.last) for one in seek("shares.forest", [1, 2, 3, 31], (0,))]
    [(1, 3), (31, 31)]
    """
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return [Sought(key, int(run[0]), int(run[-1]), rasters) for run in runs]
