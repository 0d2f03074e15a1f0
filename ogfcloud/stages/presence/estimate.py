"""The fits and memory that a presence-only run needs."""

from dataclasses import dataclass
from functools import cached_property

from ogfcloud.grid import Grid
from ogfcloud.stages.estimate import LIBRARIES_BYTES, Estimate
from ogfcloud.stages.presence.inputs import PresenceInputs

_SAMPLING_BYTES_PER_CELL = 10


@dataclass(frozen=True)
class PresenceEstimate(Estimate):
    """Samples are few beside the cells, so they count for nothing here."""

    inputs: PresenceInputs

    @property
    def fits(self) -> dict[str, int]:
        config, regions = self.inputs.config, len(self.inputs.regions)
        regional = [self.inputs.settings.options(name).by_region for name in config.sets]
        models = len(set(config.models)) * sum(regions if one else 1 for one in regional)
        buffers = len({0, *config.validation.buffers_km})
        return {"validate": models * config.validation.folds * buffers, "model": models}

    def memory_bytes(self, threads: int) -> float:
        height, width = self.inputs.grid.geobox.shape
        sampling = _SAMPLING_BYTES_PER_CELL * height * width
        return LIBRARIES_BYTES + max(sampling, threads * self._tile_bytes)

    @property
    def _table_bytes(self) -> float:
        return 0

    @cached_property
    def _cubes(self) -> dict[Grid, list[str]]:
        return {self.inputs.grid: self.inputs.config.predictors}
