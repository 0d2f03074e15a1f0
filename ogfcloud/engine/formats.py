"""The format of what users keep. Older formats are upgraded here, on reading, and nowhere else."""

import io
import json
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ogfcloud.engine.store import DamagedError, Store
from ogfcloud.errors import InputError

FORMAT = 2

CARD = "model/model.json"
CONTENTS = "ogfcloud:contents"
"""The property of a result's `ITEM` that lists the files with which it was published."""
ITEM = "item.json"
LATEST = "latest.json"
REFERENCE = "model/applicability.npz"
REPLICATES = "model/replicates.zip"
RESULTS = "results"
SUMMARY = "summary.json"
THRESHOLD_TAG = "OGF_THRESHOLD"

MEND = f"Restore it from a copy, or delete {LATEST} and run the study again."
_INDEX = "replicates.json"
_TASKS_OF_FORMAT_1 = """
    assess_parts assess_tile average_by_parcel average_map calibrate_pixels choose_buffer components
    count_tile data draw_cells explain_sample extract_pixels extract_rim find_forest_in
    fit_reference locate_pixels measure_cases measure_distances measure_layer measure_parcels
    measure_pixel_residuals measure_samples partition_parcels pixel_skill prune_bands
    reliability_curves resample_in_blocks sample_tile score_fold score_forest score_region_tile
    score_sample score_tile score_trial subtract_tile sum_applicability sum_existing sum_scores
    trace_bands train_model
"""
_IN_A_PARCEL_RESULT_OF_FORMAT_1 = f"""
    figures/hectares.csv figures/importance.csv figures/precision_recall.csv figures/roc.csv
    parcels.qml {REFERENCE} model/{_INDEX}
"""


class NotOursError(InputError):
    """A file has the name of one of ours, and is the user's own."""


def read_versioned(store: Store, path: str, *, remedy: str = MEND) -> Any:
    """A JSON file that states its `format`, or None if there is none. A newer one is refused."""
    address = store.url(path)
    try:
        content = store.read_json(path)
    except NotADirectoryError:
        return None
    except DamagedError:
        raise InputError(f"{address} is damaged. {remedy}") from None
    if content is None:
        return None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise NotOursError(f"{address} was not written by ogfcloud. Choose another `output`.")
    if content["format"] > FORMAT:
        version = f"version {content['version']} or later" if "version" in content else "read it"
        raise InputError(
            f"{address} has the newer format {content['format']}, and this ogfcloud reads up to "
            f"{FORMAT}. Upgrade to {version}."
        )
    return content


FILLED_IN = frozenset({"context", "grid.origin_m"})
"""The settings that format 1 lacks, and that `read_summary` gives other values than the default."""


def read_summary(result: Store) -> Any:
    """A result's summary as today's format has it, or None if there is none."""
    summary = read_versioned(result, SUMMARY)
    if summary and summary["format"] == 1:
        summary["settings"] |= {} if "presences" in summary["settings"] else {"context": False}
        for layer in summary["settings"]["layers"].values():
            if layer.get("categorical") is False:  # which was then the default
                layer["categorical"] = None
        summary["settings"]["grid"]["origin_m"] = [0.0, 0.0]
        summary |= {"inputs": {}, "origin": {"key": None, "year": None}}
        summary |= _hectares_of_format_1(summary) if "old_growth_ha" in summary else {}
    return summary


def _hectares_of_format_1(summary: dict[str, Any]) -> dict[str, Any]:
    """It only counted what it classed as old-growth, and has no estimate."""
    counted = ["ha", "ha_low", "ha_high", "not_applicable_ha"]
    unknown = [f"old_growth_{key}" for key in counted] + ["not_old_growth_ha", "labelling"]
    unknown += [f"map_precision{end}" for end in ("", "_low", "_high")]
    moved = {f"classified_{key}": summary[f"old_growth_{key}"] for key in counted}
    if "region_old_growth_ha" in summary:
        unknown += [f"region_old_growth_{key}" for key in counted]
        for key in ("ha", "not_applicable_ha"):
            moved[f"region_classified_{key}"] = summary[f"region_old_growth_{key}"]
        moved["region_model_applies"] = True
    return dict.fromkeys(unknown) | moved | {"model_applies": True}


def read_upgraded(result: Store, summary: dict[str, Any], name: str) -> bytes:
    """One of a result's files, as today's format has it."""
    if summary["format"] == 1 and name == REPLICATES:
        return _replicates_of_format_1(result, summary)
    if summary["format"] == 1 and name == CARD:
        columns = ["parcel_id", "label", "fold", "forest_type", "age", "block", "zone", "area_ha"]
        card = result.read_json(CARD) | {"format": FORMAT, "parcels": columns}
        card |= {"threshold_rule": "f1", "labelling": None, "by_parcel": True, "regional_margin": 0}
        card |= {"kind": card["model"], "reusable": True, "vectors": []}
        return to_json(card | {"context": {}, "features": card.get("bands")})
    return result.read(name)


def was_titled(summary: dict[str, Any]) -> str | None:
    """The name of a result of format 1, which for a study without a name was only its file's."""
    return summary["name"] if summary["format"] == 1 else None


