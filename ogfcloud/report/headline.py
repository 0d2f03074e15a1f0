"""The headline: how much, how well, and where not, for the report, notebook and terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from ogfcloud.report.blocks import Bar, Block, Card, Notes, Table
from ogfcloud.report.numbers import MISSING, buffer, count, estimate_bar, hectares, percent, score
from ogfcloud.report.tables import csv_path, save_csv

if TYPE_CHECKING:
    from ogfcloud.result import Result

NOTES = "Read before using this map"
LABELLINGS = {
    "complete": "All mapped ground is labelled, so the hectares are counted and not estimated.",
    "random": "The labelled forest looks like a random sample, so the range is that of chance.",
    "by_class": "The labels hold another share of old-growth than the rest of the forest does, "
    "which the estimate allows for.",
    "clear_cases": "The labels look like clear cases only, since some forest is like neither "
    "class, so the range is wide.",
    "region": "The labels cover only a part of the area, and the model may err elsewhere, so the "
    "range is wide.",
    "unclear": "The data cannot tell whether the labels are a fair sample of the forest, so the "
    "range is wide.",
}
"""A sentence for each value of the summary's `labelling`."""
_STORED = "A stored model gave this, so differences between the years' imagery add to its error."
_BORROWED = "Another study's model gave this. Its scores are taken to mean the same here."
_BORROWED_COMPLETE = " That holds only if its parcels, all labelled, were a fair sample of forest."
_HECTARES = "figures/hectares.csv"


def title(result: "Result") -> str:
    """The result's name, and whether its forest is real."""
    simulated = " (simulated data)" if result.summary["simulated"] else ""
    return f"Result: {result.summary['name']}{simulated}"


def cards(result: "Result") -> Iterator[Card]:
    """The headline figures. They are taken from the summary, so no other file is read."""
    summary, ranking = result.summary, result.presence_only
    if ranking:
        yield _ranked_forest(summary)
    elif not summary["model_applies"]:
        yield _withheld(summary)
    else:
        yield from (_old_growth(summary), _classified(summary))
    if "metrics" in result.tables:
        yield _skill_on_squares(summary) if ranking else _skill_on_parcels(summary)
    if "applicable_ha" in summary:
        yield _applicability(summary, ranking=ranking)


def as_text(result: "Result", *, truth_ha: float | None = None) -> str:
    """The headline and the notes, for a terminal. A simulation's truth follows the estimate."""
    lines = [title(result)]
    for card in cards(result):
        facts = [card.remark, *(f"{name}: {text}" for name, text in card.facts.items())]
        lines += [card.line, *(f"  {fact}" for fact in facts if fact)]
    if truth_ha is not None:
        lines.insert(2, f"  Simulated truth: {_ha(truth_ha)}")
    lines += [f"Note: {note}" for note in result.summary["notes"]]
    return "\n".join([*lines, f"Report: {result.report}"])


def blocks(result: "Result") -> Iterator[Block]:
    """The report's summary: the headline, the notes, and each region's model if there are such."""
    areas = {key: value for key, value in result.summary.items() if "ha" in key.split("_")}
    save_csv(result, "hectares", pd.DataFrame([areas]))
    yield from cards(result)
    if result.summary["notes"]:
        yield Notes(NOTES, result.summary["notes"])
    if "regions" in result.tables:
        table = result.table("regions")
        cells = {
            "Region": table["region"],
            "Presences": table["presences"].map(count),
            "Pseudo-absences": table["pseudo_absences"].map(count),
            "Bands": table["bands"].map(count),
            "Forest (ha)": table["forest_ha"].map(hectares),
            "Model does not apply": (table["not_applicable_ha"] / table["forest_ha"]).map(percent),
        }
        yield Table("The mapped models", pd.DataFrame(cells), [csv_path("regions")])


def _old_growth(summary: dict[str, Any]) -> Card:
    """The estimate of the real area, with one sentence on how far its labels can be trusted."""
    if summary["labelling"] is None:
        detail = "This model has no estimate. `ogfcloud run` makes one"
        return Card("Old-growth", MISSING, detail, {}, "", [_HECTARES])
    low, high = summary["old_growth_ha_low"], summary["old_growth_ha_high"]
    detail = f"Range: {hectares(low)} to {_ha(high)}" if _spans(low, high) else "No range"
    rows = {
        "Not old-growth": _ha(summary["not_old_growth_ha"]),
        "Unmapped (no data)": _ha(summary["unmapped_ha"]),
    }
    text = (
        "This assumes that the labelled old-growth is typical of all old-growth, which only a "
        "survey can check. Nothing is known about ground that is not mapped."
    )
    remark = _STORED if "model_year" in summary else LABELLINGS[summary["labelling"]]
    if "from_result" in summary:
        remark = _BORROWED + _BORROWED_COMPLETE * (summary["labelling"] == "complete")
    figure = _ha(summary["old_growth_ha"])
    return Card("Old-growth", figure, detail, rows, text, [_HECTARES], remark)


