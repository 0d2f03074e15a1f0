"""What sensors see of a simulated landscape, written tile by tile with a static STAC catalogue."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pystac
import rasterio
from affine import Affine
from rasterio.features import rasterize
from rasterio.io import DatasetWriter
from rasterio.windows import Window
from scipy.ndimage import uniform_filter
from scipy.special import expit

from ogfcloud.demo.landscape import CRS, NOTICE, YEAR, Landscape, standardise
from ogfcloud.grid import Grid, Tile

SCENE_DATES = tuple(date(YEAR, month, 15) for month in (6, 7, 8, 9))
SCENE_BANDS = ("red", "nir", "swir16")
REFLECTANCE_SCALE = 1e-4
EMBEDDING_SCALE = 0.004
FIRST_DISTURBANCE_YEAR = YEAR - 19

# The forest's own traits steepen this to about -1.8. AlphaEarth samples give -1.5 to -1.9.
_SPECTRUM_POWER = -1.55
_CODE_DEVIATION = 18
_STRUCTURE_FACTOR = 2.6
_CANOPY_PIXELS = 4  # from one gap to the next, at any resolution
_CLOUD_LEVEL = 0.8  # a standard score, above which lies a fifth of a scene
_CLOUD_REFLECTANCE = 0.6
# Reflectance by band: bare ground, then what structure, conifers and dryness add to it.
_REFLECTANCE = np.array(
    [[0.07, 0.36, 0.20], [-0.015, -0.05, -0.04], [-0.01, -0.1, -0.05], [0.06, -0.05, 0.12]]
)
_GDAL_CACHE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Sight:
    """A tile's pixel centres, and what stands at each."""

    tile: Tile
    x: np.ndarray
    y: np.ndarray
    stand: np.ndarray
    """The position of the pixel's stand in `Landscape.stands`."""
    relief: np.ndarray
    """What the pixel adds to its stand's `structure`: less in a gap, more on an emergent crown."""


@dataclass(frozen=True)
class Imagery:
    """The rasters of a landscape. Each method gives one tile as (band, y, x), as it is stored."""

    landscape: Landscape

    def view(self, tile: Tile) -> Sight:
        """Find a tile's stands. The margin beyond the outline is pasture."""
        grid, stands = self.landscape.grid, self.landscape.stands
        geobox = grid.tile_geobox(tile)
        stand = np.full(geobox.shape.yx, np.argmin(stands.forest), np.int32)
        if len(near := np.sort(stands.sindex.query(grid.outline(tile)))):
            shapes = zip(stands.geometry.iloc[near], near, strict=True)
            rasterize(shapes, out=stand, transform=geobox.transform)
        x, y = (geobox.coordinates[axis].values for axis in "xy")
        x, y = x[None, :], y[:, None]
        canopy = self.landscape.surface("canopy", x, y, _CANOPY_PIXELS * grid.resolution_m)
        # Gaps are fewer and deeper than crowns are high.
        relief = stands.roughness.to_numpy()[stand] * (canopy - 0.25 * (canopy**2 - 1))
        return Sight(tile, x, y, stand, relief.astype(np.float32))

    def elevation(self, view: Sight) -> np.ndarray:
        """Metres above the sea."""
        return self.landscape.elevation_m(view.x, view.y)[None].astype(np.float32)

    def cloud(self, view: Sight, day: date) -> np.ndarray:
        """1 under cloud, else 0."""
        cover = self.landscape.surface(f"cloud {day}", view.x, view.y, 7000)
        return (cover > _CLOUD_LEVEL)[None].astype(np.uint8)

    def reflectance(self, view: Sight, day: date, band: str) -> np.ndarray:
        """One band of a scene, clouds included."""
        k = SCENE_BANDS.index(band)
        ground = self._stand_reflectance[view.stand, k] + _REFLECTANCE[1, k] * view.relief
        ground = ground.clip(0) * (1 + 0.06 * self._noise(view, f"{band} {day}", 1))
        seen = np.where(self.cloud(view, day), _CLOUD_REFLECTANCE, ground)
        return np.rint(seen / REFLECTANCE_SCALE).astype(np.uint16)

    def embedding(self, view: Sight) -> np.ndarray:
        """Codes that are mostly shared by the pixels of a stand."""
        factors = 0.5 * self._noise(view, "embedding", self.landscape.n_bands)
        factors += self._stand_factors.T[:, view.stand]
        factors[2:4] += _STRUCTURE_FACTOR * view.relief
        codes = np.tensordot(self._loadings, factors, 1)
        return np.rint(codes).clip(-127, 127).astype(np.int8)

    def forest(self, view: Sight) -> np.ndarray:
        """1 in parcels, else 0."""
        return self.landscape.stands.forest.to_numpy(np.uint8)[view.stand][None]

    def disturbance(self, view: Sight) -> np.ndarray:
        """A band a year, which is 1 in patches of the stands that were felled in that year."""
        stands = self.landscape.stands
        felled = np.where(stands.forest, YEAR - stands.age, 0)[view.stand]
        patches = self.landscape.surface("felling", view.x, view.y, 1200) > 0.3
        years = np.arange(FIRST_DISTURBANCE_YEAR, YEAR + 1)[:, None, None]
        return ((felled == years) & patches).astype(np.uint8)

    def existing_map(self, view: Sight) -> np.ndarray:
        """Somebody else's probability of old-growth, whose errors come in patches."""
        old = self.landscape.stands.old.to_numpy()[view.stand]
        error = self.landscape.surface("map error", view.x, view.y, 2000)
        return expit(1.4 * old + error - 1.8)[None].astype(np.float32)

    def _noise(self, view: Sight, name: str, bands: int) -> np.ndarray:
        """Noise of variance 1 that neighbouring pixels partly share."""
        rng = self.landscape.stream(name, *view.tile)
        white = rng.standard_normal((bands, *view.stand.shape), np.float32)
        return 2 * uniform_filter(white, (1, 2, 2), mode="wrap")

    @cached_property
    def _stand_reflectance(self) -> np.ndarray:
        stands = self.landscape.stands
        traits = [
            np.ones(len(stands)),
            stands.structure,
            stands.conifer * stands.forest,
            stands.dry,
        ]
        typical = np.column_stack(traits) @ _REFLECTANCE
        return typical * self.landscape.stream("reflectance").lognormal(0, 0.14, typical.shape)

    @cached_property
    def _stand_factors(self) -> np.ndarray:
        """Each stand's place on the embedding's principal axes, before they are scaled."""
        land, stands = self.landscape, self.landscape.stands
        x, y = stands.x.to_numpy(), stands.y.to_numpy()
        regional = [land.surface(f"factor {k}", x, y, 6000) for k in range(land.n_bands)]
        factors = 0.4 * np.column_stack(regional)
        factors += land.stream("factors").normal(0, 0.75, factors.shape)
        factors[:, 0] += 2.5 * ~stands.forest.to_numpy()
        factors[:, 1] += 0.7 * standardise(stands.conifer.to_numpy())
        factors[:, 2:4] += _STRUCTURE_FACTOR * stands.structure.to_numpy()[:, None]
        factors[:, 4:] += 5 * np.outer(stands.dry, np.arange(4, land.n_bands) < 12)
        return (factors - factors.mean(axis=0)).astype(np.float32)

    @cached_property
    def _loadings(self) -> np.ndarray:
        """Gives the axes a power-law spectrum, and turns them so that no band is the answer."""
        count = self.landscape.n_bands
        variances = np.arange(1, count + 1) ** _SPECTRUM_POWER
        axes, _ = np.linalg.qr(self.landscape.stream("axes").normal(size=(count, count)))
        return (axes * _CODE_DEVIATION * np.sqrt(variances / variances.mean())).astype(np.float32)


