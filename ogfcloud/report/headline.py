"""The headline, for the report, notebook and terminal: how much, where, and how sure.

All of it is taken from the summary, so no other file is read.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ogfcloud.engine.formats import SUMMARY
from ogfcloud.report.advice import caveats, routine_notes, steps
from ogfcloud.report.blocks import Card
from ogfcloud.report.numbers import MISSING, about, area, count, estimate, hectares, percent, score
from ogfcloud.report.tables import csv_path
from ogfcloud.report.words import Words, words

if TYPE_CHECKING:
    from ogfcloud.result import Result

LABELLINGS = {
    "complete": "All mapped ground is labelled, so the hectares are counted and not estimated.",
    "random": "The labelled forest looks like a random sample, so the range is that of chance.",
    "by_class": "The labels hold the two classes in other shares than the rest of the forest "
    "does, which the estimate allows for.",
    "clear_cases": "The labels look like clear cases only, since some forest is like neither "
    "class. The range allows for that.",
    "region": "The labels cover only a part of the area, and the model may err elsewhere. The "
    "range allows for that.",
    "unclear": "The data cannot tell whether the labels are a fair sample of the forest. The "
    "range allows for that.",
}
"""A sentence for each value of the summary's `labelling`."""
HECTARES = "figures/hectares.csv"
_STORED = "A stored model gave this, so differences between the years' imagery add to its error."
_BORROWED = "Another study's model gave this. Its scores are taken to mean the same here."
_BORROWED_COMPLETE = " That holds only if its parcels, all labelled, were a fair sample of forest."
_UNLIKE = "unlike any that the model learnt from"
_HOW_MUCH, _HOW_SURE = "How much?", "How sure?"


def title(result: "Result") -> str:
    """The result's name, and whether its forest is real."""
    simulated = " (simulated data)" if result.summary["simulated"] else ""
    return f"Result: {result.summary['name']}{simulated}"


def answer(result: "Result") -> str:
    """How much there is, in a sentence or two."""
    summary, name = result.summary, words(result).name
    if result.presence_only:
        return (
            f"This map ranks {area(summary['mapped_forest_ha'])} of forest by its likeness to the "
            "known sites. It shows where to look, and cannot say how much valuable forest there is."
        )
    mapped = f"of the {area(summary['mapped_ha'])} that were mapped"
    if not summary["model_applies"]:
        return f"This map cannot say how much {name} there is: most {mapped} are {_UNLIKE}."
    if summary["labelling"] is None:
        return f"The map classes {area(summary['classified_ha'])} {mapped} as {name}."
    found = f"{area(summary['old_growth_ha'])} {mapped} are {name}."
    ends = _range(summary)
    return f"About {found} The real area may be anywhere from {ends}." if ends else found


def doubt(result: "Result") -> str:
    """Where the map does not apply, in a sentence, for a page without the cards."""
    if "applicable_ha" not in result.summary:
        return ""
    card = _applicability(result.summary, words(result))
    return f"{card.line}."


def cards(result: "Result") -> Iterator[Card]:
    """The headline figures."""
    summary, said = result.summary, words(result)
    if result.presence_only:
        yield _ranked_forest(summary)
    elif not summary["model_applies"]:
        yield _withheld(summary, said)
    else:
        yield from (_estimate(summary, said), _classified(summary, said))
    if "metrics" in result.tables:
        yield _skill_on_squares(summary) if result.presence_only else _skill(summary, said)
    if "applicable_ha" in summary:
        yield _applicability(summary, said)
    if "region_forest_ha" in summary:
        yield _region(summary, said)


def as_text(result: "Result", *, truth_ha: float | None = None) -> str:
    """The headline and the advice, for a terminal. A simulation's truth follows the estimate."""
    lines = [title(result)]
    for card in cards(result):
        facts = [card.remark, *(f"{name}: {text}" for name, text in card.rows.items())]
        lines += [card.line, *(f"  {fact}" for fact in facts if fact)]
    if truth_ha is not None:
        lines.insert(2, f"  Simulated truth: {area(truth_ha)}")
    lines += [f"Note: {note}" for note in caveats(result)]
    lines += [f"Next: {step}" for step in steps(result)]
    if more := len(routine_notes(result)):
        lines.append(f"Notes on how the run went, in the report's methods: {more}")
    return "\n".join([*lines, f"Report: {result.report}"])


def _range(summary: dict[str, Any], prefix: str = "") -> str:
    low, high = (summary[f"{prefix}old_growth_ha_{end}"] for end in ("low", "high"))
    return f"{hectares(low)} to {area(high)}" if low is not None and low < high else ""


def _estimate(summary: dict[str, Any], said: Words) -> Card:
    """The estimate of the real area, with one sentence on how far its labels can be trusted."""
    if summary["labelling"] is None:
        detail = "This model has no estimate. `ogfcloud run` makes one"
        return Card(said.title, MISSING, detail, {}, "", [HECTARES], question=_HOW_MUCH)
    detail = f"Range: {ends}" if (ends := _range(summary)) else "No range"
    rows = {
        "Mapped": area(summary["mapped_ha"]),
        "Unmapped (no data)": area(summary["unmapped_ha"]),
    }
    text = f"This assumes that the labelled {said.name} is typical, which only a survey can check."
    remark = _STORED if "model_year" in summary else LABELLINGS[summary["labelling"]]
    if "from_result" in summary:
        remark = _BORROWED + _BORROWED_COMPLETE * (summary["labelling"] == "complete")
    figure = area(summary["old_growth_ha"])
    return Card(said.title, figure, detail, rows, text * bool(ends), [HECTARES], remark, _HOW_MUCH)


