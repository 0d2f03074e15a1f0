"""`plan` reads a sample of every layer, and names the cause of what would stop or spoil a run."""

from datetime import UTC, datetime, timedelta
from threading import Barrier

import numpy as np
import pytest
import rasterio
from rasterio.warp import transform_bounds

from ogfcloud import InputError
from ogfcloud.cube.probe import probe
from ogfcloud.io import remote
from ogfcloud.io.access import require_readable_scheme
from ogfcloud.pipeline import read_inputs
from ogfcloud.sources.plausible import doubtful, impossible
from tests import tiny
from tests.providers.sentinel2 import write_scene
from tests.servers import serve
from tests.sources.optical import flat, june
from tests.sources.rasters import catalog

EXTENT = tiny.WEST - 100, tiny.NORTH - 3300, tiny.WEST + 4900, tiny.NORTH + 100
BOUNDS = transform_bounds(tiny.CRS, 4326, *EXTENT)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT_S", 0)
    with serve(tmp_path) as running:
        yield running


def plan_with(folder, **layer):
    return tiny.write_study(folder, year=2020, layers={"new": layer}).plan()


def test_the_range_of_every_band_is_shown_and_nothing_is_written(tmp_path):
    plan = tiny.write_study(tmp_path).plan()
    values = plan.values.set_index("layer")
    assert values.index.tolist() == ["height", "noise", "noise"]
    assert 15 < values.loc["height", "low"] < 20 < values.loc["height", "median"] < 22
    assert f"{values.loc['height', 'high']:.4g}" in repr(plan)
    assert not plan.notes
    assert not (tmp_path / "out").exists()


def test_the_layers_are_sampled_side_by_side(tmp_path, monkeypatch):
    both = Barrier(2, timeout=10)

    def once_both_have_begun(*arguments):
        both.wait()
        return probe(*arguments)

    monkeypatch.setattr("ogfcloud.commands.plan.probe", once_both_have_begun)
    assert tiny.write_study(tmp_path).plan().values["layer"].tolist() == [
        "height",
        "noise",
        "noise",
    ]


def test_heights_in_decimetres_are_a_wrong_scale(tmp_path):
    metres = 100 + 0.4 * tiny.STEP * np.indices((64, 96))[0].astype("float32") % 700
    tiny.write_study(tmp_path)
    tiny.write_raster(tmp_path / "dem.tif", metres * 10)
    with pytest.raises(InputError, match=r"layers\.new: slope_deg is about 7.* The scale is wrong"):
        plan_with(tmp_path, source="terrain", path="dem.tif")
    assert not plan_with(tmp_path, source="terrain", path="dem.tif", scale=0.1).notes


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "red is about 1.3e+03, and reflectance lies between -0.01 and 1.2. The scale is"),
        ({"scale": 1e-8}, "as no ground does. The scale is wrong"),
        ({"scale": 1e-4}, "reflect 0.13 of red light, and forest about 0.03. The offset is"),
        ({"scale": 1e-4, "offset": -0.2}, "red is about -0.07, and"),
        ({"scale": 1e-4, "offset": -0.1}, None),
    ],
)
def test_a_users_reflectance_gets_a_note_until_it_is_decoded(tmp_path, settings, cause):
    tiny.write_study(tmp_path)
    tiny.write_raster(
        tmp_path / "s.tif", np.ones((64, 96), "uint16") * np.uint16([[[1300]], [[4000]]])
    )
    with rasterio.open(tmp_path / "s.tif", "r+") as file:
        file.descriptions = "red", "nir"
    notes = plan_with(tmp_path, source="raster", path="s.tif", **settings).notes
    assert [cause in note for note in notes] == ([True] if cause else [])


def test_gentle_hills_in_decimetres_lie_above_all_forest():
    assert "no forest grows" in next(doubtful({"elevation_m": np.array([6950])}))
    assert not any(doubtful({"elevation_m": np.array([4500])}))


def test_an_empty_forest_mask_is_noted(tmp_path):
    tiny.write_raster(tmp_path / "mask.tif", np.full((64, 96), np.nan, "float32"))
    layers = {"mask": {"source": "raster", "path": "mask.tif"}}
    [note] = tiny.write_study(tmp_path, layers=layers, aoa={"forest": "mask"}).plan().notes
    assert note.startswith("Layer mask: It shows no forest")


