"""Files of which GDAL alone would drop, shift or guess a part."""

import json
import shutil
import sqlite3
import struct
from contextlib import closing

import geopandas as gpd
import numpy as np
import pyogrio
import pyproj
import pytest
import shapely

from ogfcloud.errors import InputError
from ogfcloud.io.vectors import read_vector
from tests.parcels.forest import CRS, strip, write
from tests.servers import serve

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = ["bătrân", "tânăr", "şes"]
SQUARES = [strip(0, 100), strip(100, 200), strip(200, 300)]


def assert_in_place(frame, within_m=0.2):
    assert shapely.hausdorff_distance(frame.geometry.to_numpy(), SQUARES).max() < within_m


@pytest.mark.parametrize("rows", [2, 4])
@pytest.mark.parametrize(
    ("main", "table"), [("shp", "dbf"), ("shp.zip", "dbf"), ("tab", "dat"), ("mif", "mid")]
)
def test_a_table_of_another_length_is_refused(tmp_path, main, table, rows):
    (tmp_path / "map").mkdir()
    path = write(tmp_path / f"map/a.{main[:3]}", number=range(3))
    assert read_vector(path, CRS).number.tolist() == [0, 1, 2]
    write(tmp_path / f"b.{main[:3]}", number=range(rows))
    shutil.copy(tmp_path / f"b.{table}", tmp_path / f"map/a.{table}")
    if main.endswith("zip"):
        path = shutil.make_archive(tmp_path / "sent", "zip", tmp_path, "map")
    with pytest.raises(InputError, match=rf"\.{table} file has {rows} rows|Cannot read.*mif"):
        read_vector(path, CRS)


def test_the_index_of_other_shapes_is_refused(tmp_path):
    path = write(tmp_path / "a.shp", [SQUARES[0].buffer(9), *SQUARES[1:]], number=range(3))
    write(tmp_path / "b.shp", number=range(3))
    shutil.copy(tmp_path / "b.shx", tmp_path / "a.shx")
    with pytest.raises(InputError, match=r"\.shx file is that of other shapes"):
        read_vector(path, CRS)


def test_a_damaged_shape_is_refused_and_a_missing_one_is_empty(tmp_path):
    path = write(tmp_path / "a.shp", [*SQUARES[:2], None], number=range(3))
    assert read_vector(path, CRS).area.tolist() == [10_000, 10_000, 0]
    with (tmp_path / "a.shp").open("r+b") as file:
        file.seek(148)  # the first shape's number of points
        file.write(struct.pack("<i", 10**6))
    with pytest.raises(InputError, match="feature 1 is damaged"):
        read_vector(path, CRS)


def test_a_polygon_is_not_lost_for_a_hole_of_one_point(tmp_path):
    outer = shapely.to_wkb(SQUARES[0])
    holed = outer[:5] + struct.pack("<I", 2) + outer[9:] + struct.pack("<I2d", 1, 500_050, 5e6)
    path, shapes = tmp_path / "a.gpkg", np.array([outer, holed], object)
    pyogrio.raw.write(path, shapes, [], [], geometry_type="Polygon", crs=CRS)
    with pytest.raises(InputError, match="feature 2 is damaged"):
        read_vector(path, CRS)


def geojson(tmp_path, change, crs="EPSG:4326"):
    content = json.loads(gpd.GeoDataFrame(geometry=SQUARES, crs=CRS).to_crs(crs).to_json())
    change(content, content["features"][1])
    (tmp_path / "a.geojson").write_text(json.dumps(content))
    return tmp_path / "a.geojson"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, one: one.update(type="feature"), 'Give feature 2 "type"'),
        (lambda _, one: one.pop("type"), 'Give feature 2 "type"'),
        (lambda whole, _: whole["features"].append(None), "4 features, but 3"),
        (lambda _, one: one["geometry"].update(type="Polgon"), "feature 2 is damaged"),
        (lambda _, one: one["geometry"].update(type="MultiPolygon"), "feature 2 is damaged"),
        (lambda _, one: one["geometry"]["coordinates"][0].insert(1, ["27", "45"]), "damaged"),
        (lambda _, one: one["geometry"]["coordinates"].append([[27, None]] * 4), "damaged"),
    ],
)
def test_no_part_of_geojson_vanishes(tmp_path, change, message):
    for bounds in None, strip(0, 300).bounds:
        with pytest.raises(InputError, match=message):
            read_vector(geojson(tmp_path, change), CRS, bounds=bounds)


def test_geojson_may_repeat_ids_and_lack_a_shape(tmp_path):
    assert_in_place(
        read_vector(geojson(tmp_path, lambda c, _: [f.update(id=7) for f in c["features"]]), CRS)
    )
    path = geojson(tmp_path, lambda _, one: one.update(geometry=None))
    assert read_vector(path, CRS).is_empty.tolist() == [False, True, False]


def test_a_broken_line_of_geojson_is_refused(tmp_path):
    path = tmp_path / "a.geojsonl"
    write(path, SQUARES, crs="EPSG:4326", options={"driver": "GeoJSONSeq"})
    assert_in_place(read_vector(path, CRS))
    first, second, third = path.read_text().splitlines()
    path.write_text("\n".join([first, second[:-9], third]))
    with pytest.raises(InputError, match="line 2 is not valid JSON"):
        read_vector(path, CRS)


