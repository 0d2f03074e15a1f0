"""A window of days that recurs each year."""

import re
from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator

_LEAP_YEAR = 2000


def _parse(season: Any) -> tuple[str, str]:
    try:
        first, last = (re.fullmatch(r"(\d\d?)-(\d\d?)", day.strip()) for day in season)
        days = [date(_LEAP_YEAR, int(day[1]), int(day[2])) for day in (first, last)]  # type: ignore[index]
    except (AttributeError, TypeError, ValueError):
        raise ValueError("give two days as month and day, as in [06-01, 09-30]") from None
    return f"{days[0]:%m-%d}", f"{days[1]:%m-%d}"


Season = Annotated[tuple[str, str], BeforeValidator(_parse)]


def in_season(day: date, season: Season | None) -> bool:
    """Whether a day lies in a season. With none, every day does.

    >>> [in_season(date(2020, 1, 5), days) for days in [("11-01", "02-29"), ("06-01", "09-30")]]
    [True, False]
    """
    if season is None:
        return True
    (first, last), own = season, f"{day:%m-%d}"
    return first <= own <= last if first <= last else not last < own < first


def days_of(year: int, season: Season | None) -> tuple[date, date]:
    """The first and the last day of the season that ends in a year.

    >>> [str(day) for day in days_of(2021, ("11-01", "02-29"))]
    ['2020-11-01', '2021-02-28']
    """
    first, last = season or ("01-01", "12-31")
    start, end = _day(year - (first > last), first), _day(year, last)
    return start, end if in_season(end, season) else end - timedelta(1)


def _day(year: int, text: str) -> date:
    """In most years, 29 February becomes 1 March."""
    month, day = map(int, text.split("-"))
    return date(year, month, 1) + timedelta(day - 1)
