"""The blocks of a study file that say how its map is made, checked and followed."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

import pyproj
from pydantic import (
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from ogfcloud.config.base import Kilometres, Settings, Several
from ogfcloud.config.files import VectorPath
from ogfcloud.models.base import SearchName


def _parse_buffer(value: Any) -> float | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    return TypeAdapter(Kilometres).validate_python(value)


Buffer = Annotated[float | Literal["auto"], BeforeValidator(_parse_buffer)]


class GridSettings(Settings):
    """The pixels that all layers are brought onto."""

    crs: str
    """A projected CRS in metres, such as EPSG:3035. It may distort area or distance by 2%."""
    resolution_m: float = Field(gt=0)
    """The side of a pixel."""
    origin_m: tuple[float, float] | None = Field(None, exclude_if=lambda origin: origin is None)
    """A corner of any pixel. Default: that of the first layer with such pixels, else [0, 0]."""
    tile_size: int = Field(512, ge=16, le=4096)
    """The side of a tile in pixels. It sets each task's memory and changes no value."""

    @field_validator("crs")
    @classmethod
    def _parse(cls, crs: str) -> str:
        try:
            return pyproj.CRS(crs.upper() if ":" in crs[:5] else crs).to_string()
        except pyproj.exceptions.CRSError:
            raise ValueError(f"{crs!r} is not a known CRS. Write it like EPSG:3035") from None


class ValidationSettings(Settings):
    """Nested, spatially buffered cross-validation."""

    folds: int = Field(6, ge=2, le=100)
    """The number of spatial folds. Unused if the parcels bring their own; 10 with `presences`."""
    trials: int = Field(50, ge=1, le=10_000)
    """Hyper-parameter candidates per outer fold."""
    buffers_km: Several[Buffer] = (0.0, 10.0)
    """Distances from the held-out fold within which training parcels are dropped. 0 always runs.

    `auto` stands for a distance that is chosen from the labels before any model is scored, and
    may stand beside numbers. A buffer may be 1,000 km.
    """
    search: SearchName = "fast"
    """`fast` is successive halving; `paper` is the study's Algorithm 1, which costs far more."""
    pixels_per_parcel: int | None = Field(None, ge=1)
    """Most training pixels from one parcel. Default: 8 to 64 for `fast`, 500 for `paper`."""
    max_trees: int | None = Field(None, ge=4, le=20_000)
    """Most trees in a model. Default: 400 for `fast`, 3,000 for `paper`; 500 in a forest."""


class BaseMap(Settings):
    """Web Mercator tiles that a reader of the interactive map can switch on."""

    url: str = "https://a.tile.opentopomap.org/{z}/{x}/{y}.png"
    """The tiles' address. It is published in the report, so it cannot hold a key."""
    credit: str = "Map data: OpenStreetMap contributors, SRTM. Map: OpenTopoMap (CC BY-SA)"
    """Shown while the tiles are."""

    @model_validator(mode="after")
    def _check(self) -> "BaseMap":
        plain = re.fullmatch(r"https?://[\w.-]+(:\d+)?/[\w./{}@-]+", self.url)
        if not plain or not all(f"{{{axis}}}" in self.url for axis in "zxy"):
            raise ValueError("give a `url` with {z}, {x} and {y}, and with no query or password")
        if "url" in self.model_fields_set and "credit" not in self.model_fields_set:
            raise ValueError("give the `credit` that the tiles' provider asks for")
        return self


class MapSettings(Settings):
    """The final model and its hectares."""

    feature_set: str | None = None
    """The set to map. Default: the best by inner-fold score, never one that holds coordinates."""
    model: str | None = None
    """The model to map. Default: the best by inner-fold score."""
    threshold: Literal["f1", "estimate"] | Annotated[float, Field(gt=0, lt=1)] = "f1"
    """What is classed as old-growth: by the best F1, to match the `estimate`, or a probability."""
    area_replicates: int = Field(200, ge=0, le=100_000)
    """Refits behind the interval of the classified hectares. 0 skips it."""
    min_patch_ha: float = Field(1, ge=0)
    """The least area of connected old-growth that is listed as a patch."""
    base_map: BaseMap = BaseMap()

    @field_validator("threshold", mode="wrap")
    @classmethod
    def _explain_threshold(cls, value: Any, parse: Callable[[Any], str | float]) -> str | float:
        try:
            return parse(value)
        except ValidationError:
            raise ValueError("give f1, estimate or a probability between 0 and 1") from None


class AoaSettings(Settings):
    """The area of applicability."""

    area: VectorPath | None = None
    """A vector file with the ground to assess. Default: the study's area."""
    resolution_m: float | None = Field(None, gt=0)
    """Default: the study's own resolution up to 2 million pixels, else 100 m. A coarser one may
    leave 5% of the training pixels without data."""
    threshold: Literal["whisker", "fence"] = "whisker"
    """`whisker` is the paper's rule and `fence` is that of CAST."""
    forest: str | None = None
    """A layer of forest shares from 0 to 1, for the forest in this area. The analysis `summaries`
    counts it by elevation and by the nearest training pixel's label. Default: `forest`."""
    map: bool = False
    """Also map all `forest` in this area, parcels or not, at the study's own resolution."""


class UpdateSettings(Settings):
    """What `ogfcloud update` does with new imagery."""

    retrain: bool = False
    """Validate and fit anew on the new imagery, in place of applying the stored model."""


class WatchSettings(Settings):
    """Alerts of canopy loss, from each scene after `year`."""

    layer: str
    """A `sentinel2` layer, or a `stac` layer with the reflectance of blue, red, nir and swir16."""
    min_patch_ha: float = Field(0.05, ge=0)
    """Smaller losses are in the rasters only."""
    webhook: str | None = None
    """The name of an environment variable with the address that is told of confirmed losses."""

    @field_validator("webhook")
    @classmethod
    def _refuse_address(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError(
                "the address is a secret. Put it in an environment variable, and name that here"
            )
        return name
