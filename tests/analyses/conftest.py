import geopandas as gpd
import numpy as np
import pytest

from tests import tiny


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The tiny study with every analysis, and with inputs whose summaries are known."""
    folder = tmp_path_factory.mktemp("analyses")
    tiny.write_study(folder)
    parcels = tiny.make_parcels()
    parcels.assign(type=np.where(parcels["strip"] == 1, "beech", "fir")).to_file(
        folder / "parcels.gpkg"
    )
    shape, rng = tiny.make_height().shape, np.random.default_rng(2)
    columns = np.indices(shape)[1]
    tiny.write_raster(folder / "dem.tif", (300 + 5 * columns).astype("float32"))
    tiny.write_raster(folder / "forest.tif", (columns < 48).astype("uint8"))
    tiny.write_raster(
        folder / "many.tif", (rng.normal(size=(32, *shape)) + columns / 10).astype("float32")
    )
    old = np.kron(parcels["old"].to_numpy().reshape(tiny.ROWS, -1), np.ones((tiny.SIDE,) * 2))
    tiny.write_raster(folder / "classes.tif", np.where(old, 12, 21).astype("uint8"))
    tiny.write_raster(folder / "percent.tif", np.where(old, 20, 70).astype("uint8"))
    gpd.GeoDataFrame(parcels[parcels["old"] & (parcels["strip"] == 1)]).to_file(
        folder / "west.gpkg"
    )
    return tiny.write_study(
        folder,
        parcels={"forest_type": "type", "fold": "strip"},
        layers={
            "dem": {"source": "terrain", "path": "dem.tif"},
            "many": {"source": "raster", "path": "many.tif"},
            "forest": {"source": "raster", "path": "forest.tif"},
        },
        feature_sets={"blind": ["dem", "many"], "full": ["dem", "height"]},
        validation={"buffers_km": ["auto", 0.5, 50], "trials": 1},
        aoa={"forest": "forest"},
        analyses={
            "all": True,
            "sweep_km": [0.05, 0.5, 1, 2],
            "existing_maps": {
                "right": {"raster": "classes.tif", "values": [12, 22]},
                "wrong": {"raster": "percent.tif", "scale": 0.01},
                "west": {"vector": "west.gpkg"},
            },
        },
    )


@pytest.fixture(scope="session")
def result(study):
    return study.run(progress=False)
