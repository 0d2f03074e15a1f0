"""The colours of each map, shared by the pictures, the interactive map and the QGIS styles."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import Colormap, to_hex

from ogfcloud.report.blocks import Ramp
from ogfcloud.report.pictures import COLOURS, PALE, RED, SKY
from ogfcloud.result import Result

OLD_GROWTH, OTHER, UNKNOWN = "#00583f", "#efd9a7", "#9aa4ad"
# The legends of rasters of classes, in the order of their values.
PIXEL_CLASSES = {"Not old-growth": OTHER, "Old-growth": OLD_GROWTH}
APPLICABILITY = {"Does not apply": RED, "Model applies": SKY}

Classes = dict[str, tuple[np.ndarray, str]]
"""For each class that has parcels, a mask of them and a colour."""


@dataclass(frozen=True)
class Scale:
    """Colours for the values from `low` to `high`. Values beyond them take the last colour."""

    colours: Colormap
    low: float
    high: float
    labels: list[str]

    @property
    def ramp(self) -> Ramp:
        """Its legend."""
        return Ramp([to_hex(self.colours(stop)) for stop in np.linspace(0, 1, 17)], self.labels)

    def shares(self, values: np.ndarray) -> np.ndarray:
        """How far along the scale each value lies."""
        return (values.astype(np.float64) - self.low) / (self.high - self.low)


PROBABILITY = Scale(colormaps["viridis"], 0, 1, ["0", "0.5", "1"])
LIKELIHOOD = Scale(colormaps["YlGnBu"], 0, 1, ["0", "0.5", "1"])
CHANGE = Scale(colormaps["RdBu"], -1, 1, ["-1", "0", "+1"])


def raster_scales(result: Result) -> dict[str, Scale]:
    """The scale of each raster of continuous values that a result has, by the raster's name."""
    summary = result.summary
    scales = {"likelihood": LIKELIHOOD} if result.presence_only else {"probability": PROBABILITY}
    if "aoa_threshold" in summary:
        threshold = summary["aoa_threshold"]
        labels = ["0", f"{threshold:.3g}", f"{2 * threshold:.3g}+"]
        # Blue within the threshold and red beyond. It is 0 if every training pixel has a twin.
        scales["dissimilarity"] = Scale(colormaps["RdYlBu_r"], 0, max(2 * threshold, 1e-30), labels)
    if "compared_with" in summary:
        scales["change"] = CHANGE
    if "region_forest_ha" in summary:
        scales["region_probability"] = PROBABILITY
    return scales


def mapped_classes(result: Result) -> Classes:
    """What the map says of each parcel."""
    return _binary(result.parcels["old_growth"].astype("Int64"), "Unmapped")


def labelled_shapes(result: Result) -> gpd.GeoDataFrame:
    """The rows that `label_classes` and `fold_classes` are about: the plots, or all parcels."""
    return result.labels if "plots" in result.summary else result.parcels


def label_classes(result: Result) -> Classes:
    """What the labels say of each parcel."""
    return _binary(labelled_shapes(result)["label"], "No label")


def fold_classes(result: Result) -> Classes:
    """Each parcel's fold. Folds share a colour if there are more folds than colours."""
    fold, names = labelled_shapes(result)["fold"], result.table("folds")["fold"]
    classes = {"In no fold": (fold.isna(), PALE)}
    for first, colour in enumerate(COLOURS[: len(names)]):
        sharing = names.iloc[first :: len(COLOURS)]
        classes[f"Fold {', '.join(map(str, sharing))}"] = (fold.isin(sharing), colour)
    return _present(classes)


def _binary(values: pd.Series, missing: str) -> Classes:
    known = {name: (values == n, colour) for n, (name, colour) in enumerate(PIXEL_CLASSES.items())}
    return _present({missing: (values.isna(), UNKNOWN), **known})


def _present(classes: dict[str, tuple[pd.Series, str]]) -> Classes:
    return {
        name: (mask.to_numpy(bool, na_value=False), colour)
        for name, (mask, colour) in classes.items()
        if mask.any()
    }
