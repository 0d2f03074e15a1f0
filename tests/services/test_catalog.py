"""The `stac` source against a real STAC API."""

import numpy as np
import pystac
import pytest
import rasterio
import shapely
from rasterio.warp import transform_bounds

from tests import tiny


def publish_scene(stac, minio, bucket, folder, day, value):
    file = folder / f"{day}.tif"
    tiny.write_raster(file, np.full_like(tiny.make_height(), value))
    minio.put_file(str(file), f"{bucket}/scenes/{file.name}")
    with rasterio.open(file) as raster:
        bounds = transform_bounds(raster.crs, "EPSG:4326", *raster.bounds)
    outline = shapely.box(*bounds).__geo_interface__
    item = pystac.Item(day, outline, bounds, pystac.utils.str_to_datetime(f"{day}T10:00Z"), {})
    item.add_asset("red", pystac.Asset(f"{bucket}/scenes/{file.name}"))
    stac.add_items("scenes", [item])


def test_a_cube_on_s3_holds_the_median_of_its_years_scenes(stac, minio, bucket, tmp_path):
    stac.add_collection("scenes")
    for day, value in {"2020-06-01": 1, "2020-07-01": 2, "2020-08-01": 9, "2021-07-01": 50}.items():
        publish_scene(stac, minio, bucket, tmp_path, day, value)
    scenes = {"source": "stac", "catalog": stac.url, "collection": "scenes", "assets": ["red"]}
    study = tiny.write_study(tmp_path, output=bucket, year=2020, layers={"scenes": scenes})
    cube = study.cube(progress=False)
    assert cube["scenes"].to_numpy() == pytest.approx(2)
    assert np.array_equal(cube["height"][0], tiny.make_height()[1:-1, 1:-1])
