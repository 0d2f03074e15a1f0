"""A STAC catalogue of a result. Every link is relative, so the folder can be moved."""

import json
from pathlib import Path
from typing import Any

import rasterio
import shapely
from odc.geo.geom import Geometry
from pystac import MediaType
from rasterio.warp import transform_bounds

from ogfcloud.report.csvs import csv_path
from ogfcloud.result import SUMMARY, Result

STAC_VERSION = "1.1.0"
_PROJECTION = "https://stac-extensions.github.io/projection/v2.0.0/schema.json"
_CATALOG, _ITEM = "catalog.json", "item.json"
_FILES = {
    "parcels": ("parcels.gpkg", MediaType.GEOPACKAGE, "data", "Parcels, labels and classes"),
    "samples": ("samples.gpkg", MediaType.GEOPACKAGE, "data", "Presences and pseudo-absences"),
    "metrics": (csv_path("metrics"), "text/csv", "metadata", "Held-out skill"),
    "summary": (SUMMARY, MediaType.JSON, "metadata", "Headline figures, notes and settings"),
    "report": ("report.html", MediaType.HTML, "overview", "Report"),
    "model_card": (
        "model/model.json",
        MediaType.JSON,
        "metadata",
        "The model's bands and settings",
    ),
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
    kind = "Relative likelihood" if result.presence_only else "Old-growth forest"
    about = {
        "title": f"{mark}{summary['name']}",
        "description": f"{mark}{kind} map, with its validation and applicability.",
        "ogfcloud:simulated": summary["simulated"],
    }
    root = _link("root", _CATALOG, MediaType.JSON)
    catalog = {
        "type": "Catalog",
        "stac_version": STAC_VERSION,
        "id": summary["name"],
        **about,
        "links": [root, _link("item", _ITEM, MediaType.GEOJSON)],
    }
    # `derived_from` must lead to a single STAC object, and each of these files holds many items.
    inputs = [
        _link("via", f"inputs/{file.name}", MediaType.GEOJSON) | {"title": file.stem}
        for file in sorted(result.path.glob("inputs/*.json"))
    ]
    rasters = sorted(result.path.glob("*.tif"))
    item = {
        "type": "Feature",
        "stac_version": STAC_VERSION,
        "stac_extensions": [_PROJECTION],
        "id": f"{summary['name']}-{summary['created'][:19].replace(':', '')}",
        **_footprint(rasters),
        "properties": about | _properties(result),
        "assets": {file.stem: _raster_asset(file) for file in rasters} | _file_assets(result.path),
        "links": [root, _link("parent", _CATALOG, MediaType.JSON), *inputs],
    }
    for name, content in ((_CATALOG, catalog), (_ITEM, item)):
        (result.path / name).write_text(json.dumps(content, indent=2), encoding="utf-8")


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
            "href": f"./{file.name}",
            "type": MediaType.COG,
            "roles": ["data"],
            "title": raster.descriptions[0],
            "bands": [band],
            "gsd": raster.res[0],
            "proj:code": ":".join(authority) if authority else None,
            "proj:wkt2": raster.crs.to_wkt(version="WKT2_2019"),
            "proj:shape": raster.shape,
            "proj:transform": raster.transform[:6],
            "proj:bbox": raster.bounds,
        }


def _file_assets(folder: Path) -> dict[str, dict[str, Any]]:
    card = json.loads((folder / _FILES["model_card"][0]).read_bytes())
    models = {
        Path(one["file"]).name.partition(".")[0]: (
            f"model/{one['file']}",
            "application/octet-stream",
            "data",
            "The mapped model",
        )
        for one in card.get("regions", [card])
    }
    return {
        name: {"href": f"./{path}", "type": media_type, "roles": [role], "title": title}
        for name, (path, media_type, role, title) in (_FILES | models).items()
        if name not in ("parcels", "samples") or (folder / path).exists()
    }
