"""Whole runs at the paper's size and the Carpathians' scale, on simulated data.

    python -m benchmarks.scale paper FOLDER            4,825 labels, 134 bands, 15 M pixels
    python -m benchmarks.scale range FOLDER OUTLINE    the AOA at 100 m over a vector file's area
    python -m benchmarks.scale region FOLDER MILLIONS  a model applied to that many pixels at 10 m
    python -m benchmarks.scale study STUDY             any study file

Each prints the plan's estimate, then the time of every stage and the peak memory. Use a new folder:
finished work is not timed again.
"""

import io
import resource
import sys
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
import yaml

from benchmarks.synthetic import Synthetic, wave
from ogfcloud import Study
from ogfcloud.demo import Landscape, write_landscape
from ogfcloud.runtime.records import load
from ogfcloud.sources import SOURCES
from ogfcloud.stages import STAGES
from ogfcloud.stages.aoa import assess_applicability
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.run import Run, open_run

PAPER = Landscape(
    n_parcels=15_515, n_labelled=4825, n_bands=128, resolution_m=10, extent_km=(75, 22.5)
)
FAGARAS = 5_440_000, 2_590_000  # in EPSG:3035


def landscape_study(landscape: Landscape, folder: Path, **changes: object) -> Study:
    """A study of one feature set, with all of a landscape's imagery, and default effort."""
    settings = yaml.safe_load(write_landscape(landscape, folder).read_text())
    del settings["layers"]["coordinates"], settings["feature_sets"], settings["validation"]
    return Study.from_dict(settings | changes, folder)


def timed(
    study: Study, workers: int | None = None, until: str = "report", *, show: bool = False
) -> tuple[Run, dict]:
    """Run a study, and return each stage's wall time in seconds."""
    seconds = {}
    with open_run(Inputs(study.config), "local", workers=workers, progress=False) as run:
        for name, stage in STAGES.items():
            start, core_start = time.perf_counter(), time.process_time()
            run.get(stage)
            seconds[name] = time.perf_counter() - start
            if show and seconds[name] >= 0.5:
                core_s = time.process_time() - core_start
                times = f"{seconds[name]:8.1f} s{core_s:8.1f} core-seconds"
                print(f"{name:<16}{times}, peak so far {_peak_gb():.2f} GB", flush=True)
            if name == until:
                break
    return run, seconds


def _peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure(study: Study) -> tuple[Run, dict]:
    """Print a study's plan beside what it really takes."""
    start = time.perf_counter()
    print(study.plan(), f"\nPlanned in {time.perf_counter() - start:.1f} s", flush=True)
    core_start = time.process_time()
    run, seconds = timed(study, show=True)
    core_s = time.process_time() - core_start
    print(
        f"In all {sum(seconds.values()):.0f} s, {core_s:.0f} core-seconds, peak {_peak_gb():.2f} GB"
    )
    print(
        {key: value for key, value in run.findings.summary.items() if "_ha" in key or "auc" in key}
    )
    return run, seconds


def synthetic_study(folder: Path, landscape: Landscape, resolution_m: int, **more: object) -> Study:
    """A landscape's labelled parcels, moved to Făgăraș and labelled by the synthetic embedding."""
    SOURCES["synthetic"] = Synthetic
    parcels = landscape.parcels.query("labelled").set_crs(3035, allow_override=True)
    shapes = parcels.translate(*(FAGARAS - parcels.total_bounds[:2]))
    signal = sum(wave(axis, shapes.centroid.x, shapes.centroid.y) for axis in (0, 2, 5))
    old = signal + np.random.default_rng(0).normal(0, 0.3, len(shapes)) > np.quantile(signal, 0.8)
    folder.mkdir(parents=True, exist_ok=True)
    gpd.GeoDataFrame({"old": old}, geometry=shapes).to_file(folder / "parcels.gpkg")
    settings = {
        "output": "out",
        "simulated": True,
        "grid": {"crs": "EPSG:3035", "resolution_m": resolution_m},
        "parcels": {
            "path": "parcels.gpkg",
            "label": {"column": "old", "positive": True, "negative": False},
        },
        "layers": {
            "embedding": {"source": "synthetic"},
            "forest": {"source": "synthetic", "forest": True},
        },
        "feature_sets": {"all": ["embedding"]},
        "map": {"area_replicates": 0},
    }
    return Study.from_dict(settings | more, folder)


