import numpy as np
import pytest
import xarray as xr
import zarr

from ogfcloud.errors import InputError, ReadError
from ogfcloud.sources.embedding import PUBLIC_BUCKET
from ogfcloud.sources.tessera import Tessera
from tests.providers.tessera import PAPER, write_tiles, write_zarr
from tests.sources.rasters import frozen
from tests.sources.rasters import read as read_patch
from tests.sources.test_embedding import BOUNDS, make_grid, position, read


@pytest.fixture
def store(tmp_path):
    write_zarr(tmp_path, tmp_path, BOUNDS, 2020, position, name=PAPER, model="2.0", shard=256)
    return tmp_path / "zarr" / PAPER


def space(**settings):
    return frozen(Tessera(**settings), make_grid(), 2020)[1].space


def test_the_store_and_the_tiles_agree(store, tmp_path):
    tiles = Tessera(**write_tiles(tmp_path, tmp_path, BOUNDS, 2020, position))
    np.testing.assert_array_equal(read(tiles, make_grid()), read(Tessera(url=store), make_grid()))
    assert space(url=tmp_path, format="npy") == space(url=store) == "tessera 2.0 2B-L~beta1"


def test_a_store_is_found_by_version_and_never_mislabelled(store, tmp_path):
    assert space(url=tmp_path, version="v2") == "tessera 2.0 2B-L~beta1"
    for wrong in {"version": 1.1}, {"variant": "2B-L~beta2"}:
        with pytest.raises(InputError, match="Change one of the two"):
            space(url=store, **wrong)
    with pytest.raises(InputError, match="no Zarr store"):
        space(url=tmp_path)
    renamed = store.rename(tmp_path / "copy")
    assert space(url=renamed) == "tessera 2.0 copy"
    assert space(url=renamed, variant="2B-L~beta1") == "tessera 2.0 2B-L~beta1"


@pytest.mark.parametrize("scale", [np.nan, np.inf, 1273.0, 3e38, -0.5, 0])
def test_a_scale_out_of_range_is_missing_and_a_corrupt_shard_is_named(store, scale):
    zarr.open_array(store / "utm35/scales")[3] = scale
    values = read(Tessera(url=store), make_grid())
    assert np.isnan(values).mean() == pytest.approx(0.5, abs=0.02)
    assert np.nanmax(np.abs(values)) < 1
    named = [name for _, name in read_patch(Tessera(url=store), make_grid(), 2020)[1].faults]
    assert named == ["utm35-2020-0-0"] * bool(np.isfinite(scale) and scale)


def test_no_scale_of_a_scrambled_file_is_trusted(tmp_path):
    source = Tessera(**write_tiles(tmp_path, tmp_path, BOUNDS, 2020, position))
    [file] = tmp_path.rglob("grid_24.05_45.55_scales.npy")
    shape = np.load(file).shape
    np.save(file, np.random.default_rng(0).integers(0, 2**32, shape, "uint32").view("float32"))
    patch = read_patch(source, make_grid(), 2020)[1]
    assert np.nanmin(patch.scale) > 1e-3
    assert np.nanmax(patch.scale) < 1e-2
    assert [name for _, name in patch.faults] == ["grid_24.05_45.55-2020"]


def test_items_name_only_the_shards_that_they_need(store, tmp_path):
    write_zarr(tmp_path, tmp_path, BOUNDS, 2021, position, name=PAPER, model="2.0", shard=256)
    items = Tessera(url=store).search(make_grid(), 2020)
    assert {asset.href for item in items for asset in item.assets.values()} == {
        f"{store}/utm{zone}/{key}"
        for zone in (34, 35)
        for key in ("embeddings/c/3/0/0/0", "scales/c/3/0/0")
    }


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("x")])
def test_a_lost_or_cut_shard_is_an_error(store, damage):
    damage(store / "utm35/embeddings/c/3/0/0/0")
    with pytest.raises(ReadError, match="utm35/embeddings/c/3/0/0/0"):
        read(Tessera(url=store), make_grid())


def test_tiles_are_placed_by_older_masks_but_never_without_one(tmp_path):
    source = Tessera(**write_tiles(tmp_path, tmp_path, BOUNDS, 2020, position))
    expected = read(source, make_grid())
    masks = (tmp_path / "landmasks/v2").rename(tmp_path / "landmasks/v1.1")
    np.testing.assert_array_equal(read(source, make_grid()), expected)
    (masks / "grid_24.05_45.55.tiff").unlink()
    with pytest.raises(ReadError, match=r"grid_24\.05_45\.55\.tiff is missing"):
        read(source, make_grid())


def test_the_providers_tiles_and_its_version_2_come_with_the_lasting_choice(tmp_path):
    write_tiles(tmp_path / PUBLIC_BUCKET / "tessera/tessera", "", BOUNDS, 2020, position)
    source = Tessera(format="npy", public_endpoint=tmp_path)
    [note] = source.search(make_grid(), 2020)[0].properties["ogfcloud:notes"]
    assert "will remove the NPY tiles" in note
    with pytest.raises(InputError, match=r"only for 2020.* lasting choice is `{source: tessera}`"):
        source.search(make_grid(), 2021)


@pytest.mark.parametrize(("version", "chunks"), [(2, {"band": 50, "y": 70}), (3, {"x": 33})])
def test_a_copy_in_any_layout_reads_as_the_store(store, tmp_path, version, chunks):
    copy = tmp_path / "copy" / PAPER
    zarr.open_group(copy, mode="w", zarr_format=version)
    for zone in "utm34", "utm35":
        part = xr.open_zarr(store / zone, consolidated=False, mask_and_scale=False).sel(time=[2020])
        part = part.drop_encoding().transpose(..., "band").chunk(-1).chunk(chunks)
        part.to_zarr(copy / zone, zarr_format=version, consolidated=False)
    expected = read(Tessera(url=store), make_grid())
    np.testing.assert_array_equal(read(Tessera(url=copy), make_grid()), expected)
