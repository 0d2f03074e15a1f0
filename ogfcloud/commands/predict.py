"""Apply a result's model to any cube, as a lazy graph for the user's own scheduler."""

import io
import logging
import math
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from ogfcloud.core.map_model import Calibration
from ogfcloud.cube.halo import Surroundings
from ogfcloud.cube.tiles import Stack
from ogfcloud.engine.formats import REFERENCE
from ogfcloud.errors import InputError, some
from ogfcloud.io.xarrays import CHUNK, axes_of, band_labels, geobox_of
from ogfcloud.mapping.applicability import Applicability
from ogfcloud.mapping.band_table import positions
from ogfcloud.models.base import Model
from ogfcloud.models.registry import MODELS
from ogfcloud.result import Result
from ogfcloud.sources.base import Layout, Patch
from ogfcloud.stages.saved import SavedModel
from ogfcloud.threads import limit_cores

_LARGEST_CHUNK = 2 * CHUNK
"""A chunk with all of its context is in memory at once."""

log = logging.getLogger(__name__)


def predict(result: Result, cube: xr.Dataset) -> xr.Dataset:
    """See `Result.predict`."""
    if result.presence_only:
        raise InputError(
            f"{result.path} is presence-only, and its models serve only their regions."
        )
    saved = SavedModel(result)
    layers = [_layer(cube, stored) for stored in saved.card["layers"]]
    first, step = layers[0], geobox_of(layers[0], "The cube").resolution
    if any(layer.dims[1:] != first.dims[1:] for layer in layers):
        raise InputError("The cube's layers lie on different grids. Bring them onto one.")

    def has_pixels_of(metres: float) -> bool:
        in_metres = geobox_of(first, "The cube").crs.units[0] == "metre"  # type: ignore[union-attr]
        return in_metres and all(math.isclose(abs(one), metres, rel_tol=1e-3) for one in step.xy)

    mapped_m, assessed_m = saved.card["resolution_m"], result.summary["aoa_resolution_m"]
    if not (has_pixels_of(mapped_m) or has_pixels_of(assessed_m)):
        raise InputError(
            f"The cube's pixels are {abs(step.x):g} by {abs(step.y):g}, and the model learnt from "
            f"pixels of {mapped_m:g} m. Reproject the cube to those."
        )
    north_up = np.s_[..., :: -1 if step.y > 0 else 1, :: -1 if step.x < 0 else 1]
    arrays, maps = _on_shared_chunks([layer[north_up] for layer in layers], saved), dict[str, Any]()
    if has_pixels_of(mapped_m):
        MODELS[saved.card["kind"]].check_installed()
        content = result.read(f"model/{saved.card['file']}")
        model = dask.delayed(_load_model, pure=True)(saved.card["kind"], content)
        sees, pixel = saved.surroundings, Calibration(**saved.card["pixel"])
        planes = _by_chunk(
            _classify, arrays, sees.halo, model, dask.delayed(sees), dask.delayed(pixel)
        )
        maps |= zip(("probability", "old_growth"), planes, strict=True)
    if has_pixels_of(assessed_m):
        aoa = dask.delayed(_load_aoa, pure=True)(result.read(REFERENCE))
        maps |= zip(
            ("dissimilarity", "applicable"), _by_chunk(_assess, arrays, 0, aoa), strict=True
        )
    else:
        log.warning(
            "The area of applicability needs a cube of %g m, so it is left out.", assessed_m
        )
    place = {name: one for name, one in first.coords.items() if not one.dims or one.dims == (name,)}
    del place["band"]
    about = {"grid_mapping": "spatial_ref"} if "spatial_ref" in place else {}
    return xr.Dataset(
        {name: (first.dims[1:], one[north_up], about) for name, one in maps.items()}, place
    )


