"""The report's sections, in order.

A section is a function that takes a `Result` and yields blocks. One that yields nothing, as each
must when its tables are absent, is left out of the page.
"""

from collections.abc import Callable, Iterator

from ogfcloud.report.blocks import Block
from ogfcloud.report.sections import (
    area,
    autocorrelation,
    breakdown,
    change,
    contrasts,
    curves,
    difficulty,
    existing,
    explore,
    headline,
    importance,
    inputs,
    maps,
    region,
    scores,
    sensitivity,
    skill,
    summaries,
    sweep,
    tuning,
)
from ogfcloud.result import Result

SECTIONS: list[tuple[str, Callable[[Result], Iterator[Block]]]] = [
    ("Summary", headline.blocks),
    ("Change", change.blocks),
    ("Explore", explore.blocks),
    ("Maps", maps.blocks),
    ("Region", region.blocks),
    ("Hectares", summaries.blocks),
    ("Skill", skill.blocks),
    ("Is the validation as hard as the map?", difficulty.blocks),
    ("Contrasts", contrasts.blocks),
    ("Buffer sweep", sweep.blocks),
    ("Autocorrelation", autocorrelation.blocks),
    ("Curves", curves.blocks),
    ("Scores", scores.blocks),
    ("Folds and strata", breakdown.blocks),
    ("Existing maps", existing.blocks),
    ("Area interval", area.blocks),
    ("Band importance", importance.blocks),
    ("Gain", importance.gain),
    ("Tuning", tuning.blocks),
    ("Sensitivity", sensitivity.blocks),
    ("Folds", inputs.folds),
    ("Labels", inputs.labels),
    ("Layers", inputs.layers),
    ("Settings", inputs.settings),
]
