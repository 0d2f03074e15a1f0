"""Read a column of a vector file as ordered categories."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from ogfcloud.errors import InputError, some, suggest
from ogfcloud.io.names import plain_text
from ogfcloud.parcels.columns import is_blank
from ogfcloud.presence.checks import MAX_CATEGORIES


def names_in(values: pd.Series) -> pd.Categorical:
    """Sorted names, as first spelt. Case and stray spaces make no new one, and blanks are missing.

    >>> names_in(pd.Series(["South", " south", "", "North"])).tolist()
    ['South', 'South', nan, 'North']
    >>> names_in(pd.Series([10.0, None, 2.0])).categories.tolist()
    ['2', '10']
    """
    values = values.convert_dtypes()
    texts = {value: str(value).strip() for value in values.dropna().unique()}
    first = {plain_text(text): text for text in reversed(texts.values())}
    names = {value: first[plain_text(text)] for value, text in sorted(texts.items()) if text}
    return pd.Categorical(values.astype(object).map(names), list(dict.fromkeys(names.values())))


def categorise(
    values: pd.Series, *, order: Sequence[str], breaks: Sequence[float], origin: str
) -> pd.Categorical:
    """The categories of stands or plots: those named in `order`, those between `breaks`, or all.

    >>> categorise(pd.Series([79, 80]), order=[], breaks=[80], origin="stands.gpkg").tolist()
    ['under 80', '80 or more']
    """
    values = values.mask(is_blank(values))
    kinds = _between(values, breaks, origin) if breaks else names_in(values)
    if order:
        known = {plain_text(name): name for name in kinds.categories}
        for name in order:
            if plain_text(name) not in known:
                raise InputError(
                    f"{origin} has no {values.name} of {name!r}. {suggest(name, known.values())}"
                )
        kinds = kinds.set_categories(list(dict.fromkeys(known[plain_text(one)] for one in order)))
    if not 2 <= len(kinds.categories) <= MAX_CATEGORIES:
        raise InputError(
            f"{values.name} in {origin} gives {len(kinds.categories):,} categories, and from 2 to "
            f"{MAX_CATEGORIES} can be compared. Divide numbers with `breaks`, or choose by `order`."
        )
    return kinds


def _between(values: pd.Series, breaks: Sequence[float], origin: str) -> pd.Categorical:
    numbers = pd.to_numeric(values, errors="coerce")
    if len(words := names_in(values[numbers.isna()]).categories):
        raise InputError(
            f"`breaks` needs numbers, and {values.name} in {origin} holds {some(words)}. Use "
            "`order` for categories."
        )
    middle = [f"{low:g} to under {high:g}" for low, high in pairwise(breaks)]
    names = [f"under {breaks[0]:g}", *middle, f"{breaks[-1]:g} or more"]
    return pd.Categorical(pd.cut(numbers, [-np.inf, *breaks, np.inf], right=False, labels=names))
