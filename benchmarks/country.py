"""A whole presence-only run on a simulated country, from 10 m rasters to the report.

    python -m benchmarks.country FOLDER MILLIONS [--pixel-m 10] [--workers 1]

MILLIONS is the number of forest cells of 1 ha: Sweden has 22. The rasters are written tile by tile
and are not timed. Use a new folder: finished work is not timed again.
"""

import argparse
import math
import time
from pathlib import Path

import yaml

from benchmarks.studies import peak_gb, timed
from ogfcloud import Study
from ogfcloud.demo.country import Country
from ogfcloud.demo.folder import write_country

_FOREST_SHARE = 0.86
_WINDOWS_KM = [0.3, 0.5, 1.1, 5.1, 10.1]


def country_study(folder: Path, millions: float, pixel_m: int) -> Study:
    """The demo's study with the paper's windows, sampling and 500 trees, and only three folds."""
    width_km = math.ceil(math.sqrt(millions * 1e4 / _FOREST_SHARE / 2))
    country = Country(extent_km=(width_km, 2 * width_km), pixel_m=pixel_m)
    settings = yaml.safe_load(write_country(country, folder).read_text())
    for key in ("spacing_km", "square_km", "sets"):
        del settings["presences"][key]
    layers = settings["layers"]
    for name in ("cover", "height", "elevation"):
        layers[name]["windows_km"] = _WINDOWS_KM
    layers["cover"]["diversity"] = {"forest": [111, 115, 118]}
    layers["height"]["relative_to"] = {"path": layers["cover"]["path"], "codes": [111, 115, 118]}
    del settings["feature_sets"], settings["models"]
    return Study.from_dict(settings | {"validation": {"folds": 3, "buffers_km": 0}}, folder)


def main(folder: Path, millions: float, pixel_m: int, workers: int) -> None:
    start = time.process_time()
    study = country_study(folder, millions, pixel_m)
    print(f"Simulated in {time.process_time() - start:.0f} core-seconds\n{study.plan()}\n")
    _, outputs, seconds = timed(study, workers=workers)
    print(", ".join(f"{name} {taken:.1f} s" for name, taken in seconds.items()))
    print(f"{peak_gb():.2f} GB at most")
    print(outputs.tables["regions"].to_string(index=False))
    print(f"{outputs.summary['mapped_forest_ha']:,.0f} simulated forest cells")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("millions", type=float)
    parser.add_argument("--pixel-m", type=int, default=10, choices=[10, 20, 25, 50, 100])
    parser.add_argument("--workers", type=int, default=1)
    main(**vars(parser.parse_args()))
