"""Slope, aspect and heat load from a grid of elevations."""

import numpy as np


def slope_and_aspect(
    elevation_m: np.ndarray, width_m: float, height_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Slope and aspect by Horn's weighted differences.

    Beside a gap or the border, differences are one-sided, which is still exact for a plane.

    Parameters
    ----------
    elevation_m : numpy.ndarray
        (y, x), north-up, with NaN where missing.
    width_m, height_m : float
        The size of a cell.

    Returns
    -------
    slope_deg, aspect_deg : numpy.ndarray
        (y, x). Aspect is the way that the ground faces, clockwise from grid north.

    References
    ----------
    Horn (1981), Hill shading and the reflectance map, Proceedings of the IEEE 69.

    Examples
    --------
    Ground that rises by 10 m in each 10 m eastward faces west:

    >>> slope, aspect = slope_and_aspect(np.array([[0.0, 10, 20]] * 3), 10, 10)
    >>> float(slope[1, 1]), float(aspect[1, 1])
    (45.0, 270.0)
    """
    padded = np.pad(elevation_m.astype(float), 1, constant_values=np.nan)
    eastward = _rise_per_column(padded) / width_m
    southward = _rise_per_column(padded.T).T / height_m
    slope = np.degrees(np.arctan(np.hypot(eastward, southward)))
    return slope, np.degrees(np.arctan2(-eastward, southward)) % 360


def heat_load_index(
    slope_deg: np.ndarray, aspect_deg: np.ndarray, latitude_deg: np.ndarray
) -> np.ndarray:
    """Potential heat load, highest on slopes that face the afternoon sun.

    The equation was fitted for latitudes and slopes of 0 to 60 degrees. South of the equator,
    north-west takes the place of south-west.

    Parameters
    ----------
    slope_deg, aspect_deg, latitude_deg : numpy.ndarray
        Aspect is clockwise from true north.

    References
    ----------
    McCune and Keon (2002), Journal of Vegetation Science 13, equation 1, exponentiated.

    Examples
    --------
    Flat ground at 60 degrees gives exp(-1.467 + 1.582 / 2):

    >>> round(float(heat_load_index(0, 0, 60)), 3)
    0.509
    """
    warmest = np.where(latitude_deg < 0, 315, 225)
    folded = np.radians(180 - np.abs((aspect_deg - warmest + 180) % 360 - 180))
    slope, latitude = np.radians(slope_deg), np.radians(np.abs(latitude_deg))
    tilt = 0.607 * np.sin(folded) - (1.5 * np.cos(folded) + 0.262) * np.sin(latitude)
    return np.exp(-1.467 + 1.582 * np.cos(latitude) * np.cos(slope) + tilt * np.sin(slope))


def _rise_per_column(padded: np.ndarray) -> np.ndarray:
    """The mean rise along a cell's own row and the two beside it, weighted 1, 2, 1."""
    steps = np.diff(padded, axis=1)
    before, after = steps[:, :-1], steps[:, 1:]
    rise = np.where(
        np.isnan(before), after, np.where(np.isnan(after), before, (before + after) / 2)
    )
    known = (~np.isnan(rise)).astype(float)
    total, weight = (part[:-2] + 2 * part[1:-1] + part[2:] for part in (np.nan_to_num(rise), known))
    valid = (weight > 0) & ~np.isnan(padded[1:-1, 1:-1])
    return np.divide(total, weight, out=np.full(total.shape, np.nan), where=valid)
