"""What a reader should mind, and should do next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ogfcloud.report.blocks import Notes
from ogfcloud.report.words import words

if TYPE_CHECKING:
    from ogfcloud.result import Result

GRAVE = "not shown to beat chance"
OVERLAP = "Some zones of"
ROUTINE = (
    OVERLAP,
    "The folds are uneven",
    "Touching parcels form groups",
    "Some folds left too few inner folds",
    "With no inner folds to choose by",
    "A buffer was chosen before",
    "No skill is given for a",
    "Some figures are missing for a",
    "area replicates drew blocks",
    "Fitted on a GPU",
    "The mapped model sees texture",
    "The mapped model sees single pixels",
    "The model is not reusable",
    "Columns in both the map and the table",
    "which went to the smaller ones",
    "left out of training and validation",
    "Labels that were left out because",
    "Scenes without both",
    "Assets that most scenes lack",
    "The region's map is by pixel",
)
"""Phrases of the notes that record how a run went, and change no decision.

Any other note is a caveat, so one that is new, reworded or another package's is never hidden.
"""
_WORTH_LABELLING = 0.05
"""The share of the mapped ground outside the area of applicability."""


def caveats(result: "Result") -> list[str]:
    """The notes that can change a decision, the gravest first."""
    notes = (n for n in result.summary["notes"] if not any(phrase in n for phrase in ROUTINE))
    return sorted(notes, key=lambda note: GRAVE not in note)


def routine_notes(result: "Result") -> list[str]:
    """The other notes."""
    shown = caveats(result)
    return [note for note in result.summary["notes"] if note not in shown]


def advice(result: "Result") -> list[Notes]:
    """The caveats and the next steps, if there are any."""
    lists = {"Read before using this map": caveats(result), "What to check next": [*steps(result)]}
    return [Notes(title, notes) for title, notes in lists.items() if notes]


def steps(result: "Result") -> Iterator[str]:
    """What to check next, the most pressing first."""
    summary, name = result.summary, words(result).name
    if any(GRAVE in note for note in summary["notes"]):
        yield "Add labels or better layers, and run the study again."
        return
    if result.presence_only:
        yield "Visit forest of high likelihood outside the known sites, where the model applies."
        return
    if summary.get("parcels_declined") or summary.get("patches_declined"):
        yield f"Look at the {name} that has declined. The report lists it under Change."
    outside = summary.get("mapped_not_applicable_ha") or 0
    if not summary["model_applies"] or outside >= _WORTH_LABELLING * summary["mapped_ha"]:
        yield "Label some of the ground where the map does not apply, and fit a model with it."
    elif "metrics" not in result.tables:
        yield "Label some of this ground, so that the model can be tested on it."
    if not summary["model_applies"] or (summary["labelling"] == "complete" and "pr_auc" in summary):
        return
    if summary.get("patches"):
        yield "Visit the best-ranked patches, first any with no label. patches.gpx is for a GPS."
    yield 'Check the hectares with a field survey. "ogfcloud survey design" chooses its sites.'
