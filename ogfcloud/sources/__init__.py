"""Sources of imagery. A new one is a subclass of `base.Source` and a line in `SOURCES`."""

from ogfcloud.sources.alphaearth import AlphaEarth
from ogfcloud.sources.base import Source
from ogfcloud.sources.coordinates import Coordinates
from ogfcloud.sources.landcover import LandCover
from ogfcloud.sources.phenology import Phenology
from ogfcloud.sources.raster import Raster
from ogfcloud.sources.roads import Roads
from ogfcloud.sources.sentinel1 import Sentinel1
from ogfcloud.sources.sentinel2 import Sentinel2
from ogfcloud.sources.stac import Stac
from ogfcloud.sources.statistics import Statistics
from ogfcloud.sources.terrain import Terrain
from ogfcloud.sources.tessera import Tessera
from ogfcloud.sources.worldcover import WorldCover

SOURCES: dict[str, type[Source]] = {
    "alphaearth": AlphaEarth,
    "coordinates": Coordinates,
    "landcover": LandCover,
    "phenology": Phenology,
    "raster": Raster,
    "roads": Roads,
    "sentinel1": Sentinel1,
    "sentinel2": Sentinel2,
    "stac": Stac,
    "statistics": Statistics,
    "terrain": Terrain,
    "tessera": Tessera,
    "worldcover": WorldCover,
}
