"""`watch`: take in the new scenes, publish the alerts, and tell the webhook."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np

from ogfcloud import __version__
from ogfcloud.alerts.losses import EPOCH, LAST_STANDING, STATE, as_numbers
from ogfcloud.commands.alerts import FOLDER, PAGE, PATCHES, RASTERS, TABLE, Alerts, AlertSeries
from ogfcloud.config.blocks import WatchSettings
from ogfcloud.config.study import Config
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.rasters import GeoTiff, Mosaic, write_rasters
from ogfcloud.core.run import Run
from ogfcloud.core.series import Series
from ogfcloud.engine.formats import FORMAT, SUMMARY, to_json
from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.io.cog import draft_folder
from ogfcloud.pipeline import StudyInputs, read_inputs
from ogfcloud.report.alerts import alerts_page
from ogfcloud.report.tables import to_csv
from ogfcloud.result import Result
from ogfcloud.stages.losses import find_losses, picture_losses
from ogfcloud.stages.publish import file_tags
from ogfcloud.stages.scenes import with_watched_bands
from ogfcloud.stages.watch import FollowedTile, StateTile, Watch

MOST_PICTURES = 300


@dataclass(frozen=True)
class Outlook:
    """All that a study's alerts follow from. Finding it writes nothing."""

    settings: WatchSettings
    watch: Watch
    result: Result | None
    """The map by which losses are ranked."""

    @classmethod
    def of(cls, inputs: Inputs) -> "Outlook":
        """Search for the scenes."""
        config = inputs.config
        if not config.watch:
            raise InputError("The study has no `watch`. Add `watch: {layer: NAME}` to it.")
        return cls(
            config.watch, Watch.of(inputs, config.watch.layer), Series(config).before_losses()
        )

    @cached_property
    def key(self) -> str:
        """It changes when the alerts may."""
        state, result = self.watch.states[-1].layer.folder, self.result and self.result.id
        return digest(__version__, state, self.settings.min_patch_ha, result)


def watched_inputs(config: Config) -> StudyInputs:
    """A study's inputs. One that only watches is asked for no other band or layer."""
    if config.watch and not config.makes_map:
        name = config.watch.layer
        layers = config.layers | {name: with_watched_bands(config.layers[name])}
        config = config.model_copy(update={"layers": layers, "feature_sets": {name: (name,)}})
    return read_inputs(config)


def publish_alerts(run: Run, outlook: Outlook) -> Alerts:
    """Bring the state up to date, and write its alerts to a new folder."""
    scenes, state, store = outlook.watch.scenes, outlook.watch.states[-1], run.store
    run.progress.begin("watch")
    records = outlook.watch.follow(run)
    run.progress.begin("alerts")
    patches = find_losses(run, state, records, outlook.settings.min_patch_ha, outlook.result)
    chips = picture_losses(run, scenes, patches.head(MOST_PICTURES))
    summary = _summary(run, outlook, patches, list(records.values()))
    path = f"{FOLDER}/{summary['last_scene']}-{digest(run.config.name, outlook.key)[:8]}"
    tags = file_tags(run, [summary["attribution"]])
    with draft_folder() as folder:
        dates = {t: _Dates(state.tile(t)) for t, record in records.items() if record.watched_cells}
        rasters = {
            folder / f"{name}.tif": GeoTiff(Mosaic(state.grid, dates, name), "int32", about, tags)
            for name, about in RASTERS.items()
        }
        write_rasters(run, rasters, below=f"{state.layer.folder}/rasters")  # to go with the state
        _write_patches(patches, folder, tags)
        (folder / PAGE).write_text(alerts_page(summary, patches, chips), encoding="utf-8")
        (folder / SUMMARY).write_bytes(to_json(summary))
        store.at_once(lambda file: store.upload(file, f"{path}/{file.name}"), folder.iterdir())
    store.sync(path)
    run.lease.check()
    series = AlertSeries(run.config)
    series.keep([*(folder for folder in series.folders() if folder != path), path])
    return Alerts(store.url(path))


def _summary(
    run: Run, outlook: Outlook, patches: gpd.GeoDataFrame, records: list[FollowedTile]
) -> dict[str, Any]:
    scenes, result, sure = outlook.watch.scenes, outlook.result, patches["confirmed"].notna()
    last_view = EPOCH + timedelta(max(record.last_view for record in records))
    notes = scenes.notes
    if last_view.year == scenes.year:
        notes.append(
            f"No scene after {scenes.year} has shown the forest clear and in leaf, so no loss "
            "could be found yet. `year` is the baseline: to watch a year, name the one before it."
        )
    return {
        "format": FORMAT,
        "version": __version__,
        "key": outlook.key,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "name": run.config.name,
        "simulated": run.config.simulated,
        "positive_class": run.config.positive_class,
        "year": scenes.year,
        "confirmed": sure.sum(),
        "confirmed_ha": patches["area_ha"][sure].sum(),
        "provisional": (~sure).sum(),
        "provisional_ha": patches["area_ha"][~sure].sum(),
        "ranked_by": result.id if result else None,
        "old_growth_lost_ha": patches["old_growth_ha"][sure].sum() if result else None,
        "area_ha": scenes.grid.area.area / 10_000,
        "watched_ha": sum(record.watched_cells for record in records) * scenes.grid.cell_ha,
        "last_scene": str(max(scenes.days)),
        "last_view": str(last_view),
        "state": run.store.url(f"{outlook.watch.states[-1].layer.folder}/layer.zarr"),
        "attribution": scenes.found.layout.attribution,
        "notes": notes,
        "types": {name: str(kind) for name, kind in patches.dtypes.drop("geometry").items()},
    }


@dataclass(frozen=True)
class _Dates:
    """The `Planes` of the alerts' rasters in one tile."""

    state: StateTile

    def load_field(self, store: Store, name: str) -> np.ndarray:
        planes = self.state.read(store)
        numbers = as_numbers(planes[STATE.index(name)])
        return np.where(np.isnan(planes[LAST_STANDING]), np.nan, numbers)


def _write_patches(patches: gpd.GeoDataFrame, folder: Path, tags: dict[str, str]) -> None:
    options = {"geometry_type": "MultiPolygon", "layer_metadata": tags or None}
    patches.to_file(folder / PATCHES, layer="alerts", **options)
    (folder / TABLE).write_bytes(to_csv(patches.drop(columns="geometry")))
