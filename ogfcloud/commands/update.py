"""`update`: find imagery that the latest result lacks, and publish a version that has it."""

import json
from datetime import UTC, datetime

import pystac

from ogfcloud.config.study import Config
from ogfcloud.core.inputs import Inputs, ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.series import latest_of, results_of
from ogfcloud.cube.items import Item, LayerItems
from ogfcloud.errors import InputError, NoImageryError
from ogfcloud.pipeline import check, run_pipeline
from ogfcloud.result import Result
from ogfcloud.stages.change import Baseline, same_parcels
from ogfcloud.stages.saved import SavedModel

_SEASON_SLACK_DAYS = 31
"""How much later a year's scenes may start, or earlier end, than those it is compared with."""


def find_news(config: Config, previous: Result) -> ParcelInputs | None:
    """The inputs of the newest complete year, if they differ from a result's. Writes nothing."""
    year, saved = previous.summary["year"], SavedModel(previous)
    if not config.update.retrain:
        config = _only_stored_layers(config, saved)
    current = ParcelInputs(config.model_copy(update={"year": year}), search_anew=True)
    inputs = _newer_year(current) or current
    if inputs is current and not _has_new_items(current, previous):
        return None
    if config.update.retrain:
        check(inputs)
    else:
        _check_parcels(inputs, previous)
        check(inputs, saved)
    return inputs


def publish_update(run: Run, previous: Result) -> Result | None:
    """Map the new imagery, compare it with an earlier result, and publish."""
    if (latest := latest_of(run.store, run.config.series)) and latest.id != previous.id:
        raise InputError(f"Another run has just published {latest.path}. Update again.")
    model = [] if run.config.update.retrain else [SavedModel(previous)]
    return run_pipeline(run, Baseline(_comparable(run, previous)), *model)


def _only_stored_layers(config: Config, saved: SavedModel) -> Config:
    """Leave out the feature sets that were only compared, whose sources may have ended."""
    if missing := [name for name in saved.layers if name not in config.layers]:
        raise InputError(
            f"layers: the stored model needs {missing[0]!r}. Restore it, or use `ogfcloud run`."
        )
    return config.model_copy(update={"feature_sets": {saved.card["feature_set"]: saved.layers}})


def _newer_year(current: Inputs) -> ParcelInputs | None:
    """The inputs of the last year that has ended, and that every dated layer has in full."""
    config = current.config
    spans = {name: span for name in config.predictors if (span := config.layers[name].years)}
    if config.year is None or not spans:
        return None
    last = min(datetime.now(UTC).year - 1, *(span[1] or 9999 for span in spans.values()))
    for year in range(last, config.year, -1):
        inputs = ParcelInputs(config.model_copy(update={"year": year}), search_anew=True)
        if all(_is_complete(inputs, current, layer) for layer in spans):
            return inputs
    return None


def _is_complete(inputs: Inputs, current: Inputs, layer: str) -> bool:
    """Whether a year's items reach as far as the current year's, over the ground and in time."""
    for grid in (current.grid, current.aoa_grid):
        known = current.items(layer, grid)
        try:
            found = inputs.items(layer, grid)
        except NoImageryError:
            return False
        if found.coverage < known.coverage - inputs.config.max_missing:
            return False
        (first, last), (known_first, known_last) = _season(found), _season(known)
        if max(first - known_first, known_last - last) > _SEASON_SLACK_DAYS:
            return False
    return True


def _season(found: LayerItems) -> tuple[int, int]:
    """The days of the year of the first and the last item."""
    items = [pystac.Item.from_dict(item) for item in found.items]
    times = [item.datetime or item.common_metadata.start_datetime for item in items]
    days = [time.timetuple().tm_yday for time in times if time]
    return min(days), max(days)


def _has_new_items(inputs: Inputs, previous: Result) -> bool:
    mapped = [name for name in SavedModel(previous).layers if name in inputs.config.predictors]
    wanted = [(layer, inputs.grid) for layer in inputs.config.predictors]
    wanted += [(layer, inputs.aoa_grid) for layer in mapped if inputs.config.aoa.area]
    aoa = inputs.config.aoa
    if aoa.forest and (aoa.map or inputs.config.analyses.wants("summaries")):
        wanted.append((aoa.forest, inputs.aoa_grid))
    for layer, grid in wanted:
        try:
            listing = json.loads(previous.read(f"inputs/{inputs.listing(layer, grid)}.json"))
        except FileNotFoundError:
            return True
        if _content(listing["features"]) != _content(inputs.items(layer, grid).published):
            return True
    return False


def _content(items: list[Item]) -> list[Item]:
    """Without footprints. Those of files are worked out here, and vary with PROJ's version."""
    return [item | {"geometry": None, "bbox": None} for item in items]


def _check_parcels(inputs: ParcelInputs, previous: Result) -> None:
    now, before = inputs.parcels.frame, previous.parcels
    same_ids = now["parcel_id"].tolist() == before["parcel_id"].tolist()
    if not (same_ids and same_parcels(now, before).all()):
        raise InputError(
            f"The parcels are not those of {previous.path}, so they cannot be compared with it. "
            "Restore them, or start a new series with `ogfcloud run`."
        )


def _comparable(run: Run, previous: Result) -> Result | None:
    """The last result of the nearest earlier year, or else of this one, among whole years."""
    year = run.config.year
    if year is None or not any(run.config.layers[name].years for name in run.config.predictors):
        return previous
    whole = [
        result
        for result in reversed(results_of(run.store, run.config.series))
        # A later one is this very update, killed just before it moved the pointer.
        if result.id <= previous.id
        and (then := result.summary["year"])
        and then <= year < datetime.now(UTC).year
        and then < datetime.fromisoformat(result.summary["created"]).year
        and (run.config.update.retrain or SavedModel(result).card == SavedModel(previous).card)
    ]
    return max(whole, key=lambda r: (r.summary["year"] < year, r.summary["year"]), default=None)
