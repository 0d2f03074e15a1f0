"""What the interactive map is given."""

import io

import fsspec
import numpy as np
import pyproj
import pytest
import shapely
from PIL import Image
from scipy.interpolate import RegularGridInterpolator

from ogfcloud import InputError, Result
from ogfcloud.report import explorer
from ogfcloud.report.outlines import degrees, outlines
from tests import tiny


def test_a_large_raster_is_bounded_and_is_finer_around_the_parcels(folder, monkeypatch):
    monkeypatch.setattr(explorer, "MOST_PIXELS", 40_000)
    values = np.zeros((640, 960), "float32")
    tiny.write_raster(folder / "dissimilarity.tif", values, nodata=-9999)
    result = Result(folder)
    (block,) = explorer.blocks(result)
    (layer,) = (one for one in block.layers if one.title == "Dissimilarity")
    assert [Image.open(io.BytesIO(image.png)).size for image in layer.images] == [
        (120, 80),
        (94, 62),
    ]
    assert layer.images[1].bounds == tuple(result.parcels.total_bounds)
    assert "shown at about 400 m, and around the mapped ground at 50 m" in layer.caption


def test_outlines_keep_holes_parts_slivers_and_empty_shapes_in_step():
    ring = shapely.box(0, 0, 900, 900) - shapely.box(300, 300, 600, 600)
    pair = shapely.box(0, 0, 100, 100) | shapely.box(200, 0, 300, 100)
    shapes = np.array([ring, shapely.Polygon(), pair, shapely.box(0, 0, 500, 2)])
    found = outlines(shapes, cell_m=8)
    assert found["rings"] == [2, 0, 2, 1]
    points = np.reshape(found["moves"], (-1, 2)).cumsum(axis=0) * found["step_m"]
    rings = np.split(points, np.cumsum(found["vertices"])[:-1])
    assert [shapely.Polygon(one).area for one in rings] == [810_000, 90_000, 10_000, 10_000, 1000]


def test_a_result_without_its_map_says_so(folder):
    (folder / "map.html").unlink()
    with pytest.raises(InputError, match=r"has no map\.html"):
        Result(folder).explore()


def test_a_result_that_is_not_on_disk_shows_the_same_map(tiny_result):
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/far/{name}": tiny_result.read(name) for name in ("summary.json", "map.html")})
    assert Result("memory://far").explore() == tiny_result.explore()
    memory.rm("/far", recursive=True)


@pytest.mark.parametrize(
    ("crs", "bounds"), [(3035, [5.0e6, 2.4e6, 5.1e6, 2.5e6]), (32660, [6.0e5, 7.0e6, 7.0e5, 7.1e6])]
)
def test_the_net_of_degrees_is_right_to_two_metres_also_across_the_antimeridian(crs, bounds):
    net = degrees(np.array(bounds), f"EPSG:{crs}")
    points = np.random.default_rng(0).uniform(bounds[:2], bounds[2:], (200, 2))
    steps = net["step_m"] * np.arange(len(net["latitudes"]))
    found = [
        RegularGridInterpolator([net["bottom"] + steps, net["left"] + steps], net[key])(
            points[:, ::-1]
        )
        for key in ("longitudes", "latitudes")
    ]
    back = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(*found)
    assert np.hypot(*(back - points.T)).max() < 2


@pytest.mark.parametrize(
    "url",
    [
        "https://a.example/{z}/{x}/{y}?key=1",
        "https://me:1@a.example/{z}/{x}/{y}",
        "https://a.example/{z}",
    ],
)
def test_a_base_map_with_a_key_or_without_its_axes_is_refused(tmp_path, url):
    with pytest.raises(InputError, match=r"map\.base_map: give a `url`"):
        tiny.write_study(tmp_path, map={"base_map": {"url": url, "credit": "Us"}})
