import geopandas as gpd
import numpy as np
import pytest
import shapely

from ogfcloud.errors import InputError
from ogfcloud.sources.roads import MAX_DISTANCE_M, Roads
from tests.providers.geofabrik import write_extract
from tests.sources.rasters import CRS, NORTH, WEST, centres, make_grid, read, read_tiles

pytestmark = pytest.mark.filterwarnings("error", "ignore::PendingDeprecationWarning")

CORNER = np.array([WEST, NORTH])
ROADS = gpd.GeoDataFrame(
    {"fclass": ["primary", " Track_Grade2", "track", "busway", None]},
    geometry=shapely.linestrings(
        CORNER
        + np.array(
            [
                [[-16_000, 900], [-15_000, -900]],
                [[33, 50], [250, -170]],
                [[500, -500], [380, -310]],
                [[0, 0], [400, -400]],
                [[0, -400], [400, 0]],
            ]
        )
    ),
    crs=CRS,
)


def distances(rows, grid):
    points = shapely.points(*centres(grid.geobox.transform, grid.geobox.shape))
    return shapely.distance(points, ROADS.geometry.iloc[rows].union_all())


def test_an_extract_is_fetched_once_and_gives_exact_distances_in_every_tile(tmp_path, server):
    source, grid = Roads(**write_extract(tmp_path, server.url, ROADS)), make_grid(tile_size=13)
    paved, unpaved, footpath = read_tiles(source, grid)
    np.testing.assert_allclose(paved, distances([0], grid), atol=0.002)
    np.testing.assert_allclose(unpaved, distances([1, 2], grid), atol=0.002)
    assert (footpath == MAX_DISTANCE_M).all()
    assert sum(request["bytes"] > 1 for request in server.requests()) == 1
    layout, whole = read(source, grid)
    np.testing.assert_array_equal(whole.values, [paved, unpaved, footpath])
    assert "ODbL" in layout.attribution


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "parquet"])
def test_files_without_classes_give_the_distance_to_any_line(tmp_path, suffix):
    paths, grid = [tmp_path / f"{name}.{suffix}" for name in "ab"], make_grid()
    for path, part in zip(paths, [ROADS[:2], ROADS[2:]], strict=True):
        lines = part[["geometry"]].to_crs(4326)
        (lines.to_parquet if suffix == "parquet" else lines.to_file)(path)
    layout, patch = read(Roads(path=paths), grid)
    assert layout.bands == ("dist_road_m",)
    np.testing.assert_allclose(patch.values[0], distances(slice(None), grid), atol=0.002)


def test_a_changed_file_is_read_again_whatever_the_case_of_its_column(tmp_path):
    source, grid = Roads(path=tmp_path / "roads.shp"), make_grid()
    for rows in [1], [2]:
        ROADS.iloc[rows].rename(columns=str.upper).set_geometry("GEOMETRY").to_file(
            source.path[0].path
        )
        np.testing.assert_allclose(read(source, grid)[1].values[1], distances(rows, grid), 1e-6)


@pytest.mark.parametrize(
    "frame",
    [
        ROADS.set_geometry(ROADS.translate(300_000)),
        ROADS.set_geometry(ROADS.buffer(5)),
        ROADS.assign(fclass="forest road"),
    ],
)
def test_a_file_with_no_usable_road_is_refused(tmp_path, frame):
    frame.to_file(tmp_path / "roads.gpkg")
    with pytest.raises(InputError, match=r"roads\.gpkg has no line"):
        Roads(path=tmp_path / "roads.gpkg").search(make_grid(), None)
