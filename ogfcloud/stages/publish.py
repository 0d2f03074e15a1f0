"""Stage `report`: write all outputs to a new folder, then point `latest` at it."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import geopandas as gpd

from ogfcloud import __version__
from ogfcloud.core.patches import PatchFile
from ogfcloud.core.rasters import write_rasters
from ogfcloud.core.run import Run
from ogfcloud.core.series import Series
from ogfcloud.core.stage import Outputs
from ogfcloud.engine.formats import (
    CARD,
    FORMAT,
    ITEM,
    LATEST,
    RESULTS,
    SUMMARY,
    THRESHOLD_TAG,
    listed_files,
    to_json,
)
from ogfcloud.engine.keys import digest
from ogfcloud.engine.records import Ref
from ogfcloud.engine.store import Store
from ogfcloud.io.cog import draft_folder
from ogfcloud.report.catalog import write_catalog
from ogfcloud.report.page import write_report, write_styles
from ogfcloud.report.tables import csv_path, to_csv
from ogfcloud.report.words import renamed
from ogfcloud.result import Result, UnfinishedError

_UNFINISHED = "cache/publishing.json"
_STEPS = 2

log = logging.getLogger(__name__)


def publish(run: Run, outputs: Outputs) -> Result:
    """Publish a result, unless the latest holds the same, or is its update to a later year."""
    config = run.config
    outputs = Outputs({"settings": config.published, "inputs": run.inputs.fingerprints}) + outputs
    key = digest(__version__, outputs)
    if latest := _latest(run):
        origin, later_year = (
            latest.summary["origin"],
            (latest.summary["year"] or 0) > (config.year or 0),
        )
        if latest.id.endswith(key[:8]) or (later_year and origin["key"] == key):
            run.progress.reuse(_STEPS)
            return latest
        if later_year:
            log.warning(
                "This result is of %s. Updates had reached %s, and `update` carries it on.",
                config.year,
                latest.summary["year"],
            )
    run.progress.add(_STEPS)
    now = datetime.now(UTC)
    path = f"{RESULTS}/{now:%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{key[:8]}"
    with draft_folder() as folder:
        _write_maps(run, outputs, folder)
        origin = outputs.summary.get("origin", {"key": key, "year": config.year})
        provenance = {"created": now.isoformat(timespec="seconds"), "origin": origin}
        _write_files(run, outputs, folder, provenance)
        run.progress.advance()
        write_report(Result(folder))
        write_styles(Result(folder))
        write_catalog(Result(folder))
        _upload(run, folder, path)
    run.lease.check()
    run.store.write_json(LATEST, {"format": FORMAT, "path": path, "key": key}, durable=True)
    run.progress.advance()
    return Result(run.store.url(path))


def _latest(run: Run) -> Result | None:
    """The study's latest result. A pointer to a deleted one is mended by publishing anew."""
    try:
        return Series(run.config).latest()
    except UnfinishedError:
        return None


def file_tags(run: Run, credits: Iterable[str]) -> dict[str, str]:
    """What must stay with a raster or a vector file when it is copied out of its folder."""
    attribution = " ".join(dict.fromkeys(filter(None, credits)))
    tags = {"ATTRIBUTION": attribution, "SIMULATED": "yes" * run.config.simulated}
    return {name: text for name, text in tags.items() if text}


def _write_maps(run: Run, outputs: Outputs, folder: Path) -> None:
    tags = file_tags(run, outputs.tables["layers"]["attribution"])
    rasters = {
        folder / f"{name}.tif": replace(
            raster,
            description=renamed(raster.description, run.config.positive_class),
            tags=raster.tags | tags,
        )
        for name, raster in outputs.rasters.items()
    }
    write_rasters(run, rasters)
    for name, vector in outputs.vectors.items():
        if isinstance(vector, PatchFile):
            vector.write(run.store, folder / f"{name}.gpkg", tags)
        else:
            vector.to_file(folder / f"{name}.gpkg", layer=name, layer_metadata=tags or None)
    if outputs.parcels:
        gpd.GeoDataFrame(outputs.parcels, crs=run.inputs.grid.crs).to_file(
            folder / "parcels.gpkg",
            layer="parcels",
            promote_to_multi=True,
            layer_metadata={THRESHOLD_TAG: str(outputs.summary["parcel_threshold"]), **tags},
        )


def _write_files(run: Run, outputs: Outputs, folder: Path, provenance: dict[str, Any]) -> None:
    files = {**outputs.files, CARD: to_json(outputs.card | {"format": FORMAT})}
    for name, table in outputs.tables.items():
        files[f"tables/{name}.parquet"] = table.to_parquet(index=False)
        files[csv_path(name)] = to_csv(table)
    for layer, items in outputs.items.items():
        files[f"inputs/{layer}.json"] = to_json({"type": "FeatureCollection", "features": items})
    files[SUMMARY] = to_json(
        {
            "format": FORMAT,
            "version": __version__,
            "name": run.config.name,
            "year": run.config.year,
            "simulated": run.config.simulated,
            **outputs.summary,
            "notes": outputs.notes,
            "tables": list(outputs.tables),
            "parcel_types": {
                name: str(column.dtype)
                for name, column in outputs.parcels.items()
                if column.dtype in ("Int64", "boolean")
            },
            **provenance,
        }
    )
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            content.load(run.store) if isinstance(content, Ref) else content
        )


def _upload(run: Run, folder: Path, path: str) -> None:
    store = run.store
    run.lease.check()
    if earlier := store.read_json(_UNFINISHED):
        left = set(store.files(earlier["path"]))
        if SUMMARY not in left and left <= set(listed_files(Store(store.url(earlier["path"])))):
            store.remove(earlier["path"])
    store.write_json(_UNFINISHED, {"path": path})
    # The list of files goes first, so that those of a killed run can be told from a user's.
    store.write(f"{path}/{ITEM}", (folder / ITEM).read_bytes())
    names = Store(str(folder)).files("")
    store.at_once(
        lambda name: store.upload(folder / name, f"{path}/{name}"),
        (name for name in names if name not in (ITEM, SUMMARY)),
    )
    store.sync(path)
    store.write(f"{path}/{SUMMARY}", (folder / SUMMARY).read_bytes(), durable=True)
    store.sync(path)
    store.delete([_UNFINISHED])
