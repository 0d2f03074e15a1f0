"""The area of applicability of a whole range, and a saved model applied to a region at 10 m.

Run ``python -m benchmarks.carpathians [--quick]``. The 134 bands are simulated tile by tile. The
range is the Carpathians' outline if the data sets hold it, and otherwise a square of 16 M cells.
"""

import io
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import shapely

from benchmarks import DATA
from benchmarks.studies import PAPER, REDUCED, apart, measure
from benchmarks.synthetic import BANDS, Synthetic, wave
from benchmarks.timing import clock
from ogfcloud import Study
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Values
from ogfcloud.core.tally import Tally, tally_ground
from ogfcloud.demo import Landscape
from ogfcloud.stages.aoa import Aoa

OUTLINE = DATA / "carpathians.geojson"
FAGARAS = 5_440_000, 2_590_000  # in EPSG:3035
ZONES = 1000


def synthetic_study(folder: Path, resolution_m: int, bands: int = BANDS, **more: object) -> Study:
    """A study of the parcels that `write_parcels` left in a folder."""
    label = {"column": "old", "positive": True, "negative": False}
    settings = {
        "output": "out",
        "simulated": True,
        "grid": {"crs": "EPSG:3035", "resolution_m": resolution_m},
        "parcels": {"path": "parcels.gpkg", "label": label},
        "layers": {
            "embedding": Synthetic(source="synthetic", bands=bands),
            "forest": Synthetic(source="synthetic", forest=True),
        },
        "feature_sets": {"all": ["embedding"]},
        "map": {"area_replicates": 0},
    }
    return Study.from_dict(settings | more, folder)


def write_parcels(folder: Path, landscape: Landscape) -> None:
    """A landscape's labelled parcels, moved to Făgăraș and labelled by the synthetic embedding."""
    parcels = landscape.parcels.query("labelled").set_crs(3035, allow_override=True)
    shapes = parcels.translate(*(FAGARAS - parcels.total_bounds[:2]))
    signal = sum(wave(axis, shapes.centroid.x, shapes.centroid.y) for axis in (1, 2, 5))
    old = signal + np.random.default_rng(0).normal(0, 0.3, len(shapes)) > np.quantile(signal, 0.8)
    gpd.GeoDataFrame({"old": old}, geometry=shapes).to_file(folder / "parcels.gpkg")


def write_square(folder: Path, side_m: float) -> Path:
    path = folder / f"square-{side_m:.0f}.gpkg"
    gpd.GeoSeries([shapely.box(*FAGARAS, *np.add(FAGARAS, side_m))], crs=3035).to_file(path)
    return path


def whole_range(folder: Path, outline: Path) -> None:
    """The AOA at 100 m, reading included."""
    validation = {"trials": 1, "buffers_km": 0, "max_trees": 50, "folds": 3}
    aoa = {"area": str(outline), "resolution_m": 100}
    found, outputs, seconds = measure(synthetic_study(folder, 25, validation=validation, aoa=aoa))
    stored = np.load(io.BytesIO(outputs.files["model/applicability.npz"]))
    summary, rows, worst = outputs.summary, stored["rows"], _off_brute_force(found, stored)
    cells = summary["applicable_ha"] + summary["not_applicable_ha"]
    print(f"{cells:,.0f} cells, {len(rows):,} distinct rows; a sample is within {worst:.0e}")
    assert worst < 1e-6
    print(f"The AOA of the range: {seconds['model'] + seconds['aoa']:.0f} s")


def plan_range(folder: Path, outline: Path) -> None:
    """Plan a map of the whole range at 10 m."""
    aoa = {"area": str(outline), "forest": "forest", "map": True}
    plan, seconds = clock(synthetic_study(folder, 10, aoa=aoa, output="unused").plan)
    print(f"Planned the range at 10 m, {plan.read_bytes / 1e9:,.0f} GB: {seconds:.1f} s (goal 10)")


def _off_brute_force(found: Values, stored: np.lib.npyio.NpzFile) -> float:
    """The largest relative error of the dissimilarity index, in 25 cells of each of 8 tiles."""
    run = found.of(Run)
    assessed, generator, worst = found.of(Aoa), np.random.default_rng(0), 0.0
    scale, rows = stored["scale"].astype(float), stored["rows"].astype(float)
    for tile in map(tuple, generator.permutation(list(assessed.tiles))[:8].tolist()):
        ours = assessed.tiles[tile].load(run.store).dissimilarity.ravel()
        cells = generator.permutation(np.flatnonzero(np.isfinite(ours)))[:25]
        queries = assessed.cube.tile(tile, ["embedding"]).read(run.store).rows(cells)
        for query, index in zip(queries[:, stored["weights"] > 0], ours[cells], strict=True):
            nearest = np.linalg.norm((rows - query) * scale, axis=1).min()
            worst = max(worst, abs(index * stored["mean_distance"] - nearest) / (nearest or 1))
    return worst


def region(folder: Path, millions: float) -> None:
    """Map a square of forest with the model of an earlier run. For 0, make that run."""
    validation = {"trials": 1, "buffers_km": 0, "folds": 3, "pixels_per_parcel": 16}
    if not millions:
        synthetic_study(folder, 10, validation=validation).run(progress=False)
        return
    area = write_square(folder, 10 * (millions * 1e6) ** 0.5)
    aoa = {"area": str(area), "resolution_m": 100, "forest": "forest", "map": True}
    square = gpd.read_file(area).geometry
    middles = square.sample_points(ZONES, rng=0).explode()
    middles.voronoi_polygons().clip(square).segmentize(50).to_file(folder / "zones.gpkg")
    study = synthetic_study(folder, 10, validation=validation, aoa=aoa, zones={"z": "zones.gpkg"})
    print(f"A saved model, applied to {millions:g} M pixels")
    spent = []

    def counted(*arguments: Any) -> Tally:
        tally, seconds = clock(lambda: tally_ground(*arguments))
        spent.extend([seconds, clock(tally.outputs)[1]])
        return tally

    with patch("ogfcloud.stages.region.tally_ground", counted):
        _, outputs, seconds = measure(study)
    mapping_s = seconds["region"] - sum(spent) - spent[1]  # the stage makes the outputs again
    print(
        f"  Classes, {outputs.summary['region_patches']:,} patches and {ZONES:,} zones add "
        f"{sum(spent) / mapping_s:.0%} to the time of mapping (goal 25%)"
    )
    assert study.status()["stages"]["validate"]["computed"] == 0


def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_parcels(folder := Path(name), REDUCED if quick else PAPER)
        square = write_square(folder, 50_000 if quick else 400_000)
        outline = OUTLINE if OUTLINE.exists() and not quick else square
        apart(plan_range, folder, outline)
        apart(whole_range, folder, outline)
    with tempfile.TemporaryDirectory() as name:
        write_parcels(Path(name), Landscape(n_parcels=600, n_labelled=300, extent_km=(6, 5)))
        for millions in (0, 1) if quick else (0, 10, 100):
            apart(region, Path(name), millions)


if __name__ == "__main__":
    main("--quick" in sys.argv)
