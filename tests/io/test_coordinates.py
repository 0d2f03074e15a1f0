import gzip

import geopandas as gpd
import openpyxl
import pyproj
import pytest
import shapely

from ogfcloud.config.files import PointFile
from ogfcloud.errors import InputError

CRS = "EPSG:32635"
PLOTS = gpd.GeoSeries.from_xy([24.75, 25.51], [45.51, 45.25], crs=4326).to_crs(CRS)


def read(tmp_path, text, *, area=None, grid=CRS, **settings):
    (tmp_path / "plots.csv").write_text(text, encoding="utf-8")
    return PointFile(path=tmp_path / "plots.csv", **settings).read(grid, area=area)


def assert_plots(frame, within_m=0.01):
    assert frame["kind"].tolist() == ["old", "young"]
    assert frame.distance(PLOTS).max() < within_m


@pytest.mark.parametrize(
    "text",
    [
        "kind,lon,lat\nold,24.75,45.51\nyoung,25.51,45.25",
        "Latitude (°N),Longitude (°E),kind\n45.51,24.75,old\n45.25,25.51,young",
        "kind,decimalLatitude,decimalLongitude\nold,45.51,24.75\nyoung,45.25,25.51",
        "kind,POINT_X,POINT_Y\nold,2.475E+01,45.51\nyoung,+25.51,45.25",
        "kind;lon_dd;lat_dd\nold;24,75;45,51\nyoung;25.51;45,25",
        'kind,lon,lat\nold,"24,75","45,51"\nyoung,"25,51","45,25"',
        "Plots, lon and lat\n\nkind\tlon\tlat\n\nold\t24.75\t45.51\n\t\t\nyoung\t25.51\t45.25\n",
        "kind,lon,lat\nold,24.75°E,45.51 N\nyoung,e25.51,N 45.25°",
        "kind,lon,lat\nold,24°45'E,45°30'36\"N\nyoung,25 30 36,45:15:00",
        "kind;lon;lat\nold;E024°45.000';N45°30,6'\nyoung;25º30\u203236\u2033;45°15\u201900''",
        "kind,lon,lat\nold,24.75,45.51\nyoung,25.51,45.25\nMean:,25.13,45.38",
        "kind,X,Y,lon,lat\nold,1,2,24.75,45.51\nyoung,3,4,25.51,45.25",
        "kind,WKT\nold,POINT (24.75 45.51)\nyoung,point z(25.51 45.25 900)",
        "kind,geometry\nold,SRID=4258;POINT(24.75 45.51)\nyoung,SRID=4258;POINT(25.51 45.25)",
    ],
)
def test_the_way_that_degrees_are_written_changes_nothing(tmp_path, text):
    assert_plots(read(tmp_path, text))


@pytest.mark.parametrize(
    ("group", "mark"), [("", "."), ("", ","), (",", "."), (".", ","), (" ", ",")]
)
@pytest.mark.parametrize("decimals", [0, 3])
@pytest.mark.parametrize("crs", ["EPSG:3844", CRS])
def test_the_way_that_metres_are_written_changes_nothing(tmp_path, group, mark, decimals, crs):
    marks = str.maketrans({",": group, ".": mark})
    rows = [
        f"{kind};" + f"{point.x:,.{decimals}f};{point.y:,.{decimals}f}".translate(marks)
        for kind, point in zip(["old", "young"], PLOTS.to_crs(crs), strict=True)
    ]
    assert_plots(read(tmp_path, "\n".join(["kind;Easting (m);Northing (m)", *rows]), crs=crs), 0.8)


def test_south_and_west_are_negative(tmp_path):
    text = "lon,lat\n72°30'W,41°15'S\n-72 30,\N{MINUS SIGN}41.25\n287.5,S41.25"
    place = gpd.GeoSeries.from_xy([-72.5], [-41.25], crs=4326).to_crs(32718)[0]
    assert read(tmp_path, text, grid="EPSG:32718").distance(place).max() < 0.01


