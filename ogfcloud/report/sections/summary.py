"""The page's opening, and that of its methods."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.parcels.zones import OUTSIDE
from ogfcloud.report.advice import GRAVE, advice, routine_notes
from ogfcloud.report.blocks import Block, Lead, Notes, Text
from ogfcloud.report.headline import answer, cards
from ogfcloud.report.numbers import area, position
from ogfcloud.report.sections.maps import to_visit, zone_name
from ogfcloud.report.tables import save_csv
from ogfcloud.result import Result


def opening(result: Result) -> Iterator[Block]:
    """The answer, its figures, what to mind and what to do."""
    areas = {key: value for key, value in result.summary.items() if "ha" in key.split("_")}
    save_csv(result, "hectares", pd.DataFrame([areas]))
    grave = [note for note in result.summary["notes"] if GRAVE in note]
    yield Lead(" ".join([answer(result), *(() if grave else _where(result))]), grave)
    yield from cards(result)
    for one in advice(result):
        if notes := [note for note in one.notes if note not in grave]:
            yield Notes(one.title, notes)


def _where(result: Result) -> Iterator[str]:
    if not result.summary.get("model_applies"):
        return
    if "zones" in result.tables:
        zoning, rows = next(iter(result.table("zones").groupby("zoning", sort=False)))
        found = rows.query("forest_ha > 0").set_index("zone")["old_growth_ha"]
        if len(found) > 1 and found.max() > 0:
            top = found.idxmax()
            where = "outside every zone" if top == OUTSIDE else f"in {zone_name(str(top))}"
            yield f"By “{zoning}”, the largest part is {where}: about {area(found[top])}."
    if len(new := to_visit(result)):
        best = new.iloc[0]
        yield (
            f"Where the map applies, the best patch with no label is number {best['rank']}, of "
            f"{area(best['area_ha'])}, at {position(best['latitude'], best['longitude'])}."
        )


def run(result: Result) -> Iterator[Block]:
    """Which model was mapped, the terms that follow, and the notes that change no decision."""
    summary = result.summary
    source = summary.get("from_result")
    made = (
        f" It was made by the study {source['name']} on {source['created'][:10]}." if source else ""
    )
    yield Text(
        f"The map is from the model {summary['model']}, with the feature set "
        f"{summary['feature_set']}.{made}"
    )
    yield Text(
        "The labels are divided into folds, and each fold is held out in turn to test a model that "
        "learnt from the others. A buffer also keeps that model from the labels near the tested "
        "ones. The dissimilarity index (DI) says how unlike the training pixels a cell is. The "
        "ground whose DI is within a limit is the area of applicability (AOA)."
    )
    if notes := routine_notes(result):
        yield Notes("Notes on how the run went", notes)
