"""Every feature, through the command line and through Python, on a small and a large landscape.

Run ``python -m benchmarks.whole [--quick] [--cold]``. Tuning is cut to the least, so that the times
are those of everything else. A command is a new process, and Python has its libraries loaded.
`--quick` leaves out the large landscape, and `--cold` adds the demo with Numba's first compilation.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pystac
import shapely
import yaml

import ogfcloud
from benchmarks.timing import at_most, clock
from ogfcloud import Study
from ogfcloud.commands.package import pack
from ogfcloud.demo import Landscape, write_landscape
from ogfcloud.demo.landscape import CRS, YEAR
from ogfcloud.pipeline import read_inputs
from tests import tiny
from tests.alerts import forest

STEP_M = 40
LANDSCAPES = {
    "small": Landscape(
        n_parcels=250, n_labelled=100, n_bands=4, resolution_m=STEP_M, extent_km=(9, 5), seed=7
    ),
    "large": Landscape(
        n_parcels=7500, n_labelled=3000, n_bands=4, resolution_m=STEP_M, extent_km=(54, 25)
    ),
}
VALIDATION = {"folds": 3, "buffers_km": [0.5], "max_trees": 20}
PARCELS_PER_ZONE = 25


class Feature(NamedTuple):
    """What a user does in Python, and the words of the command that does the same, if any."""

    name: str
    call: Callable[[], Any]
    words: tuple[object, ...] = ()


def command_s(*words: object, **variables: str) -> float:
    command, environment = [sys.executable, "-m", "ogfcloud", *words], os.environ | variables
    return clock(lambda: subprocess.run(command, check=True, capture_output=True, env=environment))[
        1
    ]


def pixels_of(land: Landscape) -> tuple[int, int]:
    width, height = (round(1000 * km / STEP_M) for km in land.extent_km)
    return height, width


def plots_of(land: Landscape) -> gpd.GeoDataFrame:
    """The centres of the labelled parcels, with what is true of each."""
    labelled = land.parcels[land.parcels.labelled]
    return labelled.set_geometry(labelled.representative_point())


def simulate(land: Landscape, data: Path) -> None:
    """The demo's files, with plots, known sites and zones."""
    write_landscape(land, data)
    plots_of(land)[["old", "geometry"]].to_file(data / "plots.gpkg")
    land.parcels.query("labelled and old").geometry.to_file(data / "sites.gpkg")
    seeds = shapely.multipoints(land.parcels[["x", "y"]].to_numpy()[::PARCELS_PER_ZONE])
    zones = shapely.get_parts(shapely.voronoi_polygons(seeds, extend_to=land.outline))
    gpd.GeoSeries(zones, crs=CRS).to_file(data / "zones.gpkg")


def list_scenes(data: Path, file: Path, *years: int) -> None:
    """A catalogue that has the landscape's scenes in each of some years."""
    catalog, items = pystac.Catalog.from_file(data / "simulated/catalog.json"), []
    for item in catalog.get_child("scenes").get_items():
        item.make_asset_hrefs_absolute()
        for year in years:
            dated = {"datetime": item.datetime.replace(year=year).isoformat()}
            items.append(item.to_dict() | {"id": f"{item.id}-{year}", "properties": dated})
    file.write_text(json.dumps({"type": "FeatureCollection", "features": items}))


def of_study(name: str, verb: str, file: Path, *words: str, **options: object) -> Feature:
    """A method of `Study` that is a command too."""
    options |= {"progress": False} if verb in ("run", "update", "watch") else {}
    return Feature(
        name, lambda: getattr(Study.from_file(file), verb)(**options), (verb, file, *words)
    )


def features(land: Landscape, data: Path, folder: Path) -> Iterator[Feature]:
    """Each builds on those before it. What lies between them is not timed."""
    demo, files = yaml.safe_load((data / "study.yaml").read_text()), data / "simulated"
    parcels = demo["parcels"] | {"path": str(files / "parcels.gpkg")}
    layers = {
        "terrain": demo["layers"]["terrain"] | {"catalog": str(files / "catalog.json")},
        "scenes": demo["layers"]["scenes"] | {"catalog": "scenes.json"},
    }
    mask = {"forest": {"source": "raster", "path": str(files / "forest_mask.tif")}}
    ground = {"simulated": True, "year": YEAR, "grid": demo["grid"], "layers": layers}
    learning = {
        "validation": VALIDATION | {"trials": 1, "pixels_per_parcel": 8},
        "map": {"area_replicates": 2},
    }

    def write(name: str, **settings: object) -> Path:
        file = folder / f"{name}.yaml"
        file.write_text(yaml.safe_dump({"output": name} | ground | settings, sort_keys=False))
        return file

    list_scenes(data, folder / "scenes.json", YEAR)
    file = write("parcels", parcels=parcels, **learning)
    yield of_study("plan", "plan", file)
    yield of_study("run", "run", file)
    yield of_study("run with nothing to compute", "run", file)
    yield of_study("status", "status", file)
    zones = {"districts": str(data / "zones.gpkg"), "types": {"column": "forest_type"}}
    study = Study.from_file(write("parcels", parcels=parcels, zones=zones, **learning))
    first = study.latest()
    yield of_study("run after adding zones", "run", file)
    yield from survey_features(land, study, file)
    yield from result_features(study)
    yield of_study("update with nothing new", "update", file)
    list_scenes(data, folder / "scenes.json", YEAR, YEAR + 1)
    yield of_study("update to the next year", "update", file)
    yield Feature("compare", lambda: ogfcloud.compare(first, study.latest()).maps.load())
    packed = Study.from_file(write("packed", parcels=parcels, layers=mask))
    yield Feature("pack a study, for submit", lambda: pack(read_inputs(packed.config)))
    borrowing = write("borrowed", parcels={"path": parcels["path"]}, from_result=str(first.path))
    yield of_study("run with from_result", "run", borrowing)
    yield of_study("prune, with cache", "prune", file, "--keep=1", "--cache", keep=1, cache=True)

    masked = layers | mask
    label = {"column": "old", "positive": True, "negative": False}
    plots = {"labels": {"path": str(data / "plots.gpkg"), "label": label}, "forest": "forest"}
    yield of_study("run from plots", "run", write("plots", layers=masked, **plots, **learning))
    presences = {"path": str(data / "sites.gpkg"), "forest": "forest"}
    presences |= {"spacing_km": 0.3, "exclusion_km": 0.1, "square_km": 1.5}
    sites = write("sites", layers=masked, presences=presences, validation=VALIDATION)
    yield of_study("run from presences", "run", sites)
    yield from watch_features(land, folder / "watch")
    yield from table_features(land)


