"""Apply a result's model to any cube, as a lazy graph for the user's own scheduler."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from ogfcloud.core.map_model import Calibration
from ogfcloud.cube.halo import Surroundings
from ogfcloud.cube.tiles import Stack
from ogfcloud.engine.formats import REFERENCE
from ogfcloud.errors import InputError, some
from ogfcloud.io.bands import band_from_tags, metres_in_foot
from ogfcloud.io.rasters import USUAL_FILLS, RasterFile
from ogfcloud.io.warp import Image, default_method, warp
from ogfcloud.io.xarrays import CHUNK, axes_of, band_labels, geobox_of, meaning_of
from ogfcloud.mapping.applicability import Applicability
from ogfcloud.mapping.band_table import positions
from ogfcloud.models.base import Model
from ogfcloud.models.registry import MODELS
from ogfcloud.result import Result
from ogfcloud.sources.base import Layout, Patch, overrule
from ogfcloud.stages.saved import SavedModel
from ogfcloud.threads import limit_cores

_LARGEST_CHUNK = 2 * CHUNK
"""A chunk with all of its context is in memory at once."""
_NAMES = ("probability", "old_growth", "dissimilarity", "applicable")


def predict(result: Result, cube: xr.Dataset) -> xr.Dataset:
    """See `Result.predict`."""
    if result.presence_only:
        raise InputError(
            f"{result.path} is presence-only, and its models serve only their regions."
        )
    saved = SavedModel(result)
    card, sees = saved.card, saved.surroundings
    layers = [_layer(cube, stored) for stored in card["layers"]]
    if result.summary.get("drift_corrected") and cube.attrs.get("year") == result.summary["year"]:
        layers = _corrected(layers, result)
    first, step = layers[0], _grid_of(layers, card["resolution_m"]).resolution
    north_up = np.s_[..., :: -1 if step.y > 0 else 1, :: -1 if step.x < 0 else 1]
    arrays = _on_shared_chunks([layer[north_up] for layer in layers], saved)
    MODELS[card["kind"]].check_installed()
    model = dask.delayed(_load_model, pure=True)(card["kind"], result.read(f"model/{card['file']}"))
    aoa = dask.delayed(_load_aoa, pure=True)(result.read(REFERENCE))
    with RasterFile(f"{result.path}/dissimilarity.tif") as file:
        cells = _Cells(geobox_of(first[north_up], "The cube"), file.geobox.transform)
    pixel = dask.delayed(Calibration(**card["pixel"]), traverse=False)
    planes = [
        *_by_chunk(_classify, arrays, sees.halo, model, dask.delayed(sees), pixel),
        *_by_chunk(_assess, arrays, cells.halo, aoa, dask.delayed(cells, traverse=False)),
    ]
    place = {name: one for name, one in first.coords.items() if not one.dims or one.dims == (name,)}
    del place["band"]
    about = {"grid_mapping": "spatial_ref"} if "spatial_ref" in place else {}
    maps = ((first.dims[1:], one[north_up], about) for one in planes)
    return xr.Dataset(dict(zip(_NAMES, maps, strict=True)), place)


def _grid_of(layers: list[xr.DataArray], resolution_m: float) -> GeoBox:
    if any(layer.dims[1:] != layers[0].dims[1:] for layer in layers):
        raise InputError("The cube's layers lie on different grids. Bring them onto one.")
    grid = geobox_of(layers[0], "The cube")
    sides = np.abs(grid.resolution.xy)
    if grid.crs.units[0] != "metre" or not np.allclose(sides, resolution_m, 1e-3):  # type: ignore[union-attr]
        raise InputError(
            f"The cube's pixels are {sides[0]:g} by {sides[1]:g}, and the model learnt from "
            f"pixels of {resolution_m:g} m. Reproject the cube to those."
        )
    return grid


def _corrected(layers: list[xr.DataArray], result: Result) -> list[xr.DataArray]:
    """The layers of the result's year, corrected for drift as they were for its map."""
    table, corrected = result.table("drift").set_index("band").to_xarray(), []
    for layer in layers:
        own = table.isel(band=table["layer"] == layer.name)[["gain", "offset"]].astype("float32")
        own = own.reindex(band=layer["band"].to_numpy(), fill_value={"gain": 1, "offset": 0})
        corrected.append(layer.copy(data=(layer * own["gain"] + own["offset"]).data))
    return corrected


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
    array = array.drop_vars("band", errors="ignore").rename({array.dims[0]: "band"})
    array = array if array.chunks else array.chunk({y: CHUNK, x: CHUNK})
    array = array.assign_coords(band=bands)
    is_ours = "attribution" in array.attrs and array.dtype == np.float32
    return array if is_ours else _physical(array, stored["settings"])


