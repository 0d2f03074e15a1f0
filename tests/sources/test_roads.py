import geopandas as gpd
import numpy as np
import pytest
import shapely

from ogfcloud.cube.items import copy_to_store, find_items
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.grid import Grid
from ogfcloud.io import lines
from ogfcloud.pipeline import read_inputs
from ogfcloud.sources.roads import MAX_DISTANCE_M, Roads
from tests import tiny
from tests.marks import NO_WARNINGS
from tests.providers.geofabrik import write_extract, write_pbf
from tests.sources.rasters import CRS, NORTH, WEST, centres, make_grid, read, read_tiles

pytestmark = NO_WARNINGS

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
        plain = part[["geometry"]].to_crs(4326)
        (plain.to_parquet if suffix == "parquet" else plain.to_file)(path)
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


TAGS = [{"highway": kind} for kind in ("primary", "track", "service", "busway")] + [
    {"waterway": "stream"}
]


def test_a_pbf_file_gives_the_distances_to_its_highways_alone(tmp_path):
    near = write_pbf(tmp_path / "near.osm.pbf", ROADS.geometry, TAGS)
    far = write_pbf(tmp_path / "far.osm.pbf", ROADS.translate(400_000), TAGS)
    layout, patch = read(Roads(path=[far, near]), grid := make_grid())
    expected = [distances([0], grid), distances([1, 2], grid)]
    np.testing.assert_allclose(patch.values[:2], expected, atol=0.02)  # the format rounds to 1 cm
    assert (patch.values[2] == MAX_DISTANCE_M).all()
    assert "ODbL" in layout.attribution


@pytest.mark.parametrize("ending", [b"", bytes(20)])
def test_a_pbf_file_that_is_cut_short_or_damaged_is_refused(tmp_path, ending):
    path = write_pbf(tmp_path / "roads.osm.pbf", ROADS.geometry, TAGS)
    path.write_bytes(path.read_bytes()[:-20] + ending)
    with pytest.raises(InputError, match=r"Cannot read .*roads\.osm\.pbf"):
        Roads(path=path).search(make_grid(), None)


def test_ground_beyond_the_files_is_a_gap_but_a_wilderness_between_them_is_not(tmp_path):
    def country(name, kilometres):
        ends = [[(WEST + k * 1000, NORTH + y) for y in (-9e4, 5e4)] for k in kilometres]
        frame = gpd.GeoDataFrame(geometry=shapely.linestrings(ends), crs=CRS)
        frame.assign(fclass="track").to_file(tmp_path / f"{name}.gpkg")
        return tmp_path / f"{name}.gpkg"

    paths = [country("west", range(-5, 11)), country("east", range(40, 51))]
    grid = Grid(CRS, 1000, shapely.box(WEST, NORTH - 10_000, WEST + 100_000, NORTH), 16)
    track_m = read_tiles(Roads(path=paths), grid)[1]
    assert track_m[:, :52].max() == 14_500
    assert np.isnan(track_m[:, 53:]).all()
    found = find_items(Store(str(tmp_path / "out")), Roads(path=paths), grid, None, anew=False)
    assert found.coverage == pytest.approx(0.52, abs=0.01)
    assert "west.gpkg, east.gpkg stop short of 47" in found.notes[0]
    assert read_tiles(Roads(path=paths, complete=True), grid)[1].max() == 49_500


def test_lines_are_cut_once_and_only_the_excerpt_is_kept_and_counted(tmp_path, monkeypatch):
    def in_a_new_process():
        lines._on_this_machine.clear()
        return study.cube(progress=False)["roads"].to_numpy()

    roads = ROADS.set_geometry(ROADS.translate(tiny.WEST - WEST, tiny.NORTH - NORTH))
    settings = write_extract(tmp_path, str(tmp_path), roads.set_crs(tiny.CRS, allow_override=True))
    study = tiny.write_study(tmp_path, layers={"roads": settings | {"complete": True}})
    scratch_bytes, first = study.plan().scratch_bytes, in_a_new_process()
    [excerpt] = (tmp_path / "out/cache/excerpts").glob("*.gpkg")
    assert scratch_bytes == excerpt.stat().st_size
    excerpt.write_bytes(b"")
    np.testing.assert_array_equal(in_a_new_process(), first)
    assert tiny.computed(study) == {}

    monkeypatch.delattr("ogfcloud.sources.roads.line_batches")
    study = tiny.write_study(
        tmp_path, layers={"roads": settings | {"complete": True}}, grid={"tile_size": 32}
    )
    np.testing.assert_array_equal(in_a_new_process(), first)
    inputs = read_inputs(study.config)
    [item] = inputs.items("roads", inputs.grid).items
    assert copy_to_store(inputs.store, [item], {}) == [item]
