"""What differs between two results: settings, skill, hectares and maps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.io.xarrays import geobox_of
from ogfcloud.report.tables import of_mapped
from ogfcloud.result import Result
from ogfcloud.validation.jackknife import assign_zones, difference_interval, leave_out_zones

_SKILL = ["buffer_km", "metric", "labels", "a", "b", "difference", "low", "high", "p_value"]
_SAME_PLACE_M = 1


@dataclass(frozen=True, eq=False)
class Comparison:
    """How a result `b` differs from a result `a`. Every difference is b less a.

    Attributes
    ----------
    settings
        Each setting that differs, and each input whose content does.
    skill
        The mapped models on the labels that both held out, with a paired 95% interval.
    hectares
        Each figure in hectares that both give.
    maps
        The lazy difference of each map, on the grid of `a`.
    notes
        What could not be compared.
    """

    settings: pd.DataFrame
    skill: pd.DataFrame
    hectares: pd.DataFrame
    maps: xr.Dataset
    notes: list[str]

    def __repr__(self) -> str:
        tables = {"Settings": self.settings, "Skill": self.skill, "Hectares": self.hectares}
        shown = [
            f"{title}\n{one.round(3).to_string()}" for title, one in tables.items() if len(one)
        ]
        return "\n\n".join([*shown, *self.notes])


def compare(a: Result | str | Path, b: Result | str | Path) -> Comparison:
    """Compare two results, or their folders.

    Skill is paired: both models are judged on the same labels, with the same zones left out in
    turn. That shows a difference which the overlap of their own intervals would hide.
    """
    a, b = (one if isinstance(one, Result) else Result(one) for one in (a, b))
    if a.presence_only != b.presence_only:
        raise InputError("One result is presence-only, and its likelihood is no probability.")
    settings = pd.DataFrame({"a": _settings(a), "b": _settings(b)}).rename_axis("key")
    settings = settings.where(settings.notna(), None)  # a key that one lacks is not set
    hectares = pd.DataFrame({"a": _hectares(a), "b": _hectares(b)}).dropna().rename_axis("key")
    skill, notes = _skill(a, b)
    ours = a.maps
    theirs = b.maps_on(geobox_of(next(iter(ours.values())), str(a.path)))
    maps = {
        name: ours[name].copy(data=theirs[name].data - ours[name].data)
        for name in ours
        if name in theirs
    }
    return Comparison(
        settings[settings["a"].map(repr) != settings["b"].map(repr)],
        pd.DataFrame(skill, columns=_SKILL),
        hectares.assign(difference=hectares["b"] - hectares["a"]),
        xr.Dataset(
            {name: one.assign_attrs(long_name=f"{name}: b less a") for name, one in maps.items()}
        ),
        notes,
    )


def _settings(result: Result) -> pd.Series:
    summary = result.summary
    names = result.table("layers")["layer"]
    items = Store(str(result.path)).at_once(result.read, (f"inputs/{name}.json" for name in names))
    layers = {f"layers.{name}": digest(one) for name, one in zip(names, items, strict=True)}
    values = summary["settings"] | {"content": summary["inputs"] | layers}
    return pd.json_normalize(values).astype(object).iloc[0]


def _hectares(result: Result) -> pd.Series:
    figures = {k: v for k, v in result.summary.items() if "ha" in k.split("_")[1:]}
    return pd.Series({k: v for k, v in figures.items() if isinstance(v, int | float)}, dtype=float)


def _skill(a: Result, b: Result) -> tuple[list[tuple], list[str]]:
    if a.presence_only or not all("held_out" in one.tables for one in (a, b)):
        return [], ["Skill is not compared: that takes held-out labels of both classes in each."]
    ours, theirs = _held_out(a), _held_out(b)
    both = ours.merge(theirs.to_crs(ours.crs), on=["id", "label", "buffer_km"])
    # Ids that are row numbers can stand for other ground in another file.
    apart_m = np.abs(both["geometry_x"].array.bounds - both["geometry_y"].array.bounds).max(axis=1)
    both, rows = both[apart_m <= _SAME_PLACE_M], []
    for km, pairs in both.groupby("buffer_km"):
        if pairs["label"].nunique() == 2:
            rows += _paired(km, pairs, a.summary["settings"]["seed"])
    counts = [one["id"].nunique() for one in (both, ours, theirs)]
    note = "Skill is compared on the {:,} labels that are the same in both, of {:,} and {:,}."
    return rows, [note.format(*counts)] * (len(set(counts)) > 1)


def _held_out(result: Result) -> Any:
    """The mapped model's scores, with their labels' shapes."""
    table = of_mapped(result, "held_out").dropna(subset="score")
    name = table.columns[0]
    scores = table[[name, "label", "buffer_km", "score"]]
    found = result.labels[[name, "geometry"]].merge(scores, on=name).sort_values(name)
    return found.assign(id=found[name].astype(str))


def _paired(buffer_km: float, pairs: pd.DataFrame, seed: int) -> list[tuple]:
    labels = pairs["label"].to_numpy()
    zones = assign_zones(pairs["geometry_x"].to_numpy(), labels, seed=seed)
    a, b = (leave_out_zones(labels, pairs[column], zones) for column in ("score_x", "score_y"))
    return [
        (
            buffer_km,
            name,
            len(pairs),
            a[name][0],
            b[name][0],
            *difference_interval(b[name] - a[name]),
        )
        for name in a
    ]