def test_a_crs_that_geojson_misspells_is_not_taken_for_wgs_84(tmp_path):
    path = geojson(tmp_path, lambda whole, _: whole.update(crs="EPSG:4179"), crs="EPSG:4179")
    with pytest.raises(InputError, match=r"EPSG:4179.*not understood"):
        read_vector(path, CRS)
    assert_in_place(read_vector(path, CRS, file_crs="EPSG:4179"))


@pytest.mark.parametrize("suffix", ["tab", "mif"])
@pytest.mark.parametrize("crs", ["EPSG:3844", "EPSG:3035"])
def test_a_crs_that_mapinfo_cannot_hold_is_asked_for(tmp_path, suffix, crs):
    path = write(tmp_path / f"a.{suffix}", crs=crs, number=range(3))
    with pytest.raises(InputError, match=f"`crs`, such as {crs}"):
        read_vector(path, CRS)
    assert_in_place(read_vector(path, CRS, file_crs=crs))


@pytest.mark.parametrize("crs", [CRS, "EPSG:25835", "EPSG:4326", "EPSG:2180"])
def test_mapinfo_is_read_in_other_systems(tmp_path, crs):
    assert_in_place(read_vector(write(tmp_path / "a.tab", SQUARES, crs=crs), CRS))


def test_an_esri_name_for_stereo_70_is_shifted(tmp_path):
    path = write(tmp_path / "a.shp", SQUARES, crs="EPSG:3844")
    (tmp_path / "a.prj").write_text(pyproj.CRS(31700).to_wkt("WKT1_ESRI"))
    assert_in_place(read_vector(path, CRS))


@pytest.mark.parametrize(
    ("language", "cpg"), [(0, None), (87, None), (0, "ANSI 1250"), (0, "System")]
)
@pytest.mark.parametrize("encoding", ["cp1250", "iso8859-2"])
def test_an_undeclared_code_page_is_asked_for(tmp_path, language, cpg, encoding):
    path = write(tmp_path / "a.shp", options={"encoding": "cp1250"}, vârstă=NAMES, kind=NAMES)
    (tmp_path / "a.cpg").write_text(cpg) if cpg else (tmp_path / "a.cpg").unlink()
    with (tmp_path / "a.dbf").open("r+b") as file:
        file.seek(29)
        file.write(bytes([language]))
    with pytest.raises(InputError, match="`encoding`"):
        read_vector(path, CRS)
    assert read_vector(path, CRS, encoding=encoding)["vârstă"].tolist() == NAMES


def test_unicode_needs_no_declaration(tmp_path):
    path = write(tmp_path / "a.shp", kind=NAMES)
    (tmp_path / "a.cpg").unlink()
    assert read_vector(path, CRS).kind.tolist() == NAMES


def test_an_open_geopackage_is_read_with_its_edits_and_left_alone(tmp_path):
    path = write(tmp_path / "a.gpkg", options={"SPATIAL_INDEX": "NO"}, kind=NAMES)
    with closing(sqlite3.connect(path, isolation_level=None)) as gis:
        gis.execute("PRAGMA journal_mode=WAL")
        for kind in "first", "second":
            gis.execute("UPDATE a SET kind = ?", [kind])
            before = {file: file.read_bytes() for file in tmp_path.iterdir()}
            assert read_vector(path, CRS).kind.tolist() == [kind] * 3
            assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
        with serve(tmp_path) as server:
            assert read_vector(f"{server.url}/a.gpkg", CRS).kind.tolist() == ["second"] * 3


@pytest.mark.parametrize(
    ("corner", "whole"),
    [
        ("25.1,46.1,0", True),
        ("25.1, 46.1", True),
        ("25.1,46.1,0,25.05,46.1,0", True),
        ("25.1,4b.1,0", False),
        ("25,1,46,1,0", False),
        ("25.1 46.1", False),
        ("25.1;46.1", False),
    ],
)
def test_no_vertex_of_kml_is_skipped(tmp_path, corner, whole):
    ring = f"<coordinates>25,46,0 25.1,46,0 {corner} 25,46.1,0 25,46,0</coordinates>"
    shape = f"<Polygon><outerBoundaryIs><LinearRing>{ring}</LinearRing></outerBoundaryIs></Polygon>"
    (path := tmp_path / "a.kml").write_text(f"<kml><Placemark>{shape}</Placemark></kml>")
    if whole:
        assert read_vector(path, "EPSG:4326").geometry[0].area == pytest.approx(0.01)
    else:
        with pytest.raises(InputError, match="has the vertex"):
            read_vector(path, CRS)


def test_the_first_page_of_a_servers_answer_is_not_taken_for_the_layer(tmp_path):
    content = json.loads(gpd.GeoSeries(SQUARES, crs=CRS).to_crs(4326).to_json())
    content["properties"] = {"exceededTransferLimit": True}
    (path := tmp_path / "a.geojson").write_text(json.dumps(content))
    with pytest.raises(InputError, match="only the first features"):
        read_vector(path, CRS)
