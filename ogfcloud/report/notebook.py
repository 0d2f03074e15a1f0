"""How studies, plans, results and maps look in a notebook."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from ogfcloud.report.advice import advice
from ogfcloud.report.headline import cards, title

if TYPE_CHECKING:
    from ogfcloud.config.study import Config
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
    for card in cards(result):
        parts.append(facts_html(card.line, card.rows, notes=filter(None, [card.remark, card.text])))
    parts += [facts_html(one.title, {}, notes=one.notes) for one in advice(result)]
    return "".join(parts)


def study_html(config: "Config") -> str:
    """A study's main settings. Reads no file."""
    shown, validation = config.model_dump(mode="json"), config.validation
    buffers = ", ".join(f"{km:g}" for km in sorted({0, *validation.buffers_km}))
    search = (
        "" if config.presences else f"{validation.trials} trials of {validation.search} search, "
    )
    facts = {
        "Output": config.output,
        "Year": config.year,
        "Grid": f"{config.grid.resolution_m:g} m in {config.grid.crs}",
        "Area": shown["area"],
        "Parcels": shown["parcels"] and shown["parcels"]["path"],
        "Labels": shown["labels"] and shown["labels"]["path"],
        "Model from": shown["from_result"],
        "Known sites": shown["presences"] and shown["presences"]["path"],
        "Models": ", ".join(config.models),
        "Validation": f"{search}buffers of {buffers} km",
    }
    layers = pd.DataFrame(
        {
            "layer": name,
            "source": source.source,
            "feature sets": ", ".join(one for one, used in config.sets.items() if name in used),
        }
        for name, source in config.layers.items()
    )
    heading = f"Study: {config.name}" + (" (simulated data)" if config.simulated else "")
    return facts_html(
        heading, {name: value for name, value in facts.items() if value}, table=layers
    )
