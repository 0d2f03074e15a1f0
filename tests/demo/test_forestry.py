import geopandas as gpd
import pandas as pd
import pytest
import rasterio
import shapely
import yaml
from sklearn.metrics import roc_auc_score

from ogfcloud import Study
from ogfcloud.core.parcel_inputs import ParcelInputs

RULES = {
    "age": "age",
    "age_year": 2015,
    "plans": [
        {"path": f"simulated/plan_{year}.gpkg", "age": "age", "year": year} for year in (2012, 2019)
    ],
    "virgin_forest": "simulated/virgin_forest.gpkg",
    "disturbance_flag": {"column": "disturbance", "harmless": ["none"]},
}
CLIP = {
    "roads": "simulated/roads.gpkg",
    "disturbance": {"path": "simulated/disturbance.tif", "first_year": 2001},
}


def load(study, **block):
    parcels = {"path": "simulated/stands.gpkg", "id": "parcel_id", **block}
    settings = yaml.safe_load(study.read_text()) | {"parcels": parcels}
    return ParcelInputs(Study.from_dict(settings, study.parent).config).parcels


@pytest.fixture(scope="module")
def labels(demo_study):
    return Study.from_file(demo_study).labels().label


@pytest.fixture(scope="module")
def truth(demo_data):
    return pd.read_csv(demo_data / "truth.csv").old_growth


def test_labels_agree_with_the_truth(labels, truth):
    assert labels.dropna().tolist() == truth[labels.notna()].tolist()
    assert truth.mean() == 0.2


def test_the_rules_give_the_labels_of_the_label_column(demo_study, labels):
    assert load(demo_study, rules=RULES).frame.label.equals(labels)


@pytest.mark.parametrize("left_out", ["plans", "disturbance_flag"])
def test_each_record_is_needed_for_those_labels(demo_study, labels, left_out):
    rules = {key: value for key, value in RULES.items() if key != left_out}
    assert not load(demo_study, rules=rules).frame.label.equals(labels)


@pytest.mark.parametrize("kind", CLIP)
def test_clipping_takes_a_little_of_the_labelled_ground(demo_study, kind):
    parcels = load(demo_study, rules=RULES, clip={kind: CLIP[kind]})
    labelled = parcels.frame.label.notna()
    left = shapely.area(parcels.training_shapes[labelled]).sum()
    assert labelled.sum() > 1100
    assert 0.9 < left / parcels.frame.area[labelled].sum() < 0.999


def test_the_existing_maps_are_better_than_chance_and_far_from_perfect(demo_data, truth):
    points = gpd.read_file(demo_data / "parcels.gpkg").representative_point()
    inventory = gpd.read_file(demo_data / "existing_inventory.gpkg")
    listed = points.index.isin(points.sindex.query(inventory.geometry, "contains")[1])
    with rasterio.open(demo_data / "existing_probability.tif") as raster:
        probability = raster.read(1)[
            rasterio.transform.rowcol(raster.transform, points.x, points.y)
        ]
    assert 0.7 < roc_auc_score(truth, listed) < 0.9
    assert 0.7 < roc_auc_score(truth, probability) < 0.9
