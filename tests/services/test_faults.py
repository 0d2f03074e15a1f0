"""Whatever goes wrong, `latest` is whole, and a rerun gives the undisturbed result.

OGFCLOUD_FAULT_SEEDS is how many seeds each mishap gets. Eight strike every stage of both commands.
"""

import os
import random
import shutil
from inspect import signature

import numpy as np
import pytest
import shapely
from botocore.retries.standard import ExponentialBackoff

from ogfcloud import InputError, Result, Study
from ogfcloud.engine.store import Store
from ogfcloud.grid import Grid
from ogfcloud.io.cog import compress, draft_folder, write_cog
from tests import tiny
from tests.commands import scenes
from tests.services import mishaps
from tests.services.processes import call

MISHAPS = [
    mishaps.kill_driver,
    mishaps.kill_workers,
    mishaps.start_two,
    mishaps.fail_requests,
    mishaps.fill_bucket,
    mishaps.fill_disk,
    mishaps.fill_scratch,
]
SEEDS = int(os.getenv("OGFCLOUD_FAULT_SEEDS") or 1)
CASES = [(one, first + seed) for seed in range(SEEDS) for first, one in enumerate(MISHAPS)]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The study's folder, and for each command its result and its writes by stage."""
    folder, outcomes = tmp_path_factory.mktemp("undisturbed"), {}
    scenes.add_year(folder, 2020)
    scenes.add_year(folder, 2021, cut=True)
    study = scenes.write_study(folder)
    for command in ("run", "update"):
        with mishaps.watching_writes() as writes:
            outcomes[command] = getattr(study, command)(progress=False), writes
        shutil.copytree(folder / "out", folder / f"after-{command}")
    return folder, outcomes


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    """The retries are real, and only the pauses between them are left out."""
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)


def assert_whole(result, expected):
    """Every file is there, with the same bytes unless it holds the time of publishing."""
    tiny.assert_same_results(result, expected)
    names = Store(str(expected.path.parent)).files(expected.id)
    assert Store(str(result.path).rpartition("/")[0]).files(result.id) == names
    for name in names:
        if name.startswith(("model/", "tables/")) or name in ("probability.tif", "applicable.tif"):
            assert result.read(name) == expected.read(name), name
    for name in ("report.html", "map.html"):
        assert result.read(name).rstrip().endswith(b"</html>")
    if "change.tif" in names:
        assert (tiny.read_map(result, "change") == tiny.read_map(expected, "change")).all()


@pytest.mark.parametrize(("mishap", "seed"), CASES)
def test_a_rerun_gives_the_undisturbed_result(mishap, seed, undisturbed, request, tmp_path):
    folder, outcomes = undisturbed
    command = ("run", "update")[seed % 2]
    expected, writes = outcomes[command]
    proxy = [request.getfixturevalue("faults")] if "faults" in signature(mishap).parameters else []
    on_s3 = proxy or (seed % 3 == 2 and mishap not in (mishaps.fill_disk, mishaps.fill_scratch))
    store = Store(request.getfixturevalue("bucket") if on_s3 else str(tmp_path / "out"))
    for name in Store(str(folder)).files("after-run") if command == "update" else []:
        store.upload(folder / "after-run" / name, name)
    config = Study.from_file(folder / "study.yaml").config
    study = Study(config.model_copy(update={"output": store.root}))
    stages = list(writes)[::-1][seed // 2 % 4 :: 4][::-1]
    case = mishaps.Case(study, command, stages, writes, random.Random(seed), tmp_path)

    for _ in mishap(case, *proxy):
        if latest := Result.latest(store):
            assert_whole(latest, outcomes["run" if latest.summary["year"] == 2020 else command][0])
    case.go()
    assert_whole(study.latest(), expected)
    assert study.status()["state"] != "running"


def test_a_raster_that_only_just_overflows_its_disk_is_whole_or_refused(tmp_path, monkeypatch):
    grid = Grid(tiny.CRS, 10, shapely.box(400_000, 5_000_000, 407_000, 5_006_000), 200)
    generator = np.random.default_rng(0)
    blocks, _ = compress([((0, 0), generator.random(grid.geobox.shape.yx, "float32"))], range(2))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    call("mount", "-t", "tmpfs", "none", tmp_path)

    def write(size_kb):
        call("mount", "-o", f"remount,size={size_kb}k", tmp_path)
        try:
            with draft_folder() as folder:
                file = folder / "map.tif"
                write_cog(file, grid.geobox, [blocks], dtype="float32", description="", tags={})
                return file.read_bytes()
        except InputError:
            return None

    assert {write(size_kb) for size_kb in range(2800, 5200, 200)} == {None, write(100_000)}
