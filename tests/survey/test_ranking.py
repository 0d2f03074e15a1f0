import geopandas as gpd
import numpy as np
from scipy.spatial.distance import pdist

from ogfcloud.survey.design import rank_parcels


def make_parcels():
    """Hectare parcels on a lattice, ever more doubtful and unfamiliar towards one corner."""
    x, y = np.divmod(np.arange(900), 30)
    columns = {"parcel_id": range(900), "probability": (x + y) / 120, "dissimilarity": x + y}
    frame = gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(100 * x, 100 * y))
    return frame.assign(mapped_ha=1, label=np.nan)


def test_the_best_parcel_is_first_and_the_rest_keep_their_distance():
    ranked = rank_parcels(make_parcels(), count=10)
    assert ranked["parcel_id"].iloc[0] == 899
    assert pdist(ranked.get_coordinates()).min() >= 500
    assert ranked["priority"].mean() > 0.7


def test_each_unlabelled_mapped_parcel_is_ranked_at_most_once():
    parcels = make_parcels()[:6].assign(label=[0, 1, *[None] * 4], mapped_ha=[1, 1, 0, 1, 1, 1])
    assert sorted(rank_parcels(parcels)["parcel_id"]) == [3, 4, 5]
    assert rank_parcels(parcels[:2]).empty


def test_uncertainty_alone_ranks_parcels_without_a_di():
    parcels = make_parcels()[:3].assign(dissimilarity=np.nan, probability=[0.95, 0.45, 0.2])
    assert rank_parcels(parcels)["parcel_id"].tolist() == [1, 2, 0]
