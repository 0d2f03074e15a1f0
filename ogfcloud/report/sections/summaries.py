"""Hectares by forest type, and inside the area of applicability."""

from collections.abc import Iterator

import pandas as pd

from ogfcloud.report.blocks import Block, Table
from ogfcloud.report.numbers import count, hectares, share_bar
from ogfcloud.report.tables import csv_path
from ogfcloud.result import Result

_GROUPINGS = {"all": "All", "nearest_label": "Nearest training pixel", "elevation": "Elevation"}


def blocks(result: Result) -> Iterator[Block]:
    """Both summaries, where the result has them."""
    if "hectares_by_type" in result.tables:
        rows = result.table("hectares_by_type")
        cells = {
            "Forest type": rows["forest_type"],
            "Mapped (ha)": rows["mapped_ha"].map(hectares),
            "Old-growth parcels": rows["parcels_old_growth"].map(count),
            "Old-growth (ha)": rows["old_growth_ha"].map(hectares),
            "Share of the type": (rows["old_growth_ha"] / rows["mapped_ha"]).map(share_bar),
        }
        files, caption = [csv_path("hectares_by_type")], "As mapped, not adjusted for map error."
        yield Table("Old-growth by forest type", pd.DataFrame(cells), files, caption, limit=50)
    if "applicable_hectares" in result.tables:
        yield _applicable(result.table("applicable_hectares"))


def _applicable(rows: pd.DataFrame) -> Table:
    total = rows["inside_ha"] + rows["outside_ha"] + rows["unassessed_ha"]
    cells = {
        "By": rows["by"].map(_GROUPINGS),
        "Group": rows["group"].where(rows["by"] != "all", ""),
        "Inside (ha)": rows["inside_ha"].map(hectares),
        "Outside (ha)": rows["outside_ha"].map(hectares),
        "No data (ha)": rows["unassessed_ha"].map(hectares),
        "Share inside": (rows["inside_ha"] / total).map(share_bar),
    }
    if not rows["unassessed_ha"].any():
        del cells["No data (ha)"]
    caption = (
        "Ground outside whose nearest training pixel is old-growth is where new labels would help "
        "most. It is not a map of old-growth."
    )
    ground = "Forest" if rows["ground"].iloc[0] == "forest" else "Ground"
    if ground != "Forest":
        caption += " The study names no forest mask, so open land is counted too."
    title, files = f"{ground} inside the area of applicability", [csv_path("applicable_hectares")]
    return Table(title, pd.DataFrame(cells), files, caption)
