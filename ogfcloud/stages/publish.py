"""Stage `report`: write the findings to a new folder, then point `latest` at it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import geopandas as gpd

from ogfcloud import __version__
from ogfcloud.engine.keys import digest
from ogfcloud.engine.records import load
from ogfcloud.report.catalog import write_catalog
from ogfcloud.report.page import write_report, write_styles
from ogfcloud.report.tables import csv_path, to_csv
from ogfcloud.result import FORMAT, LATEST, RESULTS, SUMMARY, Result, to_json
from ogfcloud.stages.draft import draft_folder, write_checked_cog
from ogfcloud.stages.run import Run
from ogfcloud.stages.series import latest_of

_UNFINISHED = "cache/publishing.json"


def publish(run: Run) -> Result:
    """Publish a result, unless the study's latest holds the same."""
    findings, progress = run.findings, run.runner.progress
    settings = run.config.published
    shapes = None if run.config.presences else run.inputs.parcels.frame.geometry.to_numpy()
    key = digest(__version__, settings, findings, shapes)
    steps = len(findings.rasters) + 2
    progress.expect("report", steps)
    if (latest := _latest(run)) and latest.id.endswith(key[:8]):
        for _ in range(steps):
            progress.advance("report", computed=False)
        return latest
    now = datetime.now(UTC)
    path = f"{RESULTS}/{now:%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{key[:8]}"
    with draft_folder() as folder:
        _write_rasters(run, folder)
        _write_data(
            run, folder, {"created": now.isoformat(timespec="seconds"), "settings": settings}
        )
        progress.advance("report")
        write_report(Result(folder))
        write_styles(Result(folder))
        write_catalog(Result(folder))
        _upload(run, folder, path)
    run.lease.check()
    run.store.write_json(LATEST, {"format": FORMAT, "path": path, "key": key})
    progress.advance("report")
    return Result(run.store.url(path))


def _latest(run: Run) -> Result | None:
    """The study's latest result. A pointer to a deleted one is mended by publishing anew."""
    pointer = run.store.read_json(LATEST)
    if pointer and run.store.exists(f"{pointer['path']}/{SUMMARY}"):
        return latest_of(run.store, run.config.series)
    return None


def _write_rasters(run: Run, folder: Path) -> None:
    for name, raster in run.findings.rasters.items():
        plane = raster.plane
        write_checked_cog(
            folder / f"{name}.tif",
            raster.grid,
            ((tile, load(run.store, address, plane)[plane]) for tile, address in raster.tiles),
            dtype=raster.dtype,
            description=raster.description,
            tags=raster.tags | _labels(run),
        )
        run.runner.progress.advance("report")


def _write_samples(run: Run, folder: Path) -> None:
    table = run.findings.tables["samples"]
    points = gpd.points_from_xy(table["x"], table["y"], crs=run.inputs.grid.crs)
    samples = gpd.GeoDataFrame(table, geometry=points)
    samples.to_file(folder / "samples.gpkg", layer="samples", layer_metadata=_labels(run) or None)


def _write_parcels(run: Run, folder: Path) -> None:
    findings = run.findings
    parcels = gpd.GeoDataFrame(findings.parcels, geometry=run.inputs.parcels.frame.geometry)
    tags = {"OGF_THRESHOLD": str(findings.summary["parcel_threshold"]), **_labels(run)}
    parcels.to_file(
        folder / "parcels.gpkg", layer="parcels", promote_to_multi=True, layer_metadata=tags
    )


def _write_data(run: Run, folder: Path, provenance: dict[str, Any]) -> None:
    findings = run.findings
    (_write_samples if run.config.presences else _write_parcels)(run, folder)
    files = dict(findings.files)
    for name, table in findings.tables.items():
        files[f"tables/{name}.parquet"] = table.to_parquet(index=False)
        files[csv_path(name)] = to_csv(table)
    for layer, items in findings.items.items():
        files[f"inputs/{layer}.json"] = to_json({"type": "FeatureCollection", "features": items})
    files[SUMMARY] = to_json(
        {
            "format": FORMAT,
            "version": __version__,
            "name": run.config.name,
            "year": run.config.year,
            "simulated": run.config.simulated,
            **findings.summary,
            "notes": findings.notes,
            "tables": list(findings.tables),
            "parcel_types": {
                name: str(dtype)
                for name, dtype in findings.parcels.dtypes.items()
                if dtype in ("Int64", "boolean")
            },
            **provenance,
        }
    )
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def _labels(run: Run) -> dict[str, str]:
    """Tags that stay with a file when it is copied out of its folder."""
    credits = dict.fromkeys(filter(None, run.findings.tables["layers"]["attribution"]))
    tags = {"ATTRIBUTION": " ".join(credits), "SIMULATED": "yes" if run.config.simulated else ""}
    return {name: text for name, text in tags.items() if text}


def _upload(run: Run, folder: Path, path: str) -> None:
    store = run.store
    run.lease.check()
    earlier = store.read_json(_UNFINISHED)
    if earlier and not store.exists(f"{earlier['path']}/{SUMMARY}"):
        store.remove(earlier["path"])
    store.write_json(_UNFINISHED, {"path": path})
    for file in sorted(folder.rglob("*")):
        if file.is_file() and file != folder / SUMMARY:
            store.upload(file, f"{path}/{file.relative_to(folder).as_posix()}")
    store.write(f"{path}/{SUMMARY}", (folder / SUMMARY).read_bytes())
    store.remove(_UNFINISHED)
