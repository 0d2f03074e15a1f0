"""What holds for every route to an embedding, on simulated files across two UTM zones."""

import tracemalloc

import numpy as np
import pytest
import shapely
import zarr

from ogfcloud.errors import InputError, ReadError
from ogfcloud.features.embeddings import to_values
from ogfcloud.grid import Grid
from ogfcloud.io import warp
from ogfcloud.io.footprints import reproject
from ogfcloud.sources.alphaearth import AlphaEarth, block_of
from ogfcloud.sources.embedding import measure_seams, seam_table
from ogfcloud.sources.tessera import Tessera
from tests.marks import NO_WARNINGS
from tests.providers import alphaearth, tessera
from tests.sources.rasters import centres, frozen

pytestmark = NO_WARNINGS

BOUNDS = (23.988, 45.492, 24.012, 45.508)
AREA = shapely.box(23.995, 45.497, 24.005, 45.503)
WRITERS = {
    "zarr": lambda *details: tessera.write_zarr(*details, shard=128),
    "npy": tessera.write_tiles,
    "cog": lambda *details: alphaearth.write_files(*details, side=96, block=64),
}


def make_source(settings, **more):
    return {"tessera": Tessera, "alphaearth": AlphaEarth}[settings["source"]](**settings | more)


def make_grid(cell_m=10, tile_size=512):
    return Grid("EPSG:3035", cell_m, reproject(AREA, "EPSG:4326", "EPSG:3035"), tile_size)


def in_metres(lon, lat):
    return np.array([(lon - 24) * 78_160, (lat - 45.5) * 111_140])


def position(lon, lat):
    """Unit vectors that hold their own position, as angles that go round once in 1,257 m."""
    angles = in_metres(lon, lat) / 200
    return np.concatenate([np.cos(angles), np.sin(angles)]) / np.sqrt(2)


def offsets_m(values, geobox):
    """How far each pixel's value says that it is from where it lies."""
    angles = in_metres(*centres(geobox.transform, geobox.shape, "EPSG:3035", "EPSG:4326")) / 200
    return 200 * np.abs(np.angle((values[:2] + 1j * values[2:4]) / np.exp(1j * angles)))


def read(source, grid, year=2020):
    items, layout = frozen(source, grid, year)
    patch = source.read(items, layout, grid.geobox)
    if layout.codebook is None:
        return patch.values
    return to_values(patch.values, patch.scale, np.array(layout.codebook))


