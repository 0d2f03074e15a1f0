"""The four bands that alerts read, held in a byte each, and the indices made of them."""

import numpy as np
from numba import njit

BANDS = ("blue", "red", "nir", "swir16")
BLUE, RED, NIR, SWIR, FRINGE = range(5)
"""A scene's planes. The last is 1 near cloud, whose thin edge and shadow every mask misses."""
MISSING = 0
_CLOUD_M, _FRINGE_M = 30, 150
"""A masked patch is cloud if it reaches this far around some pixel, and its fringe's width."""

REFLECTANCE = (np.arange(256, dtype=np.float32) / 255) ** 2
"""What each code stands for. Steps are finest where forest is, among the dark values."""
_DARKEST = REFLECTANCE[1]


def halo_for(resolution_m: float) -> int:
    """How many pixels around a window have a say in its `FRINGE`."""
    return 2 * round(_CLOUD_M / resolution_m) + round(_FRINGE_M / resolution_m)


def encode(reflectance: np.ndarray, inside: np.ndarray, resolution_m: float) -> np.ndarray:
    """The planes of a scene, from its (band, y, x) reflectance with NaN where it is masked.

    Ground that is not `inside` is missing, and is not taken for cloud.

    >>> blue, swir = [0.04, -0.01, 0.04], [0.36, 1.2, np.nan]
    >>> scene = encode(np.array([[blue], [blue], [swir], [swir]]), np.ones((1, 3), bool), 100)
    >>> scene[[BLUE, SWIR, FRINGE], 0].tolist()
    [[51, 1, 0], [153, 255, 0], [1, 1, 1]]
    """
    scene = np.empty((FRINGE + 1, *inside.shape), np.uint8)
    _encode(reflectance.reshape(FRINGE, -1), inside.ravel(), scene.reshape(FRINGE + 1, -1))
    core, reach = round(_CLOUD_M / resolution_m), round(_FRINGE_M / resolution_m)
    cloud = ~_spread((scene[SWIR] != MISSING) | ~inside, core)
    scene[FRINGE] = _spread(cloud, core + reach)
    return scene


@njit(nogil=True, cache=True, error_model="numpy")
def _encode(reflectance: np.ndarray, inside: np.ndarray, scene: np.ndarray) -> None:
    seen = scene[FRINGE]
    for at in range(len(inside)):
        seen[at] = inside[at]
    for band in range(FRINGE):
        values = reflectance[band]
        for at in range(len(inside)):
            seen[at] &= values[at] == values[at]
    for band in range(FRINGE):
        values, codes = reflectance[band], scene[band]
        for at in range(len(inside)):
            value = values[at] if values[at] > _DARKEST else _DARKEST
            root = np.sqrt(value if value < np.float32(1) else np.float32(1))
            codes[at] = np.int32(np.float32(255) * root + np.float32(0.5)) * seen[at]


def _spread(mask: np.ndarray, reach: int) -> np.ndarray:
    """Widen a mask by some pixels each way. Windows that double are far faster than SciPy's."""
    (height, width), side = mask.shape, 2 * reach + 1
    padded = np.zeros((height + side, width + side), bool)
    padded[reach : reach + height, reach : reach + width] = mask
    flat, row = padded.ravel(), padded.shape[1]
    for stride in (1, row):
        covered = 1
        while step := min(covered, side - covered):
            flat, covered = flat[: -step * stride] | flat[step * stride :], covered + step
    return flat[: height * row].reshape(height, row)[:, :width]


@njit(inline="always")
def contrast(first: int, second: int) -> np.float32:
    """The normalised difference of two codes: NDMI of nir and swir16, or NDVI of nir and red."""
    one, other = np.float32(first) * np.float32(first), np.float32(second) * np.float32(second)
    return (one - other) / (one + other)


@njit(inline="always")
def haze(blue: int, red: int) -> float:
    """Near zero for leaves and soil alike, and more under cloud, haze and snow.

    It is the haze optimised transform, as in Fmask (Zhu and Woodcock 2012).
    """
    return REFLECTANCE[blue] - np.float32(0.5) * REFLECTANCE[red]


def false_colour(scene: np.ndarray) -> np.ndarray:
    """(y, x, 3) bytes in which leaves are green, bare ground is pink, and what is missing white.

    The stretch is fixed, so that two scenes can be compared by eye.
    """
    shares = REFLECTANCE[scene[[SWIR, NIR, RED]]].transpose(1, 2, 0) / (0.35, 0.55, 0.2)
    shares[scene[SWIR] == MISSING] = 1
    return (255 * shares.clip(0, 1)).astype(np.uint8)
