import json
import shutil
import zipfile

import fsspec
import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import shapely

from ogfcloud.config.files import VectorFile
from ogfcloud.errors import InputError
from ogfcloud.io.names import find_column
from ogfcloud.io.vectors import read_vector
from tests.parcels.forest import CRS, SOUTH, WEST, strip, write

NAMES = ["bătrân", "tânăr"]


def assert_two_squares(frame):
    assert frame.crs == CRS
    assert frame["kind"].tolist() == NAMES
    assert not frame.has_z.any()
    assert shapely.hausdorff_distance(frame.geometry, [strip(0, 100), strip(100, 200)]).max() < 0.01


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3844"])
@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".shp.zip", ".gml", ".gdb"])
def test_format_and_crs_change_nothing(tmp_path, suffix, crs):
    assert_two_squares(read_vector(write(tmp_path / f"a{suffix}", crs=crs, kind=NAMES), CRS))


def test_geoparquet_is_read(tmp_path):
    gpd.read_file(write(tmp_path / "a.gpkg", kind=NAMES)).to_parquet(tmp_path / "a.parquet")
    assert_two_squares(read_vector(tmp_path / "a.parquet", CRS))
    assert len(read_vector(tmp_path / "a.parquet", CRS, bounds=strip(150, 160).bounds)) == 1


def test_an_old_encoding_and_heights_change_nothing(tmp_path):
    shapes = shapely.force_3d([strip(0, 100), strip(100, 200)], 950)
    path = write(tmp_path / "a.shp", shapes, options={"encoding": "cp1250"}, kind=NAMES)
    assert_two_squares(read_vector(path, CRS))


def test_a_shapefile_is_found_in_a_zipped_folder(tmp_path):
    write(tmp_path / "a.shp", kind=NAMES)
    with zipfile.ZipFile(tmp_path / "sent.zip", "w") as archive:
        for part in tmp_path.glob("a.*"):
            archive.write(part, f"plan 2020/{part.name}")
            archive.writestr(f"__MACOSX/plan 2020/._{part.name}", "")
    assert_two_squares(read_vector(tmp_path / "sent.zip", CRS))


@pytest.mark.parametrize("suffix", ["shp", "mif", "tab"])
def test_a_remote_file_comes_with_its_parts(tmp_path, suffix):
    write(tmp_path / f"a.{suffix}", kind=NAMES)
    fsspec.filesystem("memory").put(str(tmp_path), f"/remote-{suffix}", recursive=True)
    frame = read_vector(f"memory://remote-{suffix}/a.{suffix}", CRS)
    assert frame.kind.tolist() == NAMES
    assert frame.area.tolist() == pytest.approx([10_000] * 2, rel=1e-3)


def test_a_kmz_has_its_columns_however_it_was_packed(tmp_path):
    options = {"driver": "LIBKML"}
    write(tmp_path / "a.kml", crs="EPSG:4326", options=options, kind=NAMES)
    with zipfile.ZipFile(tmp_path / "a.kmz", "w") as archive:
        archive.write(tmp_path / "a.kml", "doc.kml")
    write(tmp_path / "b.kmz", crs="EPSG:4326", options=options, kind=NAMES)
    for name in "a.kml", "a.kmz", "b.kmz":
        assert_two_squares(read_vector(tmp_path / name, CRS))


def test_odd_names_change_nothing(tmp_path):
    (folder := tmp_path / "old").mkdir()
    write(folder / "a.json", options={"driver": "GeoJSON"}, kind=NAMES)
    write(folder / "b.shp", kind=NAMES)
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write(folder / "a.json", "a.json")
    folder = folder.rename(tmp_path / "!old #1")
    for name in "a.json", "a.zip", "b.dbf":
        assert_two_squares(read_vector(folder / name, CRS))


