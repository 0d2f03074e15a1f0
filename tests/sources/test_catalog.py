import json
from datetime import date

import pytest
import shapely

from ogfcloud.grid import Grid
from ogfcloud.io.footprints import reproject
from ogfcloud.io.stac import attribution, declared_band, period, search_catalog
from ogfcloud.sources.stac import Stac
from tests.sources.rasters import make_grid, read, scene
from tests.sources.test_stac import daily, flat


def test_a_recorded_item_with_a_null_datetime_is_dated_by_its_span(real_data):
    path = real_data / "stac" / "worldcover_2020_stactools_example.json"
    spot = shapely.geometry.shape(json.loads(path.read_text())["geometry"]).centroid.buffer(0.001)
    grid = Grid("EPSG:32632", 10, reproject(spot, "EPSG:4326", "EPSG:32632"))
    [item] = search_catalog(str(path), grid, dates=(date(2020, 6, 1), date(2020, 6, 30)))
    assert [moment.month for moment in period(item)] == [1, 12]
    assert declared_band(item, "map").nodata == 0


def test_the_usual_collection_is_taken_and_a_non_commercial_licence_flagged(server, tmp_path):
    items = [
        scene(tmp_path, name, "2020-06-01T09:00:00Z", {"red": flat(1)}, collection=name)
        for name in "abc"
    ]
    server.publish(items, collections=[{"id": "b", "license": "CC-BY-NC-SA-4.0"}])
    found = search_catalog(server.api, make_grid(), usual=["z", "b", "a"])
    assert attribution(found) == "b (licence: CC-BY-NC-SA-4.0, non-commercial use only)."


def test_a_public_bucket_gets_none_of_the_users_keys(server, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{server.url}/own-store")
    (tmp_path / "open").mkdir()
    [item] = daily(tmp_path / "open", [7])
    item["assets"]["red"]["href"] = "s3://open/s1_red.tif"
    server.publish([item])
    patch = read(Stac(catalog=server.api, public_endpoint=server.url), make_grid())[1]
    assert (patch.values == 7).all()
    assert not any(request["signed"] for request in server.requests())


@pytest.mark.parametrize(
    ("dates", "years"),
    [
        ({}, (1, None)),
        ({"start": "2018-05-01"}, (2018, None)),
        ({"start": "2018-05-01", "end": "2018-09-01"}, None),
    ],
)
def test_stac_is_dated_while_the_studys_year_sets_one_of_its_dates(dates, years):
    assert Stac(catalog="items.json", **dates).years == years
