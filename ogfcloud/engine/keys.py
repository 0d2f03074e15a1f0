"""Keys: equal values give equal keys, in any process and on any machine."""

import dataclasses
import hashlib
import json
from typing import Any

from pydantic import BaseModel

from ogfcloud.parts import version_of

CACHE_FORMAT = 5
"""Raise this when a task's output changes for the same inputs. Older work is then done again."""


def cache_key(*values: Any) -> str:
    """The key of work that can be done again: a `digest` that changes with `CACHE_FORMAT`."""
    return digest(CACHE_FORMAT, *values)


def digest(*values: Any) -> str:
    """A short key for plain values, arrays, tables, shapes, settings and dataclasses of them.

    It is the same in every release, since it also names surveys, kept item lists and running jobs.
    A value with a `cache_key` is known by that alone.

    >>> digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1}) != digest({"a": 2, "b": 1})
    True
    """
    text = json.dumps([1, values], default=_plain, sort_keys=True)
    return _hash(text.encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _plain(value: Any) -> Any:
    # Not at the top, since `status` needs the key of a name only.
    import numpy as np
    import pandas as pd
    import shapely
    from geopandas import GeoSeries
    from odc.geo.geobox import GeoBox

    match value:
        case bytes():
            return _hash(value)
        case np.ndarray() if value.dtype == object:
            return value.tolist()
        case np.ndarray():
            return [value.dtype.str, value.shape, value.tobytes()]
        case np.generic():
            return value.item()
        case pd.DataFrame():
            return [list(value.columns), pd.util.hash_pandas_object(value, index=False).to_numpy()]
        case pd.Series():
            return (value.to_wkb() if isinstance(value, GeoSeries) else value).to_frame(0)
        case shapely.Geometry():
            return value.wkb
        case GeoBox():
            return [tuple(value.shape), value.transform[:6], str(value.crs)]
        case object(cache_key=key):
            return key
        case BaseModel():
            fields = value.model_dump(mode="json")
        case _ if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        case _:
            raise TypeError(f"no cache key for a {type(value).__name__}")
    kind: type = type(value)
    return [version, fields] if (version := version_of(kind)) else fields