def whole_range(folder: Path, outline: str) -> None:
    """The AOA over an outline, checked on a sample, beside the paper's brute-force search."""
    study = synthetic_study(
        folder,
        PAPER,
        50,
        validation={"trials": 1, "buffers_km": 0, "max_trees": 50, "folds": 3},
        aoa={"area": str(Path(outline).resolve()), "resolution_m": 100},
    )
    run, seconds = measure(study)
    assessed = run.get(assess_applicability)
    stored = np.load(io.BytesIO(load(run.store, assessed.reference)["search"]))
    scale, rows = stored["scale"].astype(float), stored["rows"].astype(float)
    generator, worst = np.random.default_rng(0), 0.0
    for tile in map(tuple, generator.permutation(list(assessed.records))[:8].tolist()):
        ours = load(run.store, assessed.records[tile], "dissimilarity")["dissimilarity"].ravel()
        cells = generator.permutation(np.flatnonzero(np.isfinite(ours)))[:25]
        queries = assessed.cube.tile(tile, ["embedding"]).read(run.store).rows(cells)
        for query, index in zip(queries[:, stored["weights"] > 0], ours[cells], strict=True):
            nearest = np.linalg.norm((rows - query) * scale, axis=1).min()
            worst = max(worst, abs(index * stored["mean_distance"] / nearest - 1))
    summary = run.findings.summary
    cells = summary["applicable_ha"] + summary["not_applicable_ha"]
    print(f"{cells:,.0f} cells, {len(rows):,} distinct rows; off brute force by {worst:.1e}")
    assert worst < 1e-6
    plain_s = cells * _brute_force_seconds_per_cell(rows.astype(np.float32))
    print(f"Plain, extrapolated: {plain_s:,.0f} s; {plain_s / seconds['aoa']:.0f}x")


def _brute_force_seconds_per_cell(distinct: np.ndarray) -> float:
    """Blocked matrix products (on all cores) and minima, against 1.8 M rows as in the paper."""
    queries, block, rows = distinct[:4096], distinct[:8192], 1_800_000
    norms, repeats = np.square(block).sum(axis=1), 20
    start = time.perf_counter()
    for _ in range(repeats):
        squares = (-2 * queries) @ block.T
        squares += norms
        squares.argmin(axis=1)
    return (time.perf_counter() - start) / repeats / len(queries) * rows / len(block)


def region(folder: Path, millions: float) -> None:
    """A small study's model, applied to a square of forest."""
    landscape = Landscape(n_parcels=600, n_labelled=300, extent_km=(6, 5))
    side_m = 10 * (millions * 1e6) ** 0.5
    folder.mkdir(parents=True, exist_ok=True)
    square = shapely.box(*FAGARAS, *np.add(FAGARAS, side_m))
    gpd.GeoSeries([square], crs=3035).to_file(folder / "region.gpkg")
    validation = {"trials": 1, "buffers_km": 0, "folds": 3, "pixels_per_parcel": 16}
    aoa = {"area": "region.gpkg", "resolution_m": 100, "forest": "forest", "map": True}
    measure(synthetic_study(folder, landscape, 10, validation=validation, aoa=aoa))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["paper", folder]:
            measure(landscape_study(PAPER, Path(folder), map={"area_replicates": 2}))
        case ["range", folder, outline]:
            whole_range(Path(folder), outline)
        case ["region", folder, millions]:
            region(Path(folder), float(millions))
        case ["study", path]:
            measure(Study.from_file(path))
        case _:
            sys.exit(__doc__)
