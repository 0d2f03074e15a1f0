"""What a run will read, fit and hold, worked out without doing any of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from ogfcloud.sources.base import Layout
from ogfcloud.stages import check
from ogfcloud.stages.analyses import count_refits
from ogfcloud.stages.cube import layer_notes
from ogfcloud.stages.display import facts_html
from ogfcloud.stages.fitting import strategy_of
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.tuning import NO_FOLD, strategy_without

_LIBRARIES_BYTES = 500e6


@dataclass(frozen=True)
class Plan:
    """The size of a study. Counts of fits are upper limits, and bytes are estimates."""

    shape: tuple[int, int]
    """The grid's rows and columns."""
    tiles: int
    parcels: int
    positives: int
    negatives: int
    layers: pd.DataFrame
    """Per layer: its source, bands, items, coverage of the area, and bytes before compression."""
    fits: dict[str, int]
    """By stage."""
    memory_bytes: float
    """The peak of a worker with one thread."""
    notes: list[str]

    def __repr__(self) -> str:
        facts = (f"{name:<9}{text}" for name, text in self._facts().items())
        notes = (f"\n{note}" for note in self.notes)
        return "\n".join([*facts, "", self._layers().to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        return facts_html("Plan", self._facts(), self._layers(), self.notes)

    def _facts(self) -> dict[str, str]:
        fits = ", ".join(f"{stage} {count:,}" for stage, count in self.fits.items())
        classes = f"{self.positives:,} positive, {self.negatives:,} negative"
        return {
            "Grid": f"{self.shape[1]:,} x {self.shape[0]:,} pixels, {self.tiles:,} tiles",
            "Parcels": f"{self.parcels:,}: {classes}",
            "Fits": f"at most {sum(self.fits.values()):,} ({fits})",
            "Cube": f"{_size(self.layers['bytes'].sum())} before compression",
            "Memory": f"about {_size(self.memory_bytes)} a worker",
        }

    def _layers(self) -> pd.DataFrame:
        coverage = self.layers["coverage"].map("{:.1%}".format)
        return self.layers.assign(coverage=coverage, bytes=self.layers["bytes"].map(_size))


def make_plan(inputs: Inputs) -> Plan:
    """Check a study's inputs and size it up."""
    check(inputs)
    grid, labels = inputs.grid, inputs.parcels.frame["label"]
    found = {name: inputs.found(name, grid) for name in inputs.config.predictors}
    cells = grid.area.area / grid.resolution_m**2
    layers = pd.DataFrame(
        {
            "layer": name,
            "source": one.source.source,
            "bands": len(one.layout.bands),
            "items": len(one.items),
            "coverage": one.coverage,
            "bytes": cells * one.coverage * _pixel_bytes(one.layout),
        }
        for name, one in found.items()
    )
    return Plan(
        shape=(grid.geobox.height, grid.geobox.width),
        tiles=len(grid.tiles),
        parcels=len(labels),
        positives=int((labels == 1).sum()),
        negatives=int((labels == 0).sum()),
        layers=layers,
        fits=_count_fits(inputs),
        memory_bytes=_memory_bytes(inputs, {name: one.layout for name, one in found.items()}),
        notes=[*inputs.parcels.notes, *layer_notes(inputs, found, grid), *_ended(inputs)],
    )


def _ended(inputs: Inputs) -> list[str]:
    spans = {name: inputs.config.layers[name].years for name in inputs.config.predictors}
    return [
        f"The source of layer {name} ends in {span[1]}, so a model that uses it cannot be "
        "updated past that year."
        for name, span in spans.items()
        if span and span[1]
    ]


def _count_fits(inputs: Inputs) -> dict[str, int]:
    config, frame = inputs.config, inputs.parcels.frame
    folds = frame["fold"].nunique() if "fold" in frame else config.validation.folds
    strategy = strategy_of(config)
    inner = np.array(strategy.candidates()) * folds * (folds - 1)
    if strategy.name == "fast":
        inner[0] //= 2  # two outer folds share each fit of the first round
    refits = folds * len({0, *config.validation.buffers_km})
    return {
        "validate": len(config.sets) * len(config.models) * int(inner.sum() + refits),
        **count_refits(config, folds, int(inner.sum())),
        "model": sum(strategy_without(strategy, NO_FOLD).candidates()) * folds + 1,
        "area": config.map.area_replicates,
    }


def _memory_bytes(inputs: Inputs, layouts: dict[str, Layout]) -> float:
    """The pixel table, plus the larger of one fit and one tile."""
    config, grid = inputs.config, inputs.grid
    pixels = shapely.area(inputs.parcels.training_shapes[inputs.labelled]) / grid.resolution_m**2
    pixel_bytes = sum(_pixel_bytes(layout) for layout in layouts.values())
    widest = max(sum(len(layouts[name].bands) for name in used) for used in config.sets.values())
    table = pixels.sum() * (pixel_bytes + 16)
    fit = np.minimum(pixels, strategy_of(config).pixels).sum() * (6 * widest + 64)
    tile = 3 * grid.tile_size**2 * pixel_bytes
    return _LIBRARIES_BYTES + table + max(fit, tile)


def _pixel_bytes(layout: Layout) -> int:
    return len(layout.bands) + 4 if layout.codebook else 4 * len(layout.bands)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
