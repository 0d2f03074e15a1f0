"""What a study calls the things that it maps and is tested on."""

import re
from typing import TYPE_CHECKING, NamedTuple

from ogfcloud.config.base import POSITIVE_CLASS

if TYPE_CHECKING:
    from ogfcloud.result import Result


class Words(NamedTuple):
    """The positive class's name, and what bears the labels: a "parcel" or a "plot".

    >>> Words("EU habitat", "plot").classes
    ('Not EU habitat', 'EU habitat')
    """

    name: str
    unit: str

    @property
    def title(self) -> str:
        """The class at the start of a sentence."""
        return self.name[0].upper() + self.name[1:]

    @property
    def classes(self) -> tuple[str, str]:
        """The names of the labels 0 and 1."""
        return f"Not {self.name}", self.title

    @property
    def units(self) -> str:
        """The head of a column that counts labels."""
        return f"{self.unit.capitalize()}s"


def renamed(text: str, name: str) -> str:
    """One of our own texts about old-growth, for a study whose `positive_class` is `name`.

    >>> renamed("Old-growth, or not old-growth", "natural forest")
    'Natural forest, or not natural forest'
    """
    names = {POSITIVE_CLASS: name, POSITIVE_CLASS.capitalize(): Words(name, "").title}
    return re.sub("|".join(names), lambda found: names[found[0]], text)


def words(result: "Result") -> Words:
    """Those of a result."""
    name = result.summary["settings"].get("positive_class", POSITIVE_CLASS)
    return Words(name, "plot" if "plots" in result.summary else "parcel")
