"""`watch` from a catalogue to the published alerts, and the webhook."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from geopandas.testing import assert_geodataframe_equal
from typer.testing import CliRunner

from ogfcloud import InputError, Study, cli
from ogfcloud.cube.layer import Layer
from ogfcloud.io import remote
from tests import tiny
from tests.alerts.forest import BASELINE, S2, add_scenes, write_study

ACROSS_TILES, LATER, WHOLE_TILE = np.s_[2:6, 60:68], np.s_[40:42, 10:13], np.s_[:, 64:]
SCENES = {
    "2021-06-10": [],
    "2021-06-20": [ACROSS_TILES],
    "2021-06-30": [ACROSS_TILES],
    "2021-07-10": [ACROSS_TILES, LATER],
}


def add(folder, *days):
    for day in days:
        add_scenes(folder, [day], cuts=SCENES.get(day, ()))


def read(alerts, name):
    with rasterio.open(alerts.path / f"{name}.tif") as raster:
        return raster.read(1)


def assert_same(one, other):
    assert_geodataframe_equal(one.patches, other.patches)
    for name in ("first_seen", "confirmed"):
        np.testing.assert_array_equal(read(one, name), read(other, name))


@pytest.fixture(scope="module")
def at_once(tmp_path_factory):
    add(folder := tmp_path_factory.mktemp("watch"), *BASELINE, *SCENES)
    plain = {"source": "sentinel2", "catalog": "items.json"}  # of whose bands the scenes lack two
    return write_study(folder, tile_size=64, layers={"s2": plain}).watch(progress=False)


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    add(folder := tmp_path_factory.mktemp("begun"), *BASELINE)
    alerts = write_study(folder).watch(progress=False)
    assert alerts.patches.empty
    assert "No scene after 2020 has shown the forest" in str(alerts)
    return folder


@pytest.fixture
def folder(begun, tmp_path):
    """With the baseline learnt, in two tiles."""
    return shutil.copytree(begun, tmp_path, dirs_exist_ok=True)


def test_losses_are_dated_patches_rasters_and_pictures(at_once):
    table = pd.read_csv(at_once.path / "alerts.csv", keep_default_na=False)
    assert table.iloc[:, :5].to_numpy().tolist() == [
        [1, "2021-06-10", "2021-06-20", "2021-06-30", 8.0],
        [2, "2021-06-30", "2021-07-10", "", 1.5],
    ]
    assert at_once.patches.area.tolist() == [80_000, 15_000]
    expected = np.zeros((64, 96))
    expected[ACROSS_TILES], expected[LATER] = 20210620, 20210710
    np.testing.assert_array_equal(read(at_once, "first_seen"), expected)
    assert (at_once.path / "alerts.html").read_text().count("data:image/png") == 4
    state = xr.open_zarr(at_once.summary["state"])["values"]
    assert state.sel(band="confirmed").count() == 32


def test_scene_by_scene_reads_each_once_and_gives_the_same(folder, at_once):
    study = write_study(folder)
    for day in SCENES:
        add(folder, day)
        alerts = study.watch(progress=False)
        assert tiny.computed(study)["watch"] == 6  # for each tile: read, count and judge
    assert_same(alerts, at_once)
    assert len(list(folder.glob("out/cache/cube/state-*/*"))) == 4
    files = {file: file.stat().st_mtime_ns for file in (folder / "out").rglob("*")}
    assert study.watch(progress=False).path == alerts.path
    assert {file: file.stat().st_mtime_ns for file in (folder / "out").rglob("*")} == files
    (mine := min(folder.glob("out/alerts/*/")) / "visited.csv").write_text("rank")
    study.prune(1)
    mine.unlink()
    assert study.prune(1) == [str(mine.parent)]
    assert [path for path in (folder / "out/alerts").iterdir() if path.is_dir()] == [alerts.path]


def test_late_scenes_a_kill_and_a_lost_file_give_the_same(folder, at_once, monkeypatch):
    study, write = write_study(folder), Layer.write
    add(folder, "2021-07-10", "2021-06-10")
    assert study.watch(progress=False).patches["confirmed"].isna().all()
    add(folder, "2021-06-30")

    def die(self, store, window, patch):
        write(self, store, window, patch)
        if window[1].start:
            raise OSError("killed")

    with monkeypatch.context() as patched:
        patched.setattr(Layer, "write", die)
        with pytest.raises((InputError, OSError), match="killed"):
            study.watch(progress=False)
    assert study.watch(progress=False).summary["confirmed"] == 1
    for shard in folder.glob("out/cache/cube/state-*/*/layer.zarr/values/c/0/0/1"):
        shard.unlink()
    add(folder, "2021-06-20")
    assert_same(study.watch(progress=False), at_once)


def test_update_finds_a_cut_that_fills_a_tile_and_confirms_it_with_the_next_scene(folder):
    def update():
        return CliRunner().invoke(cli.app, ["update", str(folder)], catch_exceptions=False).stdout

    assert update() == "Nothing new.\n"
    add_scenes(folder, ["2021-07-01"], cuts=[WHOLE_TILE])
    assert "Provisional losses: 1, of 512.00 ha" in update()
    add_scenes(folder, ["2021-07-06"], cuts=[WHOLE_TILE])
    assert "Confirmed losses: 1, of 512.00 ha" in update()


def test_plan_sizes_up_a_study_that_only_watches(tmp_path):
    add(tmp_path, *BASELINE, "2021-06-10")
    plan = write_study(tmp_path).plan()
    assert plan.read_bytes == pytest.approx(64 * 96 * 5 * 4 * 4, rel=0.01)  # days, bands, bytes
    assert plan.values["band"].tolist()[:4] == S2["bands"]
    assert "learns from 4 days of 2020 and follows 1 later" in repr(plan)
    assert "Fits" not in repr(plan)
    assert not (tmp_path / "out").exists()


def test_update_shows_the_alerts_and_each_failure_when_the_map_is_refused(
    folder, monkeypatch, caplog
):
    def fail(error):
        def step(*_):
            raise error

        return step

    tiny.make_parcels().to_file(folder / "parcels.gpkg")
    label = {"column": "kind", "positive": ["old"], "negative": ["young"]}
    study = write_study(folder, parcels={"path": "parcels.gpkg", "label": label})
    add(folder, "2021-06-20")
    monkeypatch.setattr(Study, "_update_map", fail(InputError("it has drifted")))
    monkeypatch.setattr("ogfcloud.study.announce", fail(InputError("it was not sent")))
    shown = CliRunner().invoke(cli.app, ["update", str(folder)])
    assert "Provisional losses: 1" in shown.stdout
    assert str(shown.exception) == "it has drifted"
    assert "it was not sent" in caplog.text
    monkeypatch.setattr(Study, "_update_map", fail(KeyboardInterrupt()))
    monkeypatch.setattr(Study, "watch", lambda *_, **__: pytest.fail("it went on"))
    with pytest.raises(KeyboardInterrupt):
        study.update(progress=False)


def test_only_the_forest_of_the_study_is_watched(folder):
    add(folder, "2021-07-10")
    tiny.write_raster(folder / "west.tif", np.float32(np.indices((64, 96))[1] < 48))
    layers = {"s2": S2, "west": {"source": "raster", "path": "west.tif"}}
    alerts = write_study(folder, layers=layers, forest="west").watch(progress=False)
    assert (alerts.patches["area_ha"].tolist(), alerts.summary["watched_ha"]) == ([1.5], 768)


def test_with_a_map_losses_are_ranked_and_declined_comes_from_them(folder):
    """The model goes by height, so no score shows the cuts. Each is listed in one year only."""
    tiny.make_parcels().to_file(folder / "parcels.gpkg")
    tiny.write_raster(folder / "height.tif", tiny.make_height())
    layers = {
        "s2": S2 | {"season": ["06-01", "09-30"]},
        "height": {"source": "raster", "path": "height.tif"},
    }
    settings = {"year": 2020, "area": "area.gpkg", "layers": layers, "watch": {"layer": "s2"}}
    study = tiny.write_study(folder, **settings, feature_sets={"all": ["height", "s2"]})
    study.update(progress=False)
    old, young, late = np.s_[2:4, 26:30], np.s_[1:7, 33:39], np.s_[2:4, 50:53]
    add_scenes(folder, ["2021-06-10", "2021-06-25"], cuts=[young])
    add_scenes(folder, ["2021-07-10"], cuts=[young])
    add_scenes(folder, ["2021-08-05", "2021-08-15"], cuts=[old, young])
    add_scenes(folder, ["2021-09-01", "2021-10-05"], cuts=[old, young, late])
    result = study.update(progress=False)
    patches = study.alerts().patches.dropna(subset="confirmed")
    assert patches[["parcel_id", "area_ha"]].to_numpy().tolist() == [["003", 2], ["004", 9]]
    assert patches["probability"].round().tolist() == [1, 0]
    assert study.alerts().summary["last_scene"] == "2021-09-01"
    assert result.table("declined")[["parcel_id", "lost_ha"]].to_numpy().tolist() == [["003", 2]]
    add_scenes(folder, ["2022-06-10", "2022-07-10", "2022-09-01"], cuts=[old, young, late])
    assert study.update(progress=False).table("declined")["parcel_id"].tolist() == ["006"]
    assert study.update(progress=False) is None


@pytest.fixture
def webhook(monkeypatch):
    """The statuses that it is yet to answer with, and the messages that it got."""
    statuses, messages = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(statuses.pop(0) if statuses else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/hush-hush")
        monkeypatch.setattr(remote, "FIRST_WAIT_S", 0)
        yield statuses, messages
        server.shutdown()


def test_the_webhook_hears_of_each_confirmed_loss_once_and_stays_secret(folder, webhook, caplog):
    (statuses, messages), study = (
        webhook,
        write_study(folder, watch={"layer": "s2", "webhook": "HOOK"}),
    )
    caplog.set_level("DEBUG", "urllib3")
    add(folder, *SCENES)
    statuses += [503, 404]
    with pytest.raises(
        InputError, match=r"published, but could not be sent \(HTTP 404\)"
    ) as caught:
        study.watch(progress=False)
    assert study.alerts().summary["confirmed"] == 1
    statuses += [429]
    for _ in range(2):
        study.watch(progress=False)
    assert messages == [messages[0]] * 4
    assert [loss["confirmed"] for loss in messages[0]["losses"]] == ["2021-06-30"]
    add_scenes(folder, ["2021-07-20"], cuts=[ACROSS_TILES, LATER])
    study.watch(progress=False)
    assert [(one["patches"], one["new_ha"]) for one in messages[3:]] == [(1, 8.0), (1, 1.5)]
    stored = b"".join(file.read_bytes() for file in (folder / "out").rglob("*") if file.is_file())
    assert b"hush" not in stored + f"{caught.value}{caught.value.__context__}{caplog.text}".encode()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"watch": None}, "has no `watch`"),
        ({"year": None}, "`watch` needs `year`"),
        ({"year": 2019}, "no item in the study area from 2019-01-01 to 2019-12-31"),
        ({"watch": {"layer": "s3"}}, "watch.layer: there is no 's3'"),
        ({"watch": {"layer": "s2", "webhook": "UNSET_HOOK"}}, "set the environment variable"),
        ({"watch": {"layer": "s2", "webhook": "https://h/x"}}, "the address is a secret[^/]*$"),
    ],
)
def test_mistakes_are_named(folder, changes, message):
    with pytest.raises(InputError, match=message):
        write_study(folder, **changes).watch(progress=False)
