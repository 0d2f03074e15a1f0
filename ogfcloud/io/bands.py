"""What is said of a band's stored values: by the user, by a STAC item, or by the file's tags."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ogfcloud.io.warp import Resampling

_FEET = {"ft", "foot", "feet", "ftus", "usft"}
_OF_SURVEY = {"us", "survey", "ftus", "usft"}
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Band:
    """One band of a file, and what others say of it. None leaves the word to the file."""

    index: int = 1
    """Counted from 1."""
    nodata: float | tuple[float, ...] | None = None
    """Stored values that are missing, besides what the file itself marks so."""
    scale: float | None = None
    offset: float | None = None
    unit: str | None = None
    """That of the scaled values. Feet are turned into metres."""
    usual_fills: bool = True
    """Whether the usual fills are missing too."""
    categorical: bool | None = None
    """Whether the values are class codes."""
    is_share: bool = False
    """Whether missing pixels count as 0 in a coarser cell, as in a mask of 1 and nodata."""
    resampling: Resampling | None = None
    valid: tuple[float, float] | None = None
    """The least and the greatest stored value that is data."""


def band_from_tags(index: int, tags: Mapping[Any, Any], dtype: np.dtype) -> Band:
    """What the CF conventions, rioxarray or odc-geo say of a band, as numbers or as text.

    >>> band = band_from_tags(1, {"valid_range": "0, 100", "_FillValue": "255"}, np.dtype("u1"))
    >>> band.nodata, band.valid
    ((255.0,), (0.0, 100.0))
    """
    tags = {str(key).lower(): value for key, value in tags.items()}
    keys = "_fillvalue", "missing_value", "nodata"
    fills = [fill for key in keys for fill in _numbers(tags.get(key), dtype)]
    scale, valid = [*_numbers(tags.get("scale_factor")), 1.0][0], _valid_range(tags, dtype)
    flags = _numbers(tags.get("flag_values"), dtype)
    # Beside measurements, flags stand for such things as cloud and sea.
    if scale != 1 or (valid and not any(valid[0] <= flag <= valid[1] for flag in flags)):
        fills, flags = fills + flags, []
    return Band(
        index,
        tuple(fills) or None,
        scale,
        [*_numbers(tags.get("add_offset")), 0.0][0],
        str(tags.get("units") or tags.get("unit") or ""),
        categorical=bool(flags) or str(tags.get("layer_type")) == "thematic",
        valid=valid,
    )


def metres_in_foot(unit: str) -> float | None:
    """The length of a unit that is a foot, however it is spelt.

    >>> metres_in_foot("Feet"), metres_in_foot("U.S. survey ft"), metres_in_foot("ft2/acre")
    (0.3048, 0.3048006096012192, None)
    """
    words = set(re.findall(r"[^\s_()-]+", unit.lower().replace(".", "")))
    if not words & _FEET or words - _FEET - _OF_SURVEY - {"international", "intl"}:
        return None
    return 1200 / 3937 if words & _OF_SURVEY else 0.3048


def _valid_range(tags: Mapping[str, Any], dtype: np.dtype) -> tuple[float, float] | None:
    """Only that of whole numbers. Files that were unpacked keep the range of the packed values."""
    given = [tags.get(f"valid_{key}") for key in ("range", "min", "max")]
    if dtype.kind not in "iu" or any(np.asarray(one).dtype.kind == "f" for one in given):
        return None
    both, low, high = (_numbers(one, dtype) for one in given)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    first, last = both if len(both) == 2 else ([*low, least][0], [*high, most][0])
    fits = least <= first < last <= most and first % 1 == last % 1 == 0
    return (first, last) if fits and (first, last) != (least, most) else None


def _numbers(value: Any, dtype: np.dtype | None = None) -> list[float]:
    if value is None or isinstance(value, str):
        return [float(text) for text in _NUMBER.findall(value or "")]
    numbers = np.ravel(value)
    if dtype is not None and dtype.kind == "u" and numbers.dtype == f"i{dtype.itemsize}":
        numbers = numbers.view(dtype)  # classic NetCDF has no unsigned types
    return numbers.astype(float).tolist()