@pytest.fixture(scope="module", params=WRITERS)
def mirror(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, WRITERS[request.param](folder, folder, BOUNDS, 2020, position)


@pytest.fixture
def served(mirror, server, tmp_path):
    """The mirror's settings, moved to a bucket on the server."""
    folder, settings = mirror
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        link = tmp_path / "us-west-2.opendata.source.coop" / file.relative_to(folder)
        for copy in link, tmp_path / "mine" / file.relative_to(folder):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.hardlink_to(file)

    def at(root):
        url = settings["url"].replace(str(folder), root)
        return make_source(settings, url=url, public_endpoint=server.url)

    return at


@pytest.mark.parametrize(
    ("cell_m", "resampling", "most_m"),
    # Half a pixel of 10 m, turned by 2 degrees, plus up to 2 m that int8 rounds off.
    [(10, None, 7.5), (10, "bilinear", 5.5), (20, None, 6), (100, None, 30)],
)
def test_values_land_where_they_belong(mirror, cell_m, resampling, most_m):
    grid = make_grid(cell_m)
    offsets = offsets_m(read(make_source(mirror[1], resampling=resampling), grid), grid.geobox)
    assert offsets.max() < most_m
    assert np.median(offsets) < (3 if cell_m == 10 and not resampling else 1.5)


@pytest.mark.parametrize(("cell_m", "resampling"), [(10, None), (10, "bilinear"), (100, None)])
def test_windows_and_blocks_leave_no_trace(mirror, monkeypatch, cell_m, resampling):
    source, grid = make_source(mirror[1], resampling=resampling), make_grid(cell_m, 370 // cell_m)
    items, layout = frozen(source, grid, 2020)
    whole = source.read(items, layout, grid.geobox)
    monkeypatch.setattr(warp, "BLOCK_BYTES", 2**19 if resampling else 2**17)
    for tile in grid.tiles:
        part, window = source.read(items, layout, grid.tile_geobox(tile)), grid.window(tile)
        np.testing.assert_array_equal(part.values, whole.values[:, *window])
        np.testing.assert_array_equal(part.quality, whole.quality[:, *window])


def test_codes_are_kept_unless_the_grid_is_coarser(mirror):
    source = make_source(mirror[1])
    fine, coarse = (frozen(source, make_grid(cell_m), 2020)[1] for cell_m in (10, 100))
    assert (len(fine.codebook), coarse.codebook) == (256, None)
    assert fine.space == coarse.space != ""
    assert "licence" in fine.attribution.lower()
    np.testing.assert_allclose(np.linalg.norm(read(source, make_grid()), axis=0), 1, atol=0.02)


@pytest.mark.parametrize(("year", "message"), [(None, "`year`"), (2021, "of 2021")])
def test_a_missing_or_empty_year_is_named(mirror, year, message):
    with pytest.raises(InputError, match=message):
        make_source(mirror[1]).search(make_grid(), year)


def test_keys_reach_the_users_mirror_but_not_the_public_bucket(mirror, served, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    expected = read(make_source(mirror[1]), make_grid())
    for bucket, signed in ("us-west-2.opendata.source.coop", False), ("mine", True):
        server.reset()
        np.testing.assert_array_equal(read(served(f"s3://{bucket}"), make_grid()), expected)
        assert {request["signed"] for request in server.requests()} == {signed}


@pytest.mark.parametrize("status", [503, "cut"])
def test_a_failure_is_retried_and_then_named_never_taken_for_a_gap(mirror, served, server, status):
    source, grid, pixels = served(f"{server.url}/mine"), make_grid(), r"/c/3/0/|5\.npy|0\.tiff"
    server.fail(pixels, status, times=3)
    np.testing.assert_array_equal(read(source, grid), read(make_source(mirror[1]), grid))
    server.fail(pixels, status)
    block_of.cache_clear()
    with pytest.raises(ReadError, match=pixels):
        read(source, grid)


@pytest.mark.parametrize("route", WRITERS)
def test_water_and_zero_filled_gaps_are_missing_and_do_not_dilute_means(tmp_path, route):
    def holed(lon, lat):
        fill = np.where(lat > 45.5, np.nan, 0)
        return np.where(lon > 24.002, fill, 0.5)[None]

    source = make_source(WRITERS[route](tmp_path, tmp_path, BOUNDS, 2020, holed))
    for grid in make_grid(10), make_grid(30):
        values = read(source, grid)[0]
        lon = centres(grid.geobox.transform, values.shape, grid.crs, "EPSG:4326")[0]
        assert np.isnan(values[lon > 24.0024]).all()
        np.testing.assert_allclose(values[lon < 24.0019], 0.5, atol=0.005)
        np.testing.assert_allclose(values[np.isfinite(values)], 0.5, atol=0.005)


@pytest.mark.parametrize("route", WRITERS)
@pytest.mark.parametrize("cell_m", [5, 10])
def test_a_constant_added_to_one_zone_shows_as_a_seam(tmp_path, route, cell_m):
    def rough(lon, lat):
        return np.random.default_rng(int(lon.sum() * 1e3)).normal(0.3, 0.02, (8, *lon.shape))

    def shifted(lon, lat):
        return rough(lon, lat) + 0.3 * (lon.mean() > 24)

    ratios = []
    for year, values in (2020, rough), (2021, shifted):
        source = make_source(WRITERS[route](tmp_path, tmp_path, BOUNDS, year, values))
        grid = make_grid(cell_m, 640 // cell_m)
        items, layout = frozen(source, grid, year)
        patches = [source.read(items, layout, grid.tile_geobox(tile)) for tile in grid.tiles]
        table = seam_table([measure_seams(p, layout) for p in patches], [i.id for i in items])
        assert set(table["first"]) <= {item.id for item in items}
        ratios.append(table[table["pixels"] > 10]["ratio"].max())
    assert ratios[0] < 1.3
    assert ratios[1] > 5


def test_each_pixel_comes_from_its_own_zone(tmp_path):
    values = {zone: lambda lon, lat, z=zone: np.full((1, *lon.shape), z) for zone in (34, 35)}
    source, grid = (
        make_source(WRITERS["zarr"](tmp_path, tmp_path, BOUNDS, 2020, values)),
        make_grid(),
    )
    lon = centres(grid.geobox.transform, grid.geobox.shape, grid.crs, "EPSG:4326")[0]
    np.testing.assert_allclose(read(source, grid)[0], np.where(lon < 24, 34, 35), rtol=1e-6)
    zarr.open_group(tmp_path / "zarr/v1.1-dclimate/utm34").attrs["years_complete"] = []
    np.testing.assert_allclose(read(source, grid)[0], np.where(lon < 24, np.nan, 35), rtol=1e-6)


def test_a_coarse_tile_takes_less_memory_than_its_codes(tmp_path, monkeypatch):
    bounds = (24.5, 45.5, 24.55, 45.535)
    source = make_source(tessera.write_zarr(tmp_path, tmp_path, bounds, 2020, position, shard=512))
    grid = Grid("EPSG:3035", 100, reproject(shapely.box(*bounds), "EPSG:4326", "EPSG:3035"))
    monkeypatch.setattr(warp, "BLOCK_BYTES", 2**21)
    read(source, grid)  # compiles
    tracemalloc.start()
    read(source, grid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 128 * grid.area.area / 10**2 / 2
