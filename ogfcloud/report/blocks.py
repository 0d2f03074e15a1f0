"""What a section is made of. Blocks hold plain text: only the template writes markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str


@dataclass(frozen=True)
class Notes:
    """Sentences that the reader must not miss."""

    title: str
    notes: Sequence[str]


@dataclass(frozen=True)
class Listing:
    """Preformatted text, folded away."""

    title: str
    text: str


@dataclass(frozen=True)
class Bar:
    """A table cell that also draws its number, on a scale from 0 to 1."""

    text: str
    value: float
    interval: tuple[float, float] | None = None
    reference: float | None = None
    """A level to compare with, such as chance."""
    dot: bool = False
    """Draw a point in place of a bar, for a scale that does not start at zero."""


@dataclass(frozen=True)
class Card:
    """One headline: a large figure, the figures that go with it, and what they mean."""

    title: str
    figure: str
    detail: str
    rows: Mapping[str, str | Bar]
    text: str
    files: Sequence[str]
    remark: str = ""
    """A sentence that goes wherever the figure does."""

    @property
    def line(self) -> str:
        """The figure on one line."""
        return f"{self.title}: {self.figure} ({self.detail})"

    @property
    def facts(self) -> dict[str, str]:
        """The rows as plain text."""
        return {name: row.text if isinstance(row, Bar) else row for name, row in self.rows.items()}


@dataclass(frozen=True)
class Table:
    """A table whose cells are text or a `Bar`."""

    title: str
    cells: pd.DataFrame
    files: Sequence[str]
    """Where the numbers are, relative to the result's folder."""
    caption: str = ""
    folded: bool = False
    limit: int | None = None
    """The most rows to show, for a table that grows with the user's data."""


class Ramp(NamedTuple):
    """The legend of a continuous map: evenly spaced colours and labels."""

    colours: Sequence[str]
    labels: Sequence[str]


class ScaleBar(NamedTuple):
    """A distance, and its share of the picture's width."""

    label: str
    share: float


@dataclass(frozen=True)
class Picture:
    """A chart or a map. Pictures that follow each other stand side by side where they fit."""

    title: str
    png: bytes
    files: Sequence[str]
    """Where the numbers are, relative to the result's folder."""
    caption: str
    legend: Mapping[str, str] = field(default_factory=dict)
    """The colour of each class."""
    ramp: Ramp | None = None
    scale_bar: ScaleBar | None = None


class MapImage(NamedTuple):
    """A picture, and the left, bottom, right and top of its ground."""

    png: bytes
    bounds: tuple[float, float, float, float]


@dataclass(frozen=True)
class MapLayer:
    """One view of the interactive map: images from coarse to fine, or classes of parcels."""

    title: str
    caption: str
    images: Sequence[MapImage] = ()
    ramp: Ramp | None = None
    classes: Sequence[tuple[str, list[int]]] = ()
    """Each colour, with the positions of its parcels."""
    legend: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Explorer:
    """The interactive map."""

    layers: Sequence[MapLayer]
    parcels: Mapping[str, Any]


Block = Text | Notes | Listing | Card | Table | Picture | Explorer
