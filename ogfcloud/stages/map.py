"""Stage `map`: score every parcel's pixels with the final model, one tile per task."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from ogfcloud.cube.halo import with_halo
from ogfcloud.cube.shapes import pixel_owners, put_shapes, tiles_with
from ogfcloud.cube.tiles import CubeTile
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.grid import Grid, Tile, touched_cells
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.stages.cube import build_cube
from ogfcloud.stages.devices import on_gpu
from ogfcloud.stages.fitting import load_model, model_kind
from ogfcloud.stages.model import Calibration, Deployed, train_final_model
from ogfcloud.stages.run import Raster, Run


@dataclass(frozen=True)
class Mapped:
    """The map. Arrays have one entry for every parcel."""

    tiles: dict[Tile, CubeTile]
    records: dict[Tile, str]
    """The records of `score_tile`."""
    pixels: np.ndarray
    """How many pixels with data have their centre in the parcel."""
    scores: np.ndarray
    """Their mean raw score; NaN if there are none."""
    gpu: bool
    """Whether the tiles were scored on a GPU."""


def map_parcels(run: Run) -> Mapped:
    """Map with the model that this run fitted."""
    return map_with(run, run.get(train_final_model))


def map_with(run: Run, model: Deployed) -> Mapped:
    """Score the pixels, and average them by parcel."""
    cube = run.get(build_cube)
    shapes = run.inputs.parcels.frame.geometry.to_numpy()
    address = put_shapes(run.store, shapes)
    kind = model_kind(run.store, model.address)
    gpu = kind.gpu_library == "torch" and on_gpu(run, "torch")  # trees are scored on the CPU
    tiles = {t: with_halo(cube, t, model.layers, kind.halo) for t in tiles_with(shapes, cube.grid)}
    rest = address, model.address, model.pixel
    tasks = [task(score_tile, tiles[t], cube.grid.area_in(t), *rest, gpu=gpu) for t in tiles]
    records = dict(zip(tiles, run.runner.compute("map", tasks), strict=True))
    totals, gaps = np.zeros((3, len(shapes))), 0
    for record in records.values():
        part = load(run.store, record, "parcels", "totals", "gaps")
        gaps += part["gaps"]
        totals[:, part["parcels"]] += part["totals"]
    pixels, sums, positives = totals
    mapped = Mapped(tiles, records, pixels, sums / np.where(pixels, pixels, np.nan), gpu)
    _describe(run, model, mapped, positives.sum(), gaps)
    if kind.halo:
        run.findings.notes.append(
            "The mapped model sees texture, but the area of applicability compares single pixels. "
            "Ground of familiar values in an unfamiliar pattern counts as inside it."
        )
    return mapped


def score_tile(
    store: Store,
    tile: CubeTile,
    area: shapely.Geometry,
    shapes: str,
    model: str,
    calibration: Calibration,
) -> Record:
    """Task: a tile's probabilities and classes, with each parcel's pixels and sum of scores."""
    owners, valid = pixel_owners(store, shapes, tile.geobox, centre_pixels), tile.valid(store)
    owners[~touched_cells(area, tile.geobox, centre=True)] = -1
    gaps = (owners >= 0) & ~valid
    owners[~valid] = -1
    scores = np.full(owners.shape, np.nan, np.float32)
    for pixels, rows in tile.batches(store, owners >= 0):
        scores.flat[pixels] = load_model(store, model).score(rows)
    maps = classify_pixels(scores, calibration)
    parcels, places = np.unique(owners[owners >= 0], return_inverse=True)
    planes = (None, scores[owners >= 0], maps["old_growth"][owners >= 0])
    return maps | {
        "owners": owners,
        "gaps": gaps.sum(),
        "parcels": parcels,
        "totals": np.array([np.bincount(places, plane, len(parcels)) for plane in planes]),
    }


def classify_pixels(scores: np.ndarray, calibration: Calibration) -> Record:
    """The planes `probability` and `old_growth` of a tile of scores, with NaN where it has none."""
    old_growth = np.where(np.isnan(scores), np.nan, scores >= calibration.threshold)
    return {
        "probability": calibration.probability(scores).astype(np.float32),
        "old_growth": old_growth.astype(np.float16),
    }


def add_rasters(
    run: Run, grid: Grid, records: dict[Tile, str], model: Deployed, prefix: str = ""
) -> None:
    """Publish the planes that `classify_pixels` put in some records."""
    tags = {"OGF_THRESHOLD": model.pixel.probability_threshold}
    for name, dtype, description in [
        ("probability", "float32", "Calibrated probability that a pixel is old-growth"),
        ("old_growth", "uint8", "1 where a pixel is classed as old-growth, else 0"),
    ]:
        raster = Raster(grid, list(records.items()), name, dtype, description, tags)
        run.findings.rasters[prefix + name] = raster


def _describe(run: Run, model: Deployed, mapped: Mapped, positive_pixels: float, gaps: int) -> None:
    findings, grid = run.findings, run.inputs.grid
    scored, hectares = mapped.pixels > 0, mapped.pixels * grid.cell_ha
    old_growth = mapped.scores >= model.parcel.threshold
    findings.parcels = findings.parcels.assign(
        mapped_ha=hectares,
        score=mapped.scores,
        probability=model.parcel.probability(mapped.scores),
        old_growth=pd.Series(old_growth, dtype="boolean").where(scored),
    )
    findings.summary |= {
        "old_growth_ha": hectares[old_growth].sum(),
        "not_old_growth_ha": hectares[~old_growth].sum(),
        "mapped_ha": hectares.sum(),
        "unmapped_ha": gaps * grid.cell_ha,
        "old_growth_pixel_ha": positive_pixels * grid.cell_ha,
        "parcels_old_growth": old_growth.sum(),
        "parcels_unmapped": (~scored).sum(),
    }
    add_rasters(run, grid, mapped.records, model)
