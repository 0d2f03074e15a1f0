"""A simulated Geofabrik extract: a zipped GeoPackage of several layers, in degrees."""

from zipfile import ZIP_DEFLATED, ZipFile

import geopandas as gpd


def write_extract(folder, base_url, roads, *, country="romania"):
    """Write a GeoDataFrame of lines with `fclass`, and return the layer's settings."""
    (folder / "europe").mkdir(parents=True, exist_ok=True)
    package, name = folder / f"{country}.gpkg", f"europe/{country}-latest-free.gpkg.zip"
    roads = roads.to_crs(4326)
    rivers = gpd.GeoDataFrame({"fclass": ["river"]}, geometry=[roads.geometry.iloc[0]], crs=4326)
    rivers.to_file(package, layer="gis_osm_waterways_free")
    roads.to_file(package, layer="gis_osm_roads_free")
    with ZipFile(folder / name, "w", ZIP_DEFLATED) as archive:
        archive.write(package, package.name)
        archive.writestr("README", "Simulated data.")
    package.unlink()
    return {"source": "roads", "path": f"{base_url}/{name}"}
