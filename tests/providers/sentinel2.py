"""Simulated Sentinel-2 Level-2A scenes, as Earth Search and Planetary Computer lay them out."""

from datetime import date, timedelta
from pathlib import Path

from tests.providers.cogs import COG, encode, lon_lat, projection, stac_item, utm_geobox, write_cog

BANDS = {
    "blue": ("B02", 10),
    "green": ("B03", 10),
    "red": ("B04", 10),
    "rededge1": ("B05", 20),
    "rededge2": ("B06", 20),
    "rededge3": ("B07", 20),
    "nir": ("B08", 10),
    "nir08": ("B8A", 20),
    "swir16": ("B11", 20),
    "swir22": ("B12", 20),
    "scl": ("SCL", 20),
}


def write_year(folder, base_url, bounds, year, values, *, every_days=30, **options):
    """Write a scene every so many days from 10 January, and return the items."""
    days = (date(year, 1, 10) + timedelta(n) for n in range(0, 355, every_days))
    return [write_scene(folder, base_url, bounds, day, values, **options) for day in days]


def write_scene(
    folder,
    base_url,
    bounds,
    day,
    values,
    *,
    layout="c1",
    baseline="05.00",
    flag=None,
    holds_offset=None,
    zone=None,
    sensed="092031",
    sequence=0,
    cloud_percent=10,
):
    """Write one scene, and return its item.

    `values(lon, lat, day)` gives the reflectance of any of `BANDS`, and may give `scl` (default
    4). `layout` is "c1" or "legacy" for Earth Search, or "pc". `flag` is the legacy collection's
    claim to have removed the offset, and `holds_offset` whether the pixels really have it.
    """
    offset_era = baseline >= "04.00"
    flag = layout == "legacy" and (offset_era if flag is None else flag)
    holds_offset = offset_era and not flag if holds_offset is None else holds_offset
    boxes = {size: utm_geobox(bounds, size, zone) for size in (10, 20)}
    planes = {size: {"scl": 4} | values(*lon_lat(box), day) for size, box in boxes.items()}
    tile, start = f"{boxes[10].crs.epsg % 100:02}TLL", f"{day:%Y%m%d}T{sensed}"
    made = f"{day + timedelta(sequence):%Y%m%d}T120000"
    name = {
        "c1": f"S2A_T{tile}_{start}_L2A",
        "legacy": f"S2A_{tile}_{day:%Y%m%d}_{sequence}_L2A",
        "pc": f"S2A_MSIL2A_{start}_R093_T{tile}_{made}",
    }[layout]
    root = {
        "c1": "e84-earth-search-sentinel-data/sentinel-2-c1-l2a",
        "legacy": "sentinel-cogs/sentinel-s2-l2a-cogs",
        "pc": "sentinel2-l2",
    }[layout]
    assets = {}
    for band in planes[10]:
        code, size = BANDS[band]
        path = f"{root}/{tile[:2]}/T/LL/{day.year}/{day.month}/{name}/{code}.tif"
        dtype, linear = ("uint8", ()) if band == "scl" else ("uint16", (1e-4, -0.1 * holds_offset))
        stored = encode(planes[size][band], boxes[size], dtype, 0, *linear)
        nodata = None if layout == "pc" else 0
        write_cog(Path(folder, path), [stored], boxes[size], nodata, block=10240 // size)
        asset = {"href": f"{base_url}/{path}", "type": COG, "roles": ["data"], "gsd": size}
        declared = {"nodata": 0, "data_type": dtype}
        if band != "scl":
            asset["eo:bands"] = [
                {"name": code, "common_name": band.rstrip("123") if "edge" in band else band}
            ]
            declared |= {"scale": 1e-4, "offset": -0.1 if offset_era else 0}
        if layout != "pc":
            asset["raster:bands"] = [declared]
        assets[code if layout == "pc" else band] = asset | projection(boxes[size])
    properties = {
        "datetime": f"{day}T{sensed[:2]}:{sensed[2:4]}:{sensed[4:]}Z",
        "platform": "Sentinel-2A" if layout == "pc" else "sentinel-2a",
        "eo:cloud_cover": cloud_percent,
        "s2:processing_baseline": baseline,
        "s2:generation_time": f"{day + timedelta(sequence)}T12:00:00.000000Z",
        "s2:datastrip_id": f"S2A_OPER_MSI_L2A_DS_S2RP_{made}_S{start}_N{baseline}",
    }
    properties |= {"s2:mgrs_tile": tile} if layout == "pc" else {"grid:code": f"MGRS-{tile}"}
    if layout == "legacy":
        properties |= {"earthsearch:boa_offset_applied": flag, "s2:sequence": str(sequence)}
    collection = "sentinel-2-c1-l2a" if layout == "c1" else "sentinel-2-l2a"
    return stac_item(name, collection, boxes[10], properties, assets)
