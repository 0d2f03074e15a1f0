"""Published alerts: folders that never change, and for each study a list of its own."""

import tempfile
from pathlib import Path
from typing import Any

import geopandas as gpd

from ogfcloud.config.study import Config
from ogfcloud.engine.formats import FORMAT, SUMMARY, read_versioned
from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.io.files import is_local
from ogfcloud.report.alerts import headline
from ogfcloud.report.notebook import MapView

FOLDER, PATCHES, TABLE, PAGE = "alerts", "alerts.gpkg", "alerts.csv", "alerts.html"
RASTERS = {
    "first_seen": "The day on which a loss was first seen, as YYYYMMDD; 0 for standing forest",
    "confirmed": "The day on which a loss was confirmed, as YYYYMMDD; 0 for other forest",
}
FILES = [SUMMARY, PATCHES, TABLE, PAGE, *(f"{name}.tif" for name in RASTERS)]
"""All that a folder of alerts holds."""


class Alerts:
    """All losses since the baseline year, as one run of `watch` left them.

    Attributes
    ----------
    path : pathlib.Path, or str on S3
    summary : dict
        Counts and hectares of the losses, the ground that is watched, and when it was last seen.
    patches : geopandas.GeoDataFrame
        Best first, with the dates `last_standing`, `first_seen` and `confirmed`, which is NaT while
        a loss is provisional, and `area_ha`, `latitude` and `longitude`. With a result also the
        `probability` of old-growth, `old_growth_ha`, `classified_ha` and `parcel_id`.
    """

    def __init__(self, path: str | Path) -> None:
        self.path: Any = Path(path) if is_local(str(path)) else path
        self._store = Store(str(path))
        self.summary: dict[str, Any] = read_versioned(self._store, SUMMARY)
        with tempfile.TemporaryDirectory() as folder:
            self._store.download(PATCHES, file := Path(folder, PATCHES))
            self.patches: gpd.GeoDataFrame = gpd.read_file(file).astype(self.summary["types"])

    @property
    def page(self) -> str:
        """The address of the page with the pictures."""
        return self._store.url(PAGE)

    def __str__(self) -> str:
        simulated = " (simulated data)" * self.summary["simulated"]
        lines = [f"Alerts: {self.summary['name']}{simulated}", *headline(self.summary)]
        notes = (f"Note: {note}" for note in self.summary["notes"])
        return "\n".join([*lines, *notes, f"Page: {self.page}"])

    def __repr__(self) -> str:
        return f"Alerts({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return MapView(self._store.read(PAGE).decode(), 700)._repr_html_()


class AlertSeries:
    """The alerts that one study has published."""

    def __init__(self, config: Config) -> None:
        self.store = Store(config.output)
        self.stem = f"{FOLDER}/{digest(config.name)}"
        """The start of the names of its own files."""

    def folders(self) -> list[str]:
        """Oldest first."""
        remedy = "Delete it and watch again."
        listed = read_versioned(self.store, f"{self.stem}.json", remedy=remedy)
        return listed["folders"] if listed else []

    def latest(self) -> Alerts | None:
        """The newest, unless there are none or they were deleted."""
        last = self.folders()[-1:]
        whole = last and self.store.exists(f"{last[0]}/{SUMMARY}")
        return Alerts(self.store.url(last[0])) if whole else None

    def keep(self, folders: list[str]) -> None:
        """Replace the list. This is what publishes a folder."""
        listed = {"format": FORMAT, "folders": folders}
        self.store.write_json(f"{self.stem}.json", listed, durable=True)