def _physical(array: xr.DataArray, settings: dict[str, Any]) -> xr.DataArray:
    """Its values as a layer would read them. Floats may have been scaled as its settings say."""
    band = band_from_tags(1, meaning_of(array), array.dtype)
    fills = np.hstack([band.nodata or ()])
    if array.dtype.kind in "iu":
        band = overrule(band, *map(settings.get, ("nodata", "scale", "offset")))
    fills = np.hstack([fills, USUAL_FILLS if band.usual_fills else band.nodata or 0])
    fills = fills.astype(array.dtype) if array.dtype.kind == "f" else fills
    values, (least, most) = array.data, band.valid or (-np.inf, np.inf)
    known = ~da.isin(values, fills) & (least <= values) & (values <= most)
    factor = metres_in_foot(band.unit or "") or 1
    values = values.astype(float) * (band.scale * factor) + band.offset * factor  # type: ignore[operator]
    return array.copy(data=da.where(known, values, np.nan).astype(np.float32))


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
    (height, width), asked = layers[0].shape[1:], layers[0].chunks[1:]
    if short := [(0, max(halo - side, 0)) for side in (height, width) if min(height, width) < halo]:
        layers = [da.pad(one, [(0, 0), *short], constant_values=np.nan) for one in layers]
    depth = {0: 0, 1: halo, 2: halo}
    if halo:
        layers = [da.overlap.overlap(one, depth, np.nan) for one in layers]
    chunks = ((2,), *(tuple(side - 2 * halo for side in own) for own in layers[0].chunks[1:]))
    planes = da.map_blocks(work, *given, *layers, chunks=chunks, meta=np.empty((0, 0, 0), "f4"))
    # A halo joins a small last chunk to its neighbour, and Zarr takes only even chunks.
    return planes[:, :height, :width].rechunk((2, *asked))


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


@dataclass(frozen=True)
class _Cells:
    """Those in which the result's AOA was assessed, laid over a cube's pixels."""

    pixels: GeoBox
    lattice: Affine

    @property
    def halo(self) -> int:
        """How far a pixel's cell can reach beyond it. 0 if the pixels are the cells."""
        ratio = self.lattice.a / self.pixels.transform.a
        return 0 if math.isclose(ratio, 1, rel_tol=2e-3) else math.ceil(ratio)

    def of(
        self, block: np.ndarray, top: int, left: int, classes: list[int]
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The (band, y, x) cells of a chunk that has its halo, and an index of each pixel's."""
        at, (height, width) = self.pixels.transform, np.subtract(block.shape[1:], 2 * self.halo)
        x, y = (
            at.c + at.a * (left + np.r_[:width] + 0.5),
            at.f + at.e * (top + np.r_[:height] + 0.5),
        )
        rows = ((y - self.lattice.f) // self.lattice.e).astype(int)
        columns = ((x - self.lattice.c) // self.lattice.a).astype(int)
        shape, crs = (int(np.ptp(rows)) + 1, int(np.ptp(columns)) + 1), self.pixels.crs
        window = GeoBox(shape, self.lattice @ Affine.translation(columns[0], rows[0]), crs)
        own = GeoBox(
            block.shape[1:], at @ Affine.translation(left - self.halo, top - self.halo), crs
        )

        def warped(bands: np.ndarray, categorical: bool) -> np.ndarray:
            how = default_method(at.a, self.lattice.a, whole_numbers=False, categorical=categorical)
            return warp(Image(own, len(bands), lambda *part: bands[:, *part], how), window)

        values = warped(block, False)
        if classes:
            values[classes] = warped(block[classes], True)
        return values, np.ix_(rows - rows[0], columns - columns[0])


def _assess(
    aoa: Applicability, cells: _Cells, *blocks: np.ndarray, block_info: Any = None
) -> np.ndarray:
    of_pixels: tuple[Any, ...] = ()
    if cells.halo:
        _, (top, _), (left, _) = block_info[None]["array-location"]
        values, of_pixels = cells.of(np.vstack(blocks), top, left, [*map(int, aoa.categorical)])
        blocks = (values,)
    stack, valid = _stack(blocks)
    planes = np.full((2, valid.size), np.nan, np.float32)
    with limit_cores(1):
        for pixels, rows in stack.batches(np.flatnonzero(valid)):
            index = aoa.dissimilarity(rows)
            planes[:, pixels] = index, index <= aoa.threshold_
    return planes.reshape(2, *valid.shape)[:, *of_pixels]