def _layer(cube: xr.Dataset, stored: dict[str, Any]) -> xr.DataArray:
    """One of the model's layers as (band, y, x) float32 in physical units."""
    name, bands = stored["name"], stored["bands"]
    if not isinstance(cube, xr.Dataset) or name not in cube:
        raise InputError(f"The cube must be a Dataset with a variable {name!r}, as `study.cube()`.")
    array, what = cube[name], f"The cube's {name!r}"
    time, band, y, x = axes_of(array, what)
    if time:
        raise InputError(f"{what} has dates. Reduce them as the study did, such as by `median`.")
    if (space := array.attrs.get("space", stored["space"])) != stored["space"]:
        raise InputError(f"{what} is of the space {space!r}. The model needs {stored['space']!r}.")
    labels = band_labels(array, band)
    array = array.transpose(band, y, x) if band else array.transpose(y, x).expand_dims("band")
    only_numbered = bands == [f"band_{k + 1}" for k in range(len(labels))]
    if any(labels) and (set(bands) & set(labels) or not only_numbered):
        chosen = positions(bands, labels, f"The bands of the cube's {name!r}")
        array = array if chosen == list(range(len(labels))) else array[chosen]
    elif len(labels) != len(bands):
        raise InputError(f"{what} has {len(labels)} bands, and the model needs {some(bands)}.")
    array, told = array.rename({array.dims[0]: "band"}).assign_coords(band=bands), array.attrs
    array = array if array.chunks else array.chunk({y: CHUNK, x: CHUNK})
    if (nodata := told.get("nodata", told.get("_FillValue"))) is not None:
        array = array.where(array != nodata)
    if (scale := told.get("scale_factor", 1), offset := told.get("add_offset", 0)) != (1, 0):
        array = array.astype(float) * scale + offset
    return array.astype(np.float32).assign_attrs(told)


def _on_shared_chunks(layers: list[xr.DataArray], saved: SavedModel) -> list[da.Array]:
    """The first layer's chunks, unless they are too large, or smaller than what a pixel sees."""
    first, least = layers[0].data, max(saved.surroundings.halo, 1)
    chunks = [
        own if least <= min(own) and max(own) <= _LARGEST_CHUNK else CHUNK
        for own in first.chunks[1:]
    ]
    return [layer.data.rechunk((-1, *chunks)) for layer in layers]


def _by_chunk(work: Callable, layers: list[da.Array], halo: int, *given: Any) -> da.Array:
    """Two planes from each chunk and its halo, in which the ground beyond the cube is missing."""
    height, width = layers[0].shape[1:]
    if short := [(0, max(halo - side, 0)) for side in (height, width) if min(height, width) < halo]:
        layers = [da.pad(one, [(0, 0), *short], constant_values=np.nan) for one in layers]
    depth = {0: 0, 1: halo, 2: halo}
    if halo:
        layers = [da.overlap.overlap(one, depth, np.nan) for one in layers]
    chunks = ((2,), *(tuple(side - 2 * halo for side in own) for own in layers[0].chunks[1:]))
    planes = da.map_blocks(work, *given, *layers, chunks=chunks, meta=np.empty((0, 0, 0), "f4"))
    return planes[:, :height, :width]


def _load_model(kind: str, content: bytes) -> Model:
    return MODELS[kind].from_bytes(content)


def _load_aoa(content: bytes) -> Applicability:
    return Applicability.from_arrays(dict(np.load(io.BytesIO(content))))


def _stack(blocks: tuple[np.ndarray, ...]) -> tuple[Stack, np.ndarray]:
    """The blocks as a tile's pixels are read, and a mask of those that no layer lacks."""
    patches = [Patch(np.ascontiguousarray(block)) for block in blocks]
    stack = Stack([Layout(("",) * len(block)) for block in blocks], patches)
    return stack, np.logical_and.reduce([patch.valid() for patch in patches])


def _classify(
    model: Model, sees: Surroundings, pixel: Calibration, *blocks: np.ndarray
) -> np.ndarray:
    stack, valid = _stack(blocks)
    wanted = valid[*(slice(sees.halo, side - sees.halo) for side in valid.shape)]
    scores = np.full(wanted.shape, np.nan, np.float32)
    with limit_cores(1):
        for pixels, rows in sees.batches(stack, valid, wanted) if wanted.any() else ():
            scores.flat[pixels] = model.score(rows)
    classes = np.where(wanted, scores >= pixel.threshold, np.nan)
    return np.array([pixel.probability(scores), classes], np.float32)


def _assess(aoa: Applicability, *blocks: np.ndarray) -> np.ndarray:
    stack, valid = _stack(blocks)
    planes = np.full((2, valid.size), np.nan, np.float32)
    with limit_cores(1):
        for pixels, rows in stack.batches(np.flatnonzero(valid)):
            index = aoa.dissimilarity(rows)
            planes[:, pixels] = index, index <= aoa.threshold_
    return planes.reshape(2, *valid.shape)
