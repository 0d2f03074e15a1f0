"""A simulated study that runs in a second or two, with a truth that is known."""

import geopandas as gpd
import numpy as np
import rasterio
import shapely
import yaml
from affine import Affine

from ogfcloud import Study, pipeline
from ogfcloud.core.run import open_run

CRS = "EPSG:32635"
WEST, NORTH, STEP = 400_000, 5_050_000, 50
ROWS, COLUMNS, SIDE = 8, 12, 8  # parcels down and across, and pixels along a parcel's plot
PARCEL_HA = 9.0  # 6 x 6 pixels


def write_raster(path, values, *, nodata=None, step=STEP, west=WEST, north=NORTH, **layout):
    values = values.reshape(-1, *values.shape[-2:])
    count, height, width = values.shape
    transform = Affine(step, 0, west, 0, -step, north)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, CRS, transform, values.dtype, nodata, **layout
    ) as raster:
        raster.write(values)


def make_parcels():
    """Squares that do not touch. A third are old; every fourth has no label."""
    row, column = np.divmod(np.arange(ROWS * COLUMNS), COLUMNS)
    west, north = WEST + (column * SIDE + 1) * STEP, NORTH - (row * SIDE + 1) * STEP
    old = (row + column) % 3 == 0
    return gpd.GeoDataFrame(
        {
            "name": [f"{number:03}" for number in range(len(row))],
            "old": old,
            "kind": np.where((row + 2 * column) % 4 == 3, None, np.where(old, "old", "young")),
            "strip": column // 4 + 1,
        },
        geometry=shapely.box(west, north - 6 * STEP, west + 6 * STEP, north),
        crs=CRS,
    )


def make_height(gap=3.0):
    """Old parcels are taller by `gap` standard deviations of the pixel noise."""
    old = make_parcels()["old"].to_numpy().reshape(ROWS, COLUMNS)
    noise = np.random.default_rng(0).normal(size=(ROWS * SIDE, COLUMNS * SIDE))
    return (20 + gap * np.kron(old, np.ones((SIDE, SIDE))) + noise).astype("float32")


def write_study(folder, **changes):
    """Write the data unless it is there, then study.yaml. A dict in `changes` updates its block."""
    if not (folder / "parcels.gpkg").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make_parcels().to_file(folder / "parcels.gpkg")
        write_raster(folder / "height.tif", make_height())
        noise = np.random.default_rng(1).normal(size=(2, ROWS * SIDE, COLUMNS * SIDE))
        write_raster(folder / "noise.tif", noise.astype("float32"))
    settings = {
        "name": "tiny",
        "output": "out",
        "simulated": True,
        "grid": {"crs": CRS, "resolution_m": STEP, "tile_size": 64},
        "parcels": {
            "path": "parcels.gpkg",
            "id": "name",
            "label": {"column": "kind", "positive": ["old"], "negative": ["young"]},
        },
        "layers": {
            "height": {"source": "raster", "path": "height.tif"},
            "noise": {"source": "raster", "path": "noise.tif"},
        },
        "validation": {"folds": 3, "trials": 2, "buffers_km": [0], "max_trees": 12},
        "map": {"area_replicates": 3},
    }
    for key, value in changes.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    (folder / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return Study.from_file(folder / "study.yaml")


def from_dict(folder, **changes):
    """The same study with some keys replaced, which may then hold what YAML cannot."""
    write_study(folder)
    return Study.from_dict(yaml.safe_load((folder / "study.yaml").read_text()) | changes, folder)


def run_stages(study, until):
    """The values and the outputs of a study's stages."""
    inputs = pipeline.read_inputs(study.config)
    with open_run(inputs, "local", workers=2, progress=False) as run:
        return pipeline.compute(run, pipeline.schedule(inputs, until=until))


def computed(study):
    """How many tasks the last run computed, for the stages in which it computed any."""
    stages = study.status()["stages"]
    return {stage: counts["computed"] for stage, counts in stages.items() if counts["computed"]}


def read_map(result, name):
    with rasterio.MemoryFile(result.read(f"{name}.tif")) as file, file.open() as raster:
        return raster.read(1, masked=True)


def assert_same_results(one, other):
    assert one.held_out.equals(other.held_out)
    assert one.metrics.equals(other.metrics)
    assert one.parcels.drop(columns="geometry").equals(other.parcels.drop(columns="geometry"))
    for key in ("old_growth_ha", "old_growth_ha_low", "classified_ha_high", "aoa_threshold"):
        assert one.summary[key] == other.summary[key]
    for name in ("probability", "old_growth", "dissimilarity", "applicable"):
        np.testing.assert_array_equal(read_map(one, name).data, read_map(other, name).data)
