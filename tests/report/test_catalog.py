import json
from pathlib import Path

import pystac
import pytest
import rasterio
import shapely
from pystac.extensions.projection import ProjectionExtension
from pystac.validation import JsonSchemaSTACValidator

from ogfcloud.report.catalog import write_catalog
from ogfcloud.result import Result

RASTERS = ["probability", "old_growth", "dissimilarity", "applicable"]


def open_item(folder):
    (item,) = pystac.Catalog.from_file(folder / "catalog.json").get_items()
    return item


def rewrite(folder, **changes):
    result = Result(folder)
    result.summary |= changes
    write_catalog(result)
    return open_item(folder)


@pytest.mark.parametrize("year", [None, 2020])
def test_it_meets_the_core_schemas(folder, year):
    rewrite(folder, year=year)
    for name, kind in [("catalog", "Catalog"), ("item", "Feature")]:
        content = json.loads((folder / f"{name}.json").read_text())
        validator = JsonSchemaSTACValidator()
        assert validator.validate_core(content, pystac.STACObjectType(kind), "1.1.0")


def test_a_moved_folder_still_holds_every_asset_and_input(folder):
    item = open_item(folder)
    assert {*RASTERS, "parcels", "metrics", "summary", "report", "model"} <= set(item.assets)
    inputs = item.get_links("via")
    assert {link.title for link in inputs} == set(Result(folder).table("layers")["layer"])
    for target in [*item.assets.values(), *inputs]:
        file = Path(target.get_absolute_href())
        assert file.is_file()
        assert file.is_relative_to(folder)


@pytest.mark.parametrize("name", RASTERS)
def test_each_raster_is_a_cog_as_described(folder, name):
    asset = open_item(folder).assets[name]
    projection, (band,) = ProjectionExtension.ext(asset), asset.to_dict()["bands"]
    with rasterio.open(asset.get_absolute_href()) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert projection.epsg == raster.crs.to_epsg()
        assert tuple(projection.shape) == raster.shape
        assert tuple(projection.transform) == raster.transform[:6]
        assert (band["data_type"], band["nodata"]) == (raster.dtypes[0], raster.nodata)


def test_the_footprint_covers_the_parcels(folder):
    item, centres = open_item(folder), Result(folder).parcels.centroid.to_crs(4326)
    footprint = shapely.geometry.shape(item.geometry)
    assert centres.within(footprint).all()
    assert item.bbox == pytest.approx(footprint.bounds, abs=1e-5)


def test_it_carries_the_year_the_credits_and_the_simulated_mark(folder):
    layers = Result(folder).table("layers").assign(attribution="© Survey")
    layers.to_parquet(folder / "tables/layers.parquet")
    properties = rewrite(folder, year=2020, simulated=True).properties
    assert properties["start_datetime"] == "2020-01-01T00:00:00Z"
    assert properties["ogfcloud:attribution"] == ["© Survey"]
    assert properties["ogfcloud:simulated"] is True
    assert properties["title"].startswith("Simulated")
