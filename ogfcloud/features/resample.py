"""Kernels that take values from a (band, y, x) block at given positions.

`centres` is (2, y, x): the row and column of each output pixel, where pixel k spans k to k + 1 and
the block starts at (`top`, `left`), or at `corner`. `sizes` is each one's extent in rows and
columns. An `out` is filled beforehand, and keeps that value wherever the block has nothing to give.
"""

import numpy as np
from numba import njit

_SLIVER = 2.0**-13  # of a pixel: positions are rounded, so a thinner overlap is not real


@njit(nogil=True, cache=True)
def nearest(block: np.ndarray, top: int, left: int, centres: np.ndarray, out: np.ndarray) -> None:
    """Copy the pixel under each position."""
    bands, height, width = block.shape
    pixels, cells = block.reshape(bands, -1), out.reshape(bands, -1)
    outside = np.uint32(height * width)
    sources = np.full(cells.shape[1], outside)
    for y in range(centres.shape[1]):
        for x in range(centres.shape[2]):
            row, column = centres[0, y, x] - top, centres[1, y, x] - left
            if 0 <= row < height and 0 <= column < width:
                sources[y * out.shape[2] + x] = int(row) * width + int(column)
    # A slanted path through memory waits at each row, so a band is first copied into the cache.
    near = np.empty(height * width, block.dtype)
    for band in range(bands):
        plane, target = pixels[band], cells[band]
        for k in range(len(near)):
            near[k] = plane[k]
        for k in range(len(sources)):
            if sources[k] != outside:
                target[k] = near[sources[k]]


@njit(nogil=True, cache=True)
def _at(block: np.ndarray, band: int, row: int, column: int) -> float:
    inside = 0 <= row < block.shape[1] and 0 <= column < block.shape[2]
    return block[band, row, column] if inside else np.nan


@njit(nogil=True, cache=True)
def _at_edge(block: np.ndarray, band: int, row: float, column: float, extend: bool) -> float:
    """Interpolate where some of the four neighbours are missing."""
    i, j = int(row), int(column)
    own = _at(block, band, i, j)
    down, right = row - i - 0.5, column - j - 0.5
    di, dj = (1 if down > 0 else -1), (1 if right > 0 else -1)
    down, right = abs(down), abs(right)
    along_y, along_x = _at(block, band, i + di, j) - own, _at(block, band, i, j + dj) - own
    if extend:
        along_y = own - _at(block, band, i - di, j) if np.isnan(along_y) else along_y
        along_x = own - _at(block, band, i, j - dj) if np.isnan(along_x) else along_x
        return own + (down * along_y if down else 0.0) + (right * along_x if right else 0.0)
    total, weights = 0.0, (1 - down) * (1 - right)
    for change, weight in (
        (along_y, down * (1 - right)),
        (along_x, (1 - down) * right),
        (_at(block, band, i + di, j + dj) - own, down * right),
    ):
        if not np.isnan(change):
            total += weight * change
            weights += weight
    return own + total / weights


@njit(nogil=True, cache=True)
def bilinear(
    block: np.ndarray, top: int, left: int, centres: np.ndarray, extend: bool, out: np.ndarray
) -> None:
    """Interpolate between four neighbours, wherever the pixel under the position is valid.

    Missing neighbours are left out, or with `extend` the surface's gradient is carried on.
    """
    bands, height, width = block.shape
    for band in range(bands):
        for y in range(centres.shape[1]):
            for x in range(centres.shape[2]):
                row, column = centres[0, y, x] - top, centres[1, y, x] - left
                if not (0 <= row < height and 0 <= column < width):
                    continue
                value = np.nan
                if 0.5 <= row < height - 0.5 and 0.5 <= column < width - 0.5:
                    i, j = np.uint32(row - 0.5), np.uint32(column - 0.5)
                    down, right = row - 0.5 - i, column - 0.5 - j
                    upper = (1 - right) * block[band, i, j] + right * block[band, i, j + 1]
                    lower = (1 - right) * block[band, i + 1, j] + right * block[band, i + 1, j + 1]
                    value = (1 - down) * upper + down * lower
                if np.isnan(value) and not np.isnan(block[band, int(row), int(column)]):
                    value = _at_edge(block, band, row, column, extend)
                out[band, y, x] = value


@njit(nogil=True, cache=True)
def span(centre: float, size: float, length: int) -> tuple[float, float]:
    """Where a cell starts and stops along one axis of a block; nothing if it lies outside."""
    if np.isnan(centre + size):
        return 0.0, 0.0
    start, stop = max(centre - size / 2, 0.0), min(centre + size / 2, length)
    return (start, stop) if start < stop else (0.0, 0.0)


@njit(nogil=True, cache=True)
def average(
    block: np.ndarray, top: int, left: int, centres: np.ndarray, sizes: np.ndarray, out: np.ndarray
) -> None:
    """The area-weighted mean of the valid pixels in a box of `sizes` around each position."""
    bands, height, width = block.shape
    for band in range(bands):
        for y in range(centres.shape[1]):
            for x in range(centres.shape[2]):
                y0, y1 = span(centres[0, y, x] - top, sizes[0, y, x], height)
                x0, x1 = span(centres[1, y, x] - left, sizes[1, y, x], width)
                total = weights = 0.0
                for i in range(int(y0), int(np.ceil(y1))):
                    tall = min(i + 1, y1) - max(i, y0)
                    for j in range(int(x0), int(np.ceil(x1))):
                        if not np.isnan(block[band, i, j]):
                            weight = tall * (min(j + 1, x1) - max(j, x0))
                            total += weight * block[band, i, j]
                            weights += weight
                if weights:
                    out[band, y, x] = total / weights


