"""From the block `parcels` or `labels` of a study to clean shapes with their labels."""

from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from affine import Affine

from ogfcloud.errors import InputError, some
from ogfcloud.io.vectors import require_polygons
from ogfcloud.parcels import columns
from ogfcloud.parcels.clip import clip_shapes
from ogfcloud.parcels.columns import Attributes
from ogfcloud.parcels.overlaps import cut_to_area, remove_overlaps, share
from ogfcloud.parcels.plots import find_duplicates, on_pixels
from ogfcloud.parcels.rules import gather_evidence, label_by_rules
from ogfcloud.parcels.settings import (
    ClipSettings,
    LabelledFile,
    ParcelSettings,
    PlotSettings,
    RuleSettings,
)

_M2_PER_HA = 10_000


@dataclass(frozen=True)
class Parcels:
    """Parcels or plots that do not overlap, and the account of how their labels came about."""

    frame: gpd.GeoDataFrame
    """`parcel_id` or `plot_id`, `label` (1, 0 or missing) and geometry, in the file's order.

    Also `fold` and `forest_type` if their columns are named, and `age` under rules.
    """
    training_shapes: np.ndarray
    """The part of each parcel that training pixels come from. Never empty if it has a label."""
    audit: pd.DataFrame
    """For each row of the file: its id, `label`, and the `reason` for it or for dropping it.

    Under rules, also the evidence: `age`, `age_source`, `virgin_cover` and `flagged`.
    """
    label_values: pd.DataFrame
    """Each `value` of the label column, or each rule: its `count`, and what it was `read_as`."""
    notes: list[str]
    """Sentences for the report."""
    attributes: Attributes
    """All columns of the rows of `frame`."""

    @property
    def ids(self) -> pd.Series:
        """The column that names the rows."""
        return self.frame.iloc[:, 0]

    @property
    def noun(self) -> str:
        """What a row is: a `parcel` or a `plot`."""
        return str(self.ids.name).removesuffix("_id")


def load_parcels(
    settings: ParcelSettings,
    crs: str,
    *,
    year: int | None = None,
    area: shapely.Geometry | None = None,
) -> Parcels:
    """Read, clean and label a study's parcels.

    Parameters
    ----------
    settings
        The `parcels` block of a study.
    crs
        The study's CRS, in metres.
    year
        The study's year, by which plans and disturbance bands are chosen.
    area
        The study's area in `crs`. Under `rules`, parcels are cut to it.
    """
    table = settings.read(crs, area=area)
    drawn = require_polygons(table, settings.path)
    ids, attributes = _read_attributes(table, settings)
    shapes, lost, notes = _clean(drawn, attributes, settings.rules, area)
    # With a label column, a row that has lost its ground stays in the results, unlabelled.
    kept = lost.isna() | (settings.rules is None)
    columns.check_ids(ids[kept], settings.path, settings.block)
    if settings.rules:
        own = Attributes(attributes.table[kept], attributes.location)
        evidence, more = gather_evidence(
            shapes[kept], own, settings.rules, crs, year=year, area=area
        )
        audit, values = _by_rules(evidence, settings.rules)
    else:
        audit, values, more = _by_column(attributes, settings)
    audit = audit.reindex(table.index)
    audit.insert(0, "parcel_id", ids)
    notes = attributes.notes + notes + more
    parcels = _finish(settings, shapes, kept, _unlabel(audit, lost), attributes, crs, year)
    return replace(parcels, label_values=values, notes=notes + parcels.notes)


