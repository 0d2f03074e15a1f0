"""The `fagaras` preset on simulated files in each provider's layout, from search to report."""

import json
from functools import partial

import geopandas as gpd
import numpy as np
import pyproj
import shapely
import yaml
from affine import Affine

from ogfcloud import Study
from ogfcloud.presets import write_preset
from ogfcloud.sources.embedding import PUBLIC_BUCKET
from tests.providers import alphaearth, dem, geofabrik, sentinel2, tessera, worldcover
from tests.services.storage import MINIO
from tests.sources.rasters import write

YEAR = 2020
WEST, SOUTH, SIDE_M, ACROSS = 5_454_000, 2_604_200, 120, 8  # across the edge of two TESSERA tiles
AREA = shapely.box(WEST, SOUTH, WEST + ACROSS * SIDE_M, SOUTH + ACROSS * SIDE_M)
BOUNDS = tuple(gpd.GeoSeries([AREA.buffer(200)], crs=3035).to_crs(4326).total_bounds)
OLD = np.random.default_rng(0).random((ACROSS, ACROSS)) < 0.4
TO_GRID = pyproj.Transformer.from_crs(4326, 3035, always_xy=True).transform


def is_old(lon, lat):
    x, y = TO_GRID(lon, lat)
    return OLD[
        ((y - SOUTH) // SIDE_M).astype(int) % ACROSS, ((x - WEST) // SIDE_M).astype(int) % ACROSS
    ]


def embedding(bands, lon, lat):
    """Unit vectors that tell the classes apart. No other layer does."""
    vectors = np.random.default_rng(int(lon.sum())).normal(size=(bands, *lon.shape))
    vectors[:4] += 3 * is_old(lon, lat)
    return vectors / np.linalg.norm(vectors, axis=0)


def season(lon, lat, day):
    return {"red": 0.04, "nir": 0.1 + 0.3 * np.sin(np.pi * day.timetuple().tm_yday / 366) ** 2}


def write_downloads(inputs):
    """The files that the preset tells its user to get."""
    inputs.mkdir()
    gpd.GeoSeries([AREA], crs=3035).to_file(inputs / "fagaras.gpkg")
    y, x = np.indices(OLD.shape).reshape(2, -1) * SIDE_M + [[SOUTH], [WEST]]
    number = np.arange(1, OLD.size + 1)
    columns = {
        "parcel_id": number,
        "ogf_reference_label": np.where(number % 8, np.where(OLD.ravel(), "ogf", "non_ogf"), None),
        "CORINE_forest_type": np.where(number % 3, "mixed", "broadleaf"),
    }
    parcels = gpd.GeoDataFrame(columns, geometry=shapely.box(x, y, x + 110, y + 110), crs=3035)
    parcels.to_file(inputs / "ogf_labels_predictions.gpkg")
    dem.write_fabdem(inputs, "", BOUNDS, YEAR, lambda lon, lat: 1000 + 9000 * (lat - BOUNDS[1]))
    lines = [shapely.LineString([(WEST + k, SOUTH), (WEST, SOUTH + k)]) for k in (300, 600, 900)]
    roads = gpd.GeoDataFrame({"fclass": ["primary", "track", "path"]}, geometry=lines, crs=3035)
    geofabrik.write_extract(inputs, "", roads)
    (inputs / "europe/romania-latest-free.gpkg.zip").rename(inputs / "romania-latest-free.gpkg.zip")
    disturbed = np.zeros((39, 40, 40), "uint8")
    disturbed[20, 20, 20] = 1
    corner = Affine(30, 0, WEST - 90, 0, -30, SOUTH + 1080)
    name = "annual_disturbances_1985_2023_romania.tif"
    write(inputs / name, disturbed, corner, "EPSG:3035", nodata=255)


def publish_providers(folder, minio, stac):
    """Fill the providers' public buckets, and return the scenes that the catalogue lists."""
    plain = dict.fromkeys([*worldcover.BANDS, "map"], 0.1)
    worldcover.write_worldcover(folder, MINIO, BOUNDS, YEAR, lambda *_: plain)
    shared = folder / PUBLIC_BUCKET
    tessera.write_tiles(shared / "tessera/tessera", "", BOUNDS, YEAR, partial(embedding, 128))
    alphaearth.write_files(
        shared / "tge-labs/aef/v1/annual", "", BOUNDS, YEAR, partial(embedding, 64)
    )
    scenes = sentinel2.write_year(folder, MINIO, BOUNDS, YEAR, season, every_days=3)
    stac.add_collection("sentinel-2-c1-l2a")
    stac.add_items("sentinel-2-c1-l2a", scenes)
    for name in (path.name for path in folder.iterdir()):
        rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
        rule["Resource"] = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        minio.mkdir(name)
        minio.call_s3("put_bucket_policy", Bucket=name, Policy=policy)
    files = [path for path in folder.rglob("*") if path.is_file()]
    minio.pipe({str(path.relative_to(folder)): path.read_bytes() for path in files})
    return scenes


def test_the_preset_runs_from_a_paged_search_to_a_report_on_s3(stac, minio, bucket, tmp_path):
    scenes = publish_providers(tmp_path / "providers", minio, stac)
    path = write_preset(tmp_path, "fagaras")
    write_downloads(tmp_path / "inputs")
    settings = yaml.safe_load(path.read_bytes())
    settings["output"], layers = bucket, settings["layers"]
    layers["phenology"]["catalog"], layers["worldcover"]["url"] = stac.url, MINIO
    layers["tessera"]["public_endpoint"] = layers["alphaearth"]["public_endpoint"] = MINIO
    settings["validation"] |= {"trials": 1, "max_trees": 12}
    settings["map"]["area_replicates"] = 2
    path.write_text(yaml.safe_dump(settings, sort_keys=False))

    study = Study.from_file(path)
    whole = study.plan()
    assert set(whole.values["layer"]) == set(layers)
    plan = whole.layers.set_index("layer")
    assert plan.loc["phenology", "items"] == len(scenes) > 100, "more than one page"
    assert plan.loc["tessera", "items"] > 1
    assert (plan["coverage"] > 0.999).all()
    sizes = [plan.loc[list(names), "bands"].sum() for names in study.config.sets.values()]
    assert sizes == [6, 28, 70, 134, 2]

    result = study.run(progress=False)
    assert result.path.startswith(bucket)
    skill = result.metrics.query("metric == 'roc_auc' and buffer_km == 0").set_index("feature_set")
    assert len(skill) == 5
    assert (skill.loc[["baseline_tessera", "baseline_alphaearth"], "value"] > 0.95).all()
    assert (result.parcels["old_growth"] == OLD.ravel()).mean() > 0.95
    [warning] = [note for note in result.summary["notes"] if note.startswith("Layer")]
    assert "will remove the NPY tiles" in warning
    report = minio.cat_file(f"{result.path}/report.html").decode()
    credits = " ".join(result.table("layers")["attribution"])
    for credit in (
        "FABDEM",
        "non-commercial use only",
        "OpenStreetMap",
        "ESA WorldCover",
        "Copernicus Sentinel data 2020",
        "Google DeepMind",
        "University of Cambridge",
    ):
        assert credit in credits
        assert credit in report
