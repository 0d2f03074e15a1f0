"""`update`: find the edits and the imagery that the latest result lacks, and publish them."""

import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import pystac

from ogfcloud.config.study import Config
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.series import Series
from ogfcloud.cube.items import Item, LayerItems
from ogfcloud.errors import InputError, NoImageryError, redact, some
from ogfcloud.pipeline import check, run_pipeline
from ogfcloud.result import Result
from ogfcloud.stages.change import Baseline, last_day, same_parcels
from ogfcloud.stages.saved import SavedModel

_SEASON_SLACK_DAYS = 31
"""How much later a year's scenes may start, or earlier end, than those it is compared with."""
_DECIDES_THE_MODEL = re.compile(
    r"(seed|parcels|labels|from_result|models|context|validation|analyses(?!\.summaries)|grid\.(crs|resolution_m)"
    r"|aoa\.(threshold|resolution_m)|map\.(feature_set|model|threshold|area_replicates))\b"
)
"""The keys whose edits a stored model cannot follow. Its layers are checked against its card."""

_BY_CONTENT = ("parcels.path", "labels.path")
"""Files that have only moved, as to a bucket for a schedule, are known by their content."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class News:
    """Why an update has work to do, and on what."""

    inputs: ParcelInputs
    previous: Result
    saved: SavedModel | None
    """The model to apply, unless the study retrains."""
    edited: bool


def find_news(config: Config, previous: Result) -> News | None:
    """Look for edits, new scenes and a newly complete year, or say why not. Writes nothing."""
    saved = None if config.update.retrain and not config.from_result else SavedModel(previous)
    _check_year(config, previous)
    config = saved.fill_in(config) if saved else config
    narrowed = saved.narrow(config) if saved else config
    config = narrowed if config.from_result else config
    edits = [key for key in config.edits(previous.summary["settings"]) if key not in _BY_CONTENT]

    def inputs_of(year: int | None) -> ParcelInputs:
        return ParcelInputs(narrowed.model_copy(update={"year": year}), search_anew=True)

    before = inputs_of(previous.summary["year"])
    edits += _edited_files(before, previous)
    if saved:
        _refuse_edits(config, edits, saved)
        # A feature set that was only compared may go, as when its source has ended.
        edits = [key for key in edits if not key.startswith("feature_sets")]
    asked = config.year and config.year > (previous.summary["year"] or 0)
    current = inputs_of(config.year) if asked else before
    newer, why_not = _newer_year(current)
    if not (newer or asked or edits or _has_new_items(current, previous)):
        log.warning("The study and its imagery are as they were for %s. %s", previous.id, why_not)
        return None
    check(newer or current, saved)
    return News(newer or current, previous, saved, bool(edits))


def publish_update(run: Run, news: News) -> Result | None:
    """Map the new imagery, compare it with an earlier result, and publish."""
    previous = news.previous
    if (latest := Series(run.config).latest()) and latest.id != previous.id:
        raise InputError(f"Another run has just published {latest.path}. Update again.")
    kept = {"origin": previous.summary["origin"] | ({"key": None} if news.edited else {})}
    if news.saved:
        compared = {"feature_sets": previous.summary["settings"]["feature_sets"]}
        kept["settings"] = run.config.published | compared
    baseline = Baseline(_comparable(run, previous), kept)
    return run_pipeline(run, baseline, *filter(None, [news.saved]))


def each_despite_failures(*steps: Callable[[], Any]) -> list[Any]:
    """Run steps that must not hold up each other, and tell of every failure. An interrupt stops."""
    values, errors = [], []
    for step in steps:
        try:
            values.append(step())
        except Exception as error:
            errors.append(error)
    for later in errors[1:]:
        log.error("Error: %s", redact(str(later)))
    if errors:
        raise errors[0]
    return values


def _check_year(config: Config, previous: Result) -> None:
    first = previous.summary["origin"]["year"]
    if first and (config.year or 0) < first:
        raise InputError(
            f"year is {config.year or 'not set'}, and the study began with {first}. An update "
            "only goes forward: restore `year`, or use `ogfcloud run`."
        )


def _edited_files(before: ParcelInputs, previous: Result) -> list[str]:
    """The keys whose files no longer hold what they did, read as for the result's year."""
    now, then = before.fingerprints, previous.summary["inputs"]
    keys = [key for key in then if key in now and now[key] != then[key]]
    if not (before.parcels and previous.has_parcels):
        return keys
    ours, theirs = before.parcels.frame, previous.parcels
    columns = ["parcel_id", "label"]
    same = ours[columns].to_csv() == theirs[columns].to_csv() and same_parcels(ours, theirs).all()
    return keys if same else [*keys, "parcels"]