def cached_parts(result: Store, summary: dict[str, Any]) -> list[str]:
    """The files in its output's cache that a result needs. Only one of format 1 has any."""
    return result.read_json(f"model/{_INDEX}") or [] if summary["format"] == 1 else []


def listed_files(result: Store) -> list[str]:
    """The files with which a folder was published, or none if it has no list of them."""
    with suppress(DamagedError):
        return (result.read_json(ITEM) or {}).get("properties", {}).get(CONTENTS, [])
    return []


def files_of_format_1(result: Store, summary: dict[str, Any]) -> list[str]:
    """The files that a release of format 1 wrote. It kept no list, but named most in its item."""
    item, tables = result.read_json(ITEM) or {"assets": {}, "links": []}, summary["tables"]
    named = [one["href"].removeprefix("./") for one in (*item["assets"].values(), *item["links"])]
    styled = {name.removesuffix(".tif") for name in named if name.endswith(".tif")}
    if "aoa_threshold" not in summary:
        styled.discard("dissimilarity")
    files = [ITEM, "map.html", *named, *(f"{name}.qml" for name in styled)]
    files += [f"tables/{name}.parquet" for name in tables]
    files += [f"tables/{name}.csv" for name in tables if name != "metrics"]
    if "presences" not in summary["settings"]:
        files += _IN_A_PARCEL_RESULT_OF_FORMAT_1.split()
    if "components" in tables:
        layers = pd.read_parquet(io.BytesIO(result.read("tables/components.parquet")))["layer"]
        files += [f"components/{layer}.tif" for layer in layers.unique()]
    return files


def is_old_record(path: str) -> bool:
    """Whether a file in an output is a task's record from the releases of format 1."""
    found = re.fullmatch(r"cache/(\w+)/[0-9a-f]{32}\.zip", path)
    return found is not None and found[1] in _TASKS_OF_FORMAT_1.split()


def read_kept_items(store: Store, path: str) -> dict[str, Any] | None:
    """A kept item list. One of format 1 has no key of its `files`, so they pass as unchanged."""
    kept = store.read_json(path)
    return kept and {"files": None} | kept


def read_survey(store: Store, path: str) -> dict[str, Any]:
    """A survey's record, as today's format has it."""
    record = read_versioned(store, path, remedy="Restore it from a copy.")
    if record["format"] == 1:  # equal chances correct nothing, so its estimate stays as it was
        rows = {key: [row | {"chance": 0.5} for row in record[key]] for key in ("strata", "sites")}
        drawn_from = store.read_json(f"{RESULTS}/{record['result']}/{SUMMARY}") or {}
        record["study"] = drawn_from.get("name")
        record |= rows | {"interval": "jeffreys", "margin_ha": None}
        record["positive_class"] = "old-growth"
    return record


def to_json(value: Any) -> bytes:
    """The strict JSON of a result's files, with null for a missing number."""
    plain = json.loads(json.dumps(value, default=np.generic.item), parse_constant=lambda _: None)
    return json.dumps(plain, indent=2).encode()


def pack_replicates(models: Iterable[bytes], thresholds: list[float], notes: list[str]) -> bytes:
    """The content of `REPLICATES`: an index, the baseline as 0, and each refit by its number."""
    content = io.BytesIO()
    index = to_json({"thresholds": thresholds, "notes": notes})
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in chain([(_INDEX, index)], enumerate(models)):
            # A bare ZipInfo has no time of writing, so equal refits give an equal file.
            archive.writestr(zipfile.ZipInfo(str(name)), member, zipfile.ZIP_DEFLATED, 1)
    return content.getvalue()


def unpack_replicates(content: bytes) -> tuple[Iterable[bytes], list[float], list[str]]:
    """What `pack_replicates` was given."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    index = json.loads(archive.read(_INDEX))
    models = (archive.read(name) for name in archive.namelist() if name != _INDEX)
    return models, index["thresholds"], index["notes"]


def _replicates_of_format_1(result: Store, summary: dict[str, Any]) -> bytes:
    """Format 1 names records in the cache of the result's output, which may be gone."""
    addresses, output = cached_parts(result, summary), result.parent.parent
    if not addresses:
        return pack_replicates([], [], [])
    try:
        records = output.at_once(output.read, addresses)
    except FileNotFoundError:
        gone = (
            "The classified hectares have no interval, because the refitted models behind it were "
            "deleted with the cache. Retraining restores it."
        )
        return pack_replicates([], [], [gone])
    card = result.read_json(CARD)
    refits = (zipfile.ZipFile(io.BytesIO(record)).read("model.bin") for record in records)
    models = chain([result.read(f"model/{card['file']}")], refits)
    table = pd.read_parquet(io.BytesIO(result.read("tables/area_replicates.parquet")))
    fixed = (
        "The interval of the hectares holds the threshold fixed, and so may be too narrow. "
        "Retraining lets it vary."
    )
    if "threshold" in table and fixed not in summary["notes"]:
        return pack_replicates(models, table["threshold"].tolist(), [])
    threshold = card["parcel"]["threshold"]  # the model is one of version 0.1
    return pack_replicates(models, [threshold] * len(addresses), [fixed])
