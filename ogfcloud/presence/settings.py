"""The `presences` block of a study file."""

from itertools import pairwise
from typing import Any, Self

from pydantic import Field, model_validator

from ogfcloud.config.base import Settings, Several
from ogfcloud.config.files import PointFile, VectorFile

UNUSED: dict[str, Any] = {
    "positive_class": True,
    "parcels": True,
    "labels": True,
    "forest": True,
    "zones": True,
    "from_result": True,
    "analyses": True,
    "context": True,
    "update": True,
    "validation": {"trials", "search", "pixels_per_parcel"},
    "map": {"threshold", "area_replicates", "min_patch_ha"},
    "aoa": {"area", "resolution_m", "forest", "map"},
}
"""The blocks and keys of a study file that apply only to parcels."""


class Regions(VectorFile):
    """Parts of the area that each get a model of their own."""

    column: str
    """The column with each polygon's region."""


class Check(PointFile):
    """Stands (polygons) or plots (points) whose category is known from the ground."""

    column: str
    """The column with the category, of which there may be 20, or with a number that `breaks`
    divides. A category that lies in one place cannot be tested."""
    order: Several[str] = ()
    """The categories to compare, from the least valuable up. Default: all, sorted."""
    breaks: Several[float] = ()
    """Rising numbers, each of which starts a category, such as ages of [40, 80, 120]."""

    @model_validator(mode="after")
    def _check_categories(self) -> Self:
        if self.order and self.breaks:
            raise ValueError("give `order` for categories or `breaks` for numbers, not both")
        if any(low >= high for low, high in pairwise(self.breaks)):
            raise ValueError("`breaks` must rise")
        return self


class SetOptions(Settings):
    """How one feature set is modelled."""

    by_region: bool = True
    """False fits one model for all regions: the global model of Bubnicki et al."""
    prune: bool = True
    """False keeps bands that are correlated: their full model."""
    windows: bool = True
    """False leaves out the bands of moving windows: without `prune`, their one-scale model."""
    bands: Several[str] = ()
    """Use only these, each written as LAYER:BAND: without `prune`, their baseline. Default: all of
    the set's layers."""


class PresenceSettings(PointFile):
    """Polygons or points of known valuable forest, in place of `parcels`: presence-only."""

    forest: str
    """The forest share from 0 to 1, as LAYER or LAYER:BAND. Cells over half forest are mapped."""
    min_patch_ha: float = Field(10, ge=0, le=10_000)
    """The smallest patch of cells from which either class is drawn."""
    exclusion_km: float = Field(1, ge=0, le=100)
    """Pseudo-absences lie farther than this from every known site."""
    spacing_km: float = Field(5, ge=0, le=1000)
    """The least distance between two samples of one class."""
    square_km: float = Field(20, gt=0)
    """The side of the squares that are dealt out to the folds."""
    max_correlation: float = Field(0.7, gt=0, le=1)
    """Of two bands that are more correlated than this, pruning keeps one."""
    regions: Regions | None = None
    sets: dict[str, SetOptions] = Field({})
    """Options for feature sets, by their names."""
    checks: dict[str, Check] = Field({})
    """Outside stands or plots to compare the map with, by names of your choice. A stand needs 10
    mapped cells, and a plot is the mean of its cell and four neighbours."""

    @property
    def forest_layer(self) -> str:
        """The layer that holds the forest share."""
        return self.forest.partition(":")[0].strip()

    def options(self, feature_set: str) -> SetOptions:
        """A feature set's options, or the defaults."""
        return self.sets.get(feature_set, SetOptions())


def with_defaults(study: dict[str, Any]) -> dict[str, Any]:
    """Give a study with `presences` its own defaults, and refuse the keys that it would ignore."""
    if study.get("presences") is None:
        return study
    for block, keys in UNUSED.items():
        given = study.get(block)
        if keys is True and given is not None:
            raise ValueError(f"`{block}` does not go with `presences`. Remove one of them")
        for key in given if isinstance(given, dict) else ():
            if key in keys:
                raise ValueError(f"{block}.{key} applies to parcels, not to `presences`. Remove it")
    validation = study.get("validation", {})
    if isinstance(validation, dict):
        validation = {"folds": 10} | validation
    return {"models": "random_forest"} | study | {"validation": validation}
