import numpy as np
import pytest

from ogfcloud.errors import InputError
from ogfcloud.sources.alphaearth import AlphaEarth
from tests.providers.alphaearth import INDEX, write_files
from tests.sources.rasters import frozen
from tests.sources.test_embedding import BOUNDS, make_grid, position, read


def test_codes_are_squared_and_keep_their_sign():
    values = AlphaEarth.codebook[np.array([-127, 0, 51, 127]) + 128]
    np.testing.assert_allclose(values, [-0.99217, 0, 0.16, 0.99217], atol=1e-5)


def test_values_are_averaged_after_decoding(tmp_path):
    def stripes(lon, lat):
        return np.where(np.indices(lon.shape)[1] % 2, 0.81, 0.01)[None]

    source = AlphaEarth(**write_files(tmp_path, tmp_path, BOUNDS, 2020, stripes, block=64))
    # The mean of the codes would decode to 0.25.
    assert np.median(read(source, make_grid(20))[0]) == pytest.approx(0.41, abs=0.01)


def test_a_file_is_opened_once_and_a_coarse_grid_reads_only_overviews(tmp_path, server):
    def noise(lon, lat):
        return np.random.default_rng(0).normal(0, 1 / 8, (64, *lon.shape))

    source = AlphaEarth(**write_files(tmp_path, server.url, BOUNDS, 2020, noise, block=256))
    costs = []
    for cell_m in 10, 100:
        server.reset()
        read(source, make_grid(cell_m))
        requests = [request for request in server.requests() if request["path"].endswith("tiff")]
        costs.append(sum(request["bytes"] for request in requests))
        assert len(requests) < 2 * 16, "two files of 64 bands"
    assert costs[1] < costs[0] / 5


def test_tiles_share_the_blocks_that_they_fetch_until_the_file_changes(tmp_path, server):
    source = AlphaEarth(**write_files(tmp_path, server.url, BOUNDS, 2020, position, block=64))
    grid = make_grid(tile_size=32)
    items, layout = frozen(source, grid, 2020)
    fetched = []
    for _ in range(2):
        server.reset()
        for tile in grid.tiles:
            source.read(items, layout, grid.tile_geobox(tile))
        methods = [request["method"] for request in server.requests()]
        fetched.append(methods.count("GET") - methods.count("HEAD"))
    assert fetched[0] > fetched[1] == 0, "only headers are read again, each with its version"
    before = source.read(items, layout, grid.geobox).values
    write_files(tmp_path, server.url, BOUNDS, 2020, lambda *at: -position(*at), block=64)
    np.testing.assert_array_equal(source.read(items, layout, grid.geobox).values, -before)


@pytest.mark.parametrize("cell_m", [10, 100])
@pytest.mark.parametrize(("length", "named"), [(1, 0), (0.7, 2)])
def test_files_whose_vectors_are_not_of_length_1_are_named(tmp_path, cell_m, length, named):
    def vectors(lon, lat):
        return np.where(lat > 45.502, np.nan, length * position(lon, lat))

    source = AlphaEarth(**write_files(tmp_path, tmp_path, BOUNDS, 2020, vectors, block=64))
    grid = make_grid(cell_m)
    assert len(source.read(*frozen(source, grid, 2020), grid.geobox).faults) == named


def test_another_kind_of_index_is_refused(tmp_path):
    (tmp_path / "index.csv").write_text("WKT,year,path\n")
    with pytest.raises(InputError, match=INDEX):
        AlphaEarth(url=tmp_path, index=tmp_path / "index.csv").search(make_grid(), 2020)
