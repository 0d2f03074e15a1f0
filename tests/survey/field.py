"""A crew that visits the tiny study and makes no mistakes."""

import io

import geopandas as gpd
import pandas as pd

from tests import tiny


def parcels_at(sites):
    points = gpd.points_from_xy(sites["longitude"], sites["latitude"], crs=4326)
    frame = gpd.GeoDataFrame(geometry=points).to_crs(tiny.CRS)
    return frame.sjoin(tiny.make_parcels(), how="left").set_axis(sites.index)


def visit(survey):
    content = survey.store.read(f"surveys/{survey.id}/sheet.csv")
    sheet = pd.read_csv(io.BytesIO(content), dtype=str)
    return sheet.assign(old_growth=parcels_at(sheet)["old"].map({True: "yes", False: "no"}))
