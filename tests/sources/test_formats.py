"""One simulated surface, stored in many ways, gives one answer through every source."""

import random
import zipfile

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.enums import ColorInterp

from ogfcloud.sources.landcover import LandCover
from ogfcloud.sources.raster import Raster
from ogfcloud.sources.stac import Stac
from ogfcloud.sources.statistics import Statistics
from ogfcloud.sources.terrain import Terrain
from tests.sources.rasters import (
    CRS,
    NORTH,
    WEST,
    catalog,
    centres,
    item_of,
    make_grid,
    read,
    write,
)

GRID = make_grid(resolution_m=50, side_m=600)
BASES = {"low": 100, "mid": 400, "top": 900}
SIDE = 160  # pixels of about 7 m, around the grid

# The true CRS, the one that the file declares, and the size of a pixel in its units.
PLACES = [
    (CRS, CRS, 7),
    ("EPSG:3035", "EPSG:3035", 7),
    ("EPSG:3857", "EPSG:3857", 10),
    ("EPSG:3844", "EPSG:31700", 7),  # for which PROJ holds no datum shift
    ("EPSG:4326", "EPSG:4326", 9e-5),
    ("+proj=longlat +datum=WGS84 +lon_wrap=360", "EPSG:4326", 9e-5),
]
# A type, its scale, and a fill that such files have without saying so.
TYPES = [
    ("float32", 1, -9999),
    ("float32", 1, 1e20),
    ("float64", 1, 9.969209968386869e36),
    ("int16", 0.2, -32768),
    ("int16", 0.2, 32767),
    ("uint16", 0.1, 65535),
    ("int32", 0.01, -99999),
]
PLANAR = {"tiled": True, "blockxsize": 64, "blockysize": 64, "interleave": "band"}
# A driver, its ending and options, and whether it keeps masks, alpha bands and south-up rows.
FORMATS = [
    ("GTiff", ".TIF", {}, True),
    ("GTiff", ".tif", PLANAR | {"compress": "lzw", "predictor": 2}, True),
    ("GTiff", ".tif", PLANAR | {"compress": "zstd", "endianness": "big", "bigtiff": True}, True),
    ("COG", ".tif", {"blocksize": 128}, False),
    ("VRT", ".vrt", {}, True),
    ("ENVI", ".bil", {}, False),
    ("HFA", ".img", {}, False),
    ("netCDF", ".nc", {}, False),
]


def surface(x, y):
    """Metres above each band's base, and where there are no data. A shift of 10 m shows."""
    east, south = x - WEST, NORTH - y
    return 0.2 * east + 0.1 * south, (east > 400) & (south > 400)


def store(folder, rng, place, form):
    """A function that saves bands in one random way, and gives the file's path and its item."""
    (true, declared, step), (driver, ending, options, flexible) = place, form
    dtype, scale, fill = rng.choice(TYPES)
    marking = rng.choice(["nodata", "fill", *["mask", "alpha"] * flexible])
    unit, metres = rng.choice([("m", 1), ("ft", 0.3048)]) if driver != "ENVI" else ("m", 1)
    x, y = pyproj.Transformer.from_crs(CRS, true, always_xy=True).transform(WEST + 300, NORTH - 300)
    up = rng.choice([1, -1]) if flexible else 1
    transform = Affine(step, 0, x, 0, -up * step, y) @ Affine.translation(-SIDE / 2, -SIDE / 2)
    rise, hole = surface(*centres(transform, (SIDE, SIDE), true))

    def save(name, planes, names, scale=scale, unit=unit):
        stored = np.round(np.array(planes) / scale, 0 if "int" in dtype else 4)
        stored[:, hole] = fill if marking == "fill" else 7777
        stored = np.concatenate([stored, [255 * ~hole]]) if marking == "alpha" else stored
        names = [*names, None][: len(stored)]
        nodata = 7777 if marking == "nodata" else None
        plain, path = folder / f"{name}-plain.tif", folder / f"{name}{ending}"
        write(plain, stored.astype(dtype), transform, declared, names, scale, nodata=nodata)
        with rasterio.open(plain, "r+") as file:
            file.units = [unit] * file.count
            if marking == "mask":
                file.write_mask(~hole)
            if marking == "alpha":
                file.colorinterp = [*file.colorinterp[:-1], ColorInterp.alpha]
            for index, text in enumerate(names if driver == "netCDF" else (), start=1):
                file.update_tags(index, NETCDF_VARNAME=text, units=unit)
        rasterio.shutil.copy(plain, path, driver=driver, **options)
        return str(path)

    def heights(name, bands):
        return save(name, [(BASES[band.lower()] + rise) / metres for band in bands], bands)

    return heights, lambda: save("classes", [1.0 + (rise > 60)], ["cover"], 1, "")


@pytest.mark.parametrize("seed", range(24))
def test_every_source_reads_the_same_surface_however_it_is_stored(tmp_path, seed):
    rng, form = random.Random(seed), FORMATS[seed % len(FORMATS)]
    heights, classes = store(tmp_path, rng, PLACES[(seed + seed // 8) % len(PLACES)], form)
    rise, hole = surface(*centres(GRID.geobox.transform, GRID.geobox.shape))
    # Cells that touch the hole's rim may go either way.
    inside, clear = np.zeros_like(hole), np.ones_like(hole)
    inside[9:, 9:], clear[7:, 7:] = True, False

    def check(source, expected, tolerance=1.0, where=clear):
        layout, patch = read(source, GRID)
        found = dict(
            zip((name.lower().rstrip("123") for name in layout.bands), patch.values, strict=True)
        )
        for name, values in expected.items():
            np.testing.assert_allclose(found[name][where], values[where], atol=tolerance)
            assert np.isnan(found[name][inside]).all()

    def shuffled():  # GDAL writes each NetCDF variable's position into its name
        names = list(BASES) if form[0] == "netCDF" else rng.sample(list(BASES), 3)
        return [rng.choice([name, name.upper()]) for name in names]

    whole = {name: base + rise for name, base in BASES.items()}
    scenes = [heights(f"scene-{day}", shuffled()) for day in (1, 2)]
    singles = [heights(name, [name]) for name in BASES]
    items = [item_of(f"s{k}", f"2020-06-0{k + 1}", data=path) for k, path in enumerate(scenes)]
    check(Raster(path=scenes[0]), whole)
    check(Raster(path=rng.sample(singles, 3)), whole)
    check(Stac(catalog=catalog(tmp_path, items), assets="data"), whole)
    check(Terrain(path=singles[1]), {"elevation_m": whole["mid"]})
    check(Statistics(path=singles[2]), {"mean": whole["top"]})
    shares = LandCover(path=classes(), shares={"high": 2})
    check(shares, {"high": 1.0 * (rise > 60)}, 1e-6, clear & (np.abs(rise - 60) > 10))
    if form[0] == "GTiff":
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            for k, path in enumerate(singles):
                archive.write(path, f"bands/{k}.tif")
        check(Raster(path=tmp_path / "all.zip"), whole)
