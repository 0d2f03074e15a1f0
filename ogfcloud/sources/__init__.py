"""Sources of imagery. A new one is a subclass of `base.Source` and a line in `SOURCES`."""

from ogfcloud.sources.base import Source
from ogfcloud.sources.coordinates import Coordinates
from ogfcloud.sources.raster import Raster

SOURCES: dict[str, type[Source]] = {
    "coordinates": Coordinates,
    "raster": Raster,
}
