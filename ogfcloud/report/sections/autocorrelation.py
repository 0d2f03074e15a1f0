"""How far labels, predictors and residuals resemble their neighbours."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ogfcloud.report.blocks import Block, Picture, Table, Text
from ogfcloud.report.numbers import percent, plain
from ogfcloud.report.pictures import (
    INK,
    View,
    chart,
    colour_key,
    line_style,
    paint_bands,
    read_overview,
    to_png,
)
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result
from ogfcloud.validation.variogram import VARIOGRAM_MODELS, fitted_curve

_DISTANCE = "Distance (km)"
_FILES = [csv_path("variograms"), csv_path("variogram_fits")]
_KEYS = ["group", "variable"]


def blocks(result: Result) -> Iterator[Block]:
    """Variograms, false-colour pictures, then ranges and Moran's I."""
    if "variograms" not in result.tables:
        return
    curves, fits = result.table("variograms"), result.table("variogram_fits")
    yield Text(
        "A semivariogram rises with distance until places no longer resemble each other. That "
        "distance is the range. A buffer shorter than the labels' range leaves some of a model's "
        "skill to nearness. Moran's I is 0 for no resemblance, and nears 1 for a strong one."
    )
    yield _labels(curves[curves["group"] == "label"], fits[fits["group"] == "label"])
    for title, groups, by, caption in [
        ("Predictors", ["predictor", "embedding"], "layer", "A line for each band, by layer."),
        ("Embeddings' components", ["component"], "variable", "Of the standardised bands."),
        ("Residuals", ["parcel residual"], "variable", "Label minus unbuffered held-out score."),
    ]:
        if len(rows := curves[curves["group"].isin(groups)]):
            yield _relative(title, rows, by, caption)
    yield from _false_colour(result)
    yield from _tables(fits, result.table("morans_i"))


def _labels(curve: pd.DataFrame, fits: pd.DataFrame) -> Picture:
    axes, lags_m = chart(_DISTANCE, "Semivariance"), curve["lag_m"]
    axes.plot(lags_m / 1000, curve["semivariance"], ".", color=INK, label="Measured")
    distances_m = np.linspace(0, lags_m.max(), 200)
    for number, (_, fit) in enumerate(fits.dropna(subset="range_m").iterrows()):
        label = f"{fit['model'].capitalize()}: {_range(fit['range_m'], fit['status'])}"
        values = fitted_curve(fit, distances_m)
        axes.plot(distances_m / 1000, values, label=label, **line_style(number))
    axes.set_ylim(bottom=0)
    return Picture("Labels", to_png(axes), _FILES, "With three fitted models and their ranges.")


def _relative(title: str, curves: pd.DataFrame, by: str, caption: str) -> Picture:
    axes, key = chart(_DISTANCE, "Semivariance / variance"), colour_key(curves[by])
    for _, rows in curves.groupby("variable"):
        faint = rows["group"].iloc[0] == "embedding"
        axes.plot(
            rows["lag_m"] / 1000,
            rows["semivariance"] / rows["variance"],
            color=key[rows[by].iloc[0]],
            alpha=0.3 if faint else 1,
            linewidth=0.6 if faint else 1.3,
            zorder=1 if faint else 2,
        )
    axes.set_ylim(bottom=0)
    return Picture(title, to_png(axes), _FILES, caption, key)


def _false_colour(result: Result) -> Iterator[Picture]:
    if "components" not in result.tables:
        return
    for layer, rows in result.table("components").groupby("layer", sort=False):
        file = f"components/{layer}.tif"
        if (result.path / file).exists():
            view = View.of(result.path / file)
            bands = np.array([read_overview(result.path / file, view, band) for band in (1, 2, 3)])
            caption = (
                "The first three principal components as red, green and blue. They hold "
                f"{percent(rows['explained'].iloc[:3].sum())} of the variance. Like colours are "
                "like ground; the colours themselves mean nothing."
            )
            title, files = f"False colour: {layer}", [file, csv_path("components")]
            yield Picture(title, paint_bands(bands), files, caption, scale_bar=view.scale_bar)


def _tables(fits: pd.DataFrame, moran: pd.DataFrame) -> Iterator[Table]:
    files = [csv_path("variogram_fits"), csv_path("morans_i")]
    fits = fits.assign(text=list(map(_range, fits["range_m"], fits["status"])))
    order = pd.MultiIndex.from_frame(fits.loc[fits["group"] != "embedding", _KEYS]).unique()
    ranges = fits.pivot(index=_KEYS, columns="model", values="text")[list(VARIOGRAM_MODELS)]
    index = moran.pivot(index=_KEYS, columns="distance_m", values="morans_i").map(plain)
    cells = ranges.join(index.rename(columns=_within)).loc[order].reset_index()
    cells = cells.rename(columns=lambda name: name[0].upper() + name[1:])
    caption = (
        "A range is unresolved if it is under one distance bin (too short) or reaches 90% of the "
        "longest distance (too long). Predictors are sampled over the whole area, forest or not. "
        "Moran's I compares each point with all others within the distance."
    )
    yield Table("Range by model, and Moran's I", cells, files, caption)
    layers = []
    for layer, rows in fits[fits["group"] == "embedding"].groupby("layer", sort=False):
        km = rows[rows["status"] == "resolved"].groupby("variable")["range_m"].median() / 1000
        own = moran[(moran["group"] == "embedding") & (moran["layer"] == layer)]
        layers.append(
            {
                "Layer": layer,
                "Bands resolved": f"{len(km)} of {rows['variable'].nunique()}",
                "Range (km)": _quartiles(km),
                **{_within(m): _quartiles(i) for m, i in own.groupby("distance_m")["morans_i"]},
            }
        )
    if layers:
        caption = "The median over the bands, and their interquartile range."
        yield Table("Embeddings, band by band", pd.DataFrame(layers), files, caption)


def _range(range_m: float, status: str) -> str:
    return f"{range_m / 1000:.3g} km" if status == "resolved" else status


def _within(distance_m: float) -> str:
    return f"I, {distance_m / 1000:g} km"


def _quartiles(values: pd.Series) -> str:
    low, middle, high = map(plain, values.quantile([0.25, 0.5, 0.75]))
    return f"{middle} ({low} to {high})" if values.notna().any() else middle