def test_columns_and_sheets_can_be_named(tmp_path):
    book = openpyxl.Workbook()
    for name in "2019", "2020":
        sheet = book.create_sheet(name)
        for row in (
            ["Plots"],
            [],
            ["kind", "B", "L"],
            ["old", 45.51, 24.75],
            ["young", 45.25, 25.51],
        ):
            sheet.append(row)
    book.save(path := tmp_path / "plots.xlsx")
    assert_plots(PointFile(path=path, x="l", y="b", sheet=2020).read(CRS))
    with pytest.raises(InputError, match="Name them with `x` and `y`, from: kind, B, L"):
        PointFile(path=path).read(CRS)


def test_a_gzipped_table_and_one_with_a_prj_file_are_read(tmp_path):
    text = gpd.GeoDataFrame({"kind": ["old", "young"]}, geometry=PLOTS).to_csv(index=False)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_plots(PointFile(path=tmp_path / "a.csv.gz", crs=CRS).read(CRS))
    (tmp_path / "plots.prj").write_text(pyproj.CRS(CRS).to_wkt("WKT1_ESRI"))
    assert_plots(read(tmp_path, text))


def test_a_long_outline_is_read_whole(tmp_path):
    outline = PLOTS[0].buffer(100, quad_segs=2000)
    assert read(tmp_path, f'id,wkt\n1,"{outline.wkt}"', crs=CRS).area[0] == pytest.approx(
        outline.area
    )


@pytest.mark.parametrize("header", ["x,y", "wkt,note"])
def test_a_row_without_a_place_keeps_its_values(tmp_path, header):
    frame = read(tmp_path, f"kind,{header}\nold,NA,NA\nyoung,,")
    assert (frame.kind.tolist(), frame.is_empty.all()) == (["old", "young"], True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n324000,5042000", "no coordinate reference system"),
        ("x;y\n324 000,5;5 042 000,5", "no coordinate reference system"),
        ("wkt\nPOINT (324000 5042000)", "no coordinate reference system"),
        ("lon,lat\n45.51,24.75\n45.25,25.51", "latitude and longitude seem to be swapped"),
        ("lon,lat\n24.75,45.51\n45.25,25.51", "longitude of shape 2 seem to be swapped"),
        ("lon,lat\n45.51N,24.75E", "'45.51N' in row 2.*not swapped"),
        ("lon,lat\n24.75,45.51\n25.51,", "row 3. Give its lat too"),
        ("lon,lat\n24.75,45.51\n0,0", "row 3. A place at 0, 0"),
        ("lon,lat\n24.75,45.51\n-9999,-9999", "'-9999' in row 3"),
        ("lon,lat\n24.75,45.51\n25.510.000,45.250.000", "'25.510.000' in row 3"),
        ("lon,lat\n24°75',45°30'", "in row 2. Give degrees"),
        ("lon,lat\n24,75,45,51", "4 cells under a header of 2"),
        ("lon,long,lat\n24.75,24.76,45.51", "several sets of coordinates"),
        ('wkt\n"POLYGON ((24 45, 25 45, 25"', "in row 2. Give whole WKT"),
        ("kind,lon,lat\n", "has no rows"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_the_area_shows_a_swap_that_the_crs_cannot(tmp_path):
    """In Stereo 70 the axis called X runs north, and either order lies in Romania."""
    rows = [f"{point.y},{point.x}" for point in PLOTS.to_crs(3844)]
    text, area = "\n".join(["X,Y", *rows]), shapely.box(*PLOTS.buffer(1000).total_bounds)
    with pytest.raises(InputError, match="northing and easting seem to be swapped"):
        read(tmp_path, text, crs="EPSG:3844", area=area)
    assert read(tmp_path, text, crs="EPSG:3844", area=area, x="Y", y="X").within(area).all()


def test_plots_outside_the_area_are_no_swap(tmp_path):
    text = "kind,lon,lat\nold,24.75,45.51\nyoung,25.51,45.25"
    assert_plots(read(tmp_path, text, area=PLOTS[0].buffer(1000)))
    area = shapely.box(480_000, 470_000, 500_000, 490_000)
    text = "x,y\n485000,475000\n490000,480000\n478000,485000"  # the last is inside if swapped
    assert len(read(tmp_path, text, crs=3844, grid="EPSG:3844", area=area)) == 3
