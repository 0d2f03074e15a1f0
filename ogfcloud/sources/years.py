"""The years that a dated source covers."""

from ogfcloud.errors import InputError

Years = tuple[int, int | None]
"""The first year and the last, which is None while the record goes on."""


def require_year(source: str, year: int | None, years: Years) -> int:
    """The study's year, if there is one and the source covers it.

    >>> require_year("worldcover", 2021, (2020, 2021))
    2021
    """
    first, last = years
    span = f"{first} to {last}" if last else f"{first} onward"
    if year is None:
        raise InputError(f"{source} needs a year. Add `year` to the study: it covers {span}.")
    if not first <= year <= (last or year):
        raise InputError(f"year: {source} covers {span}, not {year}. Change `year` or the source.")
    return year
