"""Tell a real fall in a parcel's score from the noise between two years' imagery."""

import numpy as np

SMALLEST_FALL = 0.1


def fall_threshold(changes: np.ndarray) -> float:
    """How far a score must fall before noise cannot explain it.

    Forest does not become old-growth within a few years, so rises in score are noise, and they
    measure it without being swayed by felling, however widespread. The threshold is twice the
    99th percentile of the changes, and at least `SMALLEST_FALL`.

    Parameters
    ----------
    changes
        Every parcel's new score minus its old one. NaN is ignored.

    Examples
    --------
    >>> fall_threshold(np.array([-0.9, -0.8, -0.1, 0.0, 0.15, 0.15]))
    0.3
    >>> fall_threshold(np.array([-0.9, 0.0, 0.0]))
    0.1
    """
    known = changes[~np.isnan(changes)]
    return max(2 * float(np.quantile(known, 0.99)) if len(known) else 0, SMALLEST_FALL)
