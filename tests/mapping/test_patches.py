import numpy as np
import pytest
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.features import rasterize
from scipy import ndimage

from ogfcloud.engine.records import put
from ogfcloud.engine.store import Store
from ogfcloud.mapping.patches import find_pieces, inner_points, join_pieces

SHAPE = 37, 45
GEOBOX = GeoBox(SHAPE, Affine(10, 0, 4_321_000, 0, -10, 3_210_000), "EPSG:3035")
VALUES = np.random.default_rng(0).integers(1, 1000, SHAPE)


def pieces_of(mask, size, **options):
    for row in range(0, SHAPE[0], size):
        for column in range(0, SHAPE[1], size):
            window = np.s_[row : row + size, column : column + size]
            planes = {"sums": {"total": VALUES[window]}, "minima": {"least": VALUES[window]}}
            yield find_pieces(mask[window], (row, column), **planes, **options)


def speckle(share):
    return np.random.default_rng(1).random(SHAPE) < share


@pytest.mark.parametrize("size", [3, 16, 64])
@pytest.mark.parametrize(("share", "diagonal"), [(0.35, True), (0.55, False), (0.8, False)])
@pytest.mark.parametrize("min_cells", [1, 6])
def test_patches_are_those_of_the_whole_raster_for_any_tile_size(size, share, diagonal, min_cells):
    mask, options = speckle(share), {"diagonal": diagonal, "min_cells": min_cells}
    labels, _ = ndimage.label(mask, np.ones((3, 3)) if diagonal else None)
    cells = np.bincount(labels.ravel())
    kept = 1 + np.flatnonzero(cells[1:] >= min_cells)

    patches = join_pieces(pieces_of(mask, size, **options), GEOBOX)

    assert patches["cells"].tolist() == cells[kept].tolist()
    assert patches["total"].tolist() == ndimage.sum(VALUES, labels, kept).tolist()
    assert patches["least"].tolist() == ndimage.minimum(VALUES, labels, kept).tolist()
    burnt = rasterize(zip(patches.geometry, kept, strict=True), SHAPE, transform=GEOBOX.transform)
    np.testing.assert_array_equal(burnt, np.where(np.isin(labels, kept), labels, 0))
    assert patches.is_valid.all()
    whole = join_pieces(pieces_of(mask, 64, **options), GEOBOX)
    assert patches.geometry.to_wkb().tolist() == whole.geometry.to_wkb().tolist()


def test_an_empty_raster_has_no_patches_but_all_columns(tmp_path):
    store = Store(str(tmp_path))
    stored = [put(store, one).load(store) for one in pieces_of(speckle(0), 32)]

    patches = join_pieces(stored, GEOBOX)

    assert list(patches) == ["cells", "total", "least", "geometry"]
    assert patches.empty
    assert inner_points(patches).empty


def test_pieces_are_records(tmp_path):
    store, pieces = Store(str(tmp_path)), list(pieces_of(speckle(0.5), 32))

    stored = join_pieces([put(store, one).load(store) for one in pieces], GEOBOX)

    assert stored.equals(join_pieces(pieces, GEOBOX))


def test_the_point_of_a_ring_lies_in_the_ring():
    ring = np.zeros(SHAPE, bool)
    ring[5:30, 5:30], ring[7:28, 7:28] = True, False
    patches = join_pieces(pieces_of(ring, 16), GEOBOX)

    ((latitude, longitude),) = inner_points(patches).to_numpy()

    assert patches.to_crs(4326).contains(shapely.Point(longitude, latitude)).all()
