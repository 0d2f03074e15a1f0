"""The `statistics` source: the mean and variance of a continuous raster, such as tree height."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from ogfcloud.config.base import Location, Settings, Several
from ogfcloud.features.windows import ratio
from ogfcloud.grid import Grid
from ogfcloud.sources.fine import (
    MAX_CODE,
    Codes,
    FineSource,
    ReachKm,
    Reading,
    Sought,
    check_window,
    classify,
    seek,
)


class ForestTypes(Settings):
    """A map of forest types, within each of which a value is compared with its surroundings."""

    path: Several[Location] = Field(min_length=1)
    """A map of class codes, or a list of files."""
    codes: Codes
    """The code of each type. A cell that has none of them is missing."""
    window_km: ReachKm = 10.1
    """The width of the square in which each type's mean is taken."""


class Statistics(FineSource):
    """The mean and variance of a raster in each cell and in windows around it."""

    source: Literal["statistics"] = "statistics"
    statistics: Several[Literal["mean", "variance"]] = Field(("mean", "variance"), min_length=1)
    """A window's variance is that of all the ground in it."""
    relative_to: ForestTypes | None = None
    """Adds `relative`: the mean of each pixel's value less the local mean of its forest type."""

    @property
    def widest_window_km(self) -> float:
        return super().widest_window_km + (self.relative_to.window_km if self.relative_to else 0)

    @property
    def _names(self) -> list[str]:
        return [*dict.fromkeys(self.statistics), *(["relative"] if self.relative_to else [])]

    @property
    def _second_path(self) -> Sequence[str]:
        return self.relative_to.path if self.relative_to else ()

    @property
    def _types(self) -> Sequence[int]:
        return self.relative_to.codes if self.relative_to else ()

    @property
    def _sought(self) -> list[Sought]:
        return seek("relative_to.codes", self._types, (1,)) if self._types else []

    def _cell_bytes(self, resolution_m: float) -> int:
        return 16 * len(self._types) + 120

    def _check_windows(self, grid: Grid) -> None:
        if self.relative_to:
            check_window("relative_to.window_km", self.relative_to.window_km, grid)
        super()._check_windows(grid)

    def _planes(self, reading: Reading) -> Iterator[np.ndarray]:
        (area, total, squares), by_type = self._tally(reading)
        cells = {"mean": ratio(total, area)}
        variance = np.maximum(ratio(squares, area) - cells["mean"] ** 2, 0)
        if self.relative_to:
            cells["relative"] = reading.window(self.relative_to.window_km).anomaly(*by_type)
        for window in map(reading.window, self._scales_km):
            for name in self._names:
                if name == "variance":
                    yield reading.trim(window.variance(cells["mean"], variance))
                else:
                    yield reading.trim(window.mean(cells[name]))

    def _tally(self, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's area, sum and sum of squares; and the first two for each forest type."""
        count, shape = len(self._types), reading.geobox.shape.yx
        table = np.full(MAX_CODE + 1, -1, np.int16)
        table[list(self._types)] = np.arange(count)
        sums, by_type = np.zeros((3, *shape)), np.zeros((2, count, *shape))
        for block in reading.blocks():
            alike = np.zeros(block.values.shape, np.int16)
            sums[:, *block.cells] = block.sum(alike, 1, block.values)[:, 0]
            if block.second is not None:
                types = classify(block.second, table, self._second_path)
                by_type[:, :, *block.cells] = block.sum(types, count, block.values)[:2]
        return sums, by_type
