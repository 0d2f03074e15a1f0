import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely

from ogfcloud.errors import InputError, ReadError
from ogfcloud.sources.worldcover import WorldCover
from tests.marks import NO_WARNINGS
from tests.providers.worldcover import BANDS, write_worldcover
from tests.sources.optical import BOUNDS, assert_in_place, flat, position_m, small_grid
from tests.sources.rasters import frozen, make_grid, read

pytestmark = NO_WARNINGS

TRUTH = dict(
    zip(BANDS, [0.03, 0.05, 0.02, 0.3, 0.84, 0.6, 0.2, -8, -14, -6, 0.16, 0.08], strict=True)
)
LAND = flat(**TRUTH, map=10)


def source(folder, values=LAND, bounds=BOUNDS, product="composites", **options):
    settings = write_worldcover(folder, str(folder), bounds, 2020, values, **options)
    return WorldCover(**settings, product=product)


@pytest.mark.parametrize("options", [{}, {"tagged": False}, {"step": -1}])
def test_twelve_bands_come_in_physical_units_and_the_papers_order(tmp_path, options):
    def values(lon, _):
        return {name: np.where(lon < 24.001, value, np.nan) for name, value in LAND().items()}

    layout, patch = read(source(tmp_path, values, **options), small_grid(), 2020)
    assert layout.bands == tuple(TRUTH)
    assert "CC-BY-4.0" in layout.attribution
    assert np.allclose(patch.values[:, patch.valid()].T, list(TRUTH.values()))
    assert patch.valid()[:, :20].all()
    assert np.isnan(patch.values[:, :, -1]).all()


def test_a_files_own_scale_wins_and_strange_bands_are_refused(tmp_path):
    layer = source(tmp_path)

    def retag(**tags):
        for path in tmp_path.rglob("*SWIR.tif"):
            with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK=True) as file:
                for name, value in tags.items():
                    setattr(file, name, value)

    retag(scales=[0.008, 0.008])
    assert np.allclose(read(layer, small_grid(), 2020)[1].values[-1], 0.16)
    retag(descriptions=["B11", "B05"])
    with pytest.raises(InputError, match="B11, B05"):
        layer.search(small_grid(), 2020)


@pytest.mark.parametrize("cell_m", [10, 50])
def test_pixels_land_in_place_across_four_tiles(tmp_path, cell_m):
    def values(lon, lat):
        x, y = position_m(lon, lat)
        return LAND() | {"s2_red": x / 2000, "s2_green": y / 2000}

    assert_in_place(source(tmp_path, values), small_grid(cell_m), lambda bands: bands[:2] * 2000)


@pytest.mark.parametrize("cell_m", [5, 10, 100])
def test_tree_cover_is_the_share_of_its_class_at_any_resolution(tmp_path, cell_m):
    def values(lon, _):
        return LAND() | {"map": np.array([10, 20, 80, 100])[np.floor(lon * 12000).astype(int) % 4]}

    layout, patch = read(source(tmp_path, values, product="tree_cover"), small_grid(cell_m), 2020)
    assert layout.bands == ("tree_cover",)
    assert patch.values.mean() == pytest.approx(0.25, abs=0.01)
    assert np.abs(patch.values - 0.25).max() <= (0.06 if cell_m == 100 else 0.75)


def test_the_forests_edge_lands_in_place(tmp_path):
    def values(lon, lat):
        return LAND() | {"map": np.where(position_m(lon, lat)[0] < 1030, 10, 30)}

    grid = small_grid()
    share = read(source(tmp_path, values, product="tree_cover"), grid, 2020)[1].values[0]
    edge = grid.geobox.transform.c + share.sum(axis=1) * 10
    np.testing.assert_allclose(edge, grid.area.centroid.x + 30, atol=5)


def test_sea_is_a_gap_but_a_listed_tile_that_is_missing_is_an_error(tmp_path):
    layer = source(tmp_path, bounds=(24, 45, 24.008, 45.006))
    [item] = layer.search(small_grid(), 2020)
    assert item.id == "ESA_WorldCover_10m_2020_v100_N45E024"
    assert shapely.geometry.shape(item.geometry).bounds == pytest.approx((24, 45, 24.008, 45.006))
    with pytest.raises(InputError, match="no land"):
        layer.search(make_grid(), 2020)
    next(tmp_path.rglob("*NDVI.tif")).unlink()
    with pytest.raises(ReadError, match="N45E024_NDVI"):
        layer.search(small_grid(), 2020)


@pytest.mark.parametrize("blank", [None, ""])
def test_a_tile_that_the_index_has_only_in_part_is_a_named_gap(tmp_path, blank):
    layer, index = source(tmp_path), next(tmp_path.rglob("*.fgb"))
    tiles = gpd.read_file(index)
    tiles.loc[tiles["tile"] == "N45E024", "s1_vvvhratio_2020"] = blank
    tiles.to_file(index)
    next(tmp_path.rglob("*N45E024_S1VVVHratio.tif")).unlink()
    items = layer.search(small_grid(), 2020)
    assert len(items) == 3
    assert "N45E024 (no S1VVVHratio)" in items[0].properties["ogfcloud:notes"][0]
    assert 0.5 < read(layer, small_grid(), 2020)[1].valid().mean() < 1


def test_buckets_are_read_without_keys_and_with_retries(server, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{server.url}/own-store")
    layer = WorldCover(**write_worldcover(tmp_path, server.url, BOUNDS, 2021, LAND))
    server.fail("fgb", 503, times=2)
    assert read(layer, small_grid(), 2021)[1].valid().all()
    assert not any(one["signed"] or "own-store" in one["path"] for one in server.requests())
    server.fail("fgb", 503)
    with pytest.raises(ReadError, match=r"fgb: HTTP 503"):
        layer.search(small_grid(), 2021)


def test_only_two_years_exist_unless_the_layer_names_its_own(tmp_path):
    layer = source(tmp_path)
    assert layer.years == (2020, 2021)
    for year, message in [(None, "Add `year`"), (2023, "2020 to 2021, not 2023")]:
        with pytest.raises(InputError, match=message):
            layer.search(small_grid(), year)
    fixed = WorldCover(url=tmp_path, year=2020)
    assert fixed.years is None
    assert "project 2020" in frozen(fixed, small_grid(), 2023)[1].attribution