@njit(nogil=True, cache=True)
def average_codes(
    codes: np.ndarray,
    scale: np.ndarray,
    codebook: np.ndarray,
    corner: tuple[int, int],
    centres: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """As `average` of int8 codes once decoded, with each cell's weights found only once."""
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
            # Four bands share each look-up, and their sums do not wait for each other.
            for a in range(0, bands if count else 0, 4):
                b, c, d = min(a + 1, bands - 1), min(a + 2, bands - 1), min(a + 3, bands - 1)
                sum_a = sum_b = sum_c = sum_d = np.float32(0)
                for k in range(count):
                    weight, pixel = weights[k], pixels[k]
                    sum_a += weight * by_byte[flat[a, pixel]]
                    sum_b += weight * by_byte[flat[b, pixel]]
                    sum_c += weight * by_byte[flat[c, pixel]]
                    sum_d += weight * by_byte[flat[d, pixel]]
                out[a, y, x], out[b, y, x] = sum_a / covered, sum_b / covered
                out[c, y, x], out[d, y, x] = sum_c / covered, sum_d / covered
    return out


@njit(nogil=True, cache=True)
def mode(
    block: np.ndarray, top: int, left: int, centres: np.ndarray, sizes: np.ndarray, out: np.ndarray
) -> None:
    """The class that covers most of a box of `sizes` around each position; the lowest on a tie."""
    bands, height, width = block.shape
    classes, areas = np.empty(height * width, block.dtype), np.empty(height * width)
    for band, y, x in np.ndindex(bands, centres.shape[1], centres.shape[2]):
        y0, y1 = span(centres[0, y, x] - top, sizes[0, y, x], height)
        x0, x1 = span(centres[1, y, x] - left, sizes[1, y, x], width)
        seen = 0
        for i in range(int(y0), int(np.ceil(y1))):
            for j in range(int(x0), int(np.ceil(x1))):
                if np.isnan(block[band, i, j]):
                    continue
                k = 0
                while k < seen and classes[k] != block[band, i, j]:
                    k += 1
                if k == seen:
                    classes[k], areas[k] = block[band, i, j], 0.0
                    seen += 1
                areas[k] += (min(i + 1, y1) - max(i, y0)) * (min(j + 1, x1) - max(j, x0))
        most = 0.0
        for k in range(seen):
            if areas[k] > most or (areas[k] == most and classes[k] < out[band, y, x]):
                out[band, y, x], most = classes[k], areas[k]


@njit(nogil=True, cache=True)
def sum_by_class(
    classes: np.ndarray,
    values: np.ndarray | None,
    corner: tuple[int, int],
    centres: np.ndarray,
    sizes: np.ndarray,
    n_classes: int,
) -> np.ndarray:
    """For each class, its area in each cell, then the sums of `values` and of their squares.

    A pixel counts by how much of it lies in the cell, and not at all if its value is NaN. A class
    is a number from 0, or -1 where missing.

    Returns
    -------
    numpy.ndarray
        (3, class, y, x), or without values (1, class, y, x).
    """
    sums = np.zeros((centres.shape[1], centres.shape[2], n_classes, 1 if values is None else 3))
    for y in range(centres.shape[1]):
        for x in range(centres.shape[2]):
            y0, y1 = span(centres[0, y, x] - corner[0], sizes[0, y, x], classes.shape[0])
            x0, x1 = span(centres[1, y, x] - corner[1], sizes[1, y, x], classes.shape[1])
            dy, dx = min(_SLIVER, sizes[0, y, x] / 4), min(_SLIVER, sizes[1, y, x] / 4)
            for i in range(int(y0 + dy), int(np.ceil(y1 - dy)) if y1 else 0):
                tall = min(i + 1, y1) - max(i, y0)
                for j in range(int(x0 + dx), int(np.ceil(x1 - dx)) if x1 else 0):
                    kind, area = classes[i, j], tall * (min(j + 1, x1) - max(j, x0))
                    if kind < 0:
                        continue
                    if values is not None:
                        if np.isnan(values[i, j]):
                            continue
                        sums[y, x, kind, 1] += area * values[i, j]
                        sums[y, x, kind, 2] += area * values[i, j] * values[i, j]
                    sums[y, x, kind, 0] += area
    return sums.transpose(3, 2, 0, 1)


@njit(nogil=True, cache=True)
def to_physical(
    stored: np.ndarray,
    fills: np.ndarray,
    largest: float,
    scale: float,
    offset: float,
    out: np.ndarray,
) -> None:
    """Scale a (y, x) plane. It is NaN where it holds one of `fills`, or more than `largest`."""
    for y in range(stored.shape[0]):
        row, physical = stored[y], out[y]
        for x in range(len(row)):
            physical[x] = row[x] * scale + offset if abs(row[x]) < largest else np.nan
        for fill in fills:
            for x in range(len(row)):
                # A product, since a store on a condition is slow on AMD's cores.
                physical[x] *= np.float32(np.nan) if row[x] == fill else np.float32(1)