def load_plots(
    table: gpd.GeoDataFrame, settings: PlotSettings, transform: Affine, *, year: int | None = None
) -> Parcels:
    """Label the rows of a study's `labels`, and give each the pixels of a grid that it stands for.

    Only the rows with a label are kept, and only one for each place.
    """
    ids, attributes = _read_attributes(table, settings)
    audit, values, notes = _by_column(attributes, settings)
    audit.insert(0, "plot_id", ids)
    labelled = audit.label.notna().to_numpy()
    columns.check_ids(ids[labelled], settings.path, settings.block)
    shapes = on_pixels(np.where(labelled, table.geometry, shapely.Polygon()), transform)
    ranks, classes = ids.rank().to_numpy(float, na_value=0), audit.label.fillna(-1).to_numpy(int)
    lost = find_duplicates(shapes, classes, ranks)
    lost = lost.mask(labelled & shapely.is_empty(shapes), "it is no point or polygon")
    whole = np.where(lost.isna(), shapes, shapely.Polygon())
    shapes = remove_overlaps(whole)
    notes += _overlap_notes("Labels", shapely.area(whole) - shapely.area(shapes))
    lost = lost.mask(labelled & lost.isna() & shapely.is_empty(shapes), "others cover it")
    notes += [
        f"Labels that were left out because {why}: {len(own):,} (plot_id {some(own)})."
        for why, own in ids.groupby(lost)
    ]
    kept, audit = labelled & lost.isna(), _unlabel(audit, lost)
    plots = _finish(settings, shapes, kept, audit, attributes, table.crs, year)
    return replace(plots, label_values=values, notes=attributes.notes + notes + plots.notes)


def _finish(
    settings: LabelledFile,
    shapes: np.ndarray,
    kept: pd.Series,
    audit: pd.DataFrame,
    attributes: Attributes,
    crs: str,
    year: int | None,
) -> Parcels:
    """Clip the labelled shapes, and take the rows that are kept."""
    training, notes = shapes, list[str]()
    if settings.clip and audit.label.eq(1).any():
        training, audit, notes = _clip(shapes, audit, settings.clip, crs, year)
    if not isinstance(settings, ParcelSettings) or settings.labelled:
        _check_classes(audit, settings)
    frame = _describe(audit[kept], attributes, settings).reset_index(drop=True)
    frame = gpd.GeoDataFrame(frame, geometry=shapes[kept], crs=crs)
    own = Attributes(attributes.table[kept].reset_index(drop=True), attributes.location)
    return Parcels(frame, training[kept], audit, pd.DataFrame(), notes, own)


def _read_attributes(table: pd.DataFrame, settings: LabelledFile) -> tuple[pd.Series, Attributes]:
    attributes = Attributes(table.drop(columns="geometry"), settings.path)
    if not settings.id:
        return pd.Series(table.index + 1), attributes
    ids = columns.as_written(attributes[settings.id])
    return ids, attributes.join(ids, settings.attributes) if settings.attributes else attributes


def _clean(
    drawn: np.ndarray,
    attributes: Attributes,
    rules: RuleSettings | None,
    area: shapely.Geometry | None,
) -> tuple[np.ndarray, pd.Series, list[str]]:
    """Shapes that do not overlap, why each row that is no parcel is none, and notes."""
    inside = cut_to_area(drawn, area if rules else None)
    shapes = remove_overlaps(inside)
    before, after = shapely.area(inside), shapely.area(shapes)
    faults = {
        "no polygon": shapely.is_empty(drawn),
        "outside the area": shapely.is_empty(inside),
        "covered by other parcels": share(after, before) <= (rules.min_share_left if rules else 0),
    }
    if rules and (exclude := rules.exclude):
        marks, key = attributes[exclude.column], "parcels.rules.exclude.values"
        excluded = columns.is_one_of(marks, exclude.values, key, attributes.location)
        faults[f"excluded by {marks.name}"] = excluded
    lost = pd.Series(np.select(list(faults.values()), list(faults), "")).replace("", None)
    fate = "Rows dropped" if rules else "Parcels left with no ground and no label"
    notes = [f"{fate} ({why}): {count:,}." for why, count in lost.value_counts().items()]
    return shapes, lost, notes + _overlap_notes("Parcels", before - after)


