import geopandas as gpd
import numpy as np
import pytest
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.io.shapes import polygons_only
from ogfcloud.parcels.overlaps import remove_overlaps
from ogfcloud.parcels.pixels import centre_pixels, enclosed_pixels

WEST, SOUTH = 500_000, 5_000_000
GEOBOX = GeoBox.from_bbox((WEST, SOUTH, WEST + 400, SOUTH + 300), "EPSG:32635", resolution=10)


def tangled_shapes(seed, lattice_m=None):
    """Polygons with holes and several parts, some of which leave the grid."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-50, 400, (8, 1, 2)) + rng.uniform(-130, 130, (8, 7, 2))
    if lattice_m:
        hulls = np.round(corners / lattice_m) * lattice_m + [WEST, SOUTH]
        return shapely.convex_hull(shapely.multipoints(hulls))
    shapes = polygons_only(shapely.make_valid(shapely.polygons(corners + np.array([WEST, SOUTH]))))
    islands = shapely.buffer(shapely.point_on_surface(shapes), 12)
    return remove_overlaps(np.concatenate([shapes, islands]))


def slow_owner(shapes, geobox, *, whole):
    x, y = np.meshgrid(*(geobox.coordinates[axis].values for axis in "xy"))
    half = geobox.transform.a / 2
    pixels = shapely.box(x - half, y - half, x + half, y + half) if whole else shapely.points(x, y)
    owner = np.full(x.shape, -1)
    for position in reversed(range(len(shapes))):
        shapely.prepare(shapes[position])
        owner[shapely.covers(shapes[position], pixels)] = position
    return owner


@pytest.mark.parametrize("seed", range(10))
def test_centres_equal_the_slow_reference(seed):
    shapes = tangled_shapes(seed)
    assert (centre_pixels(shapes, GEOBOX) == slow_owner(shapes, GEOBOX, whole=False)).all()


@pytest.mark.parametrize("lattice_m", [None, 1, 5, 10])
@pytest.mark.parametrize("seed", range(10))
def test_enclosed_pixels_equal_the_slow_reference(seed, lattice_m):
    shapes = tangled_shapes(seed, lattice_m)
    assert (enclosed_pixels(shapes, GEOBOX) == slow_owner(shapes, GEOBOX, whole=True)).all()


@pytest.mark.parametrize("burn", [centre_pixels, enclosed_pixels])
@pytest.mark.parametrize("lattice_m", [None, 1, 5])
def test_tiling_changes_nothing(burn, lattice_m):
    shapes = tangled_shapes(3, lattice_m)
    tiles = [
        [burn(shapes, GEOBOX[y : y + 6, x : x + 5]) for x in range(0, 40, 5)]
        for y in range(0, 30, 6)
    ]
    assert (np.block(tiles) == burn(shapes, GEOBOX)).all()


def test_a_centre_on_a_border_goes_east_or_south():
    quarters = [
        shapely.box(WEST + x, SOUTH + y, WEST + x + 15, SOUTH + y + 15)
        for y in (15, 0)
        for x in (0, 15)
    ]
    assert centre_pixels(quarters, GEOBOX[27:, :3]).tolist() == [[0, 1, 1], [2, 3, 3], [2, 3, 3]]


def test_a_hole_smaller_than_a_pixel_spoils_it():
    shape = shapely.box(WEST, SOUTH, WEST + 20, SOUTH + 10)
    shape -= shapely.box(WEST + 1, SOUTH + 1, WEST + 2, SOUTH + 2)
    assert enclosed_pixels([shape], GEOBOX[29:, :2]).tolist() == [[-1, 0]]


@pytest.mark.parametrize("burn", [centre_pixels, enclosed_pixels])
@pytest.mark.parametrize("shapes", [[], [shapely.Polygon()]])
def test_no_ground_gives_no_pixels(burn, shapes):
    owner = burn(shapes, GEOBOX)
    assert owner.dtype == np.int32
    assert (owner == -1).all()


@pytest.mark.parametrize(("crs", "decimals"), [("EPSG:3035", 3), ("EPSG:4326", 7)])
def test_stands_traced_from_a_raster_keep_their_pixels_through_another_crs(
    real_data, crs, decimals
):
    stands = gpd.read_file(real_data / "norway" / "stands.gpkg").geometry
    geobox = GeoBox.from_bbox(tuple(stands.total_bounds), "EPSG:25832", resolution=16)
    travelled = stands.to_crs(crs).transform(lambda xy: xy.round(decimals)).to_crs(stands.crs)
    owner = enclosed_pixels(travelled.to_numpy(), geobox)
    assert (np.bincount(owner[owner >= 0]) * 16**2 == stands.area).all()
