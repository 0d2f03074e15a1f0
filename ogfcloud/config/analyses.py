"""The `analyses` block of a study file."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ogfcloud.config.base import Location, Settings, Several
from ogfcloud.parcels.settings import Value

Kilometres = Annotated[float, Field(ge=0, le=1000)]


class ExistingMap(Settings):
    """Somebody else's map of old-growth."""

    raster: Location | None = None
    """A raster of classes, or of scores from 0 to 1."""
    band: int | str | None = None
    """The raster's band, if it has several."""
    scale: float | None = Field(None, gt=0)
    """A factor that brings the raster's scores to between 0 and 1, such as 0.01."""
    vector: Location | None = None
    """Polygons, in place of `raster`. Without `column`, all of them are old-growth."""
    layer: str | None = None
    """The vector file's layer, if it holds several."""
    column: str | None = None
    """The polygons' column of classes, or of scores from 0 to 1."""
    values: Several[Value] = ()
    """The classes that mean old-growth. Leave it out for scores, or for a map of 0 and 1."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.raster is None) == (self.vector is None):
            raise ValueError("give either `raster` or `vector`")
        kind = "raster" if self.raster else "vector"
        for key in ("layer", "column") if self.raster else ("band", "scale"):
            if getattr(self, key) is not None:
                raise ValueError(f"`{key}` does not apply to a {kind}. Remove it")
        if self.vector and self.values and not self.column:
            raise ValueError("name the `column` that holds the `values`")
        try:
            list(map(float, self.values if self.raster else ()))
        except ValueError:
            raise ValueError("a raster's `values` must be numbers") from None
        if self.values and self.scale:
            raise ValueError("give `values` for classes or `scale` for scores, not both")
        return self


class AnalysisSettings(Settings):
    """What to work out beside the map. ``analyses: all`` stands for ``{all: true}``."""

    all: bool = False
    """Also run the slow analyses, except those that are set to false."""
    contrasts: bool = True
    """Paired differences between feature sets and between models."""
    breakdown: bool = True
    """Skill by fold, and by forest type, elevation and slope."""
    overlap: bool = True
    """How far the two classes' scores overlap."""
    pixel_metrics: bool = True
    """Skill on single pixels."""
    reliability: bool = True
    """Reliability curves, with the expected and maximum calibration error."""
    gain: bool = True
    """Importance by band and by layer."""
    tuning: bool = True
    """What tuning gained, and the hyper-parameters that ended on a bound."""
    leave_one_fold_out: bool = True
    """Skill with each fold's parcels left out of the pooled scores."""
    summaries: bool = True
    """Hectares by forest type, and inside the area of applicability."""
    difficulty: bool = True
    """Whether the validation is as hard as the map, with skill by DI and local point density."""
    autocorrelation: bool | None = None
    """Slow: variograms and Moran's I of labels, predictors and residuals."""
    sweep: bool | None = None
    """Slow: refit at each of `sweep_km`, beside controls."""
    block_count: bool | None = None
    """Slow: intervals from 6 to 30 bootstrap blocks."""
    pixel_weighting: bool | None = None
    """Slow: refit with classes, and with classes by forest type, weighted equally."""
    training_seeds: bool | None = None
    """Slow: refit with four more seeds."""
    sweep_km: Several[Kilometres] = Field(tuple(map(float, range(31))), min_length=1)
    """The buffers of the sweep. Default: every kilometre from 0 to 30."""
    existing_maps: dict[str, ExistingMap] = Field({})
    """Other maps to score on the same parcels, by names of your choice."""

    def wants(self, analysis: str) -> bool:
        """Whether an analysis is switched on.

        >>> settings = AnalysisSettings(all=True, sweep=False)
        >>> settings.wants("autocorrelation"), settings.wants("sweep")
        (True, False)
        """
        choice = getattr(self, analysis)
        return self.all if choice is None else bool(choice)

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, values: Any) -> Any:
        if isinstance(values, dict | cls):
            return values
        if str(values).strip().lower() != "all":
            raise ValueError("write `all`, or switches such as {sweep: true}")
        return {"all": True}
