"""Simulated Sentinel-1 RTC scenes and access tokens, as Planetary Computer gives them."""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from tests.providers.cogs import COG, encode, lon_lat, projection, stac_item, utm_geobox, write_cog


def write_rtc_year(folder, base_url, bounds, year, values, *, every_days=30, **options):
    """Write a scene every so many days from 10 January, and return the items."""
    days = (date(year, 1, 10) + timedelta(n) for n in range(0, 355, every_days))
    return [write_rtc(folder, base_url, bounds, day, values, **options) for day in days]


def write_rtc(folder, base_url, bounds, day, values, *, orbit="descending", number=0):
    """Write slice `number` of a pass. `values(lon, lat, day)` gives `vv` and `vh` as power."""
    geobox = utm_geobox(bounds, 10)
    hour, track = (4, 7) if orbit == "descending" else (16, 29)
    start = datetime(day.year, day.month, day.day, hour, 30, tzinfo=UTC) + timedelta(0, 25 * number)
    end = start + timedelta(seconds=25)
    name = f"S1A_IW_GRDH_1SDV_{start:%Y%m%dT%H%M%S}_{end:%Y%m%dT%H%M%S}_030000_037000"
    assets = {}
    for key, power in values(*lon_lat(geobox), day).items():
        path = f"sentinel1-grd-rtc/GRD/{day.year}/{day.month}/{day.day}/IW/DV/{name}"
        path += f"/measurement/iw-{key}.rtc.tiff"
        stored = encode(power, geobox, "float32", -32768)
        write_cog(Path(folder, path), [stored], geobox, -32768, block=512)
        assets[key] = {
            "href": f"{base_url}/{path}",
            "type": COG,
            "roles": ["data"],
            "raster:bands": [{"nodata": -32768, "data_type": "float32"}],
        }
    properties = projection(geobox) | {
        "datetime": f"{start:%Y-%m-%dT%H:%M:%SZ}",
        "start_datetime": str(start),
        "end_datetime": str(end),
        "platform": "SENTINEL-1A",
        "sat:orbit_state": orbit,
        "sat:relative_orbit": track,
    }
    return stac_item(f"{name}_rtc", "sentinel-1-rtc", geobox, properties, assets)


def write_token(folder, account, container, token, *, minutes=45):
    """Answer for a container, with PC_SDK_SAS_URL set to the folder's URL and then `/token`."""
    expiry = datetime.now(UTC) + timedelta(minutes=minutes)
    path = Path(folder, "token", account, container)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"msft:expiry": f"{expiry:%Y-%m-%dT%H:%M:%SZ}", "token": token}))
