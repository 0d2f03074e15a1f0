"""The report's own sections, in order. Those of the analyses stand between them.

A section is a function that takes a `Result` and yields blocks. One that yields nothing, as each
must where it does not apply or its tables are absent, is left out of the page.
"""

from collections.abc import Callable, Iterator

from ogfcloud.report import explorer, headline
from ogfcloud.report.blocks import Block
from ogfcloud.report.sections import inputs, maps, skill
from ogfcloud.result import Result

SECTIONS: list[tuple[str, Callable[[Result], Iterator[Block]]]] = [
    ("Summary", headline.blocks),
    ("Change", maps.change),
    ("Explore", explorer.blocks),
    ("Maps", maps.overviews),
    ("Region", maps.region),
    ("Skill", skill.blocks),
    ("Curves", skill.curves),
    ("Area interval", inputs.refits),
    ("Band importance", inputs.bands),
    ("Folds", inputs.folds),
    ("Labels", inputs.labels),
    ("Layers", inputs.layers),
    ("Settings", inputs.settings),
]
