"""The size of a large result's pages, and the time to open them: `python -m benchmarks.page`.

The result is simulated: a tiny study's, with its maps and its patches replaced. Its rasters are
noisy from pixel to pixel, which compresses worse than a real map.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from playwright.sync_api import sync_playwright
from scipy import ndimage

from benchmarks.timing import at_most
from ogfcloud import Result
from ogfcloud.report.page import write_report
from tests import tiny
from tests.stages.test_plots import write_study

CELL_M, STRIP = 10, 500


def build(folder: Path, side: int, patches: int) -> None:
    """Write a result of `side` by `side` pixels into a folder."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(write_study(Path(scratch)).run(progress=False).path, folder)
    result, random = Result(folder), np.random.default_rng(0)
    _write_rasters(result, side, random)
    found = result.patches.sample(patches, replace=True, random_state=0).reset_index(drop=True)
    shapes = gpd.GeoSeries(_shapes(side, patches, random), crs=tiny.CRS)
    inside = shapes.representative_point().to_crs(4326)
    figures = {name: random.random(patches) for name in ("probability", "applicable_share")}
    figures |= {"rank": found.index + 1, "area_ha": shapes.area / 10_000}
    found = found.assign(**figures, latitude=inside.y, longitude=inside.x, geometry=shapes)
    found.to_file(folder / "patches.gpkg", layer="patches")
    result.summary["settings"]["grid"]["resolution_m"] = CELL_M
    (folder / "summary.json").write_text(json.dumps(result.summary | {"patches": patches}))
    start = time.process_time()
    write_report(Result(folder))
    print(f"Writing both pages: {time.process_time() - start:.0f} CPU-seconds")


def _write_rasters(result: Result, side: int, random: np.random.Generator) -> None:
    stands = ndimage.gaussian_filter(random.normal(size=(side // 20, side // 20)), 1) * 6
    limit = result.summary["aoa_threshold"]
    planes = {
        "probability": lambda shares: shares,
        "old_growth": lambda shares: (shares > 0.8).astype("uint8"),
        "dissimilarity": lambda shares: shares * np.float32(2 * limit),
        "applicable": lambda shares: (shares < 0.5).astype("uint8"),
    }
    odds = np.kron(stands.astype("float32"), np.ones((20, 20), "float32"))
    for top in range(0, side, STRIP):
        odds[top : top + STRIP] += random.standard_normal((STRIP, side), "float32")
    shares = 1 / (1 + np.exp(-odds))
    place = {"crs": tiny.CRS, "transform": Affine(CELL_M, 0, tiny.WEST, 0, -CELL_M, tiny.NORTH)}
    for name, of in planes.items():
        values = of(shares)
        kind = {"dtype": values.dtype, "nodata": 255 if values.dtype == "uint8" else -9999}
        # With no overviews, the page gets single pixels with all their noise.
        with rasterio.open(
            result.path / f"{name}.tif", "w", "GTiff", side, side, 1, **place, **kind
        ) as file:
            file.write(values, 1)


def _shapes(side: int, count: int, random: np.random.Generator) -> np.ndarray:
    """Ragged outlines of 80 vertices, in steps of whole cells."""
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    radii = random.lognormal(2.2, 0.4, (count, 1)) * random.uniform(0.8, 1.2, (count, 40))
    column, row = random.uniform(50, side - 50, (2, count, 1))
    x, y = np.rint(column + radii * np.cos(angles)), np.rint(row + radii * np.sin(angles))
    x, y = x.repeat(2, axis=1), np.roll(y.repeat(2, axis=1), 1, axis=1)
    return shapely.polygons(np.dstack([tiny.WEST + x * CELL_M, tiny.NORTH - y * CELL_M]))


def measure(folder: Path) -> None:
    """Open each page from disk in a browser that has not seen it, until the map is painted."""
    painted = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
    for name in ("report.html", "map.html"):
        at_most(f"{name}, size", (folder / name).stat().st_size / 1e6, 15, " MB")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page, start = browser.new_page(offline=True), time.perf_counter()
            page.goto((folder / name).absolute().as_uri())
            page.wait_for_selector(".explorer[aria-busy=false]")
            page.evaluate(painted)
            at_most(f"{name}, opened in", time.perf_counter() - start, 3, " s")
            for action, button in [("sorting", ".places th button"), ("a jump", ".jump")]:
                start = time.perf_counter()
                page.locator(button).nth(2).dispatch_event("click")
                page.evaluate(painted)
                print(f"{name}, {action}: {time.perf_counter() - start:.2f} s")


def main() -> None:
    """Print the sizes and the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4 M pixels and 2,000 patches")
    parser.add_argument("--keep", type=Path, help="a folder for the result, which is used again")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := asked.keep or Path(scratch, "result")).exists():
            build(folder, *((2000, 2000) if asked.quick else (10_000, 50_000)))
        measure(folder)


if __name__ == "__main__":
    main()
