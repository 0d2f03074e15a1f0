"""Embeddings that are kept as int8 codes, where value = codebook[code + 128] * scale."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from ogfcloud.features.resample import span


def to_values(
    codes: np.ndarray,
    scale: np.ndarray,
    codebook: Sequence[float] | np.ndarray,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Turn (band, ...) int8 codes into float32 in physical units.

    >>> to_values(np.int8([[-2, 3]]), np.float32([0.5, np.nan]), range(-128, 128))
    array([[-1., nan]], dtype=float32)
    """
    by_byte = np.roll(np.asarray(codebook, np.float32), 128)
    values = np.empty(codes.shape, np.float32) if out is None else out
    for band_codes, band in zip(codes.view(np.uint8), values, strict=True):
        np.multiply(by_byte.take(band_codes), scale, out=band)
    return values


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def average_codes(
    codes: np.ndarray,
    scale: np.ndarray,
    codebook: np.ndarray,
    corner: tuple[int, int],
    centres: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """As `resample.average` of the decoded values, with each cell's weights found only once."""
    bands, height, width = codes.shape
    flat, by_byte = codes.reshape(bands, -1).view(np.uint8), np.roll(codebook, 128)
    out = np.full((bands, centres.shape[1], centres.shape[2]), np.nan, np.float32)
    pixels, weights = np.empty(height * width, np.uint32), np.empty(height * width, np.float32)
    for y in range(centres.shape[1]):
        for x in range(centres.shape[2]):
            y0, y1 = span(centres[0, y, x] - corner[0], sizes[0, y, x], height)
            x0, x1 = span(centres[1, y, x] - corner[1], sizes[1, y, x], width)
            count, covered = 0, 0.0
            for i in range(int(y0), int(np.ceil(y1))):
                for j in range(int(x0), int(np.ceil(x1))):
                    if not np.isnan(scale[i, j]):
                        area = (min(i + 1, y1) - max(i, y0)) * (min(j + 1, x1) - max(j, x0))
                        pixels[count], weights[count] = i * width + j, area * scale[i, j]
                        count, covered = count + 1, covered + area
            for band in range(bands if count else 0):
                plane, total = flat[band], np.float32(0)
                for k in range(count):
                    total += weights[k] * by_byte[plane[pixels[k]]]
                out[band, y, x] = total / covered
    return out
