"""Class codes, as a study file lists them and as a raster holds them."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from ogfcloud.errors import InputError, some

MAX_CODE = 65_535


def _expand(given: Any) -> list[int]:
    codes: set[int] = set()
    for entry in given if isinstance(given, list | tuple) else [given]:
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
