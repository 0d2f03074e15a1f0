"""Simulated HR-VPP files, named and encoded as WEkEO delivers them."""

from pathlib import Path

import numpy as np

from tests.providers.cogs import encode, lon_lat, utm_geobox, write_cog

INDICES = ("ampl", "eosv", "lslope", "maxv", "minv", "rslope", "sosv")
ENCODINGS = dict.fromkeys(INDICES, ("int16", -32768, 1e-4)) | {
    "sosd": ("int16", 0),
    "eosd": ("int16", 0),
    "sprod": ("uint16", 65535, 0.1),
}
BANDS = [f"vpp_{name}" for name in sorted(ENCODINGS)]


def write_hrvpp(folder, base_url, bounds, year, values, *, zone=None, season=1):
    """Write one tile's ten files, and return the layer's settings.

    `values(lon, lat)` gives each of `BANDS`, with dates as days from 1 January of `year`.
    """
    geobox = utm_geobox(bounds, 10, zone)
    physical, paths = values(*lon_lat(geobox)), []
    for name, encoding in ENCODINGS.items():
        plane = physical[f"vpp_{name}"]
        plane = _yydoy(plane, year) if name in ("sosd", "eosd") else plane
        tile = f"T{geobox.crs.epsg % 100:02}TLL"
        paths.append(f"hrvpp/VPP_{year}_S2_{tile}-010m_V101_s{season}_{name.upper()}.tif")
        write_cog(Path(folder, paths[-1]), [encode(plane, geobox, *encoding)], geobox, encoding[1])
    return {"source": "phenology", "path": [f"{base_url}/{path}" for path in paths]}


def _yydoy(days, year):
    dates = np.datetime64(f"{year}-01-01") + np.rint(np.nan_to_num(days)).astype(int)
    years = dates.astype("datetime64[Y]")
    codes = (years.astype(int) + 1970) % 100 * 1000 + (dates - years).astype(int) + 1
    return np.where(np.isnan(days), np.nan, codes)
