import geopandas as gpd
import pytest
import rasterio

from ogfcloud import InputError, Study
from ogfcloud.demo import Landscape, write_demo, write_landscape

TINY = Landscape(n_parcels=60, n_labelled=20, n_bands=4, extent_km=(4, 3))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_the_study_is_simulated_and_its_catalogue_covers_it(demo_study):
    study = Study.from_file(demo_study)
    assert study.config.simulated
    assert list(study.config.sets) == ["coordinates", "terrain", "scenes", "embeddings"]
    assert str(study.plan()).count("100.0%") == 4
    assert study.labels().label.value_counts().to_dict() == {0: 960, 1: 240}
    assert "truth" not in demo_study.read_text()


def test_every_file_says_that_it_is_simulated(demo_data):
    for path in stamps(demo_data):
        assert b"simulated" in path.read_bytes().lower(), path


def test_a_second_call_changes_nothing_and_keeps_an_edited_study(tmp_path):
    study = write_landscape(TINY, tmp_path)
    study.write_text("edited")
    before = stamps(tmp_path)
    assert write_landscape(TINY, tmp_path).read_text() == "edited"
    assert stamps(tmp_path) == before


def test_a_deleted_study_file_is_written_again(tmp_path):
    study = write_landscape(TINY, tmp_path)
    text = study.read_text()
    study.unlink()
    assert write_landscape(TINY, tmp_path).read_text() == text


def test_an_interrupted_call_can_be_repeated(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("ogfcloud.demo.folder.write_rasters", interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_landscape(TINY, tmp_path)
    (tmp_path / ".ogfcloud-demo-of-a-killed-call" / "simulated").mkdir(parents=True)
    write_landscape(TINY, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["simulated", "study.yaml"]


@pytest.mark.parametrize("name", ["study.yaml", "notes.txt", "simulated/mine.tif"])
def test_a_folder_with_other_files_is_refused_and_left_alone(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = stamps(tmp_path)
    with pytest.raises(InputError, match=f"already holds {name.partition('/')[0]}"):
        write_demo(tmp_path)
    assert stamps(tmp_path) == before


def test_what_a_file_browser_leaves_does_not_count_as_files(tmp_path):
    (tmp_path / ".DS_Store").touch()
    assert write_landscape(TINY, tmp_path).is_file()


def test_a_file_is_refused_as_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Choose another folder"):
        write_demo(tmp_path / "file")


def test_another_size_is_refused_and_the_same_is_not(demo_study):
    with pytest.raises(InputError, match="another size"):
        write_demo(demo_study.parent, size=2)
    assert write_demo(demo_study.parent, size=1.0) == demo_study


@pytest.mark.parametrize("size", [0, 51, float("nan")])
def test_a_size_out_of_range_is_refused(tmp_path, size):
    with pytest.raises(InputError, match=r"from 0\.1 to 50"):
        write_demo(tmp_path, size=size)


def test_size_scales_the_pixels(tmp_path):
    study = Study.from_file(write_demo(tmp_path, size=0.25))
    assert "300 x 90 pixels" in str(study.plan())


def test_two_folders_get_the_same_data(tmp_path):
    first, second = (write_landscape(TINY, tmp_path / name).parent for name in "ab")
    for path in stamps(first):
        twin = second / path.relative_to(first)
        if path.suffix == ".gpkg":  # these record when they were written
            assert gpd.read_file(path).equals(gpd.read_file(twin))
        else:
            assert path.read_bytes() == twin.read_bytes(), path


def test_the_forest_mask_is_the_parcels(demo_data):
    parcels = gpd.read_file(demo_data / "parcels.gpkg")
    with rasterio.open(demo_data / "forest_mask.tif") as mask:
        burnt = rasterio.features.rasterize(parcels.geometry, mask.shape, transform=mask.transform)
        assert (mask.read(1) == burnt).all()


def test_the_paper_preset_plans_every_analysis_from_raw_records(tmp_path):
    study = Study.from_file(write_landscape(TINY, tmp_path, preset="paper"))
    assert study.config.parcels.rules.plans
    assert {"sweep", "training_seeds", "pixel_weighting"} <= set(study.plan().fits)
    with pytest.raises(InputError, match="another preset"):
        write_landscape(TINY, tmp_path)


def test_an_unknown_preset_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'paper'"):
        write_demo(tmp_path, preset="papr")
