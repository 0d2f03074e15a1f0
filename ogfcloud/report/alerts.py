"""The page of a study's alerts, and their headline."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from ogfcloud.report.page import render_page


@dataclass(frozen=True)
class Chip:
    """The pictures of one patch."""

    before: bytes
    after: bytes
    outline: shapely.Geometry
    """In the grid's columns and rows."""
    box: tuple[int, int, int]
    """The pictures' first column, first row and side there."""
    width_m: float

    @property
    def path(self) -> str:
        """The outline, for SVG."""
        rings = shapely.get_rings(shapely.get_parts(self.outline))
        return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in ring.coords) for ring in rings)


def to_png(picture: np.ndarray) -> bytes:
    """The file of (y, x, 3) bytes."""
    Image.fromarray(picture).save(file := io.BytesIO(), "png")
    return file.getvalue()


def headline(summary: dict[str, Any]) -> list[str]:
    """What was lost, and what could be seen."""
    lines = [
        f"{kind.capitalize()} losses: {summary[kind]:,}, of {summary[f'{kind}_ha']:,.2f} ha"
        for kind in ("confirmed", "provisional")
    ]
    if summary["old_growth_lost_ha"] is not None:
        lost_ha, name = summary["old_growth_lost_ha"], summary["positive_class"]
        lines[0] += f"; by the map, {lost_ha:,.2f} ha were {name}"
    watched = f"Watched: {summary['watched_ha']:,.0f} of {summary['area_ha']:,.0f} ha"
    return [
        *lines,
        f"{watched}, which were forest in {summary['year']}",
        f"Newest scene: {summary['last_scene']}. Last clear view in leaf: {summary['last_view']}",
    ]


def alerts_page(summary: dict[str, Any], patches: pd.DataFrame, chips: Sequence[Chip]) -> str:
    """The page, with the pictures of the first patches."""
    rows = patches.head(len(chips)).drop(columns="geometry").astype(object)
    shown = zip(rows.where(rows.notna(), None).to_dict("records"), chips, strict=True)
    content = {"lines": headline(summary), "shown": list(shown), "total": len(patches)}
    return render_page("alerts.html", summary=summary, kind="forest loss alerts", **content)
