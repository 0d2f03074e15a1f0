"""A published result: a folder that stands alone and never changes."""

import io
import tempfile
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import geopandas as gpd
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox

from ogfcloud.engine.formats import (
    LATEST,
    MEND,
    RESULTS,
    SUMMARY,
    NotOursError,
    read_summary,
    read_upgraded,
    read_versioned,
)
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError, suggest
from ogfcloud.io.files import is_local
from ogfcloud.io.xarrays import geobox_of, lazy_raster
from ogfcloud.report.notebook import MapView, result_html

DRIVER = "shap_"
"""In the table `drivers`, this stands before each layer's name."""
MAP = "map.html"
PRESENCE_ONLY = "presence-only"
"""The summary's `method` in a result that was learnt from known sites alone."""


class UnfinishedError(InputError):
    """A folder holds no whole result."""


_MAPS = ("probability", "likelihood", "old_growth", "dissimilarity", "applicable", "change")


class Result:
    """The maps, tables and figures of one run.

    Parameters
    ----------
    path
        The result's folder, local or on S3.

    Attributes
    ----------
    path : pathlib.Path, or str on S3
    summary : dict
        The headline figures, such as ``old_growth_ha`` with ``_low`` and ``_high``.
    """

    def __init__(self, path: str | Path) -> None:
        self.path: Any = Path(path).expanduser().absolute() if is_local(str(path)) else path
        self._store = Store(str(self.path))
        # The summary is written last, so it marks the folder as complete.
        self.summary: dict[str, Any] = read_summary(self._store)
        if self.summary is None:
            raise UnfinishedError(
                f"{path} is not a finished result: it has no {SUMMARY}. Name a folder in the "
                f"{RESULTS}/ of a study's output, or use `Study.from_file(STUDY).latest()`."
            )

    @classmethod
    def latest(cls, store: Store) -> "Result | None":
        """The result that a store's pointer names, if any was published."""
        pointer = read_versioned(store, LATEST)
        if pointer is None:
            return None
        try:
            return cls(store.url(pointer["path"]))
        except UnfinishedError:
            gone = f"{store.url(LATEST)} names {pointer['path']}, which is gone. {MEND}"
            raise UnfinishedError(gone) from None

    @classmethod
    def all(cls, store: Store) -> "list[Result]":
        """A store's complete results, oldest first."""

        def ours(folder: str) -> "Result | None":
            try:
                return cls(store.url(f"{RESULTS}/{folder}"))
            except (NotOursError, UnfinishedError):
                return None

        return list(filter(None, store.at_once(ours, store.folders(RESULTS))))

    @property
    def id(self) -> str:
        """The name of its folder, which starts with the time at which it was published."""
        return PurePath(self.path).name

    @property
    def report(self) -> str:
        """The address of the HTML report."""
        return self._store.url("report.html")

    @property
    def presence_only(self) -> bool:
        """Whether its map is a relative likelihood, learnt from known sites alone."""
        return self.summary.get("method") == PRESENCE_ONLY

    @cached_property
    def parcels(self) -> gpd.GeoDataFrame:
        """Every parcel, with its label, fold, block, area, probability and class."""
        if self.presence_only:
            raise InputError(
                f"{self.path} is a presence-only result, which has no parcels. Its drawn cells "
                'are in `table("samples")` and samples.gpkg.'
            )
        if not self.has_parcels:
            raise InputError(f"{self.path} has no parcels. Its `patches` are the ranked stands.")
        # A GeoPackage's integers and booleans come back as floats if any is missing.
        return self.vector("parcels").astype(self.summary["parcel_types"])

    @property
    def has_parcels(self) -> bool:
        """Whether parcels are the units of its map."""
        return "parcels" in self.summary

    @cached_property
    def patches(self) -> gpd.GeoDataFrame:
        """Connected old-growth, best first, with its area, probability, position and zones."""
        if "patches" not in self.summary:
            raise InputError(f"{self.path} has no patches: it is presence-only, or of format 1.")
        return self.vector("patches")

    @cached_property
    def labels(self) -> gpd.GeoDataFrame:
        """The study's labelled parcels or plots."""
        if "plots" in self.summary:
            return self.vector("labels")
        if self.has_parcels:
            return self.parcels.dropna(subset="label")
        return gpd.GeoDataFrame({"label": []}, geometry=[])

    def vector(self, name: str) -> gpd.GeoDataFrame:
        """One of the result's GeoPackages, such as `zones`."""
        with tempfile.TemporaryDirectory() as folder:  # GDAL warns of a GeoPackage with no name
            file = Path(folder, f"{name}.gpkg")
            file.write_bytes(self.read(file.name))
            return gpd.read_file(file, layer=name)

    @property
    def maps(self) -> xr.Dataset:
        """The rasters as a lazy Dataset on the cube's grid, with NaN where nothing is mapped.

        Its variables are `probability`, `old_growth`, `dissimilarity` and `applicable`. An update
        adds `change`, and a presence-only result has `likelihood` in place of the first two.
        """
        return self.maps_on(None)

    def maps_on(self, geobox: GeoBox | None) -> xr.Dataset:
        """The same as `maps` on another grid, whose cells take the value under their centres."""
        maps, files = {}, self._store.files("")
        for name in (name for name in _MAPS if f"{name}.tif" in files):
            maps[name] = lazy_raster(self._store.url(f"{name}.tif"), geobox)
            geobox = geobox or geobox_of(maps[name], name)
        return xr.Dataset(maps)

    def predict(self, cube: xr.Dataset) -> xr.Dataset:
        """Apply the model lazily, chunk by chunk, on whichever Dask scheduler computes the answer.

        Parameters
        ----------
        cube
            A variable for each of the model's layers, as from `Study.cube`, with pixels of the
            study's size. Bands are matched by name, or by position if they have none.

        Returns
        -------
        xarray.Dataset
            The variables of `maps` for every pixel with data, forest or not. If this result's
            imagery was corrected for drift, so is a cube whose attribute `year` is the same.
        """
        from ogfcloud.commands.predict import predict

        return predict(self, cube)

    @property
    def held_out(self) -> pd.DataFrame:
        """Each labelled parcel's score from the model that never saw its fold."""
        return self.table("held_out")

    @property
    def metrics(self) -> pd.DataFrame:
        """Held-out skill for each feature set, model and buffer, with 95% intervals."""
        return self.table("metrics")

    @property
    def tables(self) -> list[str]:
        """The names that `table` accepts."""
        return self.summary["tables"]

    def table(self, name: str) -> pd.DataFrame:
        """One of the result's tables."""
        if name not in self.tables:
            raise InputError(f"{self.path} has no table {name!r}. {suggest(name, self.tables)}")
        return pd.read_parquet(io.BytesIO(self.read(f"tables/{name}.parquet")))

    def read(self, name: str) -> bytes:
        """The content of one of the result's files, such as ``model/model.json``."""
        return read_upgraded(self._store, self.summary, name)

    def explore(self, *, height: int = 700) -> MapView:
        """The interactive map, for a notebook to show. It needs no network and no server.

        Parameters
        ----------
        height
            In screen pixels.
        """
        try:
            return MapView(self.read(MAP).decode(), height)
        except FileNotFoundError:
            gone = f"{self.path} has no {MAP}. Restore it, or publish a new result."
            raise InputError(gone) from None

    def __repr__(self) -> str:
        return f"Result({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return result_html(self)
