"""Loss alerts: speed beside `nrt`, cost by history, memory by area, and detection on real scenes.

Run ``python -m benchmarks.alerts [--quick] [--romania FOLDER]``. Both sides of a comparison use one
core and start from the same masked reflectance in memory. They run different rules, and must find
the same simulated cut.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date, datetime, timedelta
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import xarray as xr
from rasterio.features import rasterize
from scipy import ndimage
from threadpoolctl import threadpool_limits

from benchmarks.timing import at_most, clock, compare, report
from ogfcloud import Study
from ogfcloud.alerts.baseline import learn_baseline
from ogfcloud.alerts.losses import CONFIRMED, judge_scene, new_state
from ogfcloud.alerts.peers import PeerBlocks
from ogfcloud.alerts.spectra import NIR, SWIR, encode
from tests import tiny
from tests.alerts import forest

CUT = np.s_[100:140, 200:300]


def beside_nrt(side: int) -> None:
    import numba
    from nrt.monitor.iqr import IQR

    numba.set_num_threads(1)
    shape, inside = (side, side), np.ones((side, side), bool)
    year = [date(2020, 1, 4) + timedelta(10 * n) for n in range(36)]
    later = [date(2021, 6, 5) + timedelta(5 * n) for n in range(16)]

    def view(day: date) -> np.ndarray:
        values = forest.scene(day, shape=shape, cuts=[CUT] * (day >= later[4]))
        weather = np.random.default_rng(day.toordinal()).random((side // 32,) * 2) < 0.3
        values[:, np.kron(weather, np.ones((32, 32), bool))] = np.nan
        return values

    def moisture(values: np.ndarray) -> np.ndarray:
        return (values[NIR] - values[SWIR]) / (values[NIR] + values[SWIR])

    def learn(views: list[np.ndarray]) -> np.ndarray:
        codes = [encode(one, np.ones(one.shape[1:], bool), 10) for one in views]
        return learn_baseline(np.array(codes), year)

    def fit(views: list[np.ndarray]) -> IQR:
        rows, columns = map(np.arange, views[0].shape[1:])
        coords = {"time": pd.to_datetime(year).as_unit("ns"), "y": rows, "x": columns}
        model = IQR(trend=False)
        model.fit(xr.DataArray(np.array([moisture(one) for one in views]), coords))
        return model

    past, new = [view(day) for day in year], [view(day) for day in later]
    for function in (learn, fit):  # compile
        function([np.ascontiguousarray(one[:, :8, :8]) for one in past])
    (baseline, ours_s), (model, rival_s) = clock(lambda: learn(past)), clock(lambda: fit(past))
    print(f"{side} x {side} simulated pixels under 30% cloud")
    report(f"  baseline of {len(year)} scenes", ours_s, "nrt IQR", rival_s)

    def ours() -> np.ndarray:
        state, blocks = new_state(baseline, 2020), PeerBlocks(np.s_[0:side, 0:side], 10)
        for day, values in zip(later, new, strict=True):
            codes = encode(values, inside, 10)
            peers = blocks.compare([(blocks, blocks.count(codes, baseline, day))])
            judge_scene(state, baseline, codes, day, peers, blocks.within)
        return np.isfinite(state[CONFIRMED])

    def rival() -> np.ndarray:
        model.mask, model.process, model.detection_date = inside.astype(np.uint8), None, None
        for day, values in zip(later, new, strict=True):
            model.monitor(moisture(values), datetime(day.year, day.month, day.day))
        return model.mask == 3

    def check(*found: np.ndarray) -> None:
        assert all(one[CUT].mean() > 0.8 for one in found)

    compare(f"  {len(later)} new scenes", ours, "nrt IQR", rival, check, goal=2, repeats=5)


def by_history(side: int) -> None:
    """Give one new scene at a time to two studies that differ in how many they have followed."""
    size, lengths = {"shape": (2 * side, 2 * side), "step": 10}, (8, 48)
    days = [str(date(2021, 6, 10) + timedelta(n)) for n in range(max(lengths) + 3)]
    best, tasks = [float("inf")] * 2, [0, 0]
    with tempfile.TemporaryDirectory() as name:
        folders, studies = [Path(name, str(length)) for length in lengths], []
        for folder, length in zip(folders, lengths, strict=True):
            forest.add_scenes(folder, forest.BASELINE, **size)
            forest.add_scenes(folder, days[-3 - length : -3], **size)
            studies.append(forest.write_study(folder, tile_size=side // 2, **size))
            studies[-1].watch(progress=False)
        for day in days[-3:]:
            for at, (folder, study) in enumerate(zip(folders, studies, strict=True)):
                forest.add_scenes(folder, [day], cuts=[CUT], **size)
                best[at] = min(best[at], clock(partial(study.watch, progress=False))[1])
                tasks[at] = sum(tiny.computed(study).values())
    print(f"One new scene through `watch`, in 4 tiles of {side} simulated pixels")
    for length, seconds, count in zip(lengths, best, tasks, strict=True):
        print(f"  after {length} scenes: {seconds:.2f} s and {count} tasks")
    at_most("  its tasks after the long history over the short", tasks[1] / tasks[0], 1, "x")
    at_most("  its time after the long history over the short", best[1] / best[0], 1.25, "x")


def _watch(folder: Path) -> tuple[float, float]:
    start = time.process_time()
    Study.from_file(folder).watch(workers=2, progress=False)
    # `getrusage` would give the peak of the process that started this one.
    peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return time.process_time() - start, int(peak_kb) / 1024


def by_area(side: int) -> None:
    print(f"Whole runs on two threads, in tiles of {side} pixels, with six simulated scenes")
    for tiles in (4, 40):
        with tempfile.TemporaryDirectory() as name:
            folder, size = Path(name), {"shape": (2 * side, tiles // 2 * side), "step": 10}
            forest.add_scenes(folder, forest.BASELINE, **size)
            forest.add_scenes(folder, ["2021-07-01", "2021-07-06"], cuts=[CUT], **size)
            forest.write_study(folder, tile_size=side // 2, **size)
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, peak_mb = pool.submit(_watch, folder).result()
        print(f"  {tiles} tiles: {seconds:.1f} core-seconds, and {peak_mb:,.0f} MB at the peak")


def on_romania(folder: Path) -> None:
    """The reference is model-labelled: 1 for a gap of that year, and 0 for intact forest."""
    with tempfile.TemporaryDirectory() as output:
        for first, year in [(2018, 2019), (2017, 2018), (2016, 2019)]:
            settings = {
                "output": output,
                "year": first,
                "grid": {"crs": "EPSG:3035", "resolution_m": 10},
                "area": "area.gpkg",
                "layers": {"s2": {"source": "sentinel2", "catalog": "items.json"}},
                "watch": {"layer": "s2"},
            }
            later = [
                f"S2_{day.name}" for day in folder.glob("scenes/*") if day.name > f"{year + 1}"
            ]
            settings["layers"]["s2"]["exclude"] = later
            alerts = Study.from_dict(settings, folder).watch(progress=False)
            with rasterio.open(folder / f"reference_{year}.tif") as raster:
                truth = raster.read(1).repeat(2, axis=0).repeat(2, axis=1)
            with rasterio.open(alerts.path / "confirmed.tif") as raster:
                confirmed, transform = raster.read(1), raster.transform
            sure, every = (
                rasterize(patches.geometry, truth.shape, transform=transform) > 0
                for patches in (alerts.patches.dropna(subset="confirmed"), alerts.patches)
            )
            gaps, count = ndimage.label(truth == 1)
            days = sorted(confirmed[sure & (gaps == gap)].min() for gap in set(gaps[sure]) - {0})
            print(
                f"{year} from {first}: {len(days)} of {count} gaps, confirmed from {days[0]} to "
                f"{days[-1]}, half by {days[(len(days) - 1) // 2]}; intact forest in confirmed "
                f"patches {sure[truth == 0].mean():.2%}, in any {every[truth == 0].mean():.2%}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller tiles")
    parser.add_argument("--romania", type=Path, help="measure detection on these scenes instead")
    options = parser.parse_args()
    if options.romania:
        on_romania(options.romania)
    else:
        if find_spec("nrt"):
            with threadpool_limits(1):
                beside_nrt(512)
        else:
            print("nrt is not installed, so it is left out. The `bench` extra has it.")
        by_history(256)
        by_area(128 if options.quick else 512)
