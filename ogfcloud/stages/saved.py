"""The model in a published result, made ready to map other imagery."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ogfcloud.engine.records import put
from ogfcloud.errors import InputError
from ogfcloud.result import Result
from ogfcloud.stages.aoa import REFERENCE
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.model import CARD, Calibration, Deployed, describe_layer
from ogfcloud.stages.run import Run

_REMEDY = "Restore the setting, or fit a new model with `ogfcloud run`."


@dataclass(frozen=True)
class SavedModel:
    """A result's `model` folder."""

    result: Result

    @cached_property
    def card(self) -> dict[str, Any]:
        """What the result says about its model."""
        return json.loads(self.result.read(CARD))

    @property
    def layers(self) -> tuple[str, ...]:
        """The layers that the model reads, in order."""
        return tuple(layer["name"] for layer in self.card["layers"])

    def check(self, inputs: Inputs) -> None:
        """Refuse layers that are not what the model learnt from, such as another embedding."""
        for key, theirs, ours in [
            ("grid", self.card["resolution_m"], inputs.grid.resolution_m),
            ("aoa", self.result.summary["aoa_resolution_m"], inputs.aoa_grid.resolution_m),
        ]:
            _require_same(f"{key}.resolution_m", theirs, ours)
        for stored in self.card["layers"]:
            name = stored["name"]
            now = describe_layer(inputs.config.layers[name], inputs.found(name, inputs.grid).layout)
            for key in ("space", "bands", "settings"):
                _require_same(f"layers.{name}: {key}", stored[key], now[key])

    def deploy(self, run: Run) -> tuple[Deployed, str]:
        """Hand the model to the workers, and carry what is known of it into this run's findings.

        Returns the model and the address of its reference for the area of applicability.
        """
        card, result, findings = self.card, self.result, run.findings
        file = f"model/{card['file']}"
        findings.files |= {name: result.read(name) for name in (CARD, file)}
        findings.summary |= card["summary"] | {"model_year": card["year"]}
        findings.notes += card["notes"]
        findings.tables |= {name: result.table(name) for name in card["tables"]}
        if card["year"] != run.config.year:
            findings.notes.append(
                f"The model was fitted and validated on imagery of {card['year']}. Its skill on "
                f"imagery of {run.config.year} has not been measured."
            )
        model = Deployed(
            self.layers,
            put(run.store, kind=card["model"], model=findings.files[file]),
            Calibration(**card["pixel"]),
            Calibration(**card["parcel"]),
        )
        return model, put(run.store, search=result.read(REFERENCE))


def _require_same(what: str, stored: object, now: object) -> None:
    if stored != now:
        raise InputError(f"{what} is {now!r}, and the stored model needs {stored!r}. {_REMEDY}")
