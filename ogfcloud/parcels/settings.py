"""The `parcels` block of a study file."""

from pydantic import Field

from ogfcloud.settings import Location, Settings, Several

Value = bool | int | float | str
"""A value in a column, as a study file spells it."""


class LabelSettings(Settings):
    """Labels that a column already holds."""

    column: str
    """The column with the labels."""
    positive: Several[Value] = Field(min_length=1)
    """The values that mean old-growth. Case and stray spaces are ignored."""
    negative: Several[Value] = Field(min_length=1)
    """The values that mean not old-growth. Values in neither list leave a parcel unlabelled."""


class ParcelSettings(Settings):
    """The forest parcels, and how they get their labels."""

    path: Location
    """The parcel map, in any vector format."""
    layer: str | None = None
    """The layer to read, if the file holds several."""
    id: str | None = None
    """The column that names each parcel. Default: the row number, from 1."""
    label: LabelSettings
    """Labels from a column."""
    fold: str | None = None
    """A column with your own cross-validation folds."""
    forest_type: str | None = None
    """A column by which results are broken down."""