def survey_features(land: Landscape, study: Study, file: Path) -> Iterator[Feature]:
    count, design = land.n_labelled // 4 + 150, ogfcloud.design_survey
    words = "survey", "design", file, f"--sites={count}"
    yield Feature("survey design", lambda: design(study.latest(), sites=count), words)
    (path,) = Path(study.config.output).glob("surveys/*/sheet.csv")
    sheet = pd.read_csv(path)
    sheet.assign(old_growth=sheet["parcel_id"].map(land.parcels.old * 1)).to_csv(path, index=False)
    words = "survey", "estimate", file
    yield Feature("survey estimate", lambda: ogfcloud.estimate_survey(study.latest()), words)


def result_features(study: Study) -> Iterator[Feature]:
    latest = study.latest
    yield Feature("open a result, with its headline", lambda: latest()._repr_html_())
    yield Feature("its parcels", lambda: latest().parcels)
    yield Feature("its patches and zones", lambda: (latest().patches, latest().table("zones")))
    yield Feature("its maps, loaded", lambda: latest().maps.load())
    yield Feature("cube, from the cache", lambda: study.cube(progress=False).load())
    yield Feature("predict", lambda: latest().predict(study.cube(progress=False)).load())


def watch_features(land: Landscape, folder: Path) -> Iterator[Feature]:
    """Sentinel-2 scenes with as many pixels as the landscape, and a cut in each 10,000 of them."""
    shape = pixels_of(land)
    corners = np.mgrid[10 : shape[0] - 10 : 100, 10 : shape[1] - 10 : 100].reshape(2, -1).T
    cuts = [np.s_[row : row + 5, column : column + 8] for row, column in corners]
    add = partial(forest.add_scenes, folder, shape=shape, step=10)
    add(forest.BASELINE)
    add(["2021-07-01"], cuts=cuts)
    forest.write_study(folder, shape=shape, step=10, grid={"crs": tiny.CRS, "resolution_m": 10})
    yield of_study("watch, with five scenes", "watch", folder)
    add(["2021-07-06"], cuts=cuts)
    yield of_study("watch, with one more", "watch", folder)


def table_features(land: Landscape) -> Iterator[Feature]:
    plots, columns = plots_of(land), ["remoteness", "conifer", "roughness"]
    options = {"buffers_km": [0.5], "folds": 3, "trials": 1, "progress": False}
    yield Feature(
        "cross_validate", lambda: ogfcloud.cross_validate(plots, "old", columns, **options)
    )
    parcels = land.parcels.assign(label=land.parcels.old)
    yield Feature(
        "SpatialFolds, of all parcels",
        lambda: list(ogfcloud.SpatialFolds(parcels, buffer_m=500).split(parcels)),
    )
    rng = land.stream("rows")
    train, query = (rng.normal(size=(n, 6)) for n in (8 * len(plots), np.prod(pixels_of(land))))
    yield Feature(
        "Applicability, of all pixels",
        lambda: ogfcloud.Applicability().fit(train, folds=np.arange(len(train)) % 3).predict(query),
    )


def measure(land: Landscape, folder: Path) -> dict[str, dict[str, float]]:
    """Each feature's seconds by both ways, which share no output."""
    simulate(land, data := folder / "data")
    (folder / "python").mkdir()
    (folder / "command").mkdir()
    calls = {one.name: clock(one.call)[1] for one in features(land, data, folder / "python")}
    commands = (one for one in features(land, data, folder / "command") if one.words)
    return {"command": {one.name: command_s(*one.words) for one in commands}, "Python": calls}


def main(quick: bool, cold: bool) -> None:
    logging.disable(logging.WARNING)
    at_most("ogfcloud --help", command_s("--help"), 0.5, " s")
    columns = {}
    with tempfile.TemporaryDirectory() as name:
        tiny.write_study(Path(name, "warm")).run(progress=False)  # imports, and Numba's kernels
        for size, land in list(LANDSCAPES.items())[: 1 if quick else None]:
            pixels = np.prod(pixels_of(land))
            print(f"{size}: {land.n_parcels:,} simulated parcels, {pixels:,} pixels", flush=True)
            columns |= {(size, way): s for way, s in measure(land, Path(name, size)).items()}
        table = pd.DataFrame(columns, index=list(columns["small", "Python"]))
        print(table.rename_axis("Seconds").to_string(na_rep="", float_format="{:.2f}".format))
        if cold:
            seconds = command_s("demo", Path(name, "demo"), NUMBA_CACHE_DIR=f"{name}/numba")
            at_most("The demo, with Numba's first compilation", seconds, 120, " s")


if __name__ == "__main__":
    main("--quick" in sys.argv, "--cold" in sys.argv)
