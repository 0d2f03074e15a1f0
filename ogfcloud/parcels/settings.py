"""The blocks `parcels`, `labels` and `zones` of a study file."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from ogfcloud.config.base import Settings, Several
from ogfcloud.config.files import Encoding, File, PointFile, VectorFile

PATCH_COLUMNS = (
    *("rank", "area_ha", "probability", "applicable_share", "labelled", "labelled_old_ha"),
    *("labelled_other_ha", "latitude", "longitude"),
)
"""Those of every patch. One for each entry under `zones` follows them."""

Value = bool | int | float | str
"""A value in a column, as a study file spells it."""


class AttributeSettings(File):
    """A CSV file or spreadsheet with more columns for the parcels, joined by id."""

    id: str | None = None
    """The column with the ids. Default: the one named as the map's `id` is. Titles above its
    header are skipped, and 7 finds 007 unless the map has both."""
    sheet: str | None = None
    """The sheet to read, if several have that column."""
    encoding: Encoding = "cp1252"
    """The Windows code page of a CSV file that is not in Unicode, such as cp1250 in Romania."""


class LabelSettings(Settings):
    """Labels that a column already holds."""

    column: str
    """The column with the labels."""
    positive: Several[Value] = Field(min_length=1)
    """The values that mean old-growth. Case, stray spaces and a final full stop are ignored. `1`,
    `1.0`, `01`, `true` and `yes` are one value, as are `0`, `false` and `no`."""
    negative: Several[Value] = Field(min_length=1)
    """The values that mean not old-growth. Values in neither list give no label."""


class PlanSettings(VectorFile):
    """A forest management plan: polygons with stand ages."""

    age: str
    """The plan's column of stand ages, in years."""
    year: int
    """The year in which those ages were recorded."""


class FlagSettings(Settings):
    """A column of remarks, any of which bars a parcel from being old-growth."""

    column: str
    """The column of remarks."""
    harmless: Several[Value] = ()
    """Values that, like a blank, report no disturbance."""


class ExcludeSettings(Settings):
    """Rows of the parcel map that are not forest parcels."""

    column: str
    """The column that marks them."""
    values: Several[Value] = Field(min_length=1)
    """The values that mark them."""


class RuleSettings(Settings):
    """Labels worked out from stand ages and a map of virgin forest."""

    age: str | None = None
    """The parcels' column of stand ages, written like `120`, `120,5` or `120 years`."""
    age_year: int | None = None
    """The year in which those ages were recorded. Needed to weigh them against `plans`."""
    unknown_ages: Several[Value] = ()
    """Codes for an unknown age, such as 999. Zero, negative numbers and words always are."""
    plans: Several[PlanSettings] = ()
    """Management plans with more ages. The record nearest the study's year is used, or on a tie
    the earlier."""
    virgin_forest: VectorFile | None = None
    """Polygons of confirmed virgin forest. Without them, age alone decides."""
    disturbance_flag: FlagSettings | None = None
    """Remarks that bar a parcel from being old-growth."""
    exclude: ExcludeSettings | None = None
    """Rows that are no forest parcels. They are dropped after overlaps are removed."""
    old_min_age: float = Field(80, gt=0)
    """A parcel known to be younger than this is never old-growth."""
    young_max_age: float = Field(80, ge=1)
    """Any other parcel of this age or less is labelled not old-growth."""
    min_virgin_cover: float = Field(0.9, gt=0, le=1)
    """The share of an old-growth parcel that virgin forest must cover."""
    min_plan_overlap: float = Field(0.9, gt=0.5, le=1)
    """The share of both a parcel and a plan's polygon that they must have in common."""
    min_share_left: float = Field(0.4, ge=0, lt=1)
    """A parcel is dropped unless more than this share is left once overlaps are removed."""

    @model_validator(mode="after")
    def _check_evidence(self) -> Self:
        if not (self.age or self.plans):
            raise ValueError("name the column of stand ages with `age`, or give `plans`")
        if self.age and self.plans and self.age_year is None:
            raise ValueError("give `age_year`, so that `age` can be weighed against the plans")
        if not self.virgin_forest and self.old_min_age <= self.young_max_age:
            raise ValueError(
                "give `virgin_forest`, or else set `old_min_age` to the age at which a stand "
                f"counts as old-growth, above `young_max_age` ({self.young_max_age:g})"
            )
        return self


