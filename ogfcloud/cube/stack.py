"""Pixels of several layers, kept compact until a model needs them as rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ogfcloud.features.embeddings import to_values
from ogfcloud.sources.base import Layout, Patch

ROWS_AT_ONCE = 65_536


@dataclass(frozen=True)
class Stack:
    """The same pixels in each of several layers, as a window or as a flat list."""

    layouts: Sequence[Layout]
    patches: Sequence[Patch]

    def select(self, pixels: np.ndarray) -> "Stack":
        """A flat stack of some pixels, given by their positions in row-major order."""
        patches = [
            Patch(
                patch.values.reshape(len(patch.values), -1).take(pixels, axis=1),
                None if patch.scale is None else patch.scale.take(pixels),
            )
            for patch in self.patches
        ]
        return Stack(self.layouts, patches)

    def rows(self, pixels: np.ndarray) -> np.ndarray:
        """Some pixels as (pixel, band) float32 in physical units, stored band by band."""
        ends = np.cumsum([len(layout.bands) for layout in self.layouts])
        bands = np.empty((ends[-1], len(pixels)), np.float32)
        parts = zip(self.layouts, self.select(pixels).patches, np.split(bands, ends), strict=False)
        for layout, patch, part in parts:
            if layout.codebook and patch.scale is not None:
                to_values(patch.values, patch.scale, layout.codebook, out=part)
            else:
                part[:] = patch.values
        return bands.T

    def batches(self, pixels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some pixels' positions and `rows`, a bounded number at a time."""
        for start in range(0, len(pixels), ROWS_AT_ONCE):
            batch = pixels[start : start + ROWS_AT_ONCE]
            yield batch, self.rows(batch)
