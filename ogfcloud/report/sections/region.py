"""The map of all forest in the area that `aoa` names."""

from collections.abc import Iterator

from ogfcloud.report.blocks import Block, Card
from ogfcloud.report.maps import View
from ogfcloud.report.numbers import hectares
from ogfcloud.report.sections.maps import raster_map
from ogfcloud.report.styles import PROBABILITY
from ogfcloud.result import SUMMARY, Result


def blocks(result: Result) -> Iterator[Block]:
    """The region's hectares and its probabilities."""
    if "region_forest_ha" not in result.summary:
        return

    def area(name: str) -> str:
        return f"{hectares(result.summary[f'region_{name}_ha'])} ha"

    rows = {
        "Of this, outside the area of applicability": area("old_growth_not_applicable"),
        "Unmapped (no data)": area("unmapped"),
    }
    text = (
        "These are single pixels, where the headline counts whole parcels. The figure has no "
        "interval and is not adjusted for map error. Skill was measured only where labels are."
    )
    title, detail = "Mapped as old-growth in the region", f"in {area('forest')} of forest"
    yield Card(title, area("old_growth"), detail, rows, text, [SUMMARY])
    files = ["region_probability.tif", "region_old_growth.tif"]
    view = View.of(result.path / files[0])
    caption = "White ground is not forest, or has no data."
    yield raster_map(result, view, "Probability in the region", PROBABILITY, files, caption)