class DisturbanceSettings(File):
    """A raster of past disturbance, in one band or one band a year."""

    values: Several[int] | None = None
    """The values that mean disturbed. Default: 1, in a raster that holds only 0 and 1."""
    first_year: int | None = None
    """The year of the first band. If given, bands after the study's year are ignored."""


class ClipSettings(Settings):
    """Ground inside labelled parcels that gives no training pixels."""

    roads: VectorFile | None = None
    """Roads, tracks and paths."""
    road_buffer_m: float = Field(10, gt=0)
    """The width cut out on each side of a road."""
    disturbance: DisturbanceSettings | None = None
    """A raster of past disturbance, in any of its bands. It must reach every clipped parcel."""
    classes: Literal["both", "positive"] = "both"
    """Which parcels are clipped. `positive` is the paper's, but lets roads reveal the label."""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.roads or self.disturbance):
            raise ValueError("give `roads`, `disturbance` or both")
        return self


class LabelledFile(VectorFile):
    """A file of shapes whose columns may hold labels."""

    block: ClassVar[str]
    """Its key in a study file."""

    id: str | None = None
    """The column that names each row. Default: the row number, from 1."""
    attributes: AttributeSettings | None = None
    """A CSV file or spreadsheet with more columns, joined by `id`. They replace the map's columns
    of the same name. Having both spare rows and missing ones stops the run, since a spreadsheet
    may have turned the ids into dates."""
    label: LabelSettings | None = None
    """Labels from a column."""
    fold: str | None = None
    """A column with your own cross-validation folds. Every labelled row needs one."""
    forest_type: str | None = None
    """A column by which results are broken down."""
    clip: ClipSettings | None = None
    """Roads and disturbances to leave out of training."""

    @model_validator(mode="after")
    def _check_join(self) -> Self:
        if self.attributes and not self.id:
            raise ValueError("name the column that joins the map to `attributes` with `id`")
        return self


class ParcelSettings(LabelledFile):
    """The forest parcels, which are the units of the map, and any labels of theirs."""

    block = "parcels"

    rules: RuleSettings | None = None
    """Labels from ages and virgin forest, instead of `label`."""

    @property
    def labelled(self) -> bool:
        """Whether the parcels have labels of their own."""
        return bool(self.label or self.rules)

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.label and self.rules:
            raise ValueError("give either `label` (a column of labels) or `rules`, but not both")
        if not self.labelled and (self.fold or self.clip):
            raise ValueError("`fold` and `clip` are about labels. Give them where the labels are")
        return self


class PlotSettings(LabelledFile, PointFile):
    """Labels apart from the mapped ground: points or polygons, or a table with coordinates."""

    block = "labels"

    label: LabelSettings
    """Which column holds the labels, and what its values mean."""


class ZoneFile(VectorFile):
    """Polygons for which hectares are given."""

    column: str | None = None
    """The column that names the zones, of which there may be 200,000. Default: each polygon is
    one, named by its row."""


class ZoneColumn(Settings):
    """Groups of parcels for which hectares are given, where there is no `path`."""

    column: str
    """A column of the parcels. Each of its values is a zone."""


def _parse_zones(block: Any, info: ValidationInfo) -> ZoneFile | ZoneColumn:
    of_parcels = isinstance(block, ZoneColumn) or (isinstance(block, dict) and "path" not in block)
    return (ZoneColumn if of_parcels else ZoneFile).model_validate(block, context=info.context)


Zones = Annotated[ZoneFile | ZoneColumn, BeforeValidator(_parse_zones)]
