import io

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from matplotlib.colors import ListedColormap
from matplotlib.image import imread

from ogfcloud.report.pictures import View, chart, paint_parcels, paint_values, read_overview, to_png

VIEW = View(1000, 2000, 1900, 2450)
RED, BLUE = [1, 0, 0, 1], [0, 0, 1, 1]


def pixels(png):
    return imread(io.BytesIO(png))


def test_parcels_lie_where_they_are_with_north_up():
    north_west, south_east = (
        shapely.box(1000, 2400, 1100, 2450),
        shapely.box(1800, 2000, 1900, 2050),
    )
    classes = [(np.array([north_west]), "#ff0000"), (np.array([south_east]), "#0000ff")]
    image = pixels(paint_parcels(classes, VIEW))
    assert (image[:50, :100] == RED).all()
    assert (image[-50:, -100:] == BLUE).all()
    assert image[..., 3].sum() == 2 * 50 * 100


@pytest.mark.parametrize("clockwise", [True, False])
def test_a_hole_stays_empty_however_it_winds(clockwise):
    hole = shapely.box(1120, 2120, 1180, 2180, ccw=not clockwise).exterior
    ring = shapely.Polygon(shapely.box(1100, 2100, 1200, 2200).exterior, [hole])
    assert pixels(paint_parcels([(np.array([ring]), "red")], VIEW))[..., 3].sum() == 100**2 - 60**2


def test_a_speck_is_a_dot_and_an_empty_shape_is_nothing():
    speck, empty = shapely.box(1100, 2100, 1100.01, 2100.01), shapely.Polygon()
    classes = [(np.array([speck, None]), "red"), (np.array([empty]), "blue")]
    assert pixels(paint_parcels(classes, VIEW))[..., 3].sum() == 1


@pytest.fixture
def raster(tmp_path):
    """Class 0 in the north-west quarter, class 1 in the south, and no data in the north-east."""
    values = np.ones((1, 900, 1800), np.uint8)
    values[:, :450, :900], values[:, :450, 900:] = 0, 255
    size = {"width": 1800, "height": 900, "count": 1, "dtype": "uint8", "nodata": 255}
    place = {"crs": "EPSG:3035", "transform": Affine(0.5, 0, 1000, 0, -0.5, 2450)}
    with rasterio.open(tmp_path / "classes.tif", "w", driver="GTiff", **size, **place) as file:
        file.write(values)
    return tmp_path / "classes.tif"


def test_classes_get_their_colours_and_no_data_is_clear(raster):
    values = read_overview(raster, View.of(raster))
    image = pixels(paint_values(values, ListedColormap(["red", "blue"])))
    assert (image[:225, :450] == RED).all()
    assert (image[225:] == BLUE).all()
    assert not image[:225, 450:, 3].any()


def test_a_view_is_cropped_to_the_raster(raster):
    view = View.of(raster, within=(0, 2300, 1300, 9000))
    assert view == View(1000, 2300, 1300, 2450)
    assert (read_overview(raster, view).filled(9) == 0).all()


def test_a_large_raster_is_read_from_its_overview(raster):
    with rasterio.open(raster, "r+") as file:
        file.build_overviews([2])
        file.write(np.full((1, 900, 1800), 7, np.uint8))
    assert read_overview(raster, View.of(raster)).max() == 1


def test_text_is_never_read_as_mathtext():
    def draw(text):
        axes = chart(text, text)
        axes.barh([text], [1], label=text)
        return to_png(axes)

    assert draw(r"$\frac$") != draw("frac")
