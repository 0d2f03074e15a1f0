"""Simulated Geofabrik extracts: a zipped GeoPackage of several layers, and a PBF file."""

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


def write_pbf(path, lines, tags):
    """Write a GeoSeries of lines, each with its dictionary of tags, by OpenStreetMap's library."""
    import osmium  # not on the image's stack, where the service tests are collected too
    from osmium.osm.mutable import Node, Way

    lines, header = lines.to_crs(4326), osmium.io.Header()
    header.add_box(osmium.osm.Box(*lines.total_bounds))
    points = lines.reset_index(drop=True).get_coordinates().reset_index(names="way")
    with osmium.SimpleWriter(str(path), header=header) as writer:
        for point in points.itertuples():
            writer.add_node(Node(id=point.Index + 1, location=(point.x, point.y)))
        for way, nodes in points.groupby("way").groups.items():
            writer.add_way(Way(id=way + 1, nodes=(nodes + 1).tolist(), tags=tags[way]))
    return path
