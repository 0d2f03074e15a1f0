"""Stages `model` and `area` of an update or of `from_result`: load what a result learnt."""

import io
import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import geopandas as gpd
import numpy as np

from ogfcloud.config.study import Config
from ogfcloud.core.fitting import StoredModel, model_version
from ogfcloud.core.ground import Ground
from ogfcloud.core.map_model import (
    AoaReference,
    MapCalibration,
    MapModel,
    Replicates,
    Scorer,
    describe_layer,
)
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.halo import Surroundings
from ogfcloud.engine.formats import CARD, REFERENCE, REPLICATES, unpack_replicates
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.storage_errors import explained
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, some, under_key
from ogfcloud.features.context import read_context
from ogfcloud.models.registry import MODELS
from ogfcloud.report.words import words
from ogfcloud.result import Result

_REMEDY = "Restore the setting, or fit a new model with `ogfcloud run`."
_OF_PLACE = {
    *("path", "catalog", "collection", "url", "index", "public_endpoint", "layer", "asset"),
    *("start", "end", "year", "exclude", "attribution", "source", "encoding", "crs", "format"),
    *("nodata", "scale", "offset", "bands", "mask"),
}
"""A layer's settings that say where its values are and how they are stored, not what they mean."""
_SAME_GROUND = 0.02
"""By so much of itself the forest in an area may differ from that which a model was made for."""
_SEEN = "source_labels"
_OF_SOURCE = "Of the study that made the model: "
_CARRIED = ("summary", "notes", "tables", "parcels", "vectors")
"""The card's lists of what an update takes over from the result of its model."""


@dataclass(frozen=True)
class SavedModel:
    """A result's `model` folder."""

    result: Result
    travels: bool = False
    """Whether it is another study's, whose labels and tests say nothing of this ground."""

    @classmethod
    def at(cls, location: str) -> Self:
        """The model of the result that `from_result` names."""
        with under_key("from_result"), explained(store := Store(location)):
            result = Result.latest(store) or Result(location)
            if result.presence_only:
                raise InputError(
                    f"{location} is a presence-only result, whose models cannot travel."
                )
        return cls(result, travels=True)

    @cached_property
    def card(self) -> dict[str, Any]:
        """What the result says about its model."""
        card = json.loads(self.result.read(CARD))
        if not card["reusable"]:
            raise InputError(
                f"The model of {self.result.path} is not reusable, because it could not be saved "
                "without pickle. Run the study on the new imagery, or set `update.retrain`."
            )
        return card

    @property
    def layers(self) -> tuple[str, ...]:
        """The layers that the model reads, in order."""
        return tuple(layer["name"] for layer in self.card["layers"])

    @property
    def surroundings(self) -> Surroundings:
        """What it sees around a pixel, whatever `context` a study now has."""
        context = {name: read_context(one) for name, one in self.card["context"].items()}
        return Surroundings.of(MODELS[self.card["kind"]].halo, self.layers, context)

    @property
    def seen(self) -> gpd.GeoDataFrame:
        """The outlines of the labels that it learnt from."""
        result, borrowed = self.result, _SEEN in self.card["vectors"]
        return (result.vector(_SEEN) if borrowed else result.labels)[["geometry"]]

    def fill_in(self, config: Config) -> Config:
        """A study whose unsaid `context` and grid origin are those in its result's settings."""
        made = self.result.summary["settings"]
        context = config.context if "context" in config.model_fields_set else made["context"]
        origin_m = config.grid.origin_m or tuple(made["grid"].get("origin_m", ())) or None
        grid = config.grid.model_copy(update={"origin_m": origin_m})
        return config.model_copy(update={"context": context, "grid": grid})

    def narrow(self, config: Config) -> Config:
        """A study with the model's feature set alone, since other sets' sources may have ended."""
        if missing := [name for name in self.layers if name not in config.layers]:
            raise InputError(
                f"layers: the stored model needs {some(map(repr, missing))}. Give the same layers "
                "under the same names, or fit a new model."
            )
        changes: dict[str, Any] = {"feature_sets": {self.card["feature_set"]: self.layers}}
        if config.from_result:  # what it leaves unsaid is as the model has it
            summary, said = self.result.summary, config.map.model_dump(exclude_unset=True)
            resolution_m = config.aoa.resolution_m or summary["aoa_resolution_m"]
            rule = said.get("threshold", self.card["threshold_rule"])
            if "positive_class" not in config.model_fields_set:
                changes["positive_class"] = words(self.result).name
            changes |= {
                "aoa": config.aoa.model_copy(update={"resolution_m": resolution_m}),
                "map": config.map.model_copy(update={"threshold": rule, "feature_set": None}),
            }
        return config.model_copy(update=changes)

    def check(self, inputs: ParcelInputs) -> None:
        """Refuse layers that are not what the model learnt from, such as another embedding."""
        MODELS[self.card["kind"]].check_installed()
        for key, theirs, ours in [
            ("grid", self.card["resolution_m"], inputs.grid.resolution_m),
            ("aoa", self.result.summary["aoa_resolution_m"], inputs.aoa_grid.resolution_m),
        ]:
            _require_same(f"{key}.resolution_m", theirs, ours)
        _require_same("map.threshold", self.card["threshold_rule"], inputs.config.map.threshold)
        free = _OF_PLACE if inputs.config.from_result else {"exclude"}
        for stored in self.card["layers"]:
            name = stored["name"]
            now = describe_layer(inputs.config.layers[name], inputs.items(name, inputs.grid).layout)
            for key in ("space", "bands"):
                _require_same(f"layers.{name}: {key}", stored[key], now[key])
            was, settings = stored["settings"], cast(dict, now["settings"])
            for key in sorted({*was, *settings} - free):
                _require_same(f"layers.{name}: {key}", was.get(key), settings.get(key))
        area, assessed = inputs.grid.area, inputs.aoa_grid.area
        if inputs.config.from_result and area.intersection(assessed).area < area.area / 2:
            raise InputError(
                "aoa.area leaves out most of the study's area, so nothing would show whether the "
                "model of `from_result` applies there. Remove it, or make it cover that area."
            )
        for grid in (inputs.grid, inputs.aoa_grid):
            inputs.check_layers(self.layers, grid)
        inputs.check_ground()

    def hand_over(self, run: Run, content: bytes) -> Ref[StoredModel]:
        """Put a model of its kind where the workers can read it."""
        kind = self.card["kind"]
        return put(run.store, StoredModel(kind, model_version(kind), content, np.empty(0)))


