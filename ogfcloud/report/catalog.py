"""A STAC catalogue of a result. Every link is relative, so the folder can be moved."""

import json
import re
from pathlib import Path
from typing import Any

import rasterio
import shapely
from odc.geo.geom import Geometry
from pystac import MediaType
from rasterio.warp import transform_bounds

from ogfcloud.engine.formats import CARD, CONTENTS, ITEM, SUMMARY, files_of_format_1, listed_files
from ogfcloud.engine.store import Store
from ogfcloud.report.tables import csv_path
from ogfcloud.report.words import words
from ogfcloud.result import MAP, Result

_VERSION = "1.1.0"
_PROJECTION = "https://stac-extensions.github.io/projection/v2.0.0/schema.json"
_CATALOG = "catalog.json"
_VECTORS = {
    "parcels": "Parcels, labels and classes",
    "samples": "Presences and pseudo-absences",
    "sites": "Known sites",
    "regions": "Regions",
    "patches": "Patches, best first",
    "region_patches": "Patches in the region, best first",
    "labels": "Labelled plots",
    "source_labels": "The labels that the model learnt from elsewhere",
    "zones": "Zones",
}


def write_catalog(result: Result) -> None:
    """Write ``catalog.json`` and its one item, ``item.json``, into a result's folder.

    Parameters
    ----------
    result
        A result in a local folder, with its report already written.
    """
    summary = result.summary
    mark = "Simulated: " if summary["simulated"] else ""
    kind = "Relative likelihood" if result.presence_only else words(result).title
    about = {
        "title": f"{mark}{summary['name']}",
        "description": f"{mark}{kind} map, with its validation and applicability.",
        "ogfcloud:simulated": summary["simulated"],
    }
    # Catalogue servers put an id in their URLs.
    name = "-".join(re.findall(r"\w+", summary["name"])) or "study"
    root = _link("root", _CATALOG, MediaType.JSON)
    catalog = {
        "type": "Catalog",
        "stac_version": _VERSION,
        "id": name,
        **about,
        "links": [root, _link("item", ITEM, MediaType.GEOJSON)],
    }
    # `derived_from` must lead to a single STAC object, and each of these files holds many items.
    inputs = [
        _link("via", f"inputs/{file.name}", MediaType.GEOJSON) | {"title": file.stem}
        for file in sorted(result.path.glob("inputs/*.json"))
    ]
    rasters = sorted(result.path.glob("*.tif"))
    contents = {*Store(str(result.path)).files(""), _CATALOG, ITEM}
    item = {
        "type": "Feature",
        "stac_version": _VERSION,
        "stac_extensions": [_PROJECTION],
        "id": f"{name}-{summary['created'][:19].replace(':', '')}",
        **_footprint(rasters),
        "properties": about | _properties(result) | {CONTENTS: sorted(contents)},
        "assets": {file.stem: _raster_asset(file) for file in rasters} | _file_assets(result),
        "links": [root, _link("parent", _CATALOG, MediaType.JSON), *inputs],
    }
    for path, content in ((_CATALOG, catalog), (ITEM, item)):
        (result.path / path).write_text(json.dumps(content, indent=2), encoding="utf-8")


def written_files(result: Result) -> list[str]:
    """The files that a result's folder held when it was published."""
    store = Store(str(result.path))
    return listed_files(store) or files_of_format_1(store, result.summary)


def _link(relation: str, path: str, media_type: str) -> dict[str, str]:
    return {"rel": relation, "href": f"./{path}", "type": media_type}


def _properties(result: Result) -> dict[str, Any]:
    """The map is dated by the study's year or, if it has none, by the run."""
    summary, year = result.summary, result.summary["year"]
    dates = {"datetime": summary["created"]}
    if year:
        dates = {
            "datetime": None,
            "start_datetime": f"{year}-01-01T00:00:00Z",
            "end_datetime": f"{year}-12-31T23:59:59Z",
        }
    credits = dict.fromkeys(filter(None, result.table("layers")["attribution"]))
    return {
        **dates,
        "created": summary["created"],
        "ogfcloud:version": summary["version"],
        "ogfcloud:attribution": list(credits),
    }


def _footprint(rasters: list[Path]) -> dict[str, Any]:
    """The box around rasters of one CRS, in longitude and latitude."""
    boxes = []
    for file in rasters:
        with rasterio.open(file) as raster:
            boxes.append(shapely.box(*raster.bounds))
            crs = raster.crs
    box = shapely.box(*shapely.total_bounds(boxes))
    outline = Geometry(box.segmentize(box.length / 80), crs).to_crs(4326, wrapdateline=True)
    return {
        "geometry": shapely.geometry.mapping(shapely.orient_polygons(outline.geom)),
        "bbox": transform_bounds(crs, "EPSG:4326", *box.bounds, densify_pts=100),
    }


def _raster_asset(file: Path) -> dict[str, Any]:
    with rasterio.open(file) as raster:
        authority = raster.crs.to_authority(confidence_threshold=100)
        band = {"name": file.stem, "data_type": raster.dtypes[0], "nodata": raster.nodata}
        return {
            **_asset(file.name, MediaType.COG, "data", raster.descriptions[0]),
            "bands": [band],
            "gsd": raster.res[0],
            "proj:code": ":".join(authority) if authority else None,
            "proj:wkt2": raster.crs.to_wkt(version="WKT2_2019"),
            "proj:shape": raster.shape,
            "proj:transform": raster.transform[:6],
            "proj:bbox": raster.bounds,
        }


def _file_assets(result: Result) -> dict[str, dict[str, Any]]:
    vectors = (file.stem for file in sorted(result.path.glob("*.gpkg")))
    assets = {
        name: _asset(f"{name}.gpkg", MediaType.GEOPACKAGE, "data", _VECTORS.get(name, name))
        for name in vectors
    }
    if "metrics" in result.tables:
        assets["metrics"] = _asset(csv_path("metrics"), "text/csv", "metadata", "Held-out skill")
    assets |= {
        "summary": _asset(SUMMARY, MediaType.JSON, "metadata", "Figures, notes and settings"),
        "report": _asset("report.html", MediaType.HTML, "overview", "Report"),
        "map": _asset(MAP, MediaType.HTML, "overview", "Interactive map"),
        "model_card": _asset(CARD, MediaType.JSON, "metadata", "The model's bands and settings"),
    }
    card = json.loads(result.read(CARD))
    for model in card.get("regions", [card]):
        if not model["file"]:  # it is not reusable
            continue
        name, path = model["file"].partition(".")[0], f"model/{model['file']}"
        assets[name] = _asset(path, "application/octet-stream", "data", "The mapped model")
    return assets


def _asset(path: str, media_type: str, role: str, title: str) -> dict[str, Any]:
    return {"href": f"./{path}", "type": media_type, "roles": [role], "title": title}
