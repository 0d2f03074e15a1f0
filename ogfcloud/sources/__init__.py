"""Providers of imagery, one module each."""

from ogfcloud.parts import Registry
from ogfcloud.sources.base import Source

SOURCES: Registry[Source] = Registry(
    "sources",
    alphaearth="alphaearth:AlphaEarth",
    coordinates="coordinates:Coordinates",
    landcover="landcover:LandCover",
    phenology="phenology:Phenology",
    raster="raster:Raster",
    roads="roads:Roads",
    sentinel1="sentinel1:Sentinel1",
    sentinel2="sentinel2:Sentinel2",
    stac="stac:Stac",
    statistics="statistics:Statistics",
    terrain="terrain:Terrain",
    tessera="tessera:Tessera",
    worldcover="worldcover:WorldCover",
)
