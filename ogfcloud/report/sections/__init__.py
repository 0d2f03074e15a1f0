"""The report's sections, in order.

A section is a function that takes a `Result` and yields blocks. One that yields nothing, as each
must when its tables are absent, is left out of the page.
"""

from collections.abc import Callable, Iterator

from ogfcloud.report.blocks import Block
from ogfcloud.report.sections import area, change, curves, headline, importance, inputs, maps, skill
from ogfcloud.result import Result

SECTIONS: list[tuple[str, Callable[[Result], Iterator[Block]]]] = [
    ("Summary", headline.blocks),
    ("Change", change.blocks),
    ("Maps", maps.blocks),
    ("Skill", skill.blocks),
    ("Curves", curves.blocks),
    ("Area interval", area.blocks),
    ("Band importance", importance.blocks),
    ("Folds", inputs.folds),
    ("Labels", inputs.labels),
    ("Layers", inputs.layers),
    ("Settings", inputs.settings),
]
