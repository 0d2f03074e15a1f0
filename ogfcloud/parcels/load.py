"""From the `parcels` block of a study to clean, labelled parcels."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.errors import InputError
from ogfcloud.parcels import columns
from ogfcloud.parcels.overlaps import remove_overlaps
from ogfcloud.parcels.settings import ParcelSettings
from ogfcloud.vectors import find_column, polygons_only, read_vector


@dataclass(frozen=True)
class Parcels:
    """Labelled parcels that do not overlap, and the account of how they came about."""

    frame: gpd.GeoDataFrame
    training_shapes: np.ndarray
    audit: pd.DataFrame
    label_values: pd.DataFrame
    notes: list[str]


def load_parcels(
    settings: ParcelSettings,
    crs: str,
    *,
    year: int | None = None,
    area: shapely.Geometry | None = None,
) -> Parcels:
    """Read, clean and label a study's parcels."""
    path = settings.path
    table = read_vector(path, crs, layer=settings.layer)

    def column(name: str) -> pd.Series:
        return table[find_column(table, name, path)]

    ids = columns.read_ids(column(settings.id), path) if settings.id else table.index + 1
    labels, values = columns.read_labels(column(settings.label.column), settings.label, path)
    shapes = remove_overlaps(polygons_only(table.geometry.to_numpy()))
    labels.loc[shapely.is_empty(shapes), ["label", "reason"]] = pd.NA, "no ground of its own"
    frame = pd.DataFrame({"parcel_id": ids, "label": labels.label})
    if frame.label.nunique() < 2:
        raise InputError(f"{path}: the parcels are of one class only. Label some of each.")
    if settings.fold:
        labelled = frame.label.notna()
        frame["fold"] = columns.read_folds(column(settings.fold), labelled, frame.parcel_id, path)
    if settings.forest_type:
        frame["forest_type"] = columns.read_names(column(settings.forest_type))
    audit = frame[["parcel_id", "label"]].assign(reason=labels.reason)
    return Parcels(gpd.GeoDataFrame(frame, geometry=shapes, crs=crs), shapes, audit, values, [])
