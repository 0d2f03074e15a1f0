"""Whole runs on real data. They check the pipeline; no set has true old-growth labels."""

import numpy as np
import pytest
import rasterio

from ogfcloud import Applicability, Study, TreeScorer
from tests import tiny

OTHER_USES = ["grassland", "schrubland", "cultivated land", "artificial surface"]


def test_slovenia_runs_from_its_catalogue_with_the_cloudy_scenes_masked(real_data, tmp_path):
    settings = {
        "output": tmp_path,
        "year": 2015,
        "grid": {"crs": "EPSG:32633", "resolution_m": 10},
        "parcels": {
            "path": "LULC.gpkg",
            "label": {"column": "LULC_NAME", "positive": "forest", "negative": OTHER_USES},
        },
        "layers": {
            "scenes": {
                "source": "stac",
                "catalog": "catalog.json",
                "assets": ["blue", "green", "red", "nir", "swir16", "swir22"],
                "mask": {"asset": "cloud", "keep": [0]},
            },
            "terrain": {"source": "terrain", "path": "dem.tif"},
        },
        "validation": {"folds": 3, "trials": 3, "max_trees": 50},
        "map": {"area_replicates": 5},
    }
    study = Study.from_dict(settings, real_data / "slovenia")
    result = study.run(progress=False)
    scenes = study.cube(progress=False)["scenes"]
    assert np.unique(scenes["scenes_clear_count"].values[scenes[0].notnull()]).tolist() == [3]
    assert result.metrics.query("buffer_km == 0 and metric == 'roc_auc'")["value"].item() > 0.8
    assert tiny.read_map(result, "probability").count() > 9000


def test_norway_runs_through_the_tuned_kernels_with_the_skill_of_plain_xgboost(
    real_data, tmp_path, monkeypatch
):
    rows = {TreeScorer: 0, Applicability: 0}

    def count_rows(kind, name):
        method = getattr(kind, name)

        def counted(self, values, *more):
            rows[kind] += len(values)
            return method(self, values, *more)

        monkeypatch.setattr(kind, name, counted)

    count_rows(TreeScorer, "predict_stages")
    count_rows(Applicability, "nearest")
    files = ["H_dm", "V_m3ha", "B_m2ha", "N", "Species"]
    settings = {
        "output": tmp_path,
        "grid": {"crs": "EPSG:25832", "resolution_m": 16},
        "parcels": {
            "path": "stands.gpkg",
            "label": {"column": "age_class", "positive": "old", "negative": "young"},
        },
        "layers": {name: {"source": "raster", "path": f"{name}.tif"} for name in files},
        "validation": {"trials": 1, "buffers_km": 0, "max_trees": 80, "pixels_per_parcel": 12},
        "map": {"area_replicates": 4},
    }
    result = Study.from_dict(settings, real_data / "norway").run(workers=1, progress=False)
    assert result.metrics.query("metric == 'pr_auc'")["value"].item() >= 0.57
    assert result.summary["labelling"] == "clear_cases"
    true_ha = 582.7072  # every stand of 120 years or more is labelled
    assert result.summary["old_growth_ha_low"] == pytest.approx(true_ha)
    assert result.summary["old_growth_ha"] < 2 * true_ha
    assert result.summary["old_growth_ha_high"] < 3.5 * true_ha
    assert result.summary["classified_ha_low"] < result.summary["classified_ha_high"]
    assert any("Touching parcels" in note for note in result.summary["notes"])
    assert rows[TreeScorer] > 5 * tiny.read_map(result, "probability").count()
    with rasterio.open(result.path / "dissimilarity.tif") as raster:
        assert rows[Applicability] == np.count_nonzero(raster.read_masks())


def test_romania_and_ontario_need_no_word_on_fills_bands_or_datums(real_data, tmp_path):
    romania = {
        "year": 2018,
        "grid": {"crs": "EPSG:3035", "resolution_m": 10},
        "parcels": {
            "path": "cells.gpkg",
            "label": {"column": "label_2018", "positive": "old", "negative": "other"},
        },
        "layers": {"a": {"source": "sentinel2", "catalog": "items.json", "bands": ["red", "nir"]}},
    }
    ontario = {
        "grid": {"crs": "EPSG:26917", "resolution_m": 20},
        "parcels": {
            "path": "inventory_polygons.shp",
            "label": {"column": "NUTRIENTS", "positive": "rich", "negative": ["poor", "medium"]},
        },
        "layers": {"a": {"source": "raster", "path": "mraster.tif"}},
    }
    scenes, lidar = (
        Study.from_dict(settings | {"output": tmp_path / name}, real_data / name).cube(
            progress=False
        )["a"]
        for name, settings in (("romania", romania), ("ontario", ontario))
    )
    assert 0.6 < np.median(scenes.sel(a_band="ndvi_p90").values) < 1
    with rasterio.open(real_data / "ontario/mraster.tif") as raster:
        np.testing.assert_array_equal(lidar, raster.read())
