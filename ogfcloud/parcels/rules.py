"""Labels from raw forestry data, by the rules of the Făgăraș study.

That is Ratsakatika et al., "Geospatial embeddings detect old-growth forests but buffered spatial
validation narrows their advantage over Sentinel features".
"""

import numpy as np
import pandas as pd
import shapely

from ogfcloud.config.files import VectorFile
from ogfcloud.errors import InputError
from ogfcloud.io.files import file_name
from ogfcloud.io.names import find_column
from ogfcloud.io.vectors import require_polygons
from ogfcloud.parcels.ages import match_plan, nearest_age, read_ages
from ogfcloud.parcels.columns import Attributes, is_blank, is_one_of, list_values
from ogfcloud.parcels.overlaps import cut_to_area, remove_overlaps, share, shared_ground
from ogfcloud.parcels.settings import PlanSettings, RuleSettings


def label_by_rules(evidence: pd.DataFrame, rules: RuleSettings) -> pd.DataFrame:
    """Label the parcels that are clearly old-growth or clearly not (Ratsakatika et al.).

    A parcel is old-growth if virgin forest covers it, no disturbance is flagged, and it is not
    known to be young. Where the rules name no virgin forest, it must be known to be old. Any other
    parcel that is known to be young is not old-growth. The rest stay unlabelled.

    Parameters
    ----------
    evidence
        Each parcel's `age` (NaN if unknown), `virgin_cover` (a share) and `flagged`.
    rules
        The thresholds.

    Returns
    -------
    pandas.DataFrame
        Each parcel's `label` (1, 0 or missing), and the `reason` for it.

    Examples
    --------
    >>> evidence = pd.DataFrame(
    ...     {"age": [80, 80, 150], "virgin_cover": [0.9, 0.5, 0.5], "flagged": False}
    ... )
    >>> rules = RuleSettings(age="age", virgin_forest="virgin.gpkg")
    >>> label_by_rules(evidence, rules).label.tolist()
    [1, 0, <NA>]
    """
    age, old_from, young_to = evidence.age, rules.old_min_age, rules.young_max_age
    if rules.virgin_forest:
        virgin = evidence.virgin_cover >= rules.min_virgin_cover
        old, why = virgin & ~(age < old_from), "virgin forest"
        doubt = f"older than {young_to:g}, but not confirmed as old-growth"
    else:
        old, why = age >= old_from, f"aged {old_from:g} or more"
        doubt = f"aged between {young_to:g} and {old_from:g}"
    cases = [
        (old & ~evidence.flagged, 1, why),
        (age.between(1, young_to), 0, f"aged {young_to:g} or less"),
        (old, np.nan, f"{why}, but flagged as disturbed"),
        (age > young_to, np.nan, doubt),
    ]
    tests, labels, reasons = map(list, zip(*cases, strict=True))
    label = pd.array(np.select(tests, labels, np.nan), dtype="Int64")
    reason = np.select(tests, reasons, "age unknown")
    return pd.DataFrame({"label": label, "reason": reason}, evidence.index)


def cover(shapes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of each polygon that the others cover. Where they overlap, ground counts once.

    Examples
    --------
    >>> others = np.array([shapely.box(0, 0, 4, 10), shapely.box(2, 0, 7, 10)])
    >>> cover(np.array([shapely.box(0, 0, 10, 10)]), others).tolist()
    [0.7]
    """
    rows, _, common = shared_ground(shapes, remove_overlaps(others))
    return share(np.bincount(rows, common, len(shapes)), shapely.area(shapes))


def gather_evidence(
    shapes: np.ndarray,
    attributes: Attributes,
    rules: RuleSettings,
    crs: str,
    *,
    year: int | None = None,
    area: shapely.Geometry | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Read what the rules need to know about each parcel.

    Returns
    -------
    evidence : pandas.DataFrame
        Each parcel's `age`, `age_source`, `virgin_cover` and `flagged`.
    notes : list of str
        What the report should say about the sources.
    """
    evidence, notes = _ages(shapes, attributes, rules, crs, year, area)
    evidence["virgin_cover"], evidence["flagged"] = np.nan, False
    if rules.virgin_forest:
        _, virgin = _read_polygons(rules.virgin_forest.without_text(), crs, area)
        evidence["virgin_cover"] = cover(shapes, virgin)
    if flag := rules.disturbance_flag:
        remarks, key = attributes[flag.column], "parcels.rules.disturbance_flag.harmless"
        harmless = is_one_of(remarks, flag.harmless, key, attributes.location)
        evidence["flagged"] = ~harmless & ~is_blank(remarks)
        notes += list_values(remarks[evidence.flagged], "a disturbance")
    return evidence, notes


def _ages(
    shapes: np.ndarray,
    attributes: Attributes,
    rules: RuleSettings,
    crs: str,
    year: int | None,
    area: shapely.Geometry | None,
) -> tuple[pd.DataFrame, list[str]]:
    if rules.plans and year is None:
        raise InputError(
            "parcels.rules.plans: set the study's `year`, so that the nearest record can be chosen."
        )
    ages, years, sources, notes = [], [], [], []

    def add(column: pd.Series, location: str, recorded: int, source: str) -> None:
        age = read_ages(column, location, unknown=rules.unknown_ages)
        notes.extend(list_values(column[age.isna() & ~is_blank(column)], "an unknown age"))
        ages.append(age.to_numpy())
        years.append(recorded)
        sources.append(source)

    if rules.age:
        add(attributes[rules.age], attributes.location, rules.age_year or 0, "parcel map")
    for plan in rules.plans:
        source = f"{plan.layer or file_name(plan.path)} ({plan.year})"
        add(_plan_column(shapes, plan, rules, crs, area), plan.path, plan.year, source)
        notes.append(f"Parcels with an age in plan {source}: {np.isfinite(ages[-1]).sum():,}.")
    chosen, record = nearest_age(np.array(ages), years, year or 0)
    origin = np.array([*sources, ""])[record]
    return pd.DataFrame({"age": chosen, "age_source": origin}, attributes.table.index), notes


def _plan_column(
    shapes: np.ndarray,
    plan: PlanSettings,
    rules: RuleSettings,
    crs: str,
    area: shapely.Geometry | None,
) -> pd.Series:
    """What a plan's column of ages holds for each parcel."""
    table, polygons = _read_polygons(plan, crs, area)
    column = table[find_column(table, plan.age, plan.path)]
    match = match_plan(shapes, remove_overlaps(polygons), min_overlap=rules.min_plan_overlap)
    return column.reindex(match).reset_index(drop=True)


def _read_polygons(
    file: VectorFile, crs: str, area: shapely.Geometry | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """A file's table, and its polygons cut to the area as the parcels are."""
    table = file.read(crs, area=area)
    return table, cut_to_area(require_polygons(table, file.path), area)
