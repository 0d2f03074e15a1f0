"""A finished study that is as it was: one record says so, and no stage need run.

The record's key covers the code, the settings and every file that a setting names. The record holds
a key of the layers' items. Where any of that cannot be known, there is no record, and the stages
run and find their tasks finished.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import shapely

import ogfcloud
from ogfcloud.config.study import Config
from ogfcloud.core.fitting import model_version
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.run import Run
from ogfcloud.core.series import Series
from ogfcloud.engine.keys import cache_key, digest
from ogfcloud.engine.records import SUFFIX, Ref
from ogfcloud.errors import InputError
from ogfcloud.grid import Grid
from ogfcloud.io.files import fingerprint, is_local
from ogfcloud.models.registry import MODELS
from ogfcloud.parts import version_of
from ogfcloud.result import Result


@dataclass(frozen=True)
class Outcome:
    """What a run came to, and from which imagery."""

    result: str
    tasks: dict[str, int]
    """By stage."""
    layers: list[dict[str, Any]]
    """Each layer that it looked at, and the grid on which it did."""
    items: str


class Finished:
    """Make this before any input is read, so that it sees an edit that is made during the run."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._ref = _record_of(inputs)

    def recall(self) -> tuple[Result, dict[str, int]] | None:
        """The study's latest result and each stage's tasks, if a run would only come to that."""
        if self._ref is None:
            return None
        # A run mends what is lost or damaged, and says what is wrong with the inputs.
        with suppress(FileNotFoundError, InputError):
            outcome, latest = (
                self._ref.load(self._inputs.store),
                Series(self._inputs.config).latest(),
            )
            if (
                latest
                and latest.id == outcome.result
                and self._key(outcome.layers) == outcome.items
            ):
                return latest, outcome.tasks
        return None

    def keep(self, run: Run, result: Result) -> None:
        """Record what a whole run came to."""
        if self._ref is None or self._ref != _record_of(self._inputs):
            return
        layers = [
            {"name": name, "grid": [grid.crs, grid.resolution_m, grid.area.wkb_hex, grid.tile_size]}
            for name, grid in self._inputs.searched
        ]
        tasks = {stage: counts["done"] for stage, counts in run.progress.counts.items()}
        self._ref.save(run.store, Outcome(result.id, tasks, layers, self._key(layers)))

    def _key(self, layers: list[dict[str, Any]]) -> str:
        parts = []
        for layer in layers:
            crs, resolution_m, area, tile_size = layer["grid"]
            grid = Grid(crs, resolution_m, shapely.from_wkb(area), tile_size)
            found = self._inputs.items(layer["name"], grid)
            parts.append([found.source, found.keys, found.layout, found.notes])
        return digest(parts)


def _record_of(inputs: Inputs) -> Ref[Outcome] | None:
    config = inputs.config
    try:
        if _has_foreign_parts(config) or (files := _named_files(config)) is None:
            return None
        contents = [fingerprint(file) for file in files], inputs.fingerprints
        libraries = [model_version(name) for name in config.models]
    except InputError:
        return None
    key = cache_key(_code_key(), libraries, config.published, contents)
    return Ref(f"cache/finished/{key}{SUFFIX}", Outcome)


def _has_foreign_parts(config: Config) -> bool:
    """The user's code, or another package's, may depend on anything."""
    if config.recipes:
        return True
    parts = [*map(type, config.layers.values()), *config.analyses.kinds.values()]
    return any(map(version_of, [*parts, *(MODELS[name] for name in config.models)]))


def _named_files(config: Config) -> list[str] | None:
    """Every file in the settings but the layers', or None if one is a folder."""
    files = config.locations("output", "layers", "watch")
    # A folder may be another study's output, with far more in it than can be read here.
    return None if any(is_local(file) and Path(file).is_dir() for file in files) else files


@cache
def _code_key() -> str:
    """The version alone would miss what changes between releases."""
    files = sorted(Path(ogfcloud.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
