"""Smooth random surfaces that can be evaluated anywhere, so that no whole raster is ever held."""

import zlib

import numpy as np

_WAVES = 24


def stream(seed: int, name: str, *numbers: int) -> np.random.Generator:
    """Random numbers that depend on what they are for, not on what was drawn before."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()), *numbers])


def surface(
    rng: np.random.Generator, x: np.ndarray, y: np.ndarray, wavelength_m: float
) -> np.ndarray:
    """A sum of random plane waves, with mean 0 and variance 1.

    Wavelengths lie within a factor of two of `wavelength_m`, so the surface has no long trend.
    Equal streams give the same surface, wherever it is sampled.

    >>> x = np.array([0.0, 700.0])
    >>> both = surface(stream(1, "hills"), x, x, 500)
    >>> bool(np.isclose(both[1], surface(stream(1, "hills"), x[1:], x[1:], 500)[0]))
    True
    """
    numbers = 2 * np.pi / wavelength_m * 2 ** rng.uniform(-1, 1, _WAVES)
    bearings = np.pi * (np.arange(_WAVES) + rng.random(_WAVES)) / _WAVES
    phases = rng.uniform(0, 2 * np.pi, _WAVES)
    total = np.zeros(np.broadcast(x, y).shape)
    for number, bearing, phase in zip(numbers, bearings, phases, strict=True):
        angle = x * (number * np.sin(bearing)) + (y * (number * np.cos(bearing)) + phase)
        total += np.cos(angle, dtype=np.float32)
    return total * np.sqrt(2 / _WAVES)


def highest(scores: np.ndarray, count: int, among: np.ndarray | bool = True) -> np.ndarray:
    """Mark the `count` highest scores among some candidates.

    >>> highest(np.array([5, 1, 9, 3]), 2, among=np.array([True, True, False, True]))
    array([ True, False, False,  True])
    """
    marked = np.zeros(len(scores), bool)
    marked[np.argsort(np.where(among, -scores, np.inf), kind="stable")[:count]] = True
    return marked & among


def standardise(values: np.ndarray) -> np.ndarray:
    """Shift and scale to mean 0 and variance 1."""
    return (values - values.mean(axis=0)) / values.std(axis=0)
