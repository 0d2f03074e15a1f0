"""A simulated country of four regions, in each of which another driver makes forest valuable."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from ogfcloud.demo.imagery import write_tiled
from ogfcloud.demo.landscape import CRS, NOTICE, stream, surface
from ogfcloud.grid import Grid, Tile

DRIVERS = {"Mountains": "elevation", "North": "logging", "South": "height", "Coast": "broadleaf"}
"""The planted driver of each region, from north to south. `lights` drives nothing."""
CONIFER, BROADLEAF, LOGGED, FIELD, BUILT = 111, 115, 118, 42, 51
CELL_M = 100

_WEST, _SOUTH = 420_000, 4_700_000  # in the Black Sea, like the mountain range
_WAVELENGTH_M = 7000
_SITE_M, _SITE_RADIUS_M, _KNOWN_SHARE = 800, 260, 0.5
_VALUABLE = 0.8
_CHECKS_PER_KM2 = 0.3
_TILE_PIXELS = 1280


@dataclass(frozen=True, kw_only=True)
class Country:
    """Rasters that are made tile by tile, and a register that knows half of the valuable forest.

    >>> Country(extent_km=(10, 20)).regions["name"].tolist()
    ['Mountains', 'North', 'South', 'Coast']
    """

    extent_km: tuple[float, float] = (28, 56)
    pixel_m: int = 50
    """Of land cover and tree height: 10, 20, 25, 50 or 100."""
    seed: int = 1

    @property
    def area(self) -> shapely.Polygon:
        """The country's outline."""
        width_km, height_km = self.extent_km
        return shapely.box(_WEST, _SOUTH, _WEST + 1000 * width_km, _SOUTH + 1000 * height_km)

    @property
    def regions(self) -> gpd.GeoDataFrame:
        """Four belts of equal size."""
        west, south, east, north = self.area.bounds
        edges = np.linspace(north, south, len(DRIVERS) + 1)
        belts = shapely.box(west, edges[1:], east, edges[:-1])
        return gpd.GeoDataFrame({"name": list(DRIVERS)}, geometry=belts, crs=CRS)

    def value(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The true conservation value: its region's driver, and a part that no layer shows."""
        belt = (len(DRIVERS) * (self.area.bounds[3] - y) / (1000 * self.extent_km[1])).astype(int)
        drivers = [
            self._field(name, x, y) * (-1 if name == "logging" else 1) for name in DRIVERS.values()
        ]
        return np.choose(belt, drivers, mode="clip") + 0.4 * self._field("hidden", x, y)

    def write(self, folder: Path) -> None:
        """Write the rasters, the regions, the known sites, and stands and plots to check with."""
        grid = Grid(CRS, CELL_M, self.area, _TILE_PIXELS * self.pixel_m // CELL_M)
        write_tiled(grid, partial(self._tile, folder, grid), compress="zstd", zstd_level=1)
        files = {"regions": self.regions, "sites": self._sites()}
        files |= {"stands": self._survey("stands"), "plots": self._survey("plots")}
        files["stands"].geometry = files["stands"].buffer(200, cap_style="square")
        for name, frame in files.items():
            frame.to_file(folder / f"{name}.gpkg", layer_metadata={"DESCRIPTION": NOTICE})

    def _field(self, name: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return surface(stream(self.seed, name), x - _WEST, y - _SOUTH, _WAVELENGTH_M)

    def _sites(self) -> gpd.GeoDataFrame:
        west, south, east, north = self.area.bounds
        x, y = np.mgrid[west:east:_SITE_M, south:north:_SITE_M].reshape(2, -1) + _SITE_M / 2
        known = stream(self.seed, "sites").random(len(x)) < _KNOWN_SHARE
        known &= self.value(x, y) > _VALUABLE
        discs = shapely.buffer(shapely.points(x[known], y[known]), _SITE_RADIUS_M, quad_segs=4)
        return gpd.GeoDataFrame(geometry=discs, crs=CRS)

    def _survey(self, name: str) -> gpd.GeoDataFrame:
        rng, count = stream(self.seed, name), round(_CHECKS_PER_KM2 * self.area.area / 1e6)
        x, y = rng.uniform(self.area.bounds[:2], self.area.bounds[2:], (count, 2)).T
        grade = np.digitize(self.value(x, y) + rng.normal(0, 0.4, count), [0, _VALUABLE])
        kinds = np.array(["managed", "semi-natural", "natural"])[grade]
        return gpd.GeoDataFrame({"naturalness": kinds}, geometry=shapely.points(x, y), crs=CRS)

    def _tile(self, folder: Path, grid: Grid, tile: Tile) -> dict[Path, np.ndarray]:
        coordinates, split = grid.tile_geobox(tile).coordinates, CELL_M // self.pixel_m
        x, y = coordinates["x"].values, coordinates["y"].values[:, None]
        rng = stream(self.seed, "pixels", *tile)

        def fine(values: np.ndarray) -> np.ndarray:
            return values.repeat(split, axis=0).repeat(split, axis=1)

        def happens(name: str, usual: float, spread: float) -> np.ndarray:
            """Patches of up to half a cell a side, in a share that follows a field."""
            share = fine((usual + spread * self._field(name, x, y)).astype(np.float32))
            side = -(-split // 2)
            lots = rng.random([-(-n // side) for n in share.shape], np.float32)
            return lots.repeat(side, 0).repeat(side, 1)[: len(share), : share.shape[1]] < share

        cover = np.where(happens("broadleaf", 0.3, 0.15), np.uint8(BROADLEAF), np.uint8(CONIFER))
        cover[happens("logging", 0.2, 0.1)] = LOGGED
        farming = self._field("farming", x, y)
        cover[fine(farming > 1.1)] = FIELD
        cover[fine(farming > 2)] = BUILT
        tall = fine(np.clip(16 + 4 * self._field("height", x, y), 1, 40).astype(np.uint8))
        height = (tall + rng.integers(0, 4, tall.shape, np.uint8)) * (cover > 100)
        rasters = {
            "cover": cover,
            "height": height,
            "elevation": (400 + 90 * self._field("elevation", x, y)).astype(np.int16),
            "lights": (30 + 6 * self._field("lights", x, y)).astype(np.float32),
        }
        return {folder / f"{name}.tif": values[None] for name, values in rasters.items()}
