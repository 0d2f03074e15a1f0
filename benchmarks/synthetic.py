"""A source that simulates an embedding tile by tile, for areas too large to keep on disk."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pystac
from odc.geo.geobox import GeoBox

from ogfcloud.grid import Grid
from ogfcloud.sources.base import Layout, Patch, Source

BANDS = 134
_STEP = 1 / 32  # of an int8 code
_draw = np.random.default_rng(0)
_WAVES_PER_M = _draw.normal(size=(2, BANDS)) / _draw.uniform(1e3, 5e4, BANDS)
_WAVES_PER_M[:, 1] = 1 / 150  # the stands, which give a map its many patches
# Eigenvalues fall as rank^-1.8, like those of real AlphaEarth samples.
_SPREAD = np.arange(1, BANDS + 1) ** -0.9
_MIXING = (np.linalg.qr(_draw.normal(size=(BANDS, BANDS)))[0] * _SPREAD * 8).astype(np.float32)


def wave(axis: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The smooth part of one principal axis, at points or on a row of x and a column of y."""
    east, north = _WAVES_PER_M[:, axis]
    return np.cos(east * x + axis).astype(np.float32) * np.cos(north * y).astype(np.float32)


class Synthetic(Source):
    """Waves plus noise: like an embedding, int8 on a fine grid and float32 on a coarse one."""

    source: Literal["synthetic"] = "synthetic"
    forest: bool = False
    """Give a mask that is all forest, in place of the embedding."""
    bands: int = BANDS

    def search(self, grid: Grid, year: int | None) -> list[pystac.Item]:
        return [pystac.Item("simulated", None, None, datetime(2020, 1, 1, tzinfo=UTC), {})]

    def layout(self, items: Sequence[pystac.Item], grid: Grid, year: int | None) -> Layout:
        if self.forest:
            return Layout(("forest",))
        codebook = tuple(code * _STEP for code in range(-128, 128))
        bands = tuple(f"b{band}" for band in range(self.bands))
        return Layout(bands, codebook=codebook if grid.resolution_m < 100 else None)

    def read(self, items: Sequence[pystac.Item], layout: Layout, geobox: GeoBox) -> Patch:
        if self.forest:
            return Patch(np.ones((1, *geobox.shape), np.float32))
        y, x = (axis.values for axis in geobox.coordinates.values())
        noise = np.random.default_rng([int(x[0]), int(y[0])])
        axes = noise.standard_normal((self.bands, len(y), len(x)), np.float32)
        for axis, plane in enumerate(axes):
            plane *= 0.5
            plane += 1.7 * wave(axis, x, y[:, None])
        values = np.tensordot(_MIXING[: self.bands, : self.bands], axes, 1)
        if not layout.codebook:
            return Patch(values)
        codes = np.clip(values / _STEP, -127, 127, out=values).astype(np.int8)
        return Patch(codes, np.ones(geobox.shape, np.float32))
