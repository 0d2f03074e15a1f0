"""Simulated parcels and fields with known properties."""

import numpy as np
import shapely
from scipy.spatial.distance import cdist


def squares(columns, rows, *, gap_m=0):
    """A lattice of 100 m parcels, which touch unless there is a gap."""
    x, y = (axis.ravel() * (100 + gap_m) for axis in np.mgrid[:columns, :rows])
    return shapely.box(x, y, x + 100, y + 100)


def gaussian_fields(points, range_m, count, rng):
    """Columns of unit variance whose semivariogram is spherical with exactly this range."""
    h = np.minimum(cdist(points, points) / range_m, 1)
    root = np.linalg.cholesky(1 - 1.5 * h + 0.5 * h**3 + 1e-9 * np.eye(len(points)))
    return root @ rng.normal(size=(len(points), count))
