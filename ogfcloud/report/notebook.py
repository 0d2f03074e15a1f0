"""How results, plans and maps look in a notebook."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from ogfcloud.report.headline import NOTES, cards, title

if TYPE_CHECKING:
    from ogfcloud.result import Result


@dataclass(frozen=True)
class MapView:
    """A page that a notebook shows in a frame, where it can reach nothing of the notebook's."""

    html: str = field(repr=False)
    height: int

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="Forest map" sandbox="allow-scripts" width="100%" '
            f'height="{self.height:d}" style="border: 0" srcdoc="{escape(self.html)}"></iframe>'
        )


def facts_html(
    heading: str,
    facts: Mapping[str, object],
    *,
    table: pd.DataFrame | None = None,
    notes: Iterable[str] = (),
) -> str:
    """A heading, named facts, a table and notes. Whatever they hold is shown as text."""
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(str(value))}</td></tr>"
        for name, value in facts.items()
    )
    with pd.option_context("display.max_colwidth", None):
        listing = "" if table is None else table.to_html(index=False, border=0)
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div><h4>{escape(heading)}</h4><table>{rows}</table>{listing}{paragraphs}</div>"


def result_html(result: "Result") -> str:
    """A result's headline and notes."""
    parts = [facts_html(title(result), {"Report": result.report})]
    parts += [facts_html(card.line, card.facts, notes=[card.text]) for card in cards(result)]
    if notes := result.summary["notes"]:
        parts.append(facts_html(NOTES, {}, notes=notes))
    return "".join(parts)
