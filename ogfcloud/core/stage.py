"""A stage: a function that takes typed inputs, and returns its value and its outputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, get_args, get_type_hints

import geopandas as gpd
import pandas as pd

from ogfcloud.core.patches import PatchFile
from ogfcloud.core.rasters import GeoTiff
from ogfcloud.cube.items import Item
from ogfcloud.engine.records import Ref

T = TypeVar("T")


@dataclass(frozen=True)
class Outputs:
    """What a stage adds to the result. No other stage reads it."""

    summary: dict[str, Any] = field(default_factory=dict)
    """Figures for summary.json."""
    notes: list[str] = field(default_factory=list)
    """Sentences that a reader of the map should know."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    parcels: dict[str, pd.Series] = field(default_factory=dict)
    """Columns of parcels.gpkg, with a row for every parcel."""
    vectors: dict[str, gpd.GeoDataFrame | PatchFile] = field(default_factory=dict)
    """Other GeoPackages."""
    rasters: dict[str, GeoTiff] = field(default_factory=dict)
    files: Mapping[str, bytes | Ref[bytes]] = field(default_factory=dict)
    """Any other files, by their paths in the result."""
    items: dict[str, list[Item]] = field(default_factory=dict)
    """The STAC items behind each layer."""
    card: dict[str, Any] = field(default_factory=dict)
    """Entries of model/model.json."""

    def __add__(self, other: "Outputs") -> "Outputs":
        """Both, with each note once.

        >>> both = Outputs({"a": 1}, ["Mind."]) + Outputs({"b": 2}, ["Mind."])
        >>> both.summary, both.notes
        ({'a': 1, 'b': 2}, ['Mind.'])
        """
        joined = {k: v | vars(other)[k] for k, v in vars(self).items() if isinstance(v, dict)}
        return Outputs(notes=list(dict.fromkeys([*self.notes, *other.notes])), **joined)


class Values(list[object]):
    """What stages have given so far."""

    def of(self, kind: type[T]) -> T:
        """The last of a type, so that a stage can improve on an earlier one's value."""
        return next(value for value in reversed(self) if isinstance(value, kind))


@dataclass(frozen=True)
class Stage:
    """One step of the pipeline.

    Its function's parameters are annotated with the types of the values that it needs. It returns
    `Outputs`, or a pair of a value for later stages and `Outputs`.
    """

    name: str
    """What `until`, the progress bars and `status` call it."""
    function: Callable[..., Any]

    @cached_property
    def takes(self) -> dict[str, type]:
        """The type of each parameter."""
        return {name: kind for name, kind in self._hints.items() if name != "return"}

    @cached_property
    def gives(self) -> type | None:
        """The type of its value, if it has one."""
        return next(iter(get_args(self._hints.get("return"))), None)

    def can_run(self, kinds: Collection[type]) -> bool:
        """Whether values of these types meet all of its needs."""
        return all(any(issubclass(kind, need) for kind in kinds) for need in self.takes.values())

    def __call__(self, values: Values) -> tuple[object, Outputs]:
        """Run on those of some values that it takes."""
        returned = self.function(**{name: values.of(kind) for name, kind in self.takes.items()})
        return returned if self.gives else (None, returned)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)