def _withheld(summary: dict[str, Any]) -> Card:
    outside, mapped = summary["mapped_not_applicable_ha"], summary["mapped_ha"]
    share = "most" if outside is None else percent(outside / mapped)
    detail = f"No hectares are given: {share} of the ground is outside the area of applicability"
    rows = {"Old-growth where the model applies": _ha(summary["old_growth_applicable_ha"])}
    text = "That ground is unlike any that the model learnt from. Label some of it, and run anew."
    return Card("Old-growth", MISSING, detail, rows, text, [_HECTARES])


def _classified(summary: dict[str, Any]) -> Card:
    low, high = summary["classified_ha_low"], summary["classified_ha_high"]
    detail, text = "No interval was computed", "This is a count, and no estimate of the real area."
    if low is not None:
        detail = f"95% of refits: {hectares(low)} to {_ha(high)}"
        text += (
            f" The model was refitted {count(summary['area_replicates'])} times on resampled "
            "parcels. Errors that all refits share do not show in their spread."
        )
    rows = {}
    if (precision := summary["map_precision"]) is not None:
        low, high = summary["map_precision_low"], summary["map_precision_high"]
        ends = f" ({percent(low)} to {percent(high)})" if _spans(low, high) else ""
        rows["Of this, really old-growth"] = percent(precision) + ends
    if "parcels" in summary:
        rows["Parcels"] = f"{count(summary['parcels_old_growth'])} of {count(summary['parcels'])}"
        rows["Unmapped parcels"] = count(summary["parcels_unmapped"])
    if "patches" in summary:
        rows["Patches"] = count(summary["patches"])
    for kind in ("parcels", "patches"):
        if f"{kind}_declined" in summary:
            rows[f"Old-growth {kind} that declined"] = count(summary[f"{kind}_declined"])
    figure = _ha(summary["classified_ha"])
    return Card("Classed as old-growth", figure, detail, rows, text, [_HECTARES])


def _spans(low: float | None, high: float) -> bool:
    return low is not None and low < high


def _ranked_forest(summary: dict[str, Any]) -> Card:
    rows = {
        "Presences": count(summary["presences"]),
        "Pseudo-absences": count(summary["pseudo_absences"]),
        "Unmapped forest": _ha(summary["unmapped_forest_ha"]),
    }
    text = (
        "The map gives each forest cell a relative likelihood: a higher value is more like the "
        "known sites. No ground is known to lack value, so it only ranks cells. It cannot say how "
        "much valuable forest there is, and 0.8 does not mean eight cells in ten."
    )
    figure = _ha(summary["mapped_forest_ha"])
    detail = f"{summary['model']} on {summary['feature_set']}"
    return Card("Forest ranked", figure, detail, rows, text, ["likelihood.tif", "samples.gpkg"])


def _skill_on_parcels(summary: dict[str, Any]) -> Card:
    chance = summary["prevalence"]
    text = (
        f"A perfect ranking scores 1. Guessing scores the prevalence: {percent(chance)} of the "
        "tested parcels are old-growth. A buffer keeps training that far from the tested parcels, "
        "to show skill on new ground. Brackets are 95% intervals."
    )
    heading = "Skill on unseen plots" if "plots" in summary else "Skill on unseen parcels"
    return _skill(heading, "PR-AUC", summary["pr_auc"], text, chance=chance)


def _skill_on_squares(summary: dict[str, Any]) -> Card:
    text = (
        "How often a presence outranks a pseudo-absence, in squares that the model never saw. A "
        "buffer keeps training that far from the tested samples. Brackets are 95% intervals."
    )
    return _skill("Skill on unseen squares", "ROC-AUC", summary["roc_auc"], text, chance=0.5)


def _skill(heading: str, metric: str, scores: list[dict], text: str, *, chance: float) -> Card:
    """A metric at each buffer, beside what guessing would score."""
    rows: dict[str, str | Bar] = {
        buffer(row["buffer_km"]): estimate_bar(row["value"], row["low"], row["high"], chance=chance)
        for row in scores
    }
    rows["Guessing"] = Bar(score(chance), chance, reference=chance)
    # The widest buffer is the hardest test, so it is the figure to remember.
    hardest = [row for row in scores if row["value"] is not None][-1]
    detail = f"{metric}, {buffer(hardest['buffer_km']).lower()}"
    return Card(heading, score(hardest["value"]), detail, rows, text, [csv_path("metrics")])


def _applicability(summary: dict[str, Any], *, ranking: bool) -> Card:
    inside, outside = summary["applicable_ha"], summary["not_applicable_ha"]
    assessed = inside + outside
    detail = f"{percent(outside / assessed)} of the ground assessed" if assessed else "No data"
    rows = {"Model applies": _ha(inside), "Ground assessed": _ha(assessed)}
    text = (
        "This ground looks unlike anything that the model was trained on, so the measured skill "
        "does not hold there."
    )
    if not ranking:
        rows = {
            "Old-growth on this ground": _ha(summary.get("old_growth_not_applicable_ha")),
            **rows,
        }
        text += (
            " All ground with data is assessed, in a parcel or not. The old-growth hectares are "
            "not reduced for it."
        )
    return Card("Where the map does not apply", _ha(outside), detail, rows, text, [_HECTARES])


def _ha(area_ha: float | None) -> str:
    return MISSING if area_ha is None else f"{hectares(area_ha)} ha"
