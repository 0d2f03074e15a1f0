"""The stage `validate` for a plain table, in which each plot is a parcel of one pixel."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from ogfcloud.config.base import as_list
from ogfcloud.config.study import parse_config
from ogfcloud.core.labels import Extract
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import Run, open_run
from ogfcloud.cube.layer import Layer
from ogfcloud.cube.surround import Around
from ogfcloud.cube.table import Pixels, PixelTable
from ogfcloud.engine.cluster import ClusterLike
from ogfcloud.engine.records import put
from ogfcloud.errors import InputError, some, suggest
from ogfcloud.mapping.band_table import BandTable
from ogfcloud.sources.base import Layout
from ogfcloud.stages.parcels import cut_into_folds
from ogfcloud.stages.validate import validate
from ogfcloud.validation.folds import in_metres
from ogfcloud.validation.metrics import as_binary


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` found.

    Attributes
    ----------
    metrics
        Held-out skill for each feature set, model and buffer, with 95% intervals.
    held_out
        Each plot's score from the model that never saw its fold. `parcel_id` is its index.
    trials
        The hyper-parameters that each fold tried.
    notes
        What a reader of these figures should know.
    """

    metrics: pd.DataFrame
    held_out: pd.DataFrame
    trials: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join([self.metrics.drop(columns="note").round(3).to_string(), *self.notes])


def cross_validate(
    plots: gpd.GeoDataFrame,
    label: str,
    features: Sequence[str] | Mapping[str, Sequence[str]],
    *,
    buffers_km: Sequence[float | str] = (0, 10),
    folds: int | str = 6,
    models: Any = "xgboost",
    trials: int = 5,
    seed: int = 42,
    client: ClusterLike | None = None,
    output: str | Path | None = None,
    progress: bool = True,
) -> CrossValidation:
    """Measure skill on a table of plots by nested, spatially buffered cross-validation.

    The folds, the tuning, the buffers and the intervals are those of a study.

    Parameters
    ----------
    plots
        Points or polygons in any CRS. Rows that lack a label, a shape or a feature are left out.
    label
        A column of 1 or True for old-growth, and 0 or False for other forest.
    features
        Columns of numbers, or several lists of them by name, to compare.
    buffers_km
        Distances from the held-out fold within which training plots are dropped, or "auto".
    folds
        The number of spatial folds, or a column with your own.
    models
        As `models` in a study: names, or ``{NAME: CLASSIFIER}``.
    trials
        Hyper-parameter candidates for each fold.
    seed
        Every random choice follows from it.
    client
        As for `Study.run`. A cluster on other machines needs an `output` that they share.
    output
        A folder or s3://bucket/prefix in which the fits are cached. Default: none is kept.
    progress
        Whether to show a progress bar.
    """
    named = features if isinstance(features, Mapping) else {"all": features}
    sets = {name: list(dict.fromkeys(_listed(columns))) for name, columns in named.items()}
    frame, values, notes = _read(plots, label, sets, folds if isinstance(folds, str) else None)
    validation = {"buffers_km": _listed(buffers_km), "trials": trials}
    settings = {
        "name": "cross_validate",
        "seed": seed,
        "models": models,
        "validation": validation | ({} if isinstance(folds, str) else {"folds": folds}),
        # A study has a grid and layers. Validation never reads them.
        "grid": {"crs": frame.crs.to_wkt(), "resolution_m": 1},
        "area": "plots",
        "layers": {"plots": {"source": "raster", "path": "plots"}},
        "feature_sets": dict.fromkeys(sets, "plots"),
    }
    with nullcontext(output) if output else TemporaryDirectory(prefix="ogfcloud-") as folder:
        config = parse_config(settings | {"output": folder}, Path.cwd(), origin="cross_validate")
        if patches := [name for name in config.models if config.kind_of(name).halo]:
            raise InputError(
                f"models: {some(patches)} needs imagery around each plot. Use a study."
            )
        with open_run(ParcelInputs(config), client, workers=None, progress=progress) as run:
            run.progress.begin("validate")
            pixels = _as_pixels(run, values, dict(zip(config.sets, sets.values(), strict=True)))
            labels, on_folds = cut_into_folds(run, frame, frame.geometry.to_numpy(), pixels)
            _, found = validate(run, labels)
    tables = (found.tables[name] for name in ("metrics", "held_out", "trials"))
    return CrossValidation(*tables, notes=notes + on_folds + found.notes)  # type: ignore[misc]


def _listed(values: Any) -> list[Any]:
    return list(values) if np.ndim(values) else as_list(values)


def _read(
    plots: gpd.GeoDataFrame, label: str, sets: dict[str, list[str]], fold: str | None
) -> tuple[gpd.GeoDataFrame, pd.DataFrame, list[str]]:
    """The usable plots as parcels, their features, and a note on the others."""
    if not isinstance(plots, gpd.GeoDataFrame) or plots.active_geometry_name is None:
        raise InputError(
            "Give the plots as a GeoDataFrame, such as `geopandas.GeoDataFrame(table, "
            "geometry=geopandas.points_from_xy(table.lon, table.lat), crs=4326)`."
        )
    features = list(dict.fromkeys(name for columns in sets.values() for name in columns))
    for name in [label, *features, *filter(None, [fold])]:
        if name not in plots:
            known = map(str, plots.columns)
            raise InputError(f"The plots have no column {name!r}. {suggest(str(name), known)}")
    if label in features or not (sets and all(sets.values())):
        raise InputError(f"features: name one column at least, and leave out {label!r}.")
    numbers = BandTable(pd.DataFrame(plots[features]), "features").read(slice(None))
    values = pd.DataFrame(numbers.astype(np.float32), columns=features)
    columns = {"parcel_id": plots.index.to_flat_index(), "label": plots[label].array}
    columns |= {"fold": plots[fold].array} if fold else {}
    frame = gpd.GeoDataFrame(columns, geometry=plots.geometry.force_2d().array)
    gaps = pd.concat([~np.isfinite(values), frame.isna()], axis=1)
    gaps["geometry"] = ~np.isfinite(frame.bounds).all(axis=1)
    kept, notes = ~gaps.any(axis=1), []
    if not kept.all():
        causes = some(f"{name} ({n:,})" for name, n in gaps.sum().items() if n)
        notes.append(
            f"{(~kept).sum():,} of the {len(kept):,} plots were left out, for lack of: {causes}."
        )
    frame = frame[kept].reset_index(drop=True)
    if len(set(old := as_binary(frame["label"].to_numpy()))) < 2:
        raise InputError(
            " ".join([f"{label} must hold both classes.", *notes, "Label more plots."])
        )
    return in_metres(frame.assign(label=old.astype(int))), values[kept], notes


def _as_pixels(run: Run, values: pd.DataFrame, sets: dict[str, list[str]]) -> Extract:
    """Each feature set as one layer, of which each plot owns one pixel."""
    owners, tables = np.arange(len(values)), {}
    for name, columns in sets.items():
        planes = {"plots": np.ascontiguousarray(values[columns].to_numpy().T)}
        piece = put(run.store, Pixels(np.stack([0 * owners, owners]), owners, planes, {}))
        layer = Layer("plots", "", Layout(tuple(map(str, columns))))
        tables[name] = PixelTable((piece,), (layer,), run.config.seed)
    return Extract(tables, Around(), np.ones(len(values), np.int64))
