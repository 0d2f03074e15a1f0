"""Sources of imagery. A new one is a subclass of `base.Source` and a line in `SOURCES`."""

from ogfcloud.sources.base import Source
from ogfcloud.sources.coordinates import Coordinates
from ogfcloud.sources.raster import Raster
from ogfcloud.sources.stac import Stac
from ogfcloud.sources.terrain import Terrain

SOURCES: dict[str, type[Source]] = {
    "coordinates": Coordinates,
    "raster": Raster,
    "stac": Stac,
    "terrain": Terrain,
}
