"""Write a simulated landscape's rasters, and the static STAC catalogue that serves its imagery."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pystac
import rasterio
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from ogfcloud.demo import imagery
from ogfcloud.demo.imagery import Imagery, View
from ogfcloud.demo.landscape import CRS, NOTICE, YEAR, Landscape
from ogfcloud.grid import Grid

_GDAL_CACHE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class _Raster:
    """A file, and how to draw a tile of it."""

    name: str
    draw: Callable[[View], np.ndarray]
    scale: float = 1
    collection: str = ""
    """Blank for a file that is not in the catalogue."""
    day: date = date(YEAR, 1, 1)

    @property
    def item(self) -> str:
        return f"simulated-{self.collection}-{self.day}"

    @property
    def path(self) -> Path:
        return Path(self.collection, self.item if self.collection else "", f"{self.name}.tif")


def write_rasters(landscape: Landscape, folder: Path) -> None:
    """Write `catalog.json`, its imagery and the loose rasters, holding one tile at a time."""
    sensors, grid = Imagery(landscape), landscape.grid
    rasters = list(_rasters(sensors))
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), ExitStack() as stack:
        files: dict[_Raster, DatasetWriter] = {}
        for tile in grid.tiles:
            view = sensors.view(tile)
            for raster in rasters:
                values = raster.draw(view)
                if raster not in files:
                    files[raster] = stack.enter_context(_create(folder, raster, grid, values))
                files[raster].write(values, window=Window.from_slices(*grid.window(tile)))
    catalog = _catalog([raster for raster in rasters if raster.collection], grid)
    catalog.normalize_and_save(str(folder.resolve()), pystac.CatalogType.SELF_CONTAINED)


def _rasters(sensors: Imagery) -> Iterator[_Raster]:
    yield _Raster("elevation", sensors.elevation, collection="terrain")
    for day in imagery.SCENE_DATES:
        for band in imagery.SCENE_BANDS:
            draw = partial(sensors.reflectance, day=day, band=band)
            yield _Raster(band, draw, imagery.REFLECTANCE_SCALE, "scenes", day)
        yield _Raster("cloud", partial(sensors.cloud, day=day), 1, "scenes", day)
    yield _Raster("embedding", sensors.embedding, imagery.EMBEDDING_SCALE, "embeddings")
    yield _Raster("forest_mask", sensors.forest)
    yield _Raster("disturbance", sensors.disturbance)
    yield _Raster("existing_probability", sensors.existing_map)


def _create(folder: Path, raster: _Raster, grid: Grid, sample: np.ndarray) -> DatasetWriter:
    path = folder / raster.path
    path.parent.mkdir(parents=True, exist_ok=True)
    file = rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=grid.geobox.width,
        height=grid.geobox.height,
        count=len(sample),
        dtype=sample.dtype,
        crs=CRS,
        transform=grid.geobox.transform,
        tiled=True,
        blockxsize=grid.tile_size,
        blockysize=grid.tile_size,
        interleave="band",
        compress="deflate",
        zlevel=1,
        bigtiff="if_safer",
    )
    file.scales = [raster.scale] * len(sample)
    file.update_tags(TIFFTAG_IMAGEDESCRIPTION=NOTICE)
    return file


def _catalog(rasters: list[_Raster], grid: Grid) -> pystac.Catalog:
    catalog = pystac.Catalog("simulated-mountains", NOTICE, "Simulated mountains")
    footprint = grid.geobox.footprint("EPSG:4326")
    items: dict[str, list[pystac.Item]] = {}
    for (name, item_id, day), assets in groupby(rasters, lambda r: (r.collection, r.item, r.day)):
        moment, bounds = datetime.combine(day, time(), UTC), list(footprint.boundingbox)
        item = pystac.Item(item_id, footprint.json, bounds, moment, {"description": NOTICE})
        for raster in assets:
            asset = pystac.Asset(f"./{raster.path.name}", media_type=pystac.MediaType.GEOTIFF)
            asset.roles = ["data"]
            item.add_asset(raster.name, asset)
        items.setdefault(name, []).append(item)
    for name, members in items.items():
        extent = pystac.Extent.from_items(members)
        collection = pystac.Collection(name, NOTICE, extent, f"Simulated {name}", license="CC0-1.0")
        collection.add_items(members)
        catalog.add_child(collection)
    return catalog
