"""Stages `model` and `area` of an update: load what a published result learnt."""

import io
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ogfcloud.core.fitting import StoredModel, model_version
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.map_model import (
    AoaReference,
    MapCalibration,
    MapModel,
    Replicates,
    Scorer,
    describe_layer,
)
from ogfcloud.core.run import Run
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.halo import Surroundings
from ogfcloud.engine.formats import CARD, REFERENCE, REPLICATES, unpack_replicates
from ogfcloud.engine.records import Ref, put
from ogfcloud.errors import InputError
from ogfcloud.features.context import read_context
from ogfcloud.models.registry import MODELS
from ogfcloud.result import Result

_REMEDY = "Restore the setting, or fit a new model with `ogfcloud run`."


@dataclass(frozen=True)
class SavedModel:
    """A result's `model` folder."""

    result: Result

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

    def check(self, inputs: Inputs) -> None:
        """Refuse layers that are not what the model learnt from, such as another embedding."""
        for key, theirs, ours in [
            ("grid", self.card["resolution_m"], inputs.grid.resolution_m),
            ("aoa", self.result.summary["aoa_resolution_m"], inputs.aoa_grid.resolution_m),
        ]:
            _require_same(f"{key}.resolution_m", theirs, ours)
        _require_same("map.threshold", self.card["threshold_rule"], inputs.config.map.threshold)
        for stored in self.card["layers"]:
            name = stored["name"]
            now = describe_layer(inputs.config.layers[name], inputs.items(name, inputs.grid).layout)
            for key in ("space", "bands", "settings"):
                _require_same(f"layers.{name}: {key}", stored[key], now[key])
        for grid in (inputs.grid, inputs.aoa_grid):
            inputs.check_layers(self.layers, grid)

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
    unmeasured = (
        f"The model was fitted and validated on imagery of {card['year']}. Its skill on "
        f"imagery of {run.config.year} has not been measured."
    )
    return model, Outputs(
        summary=card["summary"] | {"model_year": card["year"]},
        notes=card["notes"] + [unmeasured] * (card["year"] != run.config.year),
        tables={name: result.table(name) for name in card["tables"]},
        parcels={
            name: column for name, column in result.parcels.items() if name in card["parcels"]
        },
        files=files,
        card=card,
    )


def load_saved_calibration(saved: SavedModel) -> tuple[MapCalibration, Outputs]:
    """The curves that added up to the result's estimate, and to the ends of its range."""
    return MapCalibration.from_card(saved.card), Outputs()


def load_saved_replicates(run: Run, saved: SavedModel) -> tuple[Replicates, Outputs]:
    """The refits behind the result's interval of the classified hectares."""
    content = saved.result.read(REPLICATES)
    models, thresholds, notes = unpack_replicates(content)
    refs = run.store.at_once(lambda model: saved.hand_over(run, model), models)
    return Replicates(refs, thresholds), Outputs(notes=notes, files={REPLICATES: content})


def _require_same(what: str, stored: object, now: object) -> None:
    if stored != now:
        raise InputError(f"{what} is {now!r}, and the stored model needs {stored!r}. {_REMEDY}")
