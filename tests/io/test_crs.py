import numpy as np
import pyproj
import pytest

from ogfcloud.errors import InputError
from ogfcloud.io.crs import DEGREES, check_accuracy, transformer

UTM = "EPSG:32635"
STEREO_70 = "+proj=sterea +lat_0=46 +lon_0=25 +k=0.99975 +x_0=500000 +y_0=500000 +ellps=krass"

pytestmark = pytest.mark.filterwarnings("ignore:Best transformation")


def esri(code):
    return pyproj.CRS(code).to_wkt("WKT1_ESRI")


def by_proj(source, target, x, y):
    return pyproj.Transformer.from_crs(source, target, always_xy=True).transform(x, y)


@pytest.mark.parametrize("target", [UTM, "EPSG:3035", "EPSG:3844"])
@pytest.mark.parametrize(
    "spelling",
    [
        "EPSG:31700",
        "EPSG:3844+5781",
        esri(31700),
        esri(3844),
        STEREO_70,
        STEREO_70 + " +towgs84=0,0,0",
        STEREO_70 + " +towgs84=2.329,-147.042,-92.08,-0.309,0.325,0.497,5.69",
        STEREO_70 + " +nadgrids=absent.gsb",
        STEREO_70 + " +nadgrids=@absent.gsb",
    ],
    ids=lambda spelling: spelling[-30:],
)
def test_every_spelling_of_stereo_70_gives_one_place(spelling, target):
    place = by_proj("EPSG:3844", target, 450_000, 460_000)
    assert transformer(spelling, target).transform(450_000, 460_000) == pytest.approx(place, abs=1)
    assert transformer(target, spelling).transform(*place) == pytest.approx((45e4, 46e4), abs=1)


def test_an_outdated_datum_in_degrees_is_shifted():
    place = by_proj("EPSG:4179", UTM, 25, 46)
    assert transformer(esri(4317), UTM).transform(25, 46) == pytest.approx(place, abs=1)


def test_a_shift_that_the_file_states_is_used():
    own = STEREO_70 + " +towgs84=100,-121,-77"
    assert transformer(own, UTM).transform(5e5, 5e5) == pytest.approx(by_proj(own, UTM, 5e5, 5e5))


@pytest.mark.parametrize(
    ("source", "target", "longitude", "latitude"),
    [
        ("EPSG:23035", "EPSG:3035", 27, 43),
        ("EPSG:2100", "EPSG:3035", 22, 39),
        ("EPSG:2100", "+proj=utm +zone=34 +ellps=GRS80", 22, 39),
        ("EPSG:5514", "EPSG:3035", 19, 49),
        ("EPSG:5514", "EPSG:3844", 22.5, 48.5),
        ("EPSG:23700", "EPSG:31700", 22, 47.5),
        ("EPSG:28405", "EPSG:3035", 24.5, 48.3),
        ("EPSG:27700", "EPSG:3035", -3, 57),
        ("EPSG:27572", "EPSG:2154", 2, 47),
        ("EPSG:4617", "EPSG:3005", -123, 50),
        ("+proj=utm +zone=17 +ellps=GRS80", "EPSG:3161", -81, 46),
        ("+proj=sinu +R=6371007.181", "EPSG:3844", 25, 46),
        ("+proj=merc +a=6378137 +b=6378137 +nadgrids=@null", "EPSG:3844", 25, 46),
    ],
)
def test_any_two_systems_agree_with_their_ways_to_gps(source, target, longitude, latitude):
    start = transformer(DEGREES, source).transform(longitude, latitude)
    end = transformer(DEGREES, target).transform(longitude, latitude)
    assert start == pytest.approx(by_proj(DEGREES, source, longitude, latitude), abs=3)
    assert np.hypot(*np.subtract(transformer(source, target).transform(*start), end)) < 10
    check_accuracy(source, target, *start)


@pytest.mark.parametrize(
    "unknown",
    ["+proj=utm +zone=35 +ellps=intl", "+proj=longlat +ellps=bessel +towgs84=0,0,0", "EPSG:4024"],
)
def test_an_unknown_datum_is_refused_unless_no_shift_is_needed(unknown):
    with pytest.raises(InputError, match="No datum shift is known"):
        transformer(unknown, UTM)
    assert transformer(unknown, unknown).transform(25, 46) == (25, 46)


def test_a_rough_shift_is_refused_by_the_name_of_the_grid_that_it_lacks():
    with pytest.raises(InputError, match=r"NAD27.*grid file us_noaa_alaska"):
        check_accuracy("EPSG:26705", "EPSG:32605", 500_000, 7_200_000)
    check_accuracy("EPSG:26705", "EPSG:26706", 500_000, 7_200_000)
