"""Exact TreeSHAP, summed over groups of bands.

At a leaf, each band on the path has a factor ``z + (o - z) t``, where `o` is 1 if the pixel passes
all of that band's splits and `z` is the share of the training data that does. A band's Shapley
value is the leaf's value, times ``o - z``, times the integral of the other bands' factors over t
from 0 to 1. That is a polynomial, so a few Gauss-Legendre points give it exactly. Products are
handed down a tree and sums back up, so a node costs a few vector operations on a block of pixels.
"""

import numba
import numpy as np
from numpy.polynomial.legendre import leggauss

from ogfcloud.models.trees import Trees
from ogfcloud.threads import map_slices

_BLOCK_ROWS = 256


def shapley_values(trees: Trees, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """What each group of bands adds to each pixel's sum of leaves, beyond the training mean.

    Parameters
    ----------
    trees
    rows : (pixels, bands) array
    groups : (bands,) array
        Each band's group, from 0.

    Returns
    -------
    (pixels, groups) array
        XGBoost's ``pred_contribs``, summed by group. For a booster they are in log-odds.

    References
    ----------
    Lundberg et al. (2020), From local explanations to global understanding with explainable AI for
    trees. Nature Machine Intelligence 2, 56-67.

    Examples
    --------
    One split sends 3 in 4 training pixels to a leaf of 0 and the rest to 8, so the mean is 2.

    >>> stump = Trees(
    ...     np.array([3]), np.int32([1, -1, -1]), np.int32([2, -1, -1]), np.int32([0, 0, 0]),
    ...     np.float32([5, 0, 0]), np.zeros(3, bool), np.float32([0, 0, 8]), np.float32([4, 3, 1]),
    ...     base=0, n_bands=2,
    ... )
    >>> shapley_values(stump, np.array([[1, 0], [9, 0]]), np.array([0, 1])).round(4)
    array([[-2.,  0.],
           [ 6.,  0.]])
    """
    roots = np.cumsum(trees.sizes) - trees.sizes
    offsets = np.repeat(roots, trees.sizes)[:, None]
    children = np.column_stack([trees.left, trees.right])
    children = np.where(children < 0, -1, children + offsets)
    levels = _count_levels(roots, children)
    points, weights = leggauss(max(min(levels - 1, trees.n_bands) + 1, 2) // 2)
    rule = (points + 1) / 2, weights / 2
    nodes = children, trees.band, trees.cut, trees.missing_left, trees.value, trees.weight
    groups, count = np.asarray(groups, np.int64), int(np.max(groups)) + 1

    def explain(part: slice) -> np.ndarray:
        columns = np.ascontiguousarray(rows[part].T, np.float32)
        pixels = columns.shape[1]
        products, sums = np.ones((2, levels, len(points), pixels), np.float32)
        passes, totals = np.ones((levels, pixels), np.float32), np.zeros((count, pixels))
        path, shares = np.zeros((levels, 4), np.int64), np.ones(levels)
        _walk(roots, *nodes, groups, *rule, columns, path, shares, passes, products, sums, totals)
        return totals.T

    return np.vstack([np.empty((0, count)), *map_slices(explain, len(rows), _BLOCK_ROWS)])


def _count_levels(roots: np.ndarray, children: np.ndarray) -> int:
    levels, nodes = 0, roots
    while len(nodes):
        below = children[nodes]
        levels, nodes = levels + 1, below[below >= 0]
    return levels


# For each level of the path: its node, the band that led to it, the last level above that the same
# band led to (or the root's, whose factor is 1), and how many of its children have been visited.
_NODE, _BAND, _EARLIER, _VISITED = range(4)


@numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract"})
def _walk(
    roots: np.ndarray,
    children: np.ndarray,
    bands: np.ndarray,
    cuts: np.ndarray,
    missing_left: np.ndarray,
    values: np.ndarray,
    cover: np.ndarray,
    groups: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    path: np.ndarray,
    shares: np.ndarray,
    passes: np.ndarray,
    products: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Visit every node depth first. By level, `shares` holds z and `passes` holds o.

    The steps down and up share one function: apart, they take twice as long to compile and to run.
    """
    pixels = columns.shape[1]
    for root in roots:
        level, path[0, _NODE], path[0, _VISITED] = 0, root, 0
        while level >= 0:
            node, side = path[level, _NODE], path[level, _VISITED]
            if side < 2 and children[node, 0] >= 0:
                # Down to the next child, updating the factor of the band that leads there.
                child, band, earlier = children[node, side], bands[node], level
                while earlier and path[earlier, _BAND] != band:
                    earlier -= 1
                path[level, _VISITED] += 1
                level += 1
                path[level, _NODE], path[level, _BAND] = child, band
                path[level, _EARLIER], path[level, _VISITED] = earlier, 0
                was = shares[earlier]
                z = shares[level] = was * cover[child] / cover[node]
                passed, passing, column = passes[earlier], passes[level], columns[band]
                cut, missing, left = cuts[node], missing_left[node], side == 0
                for i in range(pixels):
                    goes_left = (column[i] < cut) | (missing & (column[i] != column[i]))
                    passing[i] = passed[i] * np.float32(goes_left == left)
                value = values[child] if children[child, 0] < 0 else np.float32(0)
                for q in range(len(points)):
                    # The band's new factor over its old one, for a pixel that left the path at an
                    # earlier split, plus what changes if it did not, and if it passes this one too.
                    t = points[q]
                    old = was + (1 - was) * t
                    gone, here = np.float32(z / was), np.float32(z * (1 - t) / old - z / was)
                    stays = np.float32(t / old)
                    above, product = products[level - 1, q], products[level, q]
                    below = sums[level, q]
                    for i in range(pixels):
                        product[i] = above[i] * (gone + passed[i] * here + passing[i] * stays)
                        below[i] = value * product[i]
                continue
            if level:
                # Up, crediting the band that led here with the leaves below.
                earlier = path[level, _EARLIER]
                z, was, passed, passing = (
                    shares[level],
                    shares[earlier],
                    passes[earlier],
                    passes[level],
                )
                total = totals[groups[path[level, _BAND]]]
                for q in range(len(points)):
                    # The band's (o - z) / factor, less what its earlier split takes from here.
                    t, weight = points[q], weights[q]
                    here = np.float32(-weight * (1 / (1 - t) + (1 - was) / (was + (1 - was) * t)))
                    stays = np.float32(weight * (1 / (1 - t) + (1 - z) / (z + (1 - z) * t)))
                    below, above = sums[level, q], sums[level - 1, q]
                    for i in range(pixels):
                        total[i] += below[i] * (passed[i] * here + passing[i] * stays)
                        above[i] += below[i]
            level -= 1
