"""The model, applied under a forest mask to ground that has no parcels."""

import geopandas as gpd
import numpy as np
import pytest
import shapely

from ogfcloud import InputError
from tests import tiny

AOA = {"area": "region.gpkg", "resolution_m": 100, "forest": "forest", "map": True}


def write_study(folder, aoa=AOA):
    """The tiny landscape, then a copy of it, then a copy unlike anything that was trained on."""
    layers = {"forest": {"source": "raster", "path": "forest.tif"}}
    study = tiny.write_study(folder, layers=layers, feature_sets={"one": ["height"]}, aoa=aoa)
    height = np.hstack([tiny.make_height()] * 3)
    height[:, 192:] += 50
    height[10, 100:110] = np.nan
    forest = np.ones_like(height)
    forest[32:] = 0
    tiny.write_raster(folder / "height.tif", height)
    tiny.write_raster(folder / "forest.tif", forest)
    region = shapely.box(tiny.WEST, tiny.NORTH - 64 * 50, tiny.WEST + 288 * 50, tiny.NORTH)
    gpd.GeoSeries([region], crs=tiny.CRS).to_file(folder / "region.gpkg")
    return study


def test_the_region_is_scored_as_the_parcels_are_and_is_never_stored(tmp_path):
    study = write_study(tmp_path)
    result = study.run(progress=False)
    region, parcels = (tiny.read_map(result, f"{name}probability") for name in ("region_", ""))
    # Only the region has ground beyond the parcels' edges, and a gap, for the context to see.
    differences = (region[1:32, 97:191] - parcels[:31])[3:, 16:-3]
    assert differences.count() > 1000
    assert np.abs(differences).max() == 0
    assert region[32:].count() == 0
    summary, classes = result.summary, tiny.read_map(result, "region_old_growth")
    assert summary["region_forest_ha"] == 32 * 288 * 0.25
    assert summary["region_unmapped_ha"] == 10 * 0.25
    assert summary["region_classified_ha"] == classes.sum() * 0.25
    assert summary["region_classified_not_applicable_ha"] >= classes[:, 192:].sum() * 0.25 > 0
    # The study's grid, and the AOA's over the parcels and over the region.
    assert len(list(tmp_path.glob("out/cache/cube/height-*"))) == 3
    study.run(progress=False)
    assert tiny.computed(study) == {}


def test_a_region_needs_a_forest_mask(tmp_path):
    with pytest.raises(InputError, match="`map` needs `forest`"):
        write_study(tmp_path, {"map": True})


def test_a_changed_mask_is_news_to_an_update(tmp_path):
    study = write_study(tmp_path)
    study.run(progress=False)
    assert study.update(progress=False) is None
    tiny.write_raster(tmp_path / "forest.tif", np.ones((64, 288), "float32"))
    assert study.update(progress=False).summary["region_forest_ha"] == 64 * 288 * 0.25
