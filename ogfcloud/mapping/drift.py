"""Bring one year's imagery onto another's scale, by the ground that has not changed.

It is relative radiometric normalisation: a gain and an offset for each band, from pixels that are
found to be invariant while they are being fitted.
"""

from dataclasses import dataclass

import numpy as np

_CORE_SHARE = 0.25
"""The fit starts from this share of the pixels, that moved most alike. The rest may be felled."""
_STARTS, _ROUNDS = 40, 30
_SIGMAS = 3
_LEAST_NOISE = 0.05
"""Of a band's spread. Where two years are nearly equal, rounding is then no disturbance."""
_MAD_TO_SD = 1.4826


@dataclass(frozen=True)
class Normalisation:
    """For each band: earlier = gain * later + offset, give or take `noise`."""

    gain: np.ndarray
    offset: np.ndarray
    noise: np.ndarray
    """Infinite for a band that has no say."""

    def changed(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """A mask of the (pixel, band) rows that differ by more than drift and noise explain."""
        misfit = (later * self.gain + self.offset - earlier) / self.noise
        return (misfit**2).sum(axis=1) > _SIGMAS**2 * np.isfinite(self.noise).sum()


def normalise(earlier: np.ndarray, later: np.ndarray, measured: np.ndarray) -> Normalisation:
    """Match the mean and the spread of each band on undisturbed ground.

    Parameters
    ----------
    earlier, later
        The same pixels as (pixel, band) rows, in random order.
    measured
        A mask of the bands that may be corrected. Class codes may not.

    Examples
    --------
    >>> earlier = np.random.default_rng(0).normal(20, 3, (1000, 1))
    >>> later = np.where(np.arange(1000)[:, None] % 5 < 2, 2, earlier) * 1.25 + 4  # 40% felled
    >>> found = normalise(earlier, later, np.array([True]))
    >>> found.gain.round(2), found.offset.round(2), int(found.changed(earlier, later).sum())
    (array([0.8]), array([-3.2]), 400)
    """
    earlier, later = earlier.astype(float), later.astype(float)
    spread = earlier.std(axis=0)
    used = measured & (spread > 0)
    same = _core((later - earlier)[:, used] / spread[used])
    for _ in range(_ROUNDS):
        old, new = earlier[same], later[same]
        scalable = used & (old.std(axis=0) > 0) & (new.std(axis=0) > 0)
        gain = np.divide(old.std(axis=0), new.std(axis=0), np.ones(len(used)), where=scalable)
        offset = np.where(used, old.mean(axis=0) - gain * new.mean(axis=0), 0)
        noise = _MAD_TO_SD * np.median(np.abs(new * gain + offset - old), axis=0)
        found = Normalisation(
            gain, offset, np.where(used, noise.clip(_LEAST_NOISE * spread), np.inf)
        )
        before, same = same, ~found.changed(earlier, later)
        if (same == before).all() or not same.any():
            break
    return found


def _core(moves: np.ndarray) -> np.ndarray:
    """A mask of the tightest cluster among the pixels' moves."""
    distances = np.array([((moves - start) ** 2).sum(axis=1) for start in moves[:_STARTS]])
    radii = np.quantile(distances, _CORE_SHARE, axis=1)
    return distances[radii.argmin()] <= radii.min()