def test_geojson_may_have_no_features(tmp_path):
    (tmp_path / "a.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    assert read_vector(tmp_path / "a.geojson", CRS).empty


def test_the_waypoints_of_a_gps_need_no_layer(tmp_path):
    waypoint = '<wpt lat="45" lon="27"><name>old</name></wpt>'
    (tmp_path / "a.gpx").write_text(f'<gpx version="1.1" creator="test">{waypoint}</gpx>')
    frame = read_vector(tmp_path / "a.gpx", CRS)
    assert (frame["name"][0], frame.geometry[0].x) == ("old", pytest.approx(WEST))


def test_namesakes_in_an_archive_go_by_their_paths(tmp_path):
    for year, kinds in (2019, NAMES[::-1]), (2020, NAMES):
        (tmp_path / f"plans/{year}").mkdir(parents=True)
        write(tmp_path / f"plans/{year}/a.shp", kind=kinds)
    path = shutil.make_archive(tmp_path / "sent", "zip", tmp_path / "plans")
    with pytest.raises(InputError, match=r"2019/a\.shp:a, 2020/a\.shp:a"):
        read_vector(path, CRS)
    assert_two_squares(read_vector(path, CRS, layer="2020/a.shp:a"))
    assert_two_squares(read_vector(tmp_path / "plans/2020", CRS))


@pytest.mark.parametrize("linked", [".shp", ".shp .shx .dbf .prj .cpg"])
def test_sidecars_lie_beside_a_link_or_beside_its_target(tmp_path, linked):
    write(tmp_path / "a.shp", kind=NAMES)
    for number, suffix in enumerate(linked.split()):
        target = tmp_path / f"a{suffix}"
        if " " in linked:  # as a store of versioned data keeps them
            target = target.rename(tmp_path / f"object-{number}{suffix}")
        (tmp_path / f"link{suffix}").symlink_to(target)
    assert_two_squares(VectorFile(path=tmp_path / "link.shp").read(CRS))


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "parquet"])
@pytest.mark.parametrize(("crs", "west"), [("EPSG:32610", -123), ("EPSG:32631", -0.015)])
def test_longitudes_may_run_from_0_to_360(tmp_path, suffix, crs, west):
    longitudes = west + np.arange(4) / 100
    places = gpd.GeoSeries.from_xy(longitudes, [45] * 4, crs=4326).to_crs(crs)
    frame = gpd.GeoDataFrame(geometry=gpd.points_from_xy(longitudes % 360, [45] * 4), crs=4326)
    (frame.to_parquet if suffix == "parquet" else frame.to_file)(path := tmp_path / f"a.{suffix}")
    for bounds in None, tuple(places.buffer(10).total_bounds):
        assert read_vector(path, crs, bounds=bounds).distance(places).tolist() == pytest.approx(
            [0] * 4, abs=0.01
        )


def test_an_edge_along_a_parallel_stays_on_it(tmp_path):
    gpd.GeoSeries([shapely.box(25, 45, 29, 46)], crs=4326).to_file(tmp_path / "a.gpkg")
    on_edge = gpd.GeoSeries.from_xy([27.03], [45], crs=4326).to_crs(CRS)[0]
    assert read_vector(tmp_path / "a.gpkg", CRS).boundary[0].distance(on_edge) < 2


def test_a_map_with_latitude_first_is_refused(tmp_path):
    gpd.GeoSeries([shapely.box(45, 27, 45.01, 27.01)], crs=4326).to_file(tmp_path / "a.geojson")
    with pytest.raises(InputError, match="latitude and longitude seem to be swapped"):
        read_vector(tmp_path / "a.geojson", CRS)


def test_degrees_declared_as_metres_are_refused_until_the_crs_is_named(tmp_path):
    path = write(tmp_path / "a.shp", crs="EPSG:4326", kind=NAMES)
    (tmp_path / "a.prj").write_text(pyproj.CRS(CRS).to_wkt("WKT1_ESRI"))
    with pytest.raises(InputError, match="look like degrees"):
        read_vector(path, CRS)
    assert_two_squares(VectorFile(path=path, crs=4326).read(CRS))


def test_bounds_limit_what_is_read_from_another_crs(tmp_path):
    path = write(tmp_path / "a.gpkg", crs="EPSG:4326", number=range(9))
    assert read_vector(path, CRS, bounds=strip(250, 350).bounds).number.tolist() == [2, 3]
    assert read_vector(path, CRS, bounds=strip(5000, 6000).bounds).empty


