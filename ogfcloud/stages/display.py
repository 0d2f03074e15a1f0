"""How a study and its plan look in a notebook."""

from collections.abc import Iterable, Mapping
from html import escape

import pandas as pd

from ogfcloud.config import Config


def facts_html(
    title: str, facts: Mapping[str, object], table: pd.DataFrame, notes: Iterable[str] = ()
) -> str:
    """A heading, named facts, a table and notes. Whatever they hold is shown as text."""
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(str(value))}</td></tr>"
        for name, value in facts.items()
    )
    with pd.option_context("display.max_colwidth", None):
        listing = table.to_html(index=False, border=0)
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div><h4>{escape(title)}</h4><table>{rows}</table>{listing}{paragraphs}</div>"


def study_html(config: Config) -> str:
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
    title = f"Study: {config.name}" + (" (simulated data)" if config.simulated else "")
    return facts_html(title, {name: value for name, value in facts.items() if value}, layers)
