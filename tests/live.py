"""Plan a preset on one square kilometre against the live services: python -m tests.live PRESET.

The parcels are simulated. Only a workflow that is started by hand runs this.
"""

import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
import yaml

from ogfcloud import Study
from ogfcloud.io.remote import download, version
from ogfcloud.presets import PRESETS

WEST, SOUTH = 5_454_000, 2_604_200  # in the Făgăraș Mountains
GEOFABRIK = "https://download.geofabrik.de/europe"
FABDEM = "https://data.bris.ac.uk/datasets/s5hqmjcdj8yo2ibzi9b4ew3sn"
GISCO = "https://gisco-services.ec.europa.eu/distribution/v2/countries/gpkg"


def shrink(preset, folder):
    """A preset on a tiny area, and the addresses of all the provider's files that it names."""
    y, x = np.indices((5, 5)).reshape(2, -1) * 200 + [[SOUTH], [WEST]]
    kinds = {"class": np.resize(["old", "young"], len(x))}
    parcels = gpd.GeoDataFrame(kinds, geometry=shapely.box(x, y, x + 180, y + 180), crs=3035)
    parcels.to_file(folder / "parcels.gpkg")
    settings = yaml.safe_load(PRESETS[preset].read_bytes())
    label = {"column": "class", "positive": ["old"], "negative": ["young"]}
    settings |= {"area": "parcels.gpkg", "parcels": {"path": "parcels.gpkg", "label": label}}
    settings["validation"] |= {"folds": 3, "buffers_km": [0]}
    if "aoa" in settings:
        settings["aoa"]["area"] = "parcels.gpkg"
    addresses = []
    for layer in (layer for layer in settings["layers"].values() if "path" in layer):
        host = GEOFABRIK if layer["source"] == "roads" else FABDEM
        names = [Path(path).name for path in np.atleast_1d(layer["path"])]
        if any(name.endswith(".pbf") for name in names):
            names.insert(0, "romania-latest.osm.pbf")  # so that this format is read too
        addresses += [f"{host}/{name}" for name in names]
        layer["path"] = names[0]
    for zones in settings.get("zones", {}).values():
        zones["path"] = Path(zones["path"]).name
        addresses.append(f"{GISCO}/{zones['path']}")
    return Study.from_dict(settings, folder), addresses


if __name__ == "__main__":
    (folder := Path("build/live")).mkdir(parents=True, exist_ok=True)
    study, addresses = shrink(sys.argv[1], folder)
    for address in addresses:
        print(address, version(address), flush=True)
        if Path(address).name in str(study.config.published):
            download(address, folder / Path(address).name)
    print(study.plan())
