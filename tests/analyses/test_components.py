import numpy as np
import pandas as pd
import rasterio

from tests import tiny


def test_a_thinned_cube_keeps_its_places_whatever_the_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr("ogfcloud.analyses.components._MOST_CELLS", 1000)
    tiny.write_study(tmp_path)
    columns = np.indices(tiny.make_height().shape)[1]
    noise = np.random.default_rng(0).normal(0, 0.01, (32, *columns.shape))
    tiny.write_raster(tmp_path / "noise.tif", (columns + noise).astype("float32"))
    one, other = (
        tiny.write_study(
            tmp_path,
            grid={"tile_size": size},
            validation={"trials": 1},
            map={"area_replicates": 0},
            analyses={"autocorrelation": True},
        ).run(progress=False)
        for size in (47, 128)
    )
    for name in ("variograms", "components"):
        pd.testing.assert_frame_equal(one.table(name), other.table(name), rtol=1e-4)
    with rasterio.open(one.path / "components/noise.tif") as raster:
        first = raster.read(1)[0]
        x = np.array(raster.xy(0, np.arange(raster.width))[0])
        assert raster.res == (3 * tiny.STEP, 3 * tiny.STEP)
    assert x[0] == tiny.WEST + 1.5 * tiny.STEP  # the centre of the grid's first cell
    assert abs(np.corrcoef(x, first)[0, 1]) > 0.9999