@dataclass(frozen=True)
class _Raster:
    """A file, and how to draw a tile of it."""

    name: str
    draw: Callable[[Sight], np.ndarray]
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
    """Write `catalog.json`, its imagery and the loose rasters."""
    sensors, grid = Imagery(landscape), landscape.grid
    rasters = list(_rasters(sensors))

    def draw(tile: Tile) -> dict[Path, np.ndarray]:
        view = sensors.view(tile)
        return {folder / raster.path: raster.draw(view) for raster in rasters}

    scales = {folder / raster.path: raster.scale for raster in rasters}
    write_tiled(grid, draw, scales=scales, interleave="band", compress="deflate", zlevel=1)
    catalog = _catalog([raster for raster in rasters if raster.collection], grid)
    catalog.normalize_and_save(str(folder.resolve()), pystac.CatalogType.SELF_CONTAINED)


def _rasters(sensors: Imagery) -> Iterator[_Raster]:
    yield _Raster("elevation", sensors.elevation, collection="terrain")
    for day in SCENE_DATES:
        for band in SCENE_BANDS:
            draw = partial(sensors.reflectance, day=day, band=band)
            yield _Raster(band, draw, REFLECTANCE_SCALE, "scenes", day)
        yield _Raster("cloud", partial(sensors.cloud, day=day), 1, "scenes", day)
    yield _Raster("embedding", sensors.embedding, EMBEDDING_SCALE, "embeddings")
    yield _Raster("forest_mask", sensors.forest)
    yield _Raster("disturbance", sensors.disturbance)
    yield _Raster("existing_probability", sensors.existing_map)


def write_tiled(
    grid: Grid,
    draw: Callable[[Tile], dict[Path, np.ndarray]],
    *,
    scales: dict[Path, float] | None = None,
    **options: Any,
) -> None:
    """Write GeoTIFFs from each tile's (band, y, x) pixels, which may be finer than the grid's."""
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), ExitStack() as stack:
        files: dict[Path, DatasetWriter] = {}
        for tile in grid.tiles:
            rows, columns = grid.window(tile)
            for path, values in draw(tile).items():
                bands, height, width = values.shape
                split = height // (rows.stop - rows.start)
                if path not in files:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    size = grid.geobox.width * split, grid.geobox.height * split
                    place = CRS, grid.geobox.transform @ Affine.scale(1 / split)
                    form = {"dtype": values.dtype, "tiled": True, "bigtiff": "if_safer", **options}
                    file = rasterio.open(path, "w", "GTiff", *size, bands, *place, **form)
                    files[path] = stack.enter_context(file)
                    file.scales = [(scales or {}).get(path, 1)] * bands
                    file.update_tags(TIFFTAG_IMAGEDESCRIPTION=NOTICE)
                window = Window(columns.start * split, rows.start * split, width, height)
                files[path].write(values, window=window)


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
