"""The report's own sections, in order. Those of the analyses stand between them.

A section is a function that takes a `Result` and yields blocks. One that yields nothing, as each
must where it does not apply or its tables are absent, is left out of the page.
"""

from collections.abc import Callable, Iterator

from ogfcloud.report import explorer
from ogfcloud.report.blocks import Block
from ogfcloud.report.sections import inputs, maps, places, skill, summary
from ogfcloud.result import Result

Sections = list[tuple[str, Callable[[Result], Iterator[Block]]]]

BRIEF: Sections = [
    ("Summary", summary.opening),
    ("Map", explorer.blocks),
    ("Map", places.references),
    ("Ranked stands", places.stands),
    ("Hectares by zone", places.zones),
    ("By region", places.regions),
    ("Change", maps.change),
]
"""For those who decide. Only these are printed, unless the reader asks for more."""
METHODS: Sections = [
    ("The model", summary.run),
    ("Maps", maps.overviews),
    ("Skill", skill.blocks),
    ("Curves", skill.curves),
    ("Area interval", inputs.refits),
    ("Band importance", inputs.bands),
    ("Folds", inputs.folds),
    ("Labels", inputs.labels),
    ("Layers", inputs.layers),
    ("Settings", inputs.settings),
]
