"""Names of columns, layers and classes, matched as a reader would match them."""

from unicodedata import normalize

import pandas as pd

from ogfcloud.errors import InputError, some, suggest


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
    columns = [str(column) for column in frame.columns if column != "geometry"]
    alike = [column for column in columns if plain_text(column) == plain_text(name)]
    found = [column for column in alike if column == name] or alike
    if not found:
        raise InputError(f"{location} has no column {name!r}. {suggest(name, columns)}")
    if len(found) > 1:
        raise InputError(
            f"{location} has several columns like {name!r}: {some(map(repr, found))}. "
            "Rename all but one."
        )
    return found[0]