def _refuse_edits(config: Config, edits: list[str], saved: SavedModel) -> None:
    refused = [key for key in edits if _DECIDES_THE_MODEL.match(key)]
    if config.from_result:  # its labels only test the model
        refused = [k for k in refused if not k.startswith(("parcels", "labels", "validation"))]
    mapped = saved.card["feature_set"]
    others = (name for name in config.feature_sets if name != mapped)
    if config.sets.get(mapped) != saved.layers or any(f"feature_sets.{n}" in edits for n in others):
        refused.append("feature_sets")
    if refused:
        raise InputError(
            f"{some(dict.fromkeys(refused))}: this is not what the model of {saved.result.path} "
            "was made with, and an update keeps that model. Restore it, fit a new model with "
            "`ogfcloud run`, or set `update: {retrain: true}`."
        )


def _newer_year(current: Inputs) -> tuple[ParcelInputs | None, str]:
    """The inputs of the last year that every dated layer has in full, or why there is none."""
    config, reason = current.config, ""
    spans = {name: span for name in config.predictors if (span := config.layers[name].years)}
    if config.year is None or not spans:
        return None, (
            "No layer follows `year`, so no later year is looked for. For a window that recurs "
            "each year, give a layer `season` in place of `start` and `end`, and run the study."
        )
    for name, (_, end) in spans.items():
        if end and end <= config.year:
            return None, f"The source of layer {name} ends in {end}."
    today = datetime.now(UTC).date()
    ended = today.year - (today <= last_day(config, today.year))
    last = min(ended, *(span[1] or 9999 for span in spans.values()))
    for year in range(last, config.year, -1):
        inputs = ParcelInputs(config.model_copy(update={"year": year}), search_anew=True)
        if not (reason := next(filter(None, (_lack(inputs, current, name) for name in spans)), "")):
            return inputs, ""
    sooner = "" if config.watch else " With `watch`, losses are found in each new scene."
    return None, f"{config.year + 1} is not complete: {reason or 'it has not ended'}.{sooner}"


def _lack(inputs: Inputs, current: Inputs, layer: str) -> str:
    """How a year's items fall short of the current year's, over the ground or in time."""
    for grid in (current.grid, current.aoa_grid):
        known = current.items(layer, grid)
        try:
            found = inputs.items(layer, grid)
        except NoImageryError:
            return f"layer {layer} has no imagery of it"
        if found.coverage < known.coverage - inputs.config.max_missing:
            return (
                f"layer {layer} covers {found.coverage:.0%} of the area, not {known.coverage:.0%}"
            )
        first, last = _season(found, inputs.config)
        known_first, known_last = _season(known, current.config)
        if max(first - known_first, known_last - last) > _SEASON_SLACK_DAYS:
            return (
                f"layer {layer} has scenes from day {first} to {last} of it, and the year that is "
                f"mapped has them from day {known_first} to {known_last}"
            )
    return ""


def _season(found: LayerItems, config: Config) -> tuple[int, int]:
    """The days of the year of the first and the last item. A season may begin before day 1."""
    items = [pystac.Item.from_dict(item) for item in found.items]
    times = [item.datetime or item.common_metadata.start_datetime for item in items]
    days = [(time.date() - date(config.year or 1, 1, 1)).days + 1 for time in times if time]
    return min(days), max(days)


def _has_new_items(inputs: Inputs, previous: Result) -> bool:
    mapped = [name for name in SavedModel(previous).layers if name in inputs.config.predictors]
    wanted = [(layer, inputs.grid) for layer in inputs.config.predictors]
    wanted += [(layer, inputs.aoa_grid) for layer in mapped if inputs.config.aoa.area]
    config = inputs.config
    wanted += [(config.forest_layer, inputs.grid)] if config.forest_layer else []
    if config.region_forest and (config.aoa.map or config.analyses.wants("summaries")):
        wanted.append((config.region_forest, inputs.aoa_grid))
    names = [f"inputs/{inputs.listing(layer, grid)}.json" for layer, grid in wanted]
    try:
        listings = inputs.store.at_once(previous.read, names)
    except FileNotFoundError:
        return True
    return any(
        _content(json.loads(listing)["features"]) != _content(inputs.items(layer, grid).published)
        for listing, (layer, grid) in zip(listings, wanted, strict=True)
    )


def _content(items: list[Item]) -> list[Item]:
    """Without footprints. Those of files are worked out here, and vary with PROJ's version."""
    return [item | {"geometry": None, "bbox": None} for item in items]


def _comparable(run: Run, previous: Result) -> Result | None:
    """The last result of the nearest earlier year, or else of this one, among whole years."""
    year = run.config.year
    if year is None or not any(run.config.layers[name].years for name in run.config.predictors):
        return previous
    whole = [
        result
        for result in reversed(Series(run.config).all())
        # A later one is this very update, killed just before it moved the pointer.
        if result.id <= previous.id
        and (then := result.summary["year"])
        and then <= year
        and last_day(run.config, year) < datetime.now(UTC).date()
        and last_day(run.config, then) < datetime.fromisoformat(result.summary["created"]).date()
    ]
    if whole and not run.config.update.retrain:
        own, *cards = run.store.at_once(lambda result: SavedModel(result).card, [previous, *whole])
        whole = [result for result, card in zip(whole, cards, strict=True) if card == own]
    return max(whole, key=lambda r: (r.summary["year"] < year, r.summary["year"]), default=None)