def test_several_layers_need_a_name_but_a_plain_table_is_no_layer(tmp_path):
    path = write(tmp_path / "a.gpkg", options={"layer": "stands"}, kind=NAMES)
    pyogrio.write_dataframe(pd.DataFrame({"style": ["green"]}), path, layer="layer_styles")
    assert_two_squares(read_vector(path, CRS))
    write(path, options={"layer": "roads"}, kind=["paved"])
    assert_two_squares(read_vector(path, CRS, layer="Stands"))
    with pytest.raises(InputError, match=r"several layers: .*roads"):
        read_vector(path, CRS)
    with pytest.raises(InputError, match="Did you mean 'stands'"):
        read_vector(path, CRS, layer="stand")


def test_repair_keeps_all_the_ground(tmp_path):
    corners = [(0, 0), (100, 100), (100, 0), (0, 100)]
    bow_tie = shapely.Polygon([(WEST + x, SOUTH + y) for x, y in corners])
    doubled = shapely.MultiPolygon([strip(0, 60), strip(40, 100)])
    frame = read_vector(write(tmp_path / "a.gpkg", [bow_tie, doubled, None]), CRS)
    assert frame.is_valid.all()
    assert frame.area.tolist() == [5000, 10_000, 0]


def test_an_open_ring_is_closed(tmp_path):
    ring = [[25, 45], [26, 45], [26, 46], [25, 46]]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    with pytest.warns(RuntimeWarning, match="Non closed"):  # pytest lifts the package's filter
        assert VectorFile(path=tmp_path / "a.geojson").ground("EPSG:4326").area == 1


def test_a_missing_crs_is_refused(tmp_path):
    path = write(tmp_path / "a.shp", kind=NAMES)
    (tmp_path / "a.prj").unlink()
    with pytest.raises(InputError, match=r"a\.shp has no coordinate reference system"):
        read_vector(path, CRS)


def test_metres_declared_as_degrees_are_refused(tmp_path):
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(strip(0, 100)))
    with pytest.raises(InputError, match="row 1 cannot be converted"):
        read_vector(tmp_path / "a.geojson", CRS)


def test_a_falsely_declared_encoding_is_named(tmp_path):
    path = write(tmp_path / "a.shp", options={"encoding": "cp1250"}, kind=NAMES)
    (tmp_path / "a.cpg").write_text("UTF-8")
    with pytest.raises(InputError, match=r"\.cpg"):
        read_vector(path, CRS)


@pytest.mark.parametrize(
    ("name", "damaged"),
    [
        ("a.gpkg", "a.gpkg"),
        ("a.geojson", "a.geojson"),
        ("a.shp.zip", "a.shp.zip"),
        ("a.shp", "a.shp"),
        ("a.shp", "a.dbf"),
        ("a.shp", "a.shx"),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, name, damaged):
    path = write(tmp_path / name, number=range(200))
    content = (tmp_path / damaged).read_bytes()
    (tmp_path / damaged).write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(InputError, match="Cannot read"):
        read_vector(path, CRS)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.gpkg: there is no such file"):
        read_vector(tmp_path / "a.gpkg", CRS)


def test_an_area_is_the_union_of_polygons_and_needs_some(tmp_path):
    line = strip(500, 600).exterior
    path = write(tmp_path / "a.gpkg", [strip(0, 100), strip(50, 200), shapely.LineString(line)])
    assert VectorFile(path=path).ground(CRS).equals(strip(0, 200))
    with pytest.raises(InputError, match="holds no polygons"):
        VectorFile(path=write(tmp_path / "b.gpkg", [line.centroid])).ground(CRS)


def test_a_column_is_found_unless_it_is_misspelt_or_ambiguous():
    frame = pd.DataFrame(columns=["Stand Id ", "AGE", "Age"])
    assert find_column(frame, "stand_id", "a.csv") == "Stand Id "
    assert find_column(frame, "Age", "a.csv") == "Age"
    with pytest.raises(InputError, match="several columns"):
        find_column(frame, "age", "a.csv")
    with pytest.raises(InputError, match=r"a\.csv has no column 'stnd id'\. Did you mean"):
        find_column(frame, "stnd id", "a.csv")
