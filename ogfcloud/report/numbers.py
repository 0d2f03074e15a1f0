"""Numbers as the report prints them. Rounding never turns a little into none, or most into all."""

import pandas as pd

from ogfcloud.report.blocks import Bar

MISSING = "not available"


def count(value: float) -> str:
    """A whole number with thousands separators."""
    return f"{value:,.0f}"


def hectares(value: float) -> str:
    """An area, without its unit.

    >>> [hectares(value) for value in (2053.4, 12.34, 0.01, 0)]
    ['2,053', '12.3', '<0.1', '0']
    """
    if pd.isna(value):
        return MISSING
    if 0 < value < 0.1:
        return "<0.1"
    return f"{value:.1f}" if 0 < value < 100 else count(value)


def area(area_ha: float | None) -> str:
    """An area, with its unit."""
    return MISSING if area_ha is None or pd.isna(area_ha) else f"{hectares(area_ha)} ha"


def position(latitude: float, longitude: float) -> str:
    """A place, to about a metre.

    >>> position(45.5, -3.25)
    '45.50000° N, 3.25000° W'
    """
    north, east = "S" if latitude < 0 else "N", "W" if longitude < 0 else "E"
    return f"{abs(latitude):.5f}° {north}, {abs(longitude):.5f}° {east}"


def percent(share: float) -> str:
    """A share of a whole.

    >>> [percent(share) for share in (0, 0.0001, 0.057, 0.9999, 1)]
    ['0%', '<0.1%', '5.7%', '>99.9%', '100%']
    """
    if pd.isna(share):
        return MISSING
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def about(share: float) -> str:
    """An estimated share, to a whole percent.

    >>> [about(share) for share in (0.568, 0.004, 0.996)]
    ['57%', '0.4%', '99.6%']
    """
    return percent(round(share, 2) if 0.01 < share < 0.99 else share)


def score(value: float) -> str:
    """A number from 0 to 1.

    >>> score(0.621), score(0.0042)
    ('0.62', '0.004')
    """
    return f"{value:.3f}" if 0 < value < 0.01 or 0.99 < value < 1 else f"{value:.2f}"


def estimate(value: float, low: float, high: float) -> str:
    """A score with its interval, if it has one.

    >>> estimate(0.621, 0.41, 0.803), estimate(0.621, None, None)
    ('0.62 (0.41 to 0.80)', '0.62')
    """
    if pd.isna(value):
        return MISSING
    return score(value) if pd.isna(low) else f"{score(value)} ({score(low)} to {score(high)})"


def estimate_bar(value: float, low: float, high: float, *, chance: float) -> Bar | str:
    """A score from 0 to 1 with its interval, drawn beside what guessing would give."""
    if pd.isna(value):
        return MISSING
    return Bar(estimate(value, low, high), value, None if pd.isna(low) else (low, high), chance)


def share_bar(share: float) -> Bar | str:
    """A share of a whole, drawn as a bar."""
    return MISSING if pd.isna(share) else Bar(percent(share), share)


def plain(value: float) -> str:
    """A number to two decimals, or the word for a missing one."""
    return MISSING if pd.isna(value) else f"{value:z.2f}"


def difference(value: float, low: float | None = None, high: float | None = None) -> str:
    """A signed difference, with its interval if it has one.

    >>> difference(0.04, -0.0004, 0.11)
    '+0.040 (-0.000 to +0.110)'
    """
    if pd.isna(value):
        return MISSING
    return f"{value:+.3f}" + ("" if pd.isna(low) else f" ({low:+.3f} to {high:+.3f})")


def p_value(value: float) -> str:
    """A p-value.

    >>> p_value(0.0004), p_value(0.0496)
    ('<0.001', '0.050')
    """
    return MISSING if pd.isna(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def buffer(km: float) -> str:
    """A buffer's name."""
    return f"{km:g} km buffer" if km else "No buffer"
