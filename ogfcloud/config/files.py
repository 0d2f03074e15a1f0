"""How a study names a file: by its path alone, or as ``{path: ..., OPTION: ...}``."""

import codecs
from pathlib import Path
from typing import Annotated, Any

import geopandas as gpd
import pyproj
import shapely
from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    WrapSerializer,
    model_validator,
)

from ogfcloud.config.base import Location, Settings, resolve_location
from ogfcloud.io.crs import Bounds
from ogfcloud.io.vectors import ANY_TEXT, read_vector, require_polygons


def _check_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"unknown encoding {name!r}; give one such as cp1250") from None


def _check_crs(name: str) -> str:
    name = f"EPSG:{name}" if name.isdecimal() else name
    try:
        pyproj.CRS(name)
    except pyproj.exceptions.CRSError:
        raise ValueError(f"unknown CRS {name!r}; give one such as EPSG:4326") from None
    return name


Encoding = Annotated[str, AfterValidator(_check_encoding)]
Crs = Annotated[str, AfterValidator(_check_crs)]


def _option() -> Any:
    """A key that is stored only if it is set, so that a study without it keeps its identity."""
    return Field(None, exclude_if=lambda value: value is None)


class File(Settings):
    """A file and its options. A bare path stands for ``{path: ...}``."""

    path: Location
    """A path or URL."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, values: Any, info: ValidationInfo) -> Any:
        if isinstance(values, str | Path):  # a mistake then goes by the key that was typed
            return {"path": resolve_location(str(values).strip(), info)}
        return values


class VectorFile(File):
    """A file in any vector format, or a table with a column of WKT."""

    layer: str | None = None
    """The layer to read, if the file holds several."""
    encoding: Encoding | None = _option()
    """The code page of text that is not in Unicode, such as cp1250, if the file names none. A
    shapefile without a `.cpg` file is otherwise read as UTF-8."""
    crs: Crs | None = _option()
    """The CRS of the coordinates, if the file declares none or a wrong one."""

    def read(
        self, crs: str, *, bounds: Bounds | None = None, area: shapely.Geometry | None = None
    ) -> gpd.GeoDataFrame:
        """The file's rows with their shapes in `crs`. The arguments are those of `read_vector`."""
        return read_vector(self.path, crs, bounds=bounds, area=area, **self._how())

    def without_text(self) -> "VectorFile":
        """The same file for a reader of its shapes alone, whom no encoding need stop."""
        return self.model_copy(update={"encoding": self.encoding or ANY_TEXT})

    def ground(self, crs: str) -> shapely.Geometry:
        """All that the file's polygons cover, as one shape in `crs`."""
        return shapely.union_all(require_polygons(self.without_text().read(crs), self.path))

    def _how(self) -> dict[str, Any]:
        return {"layer": self.layer, "encoding": self.encoding, "file_crs": self.crs}


class PointFile(VectorFile):
    """Points or polygons in any vector format, or a CSV file or spreadsheet with coordinates."""

    x: str | None = _option()
    """A table's column of longitude or easting. Default: one with a name like `lon` or
    `Easting`. A column of WKT serves too. Without `crs`, places are WGS 84 degrees, such as
    `45.51`, `45,51` or `45°30'36"N`."""
    y: str | None = _option()
    """A table's column of latitude or northing."""
    sheet: str | None = _option()
    """The sheet to read, if several have coordinates."""

    def _how(self) -> dict[str, Any]:
        return super()._how() | {"x": self.x, "y": self.y, "layer": self.sheet or self.layer}


def _shortest(file: VectorFile, dump: SerializerFunctionWrapHandler) -> Any:
    values = dump(file)
    return values if file.layer or file.encoding or file.crs else values["path"]


VectorPath = Annotated[VectorFile, WrapSerializer(_shortest)]
"""A `VectorFile` that is stored as its bare path unless it has options."""
