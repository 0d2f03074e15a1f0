"""The report's sections, in order.

A section is a function that takes a `Result` and yields blocks. One that yields nothing, as each
must where it does not apply or its tables are absent, is left out of the page.
"""

from collections.abc import Callable, Iterator

from ogfcloud.report import explorer, headline
from ogfcloud.report.blocks import Block
from ogfcloud.report.sections import (
    autocorrelation,
    breakdown,
    contrasts,
    difficulty,
    existing,
    importance,
    inputs,
    maps,
    scores,
    sensitivity,
    skill,
    summaries,
    sweep,
    tuning,
)
from ogfcloud.report.sections.presence import checks, drivers
from ogfcloud.report.sections.presence.skill import correlations
from ogfcloud.result import Result

SECTIONS: list[tuple[str, Callable[[Result], Iterator[Block]]]] = [
    ("Summary", headline.blocks),
    ("Change", maps.change),
    ("Explore", explorer.blocks),
    ("Maps", maps.overviews),
    ("Region", maps.region),
    ("Hectares", summaries.blocks),
    ("Skill", skill.blocks),
    ("Other models' maps", correlations),
    ("Outside checks", checks.blocks),
    ("Is the validation as hard as the map?", difficulty.blocks),
    ("Contrasts", contrasts.blocks),
    ("Buffer sweep", sweep.blocks),
    ("Autocorrelation", autocorrelation.blocks),
    ("Curves", skill.curves),
    ("Scores", scores.blocks),
    ("Folds and strata", breakdown.blocks),
    ("Existing maps", existing.blocks),
    ("Area interval", inputs.refits),
    ("Band importance", inputs.bands),
    ("Band importance", drivers.importance),
    ("Partial dependence", drivers.dependence),
    ("Gain", importance.gain),
    ("Tuning", tuning.blocks),
    ("Sensitivity", sensitivity.blocks),
    ("Folds", inputs.folds),
    ("Labels", inputs.labels),
    ("Layers", inputs.layers),
    ("Settings", inputs.settings),
]
