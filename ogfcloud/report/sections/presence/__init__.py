"""The sections of a presence-only result, whose map ranks cells and gives no areas of a class."""

from collections.abc import Callable, Iterator

from ogfcloud.report.blocks import Block
from ogfcloud.report.sections import inputs
from ogfcloud.report.sections.presence import checks, drivers, headline, maps, skill
from ogfcloud.result import Result

PRESENCE_SECTIONS: list[tuple[str, Callable[[Result], Iterator[Block]]]] = [
    ("Summary", headline.blocks),
    ("Explore", maps.explore),
    ("Maps", maps.blocks),
    ("Skill", skill.blocks),
    ("Other models' maps", skill.correlations),
    ("Outside checks", checks.blocks),
    ("Band importance", drivers.importance),
    ("Partial dependence", drivers.dependence),
    ("Layers", inputs.layers),
    ("Settings", inputs.settings),
]
