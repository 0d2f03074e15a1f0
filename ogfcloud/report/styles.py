"""The colours of each map, shared by the pictures, the interactive map and the QGIS styles."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import Colormap, to_hex

from ogfcloud.report.blocks import Ramp
from ogfcloud.report.pictures import COLOURS, PALE, RED, SKY
from ogfcloud.report.words import words
from ogfcloud.result import Result

OLD_GROWTH, OTHER, UNKNOWN, BLANK = "#00583f", "#efd9a7", "#9aa4ad", "#ffffff"
# Labels never have the colours of predictions, so that one cannot be taken for the other.
LABELLED_OLD, LABELLED_OTHER = "#8e2a9e", "#f08c1e"
PATCH, ZONE = "#e6007e", "#1f2933"
APPLICABILITY = {"Does not apply": RED, "Model applies": SKY}
"""In the order of the raster's values."""

Classes = dict[str, tuple[np.ndarray, str]]
"""For each class that has parcels, a mask of them and a colour."""


@dataclass(frozen=True)
class Scale:
    """Colours for the values from `low` to `high`. Values beyond them take the last colour."""

    colours: Colormap
    low: float
    high: float
    labels: list[str]
    marked: bool = False
    """Whether its middle is a limit."""

    @property
    def ramp(self) -> Ramp:
        """Its legend."""
        colours = [to_hex(self.colours(stop)) for stop in np.linspace(0, 1, 17)]
        return Ramp(colours, self.labels, self.marked)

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
        labels = ["0", f"Limit: {threshold:.3g}", f"{2 * threshold:.3g}+"]
        # Blue within the threshold and red beyond. It is 0 if every training pixel has a twin.
        high = max(2 * threshold, 1e-30)
        scales["dissimilarity"] = Scale(colormaps["RdYlBu_r"], 0, high, labels, marked=True)
    if "compared_with" in summary:
        scales["change"] = CHANGE
    if "region_forest_ha" in summary:
        scales["region_probability"] = PROBABILITY
    return scales


def pixel_classes(result: Result, source: str = "") -> dict[str, str]:
    """The legend of the two classes, in the order of their values."""
    said = words(result)
    colours = (LABELLED_OTHER, LABELLED_OLD) if source == "Labelled" else (OTHER, OLD_GROWTH)
    names = [f"{source}: {name}" for name in (f"not {said.name}", said.name)]
    return dict(zip(names if source else said.classes, colours, strict=True))


def blank(result: Result, raster: str) -> dict[str, str]:
    """The legend of the ground on which a raster has no value."""
    if raster in ("dissimilarity", "applicable"):
        return {"White: not assessed": BLANK}
    forest = result.presence_only or raster.startswith("region_")
    forest = forest or bool(result.summary["settings"].get("forest"))
    causes = {
        "in no parcel": result.has_parcels and not raster.startswith("region_"),
        "not forest": forest,
        "outside the area or without data": True,
    }
    return {f"White: {', '.join(cause for cause, holds in causes.items() if holds)}": BLANK}


def mapped_classes(result: Result) -> Classes:
    """What the map says of each parcel."""
    classes = result.parcels["old_growth"].astype("Int64")
    return _binary(classes, pixel_classes(result, "Predicted"), "Not mapped")


def labelled_shapes(result: Result) -> gpd.GeoDataFrame:
    """The rows that `label_classes` and `fold_classes` are about: the plots, or all parcels."""
    return result.labels if "plots" in result.summary else result.parcels


def label_classes(result: Result) -> Classes:
    """What the labels say of each parcel."""
    return _binary(labelled_shapes(result)["label"], pixel_classes(result, "Labelled"), "No label")


def fold_classes(result: Result) -> Classes:
    """Each parcel's fold. Folds share a colour if there are more folds than colours."""
    fold, names = labelled_shapes(result)["fold"], result.table("folds")["fold"]
    classes = {"In no fold": (fold.isna(), PALE)}
    for first, colour in enumerate(COLOURS[: len(names)]):
        sharing = names.iloc[first :: len(COLOURS)]
        classes[f"Fold {', '.join(map(str, sharing))}"] = (fold.isin(sharing), colour)
    return _present(classes)


def _binary(values: pd.Series, legend: dict[str, str], missing: str) -> Classes:
    known = {name: (values == n, colour) for n, (name, colour) in enumerate(legend.items())}
    return _present({missing: (values.isna(), UNKNOWN), **known})


def _present(classes: dict[str, tuple[pd.Series, str]]) -> Classes:
    return {
        name: (mask.to_numpy(bool, na_value=False), colour)
        for name, (mask, colour) in classes.items()
        if mask.any()
    }
