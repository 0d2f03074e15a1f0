"""`plan` refuses a run that cannot fit, and sizes up the whole range without reading it."""

from types import SimpleNamespace

import geopandas as gpd
import pytest
import shapely

from benchmarks.synthetic import BANDS, Synthetic
from ogfcloud import InputError, Study
from ogfcloud.demo import Landscape, write_landscape
from ogfcloud.sources import SOURCES
from tests import tiny


def test_too_little_memory_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    study = tiny.write_study(tmp_path)
    with pytest.raises(InputError, match=r"needs about .* and has 200.0 MB. Use more memory"):
        study.plan(worker_gb=0.2)
    monkeypatch.setattr("ogfcloud.commands.plan.LOCAL_MEMORY_BYTES", study.plan().memory_bytes)
    with pytest.raises(InputError, match="Use fewer --workers"):
        study.run(workers=8)
    assert not (tmp_path / "out").exists()


def test_parcels_outside_the_area_need_no_memory(tmp_path):
    study = tiny.write_study(tmp_path, area="area.gpkg")
    west = tiny.make_parcels().query("strip == 1")
    west.to_file(tmp_path / "area.gpkg")
    with_others = study.plan().memory_bytes
    west.to_file(tmp_path / "parcels.gpkg")
    assert study.plan().memory_bytes == pytest.approx(with_others, abs=1)


def test_a_buffer_too_wide_for_the_labels_is_foreseen_with_the_runs_advice(tmp_path, tiny_result):
    (note,) = tiny.write_study(tmp_path, validation={"buffers_km": [0.1, 50]}).plan().notes
    assert note.startswith("Expect no skill to be given for a 50 km buffer.")
    advice = note.partition("buffer. ")[2]
    assert tiny_result.metrics.query("buffer_km == 50")["note"].str.endswith(advice).all()


def test_a_composite_counts_its_scenes_in_the_temporary_folder(tmp_path, monkeypatch):
    landscape = Landscape(n_parcels=100, n_labelled=30, extent_km=(5, 4))
    study = Study.from_file(write_landscape(landscape, tmp_path))
    plan, pixels = study.plan(), 50 * 40
    assert plan.scratch_bytes == pytest.approx(4 * 3 * 4 * pixels, rel=0.1)  # dates, bands, bytes
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="Set TMPDIR"):
        study.plan()


def test_too_little_disk_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="output: the run stores about"):
        tiny.write_study(tmp_path).plan()


def test_a_region_is_read_in_full_but_stored_only_coarsely(tmp_path, monkeypatch):
    monkeypatch.setattr("ogfcloud.config.study.SOURCES", {**SOURCES, "synthetic": Synthetic})
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1e12))
    study = tiny.write_study(
        tmp_path,
        grid={"resolution_m": 10, "tile_size": 512},
        layers={"e": {"source": "synthetic"}, "f": {"source": "synthetic", "forest": True}},
        feature_sets={"e": ["e"]},
        aoa={"area": "range.gpkg", "forest": "f", "map": True},
    )
    square = shapely.box(300_000, 4_900_000, 700_000, 5_300_000)  # 16 M cells of 100 m
    gpd.GeoSeries([square], crs=tiny.CRS).to_file(tmp_path / "range.gpkg")
    plan = study.plan()
    assert plan.read_bytes == pytest.approx(2 * 1.6e9 * (BANDS + 4), rel=0.01)
    assert plan.stored_bytes == pytest.approx(16e6 * BANDS * 4 + 1.6e9 * 15, rel=0.02)
    assert plan.memory_bytes < 2e9


def test_cuda_without_a_gpu_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ogfcloud.core.devices.gpu_obstacle", lambda _: "there is no GPU")
    with pytest.raises(InputError, match="cuda"):
        tiny.write_study(tmp_path, device="cuda").plan()