def _withheld(summary: dict[str, Any], said: Words) -> Card:
    outside, mapped = summary["mapped_not_applicable_ha"], summary["mapped_ha"]
    share = "most" if outside is None else percent(outside / mapped)
    detail = f"No hectares are given: {share} of the ground is outside the area of applicability"
    rows = {f"{said.title} where the map applies": area(summary["old_growth_applicable_ha"])}
    remark = f"That is, the ground is {_UNLIKE}."
    return Card(said.title, MISSING, detail, rows, "", [HECTARES], remark, _HOW_MUCH)


def _classified(summary: dict[str, Any], said: Words) -> Card:
    detail, remark = "pixel by pixel", "This is what the map marks, mistakes included."
    if "parcels" in summary:
        detail = f"{count(summary['parcels_old_growth'])} of {count(summary['parcels'])} parcels"
    if (precision := summary["map_precision"]) is not None:
        low, high = summary["map_precision_low"], summary["map_precision_high"]
        ends = f" ({about(low)} to {about(high)})" if low is not None and low < high else ""
        remark += f" About {about(precision)} of it{ends} is really {said.name}."
    counts = {
        "patches": "Connected patches",
        "parcels_unmapped": "Parcels that are not mapped",
        "parcels_declined": "Parcels that declined",
        "patches_declined": "Patches that declined",
    }
    rows = {name: count(summary[key]) for key, name in counts.items() if summary.get(key)}
    figure = area(summary["classified_ha"])
    return Card(f"Classed as {said.name}", figure, detail, rows, "", [HECTARES], remark, "Where?")


def _ranked_forest(summary: dict[str, Any]) -> Card:
    rows = {
        "Samples in known sites": count(summary["presences"]),
        "Samples of other forest": count(summary["pseudo_absences"]),
        "Unmapped forest": area(summary["unmapped_forest_ha"]),
    }
    remark = "A higher value is more like the known sites. 0.8 does not mean eight cells in ten."
    figure, files = area(summary["mapped_forest_ha"]), ["likelihood.tif", "samples.gpkg"]
    return Card("Forest ranked", figure, "from 0 to 1", rows, "", files, remark, "What is mapped?")


def _skill(summary: dict[str, Any], said: Words) -> Card:
    remark = f"How well the model picks out {said.name} among labelled {said.unit}s it never saw."
    return _test(f"Skill on unseen {said.unit}s", summary["pr_auc"], summary["prevalence"], remark)


def _skill_on_squares(summary: dict[str, Any]) -> Card:
    remark = "How often a known site outranks other forest, on ground that the model never saw."
    return _test("Skill on unseen ground", summary["roc_auc"], 0.5, remark)


def _test(heading: str, scores: list[dict], chance: float, remark: str) -> Card:
    """A score at each buffer, beside what guessing would get. The widest buffer's leads."""
    tests = {
        f"{one['buffer_km']:g} km or more away" if one["buffer_km"] else "At any distance": one
        for one in scores
        if one["value"] is not None
    }
    rows = {name: estimate(one["value"], one["low"], one["high"]) for name, one in tests.items()}
    name, widest = [*tests.items()][-1]
    figure = score(widest["value"])
    which = f"{name}; " * (len(tests) > 1)
    detail = f"{which}guessing scores {score(chance)}, and a perfect map 1"
    text = "Distances are from the labels that it learnt from. Brackets are 95% intervals."
    return Card(heading, figure, detail, rows, text, [csv_path("metrics")], remark, _HOW_SURE)


def _applicability(summary: dict[str, Any], said: Words) -> Card:
    outside, whole = summary.get("mapped_not_applicable_ha"), summary.get("mapped_ha")
    ground, rows = "mapped ground", {}
    if outside is None:  # the area of applicability does not cover the map, or was not laid over it
        outside, ground = summary["not_applicable_ha"], "ground that was assessed"
        whole = outside + summary["applicable_ha"]
    detail = f"{percent(outside / whole)} of the {ground}" if whole else "No data"
    if (there := summary.get("old_growth_not_applicable_ha")) is not None:
        rows[f"{said.title} estimated there"] = area(there)
    remark = f"The tests say nothing of ground that is {_UNLIKE}."
    heading = "Where the map does not apply"
    return Card(
        heading, area(outside), detail, rows, "", [HECTARES], remark, "Where is it in doubt?"
    )


def _region(summary: dict[str, Any], said: Words) -> Card:
    def of_region(key: str) -> str:
        return area(summary.get(f"region_{key}"))

    rows = {
        "Range": _range(summary, "region_") or MISSING,
        f"Classed as {said.name}": of_region("classified_ha"),
        "Where the region's map does not apply": of_region("mapped_not_applicable_ha"),
        "Unmapped (no data)": of_region("unmapped_ha"),
    }
    remark = "The model was tested only where there are labels."
    if not summary["region_model_applies"]:
        rows = {f"{said.title} where the map applies": of_region("old_growth_applicable_ha")}
        remark = "The model does not apply to most of this forest, so no total is given."
    heading, detail = f"{said.title} in the region", f"in {of_region('forest_ha')} of forest"
    figure = of_region("old_growth_ha")
    return Card(heading, figure, detail, rows, "", [SUMMARY], remark, "And in the wider region?")