def load_saved_model(run: Run, saved: SavedModel) -> tuple[MapModel, Outputs]:
    """The model, with all that its result says of it and of the labels that it learnt from."""
    card, result = saved.card, saved.result
    file = f"model/{card['file']}"
    files = {name: result.read(name) for name in (file, REFERENCE)}
    arrays = np.load(io.BytesIO(files[REFERENCE]))
    reference = AoaReference(files[REFERENCE], float(arrays["threshold"]), str(arrays["rule"]))
    model = MapModel(
        kind=card["kind"],
        layers=saved.layers,
        surroundings=saved.surroundings,
        scorers=(Scorer(saved.hand_over(run, files[file])),),
        references=(put(run.store, reference),),
    )
    carried = _borrowed(saved) if saved.travels else _kept(saved, run.config.year)
    return model, carried + Outputs({"model_year": card["year"]}, files=files)


def _kept(saved: SavedModel, year: int | None) -> Outputs:
    card, result = saved.card, saved.result
    unmeasured = (
        f"The model was fitted and validated on imagery of {card['year']}. Its skill on "
        f"imagery of {year} has not been measured."
    )
    parcels = result.parcels.items() if card["parcels"] else ()
    tables = Store(str(result.path)).at_once(result.table, card["tables"])
    return Outputs(
        summary=card["summary"],
        notes=card["notes"] + [unmeasured] * (card["year"] != year),
        tables=dict(zip(card["tables"], tables, strict=True)),
        parcels={name: column for name, column in parcels if name in card["parcels"]},
        vectors={name: result.vector(name) for name in card["vectors"]},
        card=card,
    )


def _borrowed(saved: SavedModel) -> Outputs:
    card, result = saved.card, saved.result
    summary = result.summary
    source = summary.get("from_result") or {"name": summary["name"], "created": summary["created"]}
    notes = [_OF_SOURCE + note.removeprefix(_OF_SOURCE) for note in card["notes"]]
    metrics = result.table("source_metrics" if "from_result" in summary else "metrics")
    return Outputs(
        summary={key: card[key] for key in ("feature_set", "model")}
        | {"from_result": source}
        | ({"simulated": True} if summary["simulated"] else {}),
        notes=notes,
        tables={"source_metrics": metrics},
        vectors={_SEEN: saved.seen},
        card={key: value for key, value in card.items() if key not in _CARRIED},
    )


def load_saved_calibration(
    run: Run, saved: SavedModel, ground: Ground
) -> tuple[MapCalibration, Outputs]:
    """The curves that added up to the model's estimate, with a wider range on other ground."""
    calibration, home = MapCalibration.from_card(saved.card), saved.card.get("ground", {})
    same = home.get("area") == run.inputs.fingerprints["area"] and math.isclose(
        home["pixels"], ground.extent, rel_tol=_SAME_GROUND
    )
    return calibration if same else calibration.elsewhere(), Outputs()


def load_saved_replicates(run: Run, saved: SavedModel) -> tuple[Replicates, Outputs]:
    """The refits behind the result's interval of the classified hectares."""
    content = saved.result.read(REPLICATES)
    models, thresholds, notes = unpack_replicates(content)
    refs = run.store.at_once(lambda model: saved.hand_over(run, model), models)
    return Replicates(refs, thresholds), Outputs(notes=notes, files={REPLICATES: content})


def _require_same(what: str, stored: object, now: object) -> None:
    if stored != now:
        raise InputError(f"{what} is {now!r}, and the stored model needs {stored!r}. {_REMEDY}")