def test_sentinel_2s_bands_are_also_known_by_their_codes():
    stored = {"B04": np.array([1300]), "B08": np.array([4000])}
    assert next(impossible(stored)).startswith("B04 is about 1.3e+03, and reflectance")
    assert "offset" in next(doubtful({band: dn / 1e4 for band, dn in stored.items()}))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"red": -0.03, "nir": 0.2}, r"red is about -0\.03.* The offset is wrong"),
        ({"red": -0.07, "nir": 0.2}, r"it is empty at all .* may misstate the offset of 1000"),
        ({"red": 0.03, "nir": 0.3, "scl": 9}, r"it is empty at all 32 places .* cloud mask"),
    ],
)
def test_scenes_that_cannot_be_right_are_refused(tmp_path, values, cause):
    scene = write_scene(tmp_path, str(tmp_path), BOUNDS, june(1), flat(**values))
    settings = {"catalog": catalog(tmp_path, [scene]), "bands": ["red", "nir"]}
    with pytest.raises(InputError, match=cause):
        plan_with(tmp_path, source="sentinel2", **settings)


def test_a_layer_with_values_under_few_parcels_is_not_empty(tmp_path):
    tiny.write_study(tmp_path)
    height = tiny.make_height()
    height[:, 8:] = np.nan
    tiny.write_raster(tmp_path / "edge.tif", height)
    assert "new" in set(plan_with(tmp_path, source="raster", path="edge.tif").values["layer"])


@pytest.mark.parametrize("after", [0, 3])
@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("X-Amz-Date=20240501T120000Z&X-Amz-Expires=60&X-Amz-Signature=secret", "2024-05-01 12:01"),
        ("se=2024-05-01T13%3A00%3A00Z&sig=secret", "signature expired at 2024-05-01 13:00 UTC"),
        ("se=2999-01-01&sig=secret", "You lack the permission to read it"),
    ],
)
def test_a_refusal_has_its_cause_and_no_secret(tmp_path, server, query, cause, after):
    server.fail(r"height\.tif\?", 403, after=after)
    with pytest.raises(InputError, match=f"layers.new: .*{cause}") as refusal:
        plan_with(tmp_path, source="raster", path=f"{server.url}/height.tif?{query}")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("query", "cause"), [("se=2024-05-01&sig=secret", "expired at 2024"), ("", "the permission")]
)
def test_a_catalogues_refusal_has_its_cause_too(tmp_path, server, query, cause):
    server.fail("catalog", 403)
    with pytest.raises(InputError, match=f"layers.new: .*{cause}") as refusal:
        plan_with(tmp_path, source="sentinel2", catalog=f"{server.url}/catalog.json?{query}")
    assert "secret" not in str(refusal.value)


def test_a_signature_that_may_not_outlast_the_run_is_noted(tmp_path, server):
    end = datetime.now(UTC) + timedelta(hours=2)
    path = f"{server.url}/height.tif?Expires={end.timestamp():.0f}&Signature=secret"
    [note] = plan_with(tmp_path, source="raster", path=path).notes
    assert f"signature expires at {end:%Y-%m-%d}" in note


@pytest.mark.parametrize(
    ("scheme", "remedy"), [("gs", "storage.googleapis.com"), ("az", "blob.core"), ("htps", "s3://")]
)
def test_other_clouds_are_refused_with_the_address_to_use(tmp_path, scheme, remedy):
    with pytest.raises(InputError, match=f"{scheme}:// addresses cannot be read.*{remedy}"):
        tiny.write_study(tmp_path, parcels={"path": f"{scheme}://bucket/parcels.gpkg"})
    with pytest.raises(InputError, match=remedy):
        remote.version(f"{scheme}://bucket/an-asset.tif")


def test_another_cloud_is_refused_also_where_its_package_is_installed(monkeypatch):
    monkeypatch.setattr("fsspec.get_filesystem_class", lambda scheme: object)
    with pytest.raises(InputError, match="gs:// addresses cannot be read"):
        require_readable_scheme("gs://bucket/an-asset.tif")


def test_a_layer_is_sampled_all_over_where_there_are_no_labels(tmp_path):
    tiny.write_study(tmp_path)
    tiny.write_raster(
        tmp_path / "height.tif", np.where(np.arange(96) < 16, tiny.make_height(), np.nan)
    )
    inputs = read_inputs(tiny.write_study(tmp_path).config)
    sample = probe(inputs.items("height", inputs.grid), np.empty(0, object))
    assert 15 < sample.ranges["median"].item() < 25
