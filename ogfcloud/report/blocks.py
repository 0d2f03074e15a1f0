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
class Lead:
    """The paragraph that gives the answer."""

    text: str
    warnings: Sequence[str] = ()
    """Reasons not to believe it, which stand before it."""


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
    rows: Mapping[str, str]
    text: str
    files: Sequence[str]
    remark: str = ""
    """A sentence that goes wherever the figure does."""
    question: str = ""
    """What a reader asks, and the card answers."""

    @property
    def line(self) -> str:
        """The figure on one line."""
        return f"{self.title}: {self.figure} ({self.detail})"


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
    marked: bool = False
    """Whether its middle is a limit."""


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
    marks: Sequence[tuple[str, float, float]] = ()
    """Words on a map, with their places from the top left as shares of its width and height."""


class MapImage(NamedTuple):
    """A picture, and the left, bottom, right and top of its ground."""

    png: bytes
    bounds: tuple[float, float, float, float]


@dataclass(frozen=True)
class MapLayer:
    """One view of the interactive map: images from coarse to fine, or classes of parcels."""

    title: str
    caption: str
    legend: Mapping[str, str]
    images: Sequence[MapImage] = ()
    ramp: Ramp | None = None
    readings: Sequence[tuple[str, str]] = ()
    """Each colour of the images, with what a click on it says."""
    classes: Sequence[tuple[str, list[int]]] = ()
    """Each colour, with the positions of its parcels."""


@dataclass(frozen=True)
class Explorer:
    """The interactive map. It shows all `Places` on its page."""

    layers: Sequence[MapLayer]
    ground: Mapping[str, Any]
    """The first view's `bounds`, the `cell_m`, and the `degrees` of a net of points."""
    base_map: Mapping[str, str]
    still: Picture
    """What stands for it on paper."""


@dataclass(frozen=True)
class Places:
    """Shapes on the interactive map, what it says of each, and perhaps a table of them."""

    title: str
    kind: str
    """How `explorer.js` draws them: as a parcel, patch, zone, plot or site, or else not at all."""
    names: Sequence[str]
    """Such as "Parcel 12"."""
    cells: pd.DataFrame
    """Text or None, in the table's first order. The index is each row's position in the shapes."""
    drawing: Mapping[str, Any]
    """The `outlines`, and any `colours`, `marks` and `drivers`."""
    legend: Mapping[str, str] = field(default_factory=dict)
    listed: Sequence[str] = ()
    """The table's columns, of which the first leads to the map. Without any, it has no table."""
    filters: Mapping[str, list[int]] = field(default_factory=dict)
    """For each tick box, 1 for the shapes that it keeps."""
    files: Sequence[str] = ()
    caption: str = ""
    limit: int = 10
    """The rows that are shown until the reader asks for more."""

    @property
    def data(self) -> dict[str, Any]:
        """What the page's script is given."""
        facts = [(name, own.tolist()) for name, own in self.cells.sort_index().items()]
        same = ("title", "kind", "names", "listed", "filters", "limit")
        order = self.cells.index.tolist() if self.listed else []
        return {k: vars(self)[k] for k in same} | {"facts": facts, "order": order, **self.drawing}


Block = Text | Lead | Notes | Listing | Card | Table | Picture | Explorer | Places
