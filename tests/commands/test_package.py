"""A submitted study arrives whole, or is refused."""

import shutil

import pytest
import rasterio.shutil

from ogfcloud import InputError, Study
from ogfcloud.commands import package
from ogfcloud.core.parcel_inputs import ParcelInputs
from tests import tiny


def send(study, folder):
    """The study as a job sees it, once the sender's files are gone."""
    path = package.pack(ParcelInputs(study.config))
    shutil.rmtree(folder / "sender")
    return Study.from_submission(study.config.output, path, folder / "job")


@pytest.fixture
def write(tmp_path):
    def write_study(**changes):
        return tiny.write_study(tmp_path / "sender", output=str(tmp_path / "out"), **changes)

    write_study()
    return write_study


@pytest.mark.parametrize("name", ["stands.shp", "stands.tab", "stands.gdb"])
def test_parcels_arrive_with_all_their_parts(name, write, tmp_path):
    parcels = tiny.make_parcels().drop(columns="old").astype({"strip": "int32"})
    driver = {"driver": "OpenFileGDB"} if name.endswith("gdb") else {}
    parcels.to_file(tmp_path / "sender" / name, **driver)
    study = write(parcels={"path": name})
    labels = study.labels()
    assert send(study, tmp_path).labels().equals(labels)


def test_a_job_reuses_local_work_and_learns_no_folder_names(write, tmp_path):
    rasterio.shutil.copy(tmp_path / "sender/height.tif", tmp_path / "sender/h.vrt", driver="VRT")
    height = {"source": "raster", "path": ["h.vrt"], "nodata": float("nan")}
    study = write(layers={"height": height})
    study.run(until="cube", progress=False)
    arrived = send(study, tmp_path)
    arrived.run(until="cube", progress=False)
    assert tiny.computed(arrived) == {}
    assert arrived.config.model_dump_json() == study.config.model_dump_json()
    [stored] = tmp_path.glob("out/cache/submitted/*")
    assert "sender" not in stored.read_text()


def test_a_signed_address_is_never_stored(write, tmp_path):
    study = write(parcels={"path": "http://127.0.0.1:9/parcels.gpkg?signature=secret"})
    with pytest.raises(InputError, match=r"parcels\.path: .* signature") as refusal:
        package.pack(ParcelInputs(study.config))
    assert "secret" not in str(refusal.value)
    assert not (tmp_path / "out").exists()


def test_a_local_catalogue_is_refused(write):
    study = write(year=2020, layers={"s": {"source": "stac", "catalog": "c.json", "assets": ["a"]}})
    with pytest.raises(InputError, match=r"layers\.s\.catalog: .* S3 or HTTPS"):
        package.pack(ParcelInputs(study.config))


def test_too_much_data_is_refused_before_any_is_copied(write, tmp_path, monkeypatch):
    monkeypatch.setattr(package, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="a job takes at most"):
        package.pack(ParcelInputs(write().config))
    assert not (tmp_path / "out").exists()


def test_an_image_of_another_version_is_refused(write, tmp_path, monkeypatch):
    study = write()
    path = package.pack(ParcelInputs(study.config))
    monkeypatch.setattr(package, "version", lambda _: "99")
    with pytest.raises(InputError, match="the image has 99"):
        Study.from_submission(study.config.output, path, tmp_path / "job")


def test_a_forest_mask_travels_too(write, tmp_path):
    tiny.write_raster(tmp_path / "sender/forest.tif", tiny.make_height() * 0 + 1)
    study = write(layers={"f": {"source": "raster", "path": "forest.tif"}}, aoa={"forest": "f"})
    assert send(study, tmp_path).cube(progress=False)["f"].min() == 1
