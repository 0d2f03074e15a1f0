"""From the `parcels` block of a study to clean, labelled parcels."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ogfcloud.errors import InputError, some
from ogfcloud.io.vectors import require_polygons
from ogfcloud.parcels import columns
from ogfcloud.parcels.clip import clip_shapes
from ogfcloud.parcels.columns import Attributes
from ogfcloud.parcels.overlaps import cut_to_area, remove_overlaps, share
from ogfcloud.parcels.rules import gather_evidence, label_by_rules
from ogfcloud.parcels.settings import ClipSettings, LabelSettings, ParcelSettings, RuleSettings

_M2_PER_HA = 10_000


@dataclass(frozen=True)
class Parcels:
    """Labelled parcels that do not overlap, and the account of how they came about."""

    frame: gpd.GeoDataFrame
    """`parcel_id`, `label` (1, 0 or missing) and geometry, in the file's order.

    Also `fold` and `forest_type` if their columns are named, and `age` under rules.
    """
    training_shapes: np.ndarray
    """The part of each parcel that training pixels come from. Never empty if it has a label."""
    audit: pd.DataFrame
    """For each row of the file: `parcel_id`, `label`, and the `reason` for it or for dropping it.

    Under rules, also the evidence: `age`, `age_source`, `virgin_cover` and `flagged`.
    """
    label_values: pd.DataFrame
    """Each `value` of the label column, or each rule: its `count`, and what it was `read_as`."""
    notes: list[str]
    """Sentences for the report."""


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
    columns.check_ids(ids[kept], settings.path)
    if settings.rules:
        parcels = Attributes(attributes.table[kept], attributes.location)
        evidence, more = gather_evidence(
            shapes[kept], parcels, settings.rules, crs, year=year, area=area
        )
        audit, values = _by_rules(evidence, settings.rules)
    else:
        assert settings.label
        audit, values, more = _by_column(attributes, settings.label)
    audit = audit.reindex(table.index)
    audit.insert(0, "parcel_id", ids)
    audit = _unlabel(audit, lost)
    notes = attributes.notes + notes + more
    training = shapes
    if settings.clip and audit.label.eq(1).any():
        training, audit, more = _clip(shapes, audit, settings.clip, crs, year)
        notes += more
    _check_classes(audit, settings.path)
    frame = _describe(audit[kept], attributes, settings).reset_index(drop=True)
    frame = gpd.GeoDataFrame(frame, geometry=shapes[kept], crs=crs)
    return Parcels(frame, training[kept], audit, values, notes)


def _read_attributes(table: pd.DataFrame, settings: ParcelSettings) -> tuple[pd.Series, Attributes]:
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
    if overlap_ha := round((before - after).sum() / _M2_PER_HA, 2):
        notes.append(f"Parcels overlapped by {overlap_ha:,.2f} ha, which went to the smaller ones.")
    return shapes, lost, notes


def _by_column(
    attributes: Attributes, settings: LabelSettings
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    column = attributes[settings.column]
    labels = columns.read_labels(column, settings, attributes.location)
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


def _check_classes(audit: pd.DataFrame, location: str) -> None:
    for label, name in [(1, columns.OLD), (0, columns.NOT_OLD)]:
        if not audit.label.eq(label).any():
            counts = [f"{why} ({count:,})" for why, count in audit.reason.value_counts().items()]
            raise InputError(
                f"{location}: no parcel is labelled {name}, and a model cannot learn from one "
                f"class. The rows are: {some(counts)}. Check the `parcels` block and its files."
            )


def _describe(
    audit: pd.DataFrame, attributes: Attributes, settings: ParcelSettings
) -> pd.DataFrame:
    """The columns of `Parcels.frame`, for the rows that are kept."""
    ids = audit.parcel_id.astype("int64" if audit.parcel_id.dtype.kind == "i" else str)
    frame = pd.DataFrame({"parcel_id": ids, "label": audit.label})
    if settings.fold:
        column = attributes[settings.fold][frame.index]
        frame["fold"] = columns.read_folds(column, frame.label.notna(), ids, attributes.location)
    if settings.forest_type:
        frame["forest_type"] = columns.read_names(attributes[settings.forest_type])
    if settings.rules:
        frame["age"] = audit.age
    return frame