def _overlap_notes(what: str, lost_m2: np.ndarray) -> list[str]:
    ha = round(lost_m2.sum() / _M2_PER_HA, 2)
    return [f"{what} overlapped by {ha:,.2f} ha, which went to the smaller ones."] if ha else []


def _by_column(
    attributes: Attributes, settings: LabelledFile
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    if settings.label is None:
        blank = pd.Series(None, attributes.table.index, "Int64")
        return pd.DataFrame({"label": blank, "reason": ""}), pd.DataFrame(), []
    column = attributes[settings.label.column]
    labels = columns.read_labels(column, settings.label, attributes.location, settings.block)
    unlisted = labels.value[labels.read_as == columns.UNLISTED].rename(column.name)
    notes = columns.list_values(unlisted, "neither positive nor negative")
    return labels[["label", "reason"]], _count(labels), notes


def _by_rules(evidence: pd.DataFrame, rules: RuleSettings) -> tuple[pd.DataFrame, pd.DataFrame]:
    labels = label_by_rules(evidence, rules)
    read_as = labels.label.map({1: columns.OLD, 0: columns.NOT_OLD}).fillna("unlabelled")
    return labels.join(evidence), _count(labels.assign(value=labels.reason, read_as=read_as))


def _count(labels: pd.DataFrame) -> pd.DataFrame:
    counts = labels.value_counts(["value", "read_as"]).reset_index()[["value", "count", "read_as"]]
    return counts.sort_values(["count", "value"], ascending=[False, True], ignore_index=True)


def _unlabel(audit: pd.DataFrame, why: pd.Series) -> pd.DataFrame:
    """Take the label from each row for which `why` gives a reason."""
    return audit.assign(
        label=audit.label.where(why.isna()), reason=audit.reason.where(why.isna(), why)
    )


def _clip(
    shapes: np.ndarray, audit: pd.DataFrame, clip: ClipSettings, crs: str, year: int | None
) -> tuple[np.ndarray, pd.DataFrame, list[str]]:
    both = clip.classes == "both"
    chosen = audit.label.isin([0, 1] if both else [1]).to_numpy(bool)
    training = shapes.copy()
    training[chosen] = clip_shapes(shapes[chosen], clip, crs, year=year)
    emptied = chosen & shapely.is_empty(training)
    removed_ha = (shapely.area(shapes) - shapely.area(training)).sum() / _M2_PER_HA
    parcels = (
        "labelled parcels" if both else "old-growth parcels only, which can flatter the scores"
    )
    notes = [f"Clipping left {removed_ha:,.1f} ha out of training, in {parcels}."]
    if emptied.any():
        notes.append(f"Parcels that lost all their ground and so their label: {emptied.sum():,}.")
    why = (audit.reason + "; but clipping left nothing").where(emptied)
    return training, _unlabel(audit, why), notes


def _check_classes(audit: pd.DataFrame, settings: LabelledFile) -> None:
    for label, name in [(1, columns.OLD), (0, columns.NOT_OLD)]:
        if not audit.label.eq(label).any():
            counts = [f"{why} ({count:,})" for why, count in audit.reason.value_counts().items()]
            raise InputError(
                f"{settings.path}: no row is labelled {name}, and a model cannot learn from one "
                f"class. The rows are: {some(counts)}. Check `{settings.block}` and its files."
            )


def _describe(audit: pd.DataFrame, attributes: Attributes, settings: LabelledFile) -> pd.DataFrame:
    """The columns of `Parcels.frame`, for the rows that are kept."""
    ids = audit.iloc[:, 0]
    frame = pd.concat([ids.astype("int64" if ids.dtype.kind == "i" else str), audit.label], axis=1)
    if settings.fold:
        column = attributes[settings.fold][frame.index]
        needed, location = frame.label.notna(), attributes.location
        frame["fold"] = columns.read_folds(column, needed, ids, location, settings.block)
    if settings.forest_type:
        frame["forest_type"] = columns.read_names(attributes[settings.forest_type])
    if "age" in audit:
        frame["age"] = audit.age
    return frame
