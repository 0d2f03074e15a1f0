"""Names of columns, layers and classes, matched as a reader would match them."""

from unicodedata import normalize

import pandas as pd

from ogfcloud.errors import InputError, some, suggest

NOTHING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null"})
"""What people and programs write in a cell that has no value, in lower case."""


def plain_text(text: str) -> str:
    """A name or word without the differences that a reader overlooks.

    >>> plain_text(" Old_Growth."), plain_text("OLD  growth\\N{ZERO WIDTH SPACE}")
    ('old growth', 'old growth')
    """
    words = normalize("NFKC", text).casefold().replace("_", " ").split()
    return "".join(filter(str.isprintable, " ".join(words))).strip().removesuffix(".")


def find_column(frame: pd.DataFrame, name: str, location: str) -> str:
    """Find the column that a user means, ignoring case and stray spaces.

    >>> find_column(pd.DataFrame(columns=["Stand Age "]), "stand age", "stands.csv")
    'Stand Age '
    """
    columns = [str(column) for column, kind in frame.dtypes.items() if kind.name != "geometry"]
    alike = [column for column in columns if plain_text(column) == plain_text(name)]
    found = [column for column in alike if column == name] or alike
    if not found:
        hint = suggest(name, columns) if columns else "It has none: is its .dbf file missing?"
        raise InputError(f"{location} has no column {name!r}. {hint}")
    if len(found) > 1:
        raise InputError(
            f"{location} has several columns like {name!r}: {some(map(repr, found))}. "
            "Rename all but one."
        )
    return found[0]
