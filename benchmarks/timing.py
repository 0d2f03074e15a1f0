"""Time rivals side by side, and print how they compare."""

import time
from collections.abc import Callable
from typing import Any


def report(
    title: str, ours_s: float, rival_name: str, rival_s: float, *, goal: float | None = None
) -> None:
    """Print how many times faster ours is, and whether that meets the goal."""
    ratio = rival_s / ours_s
    verdict = "" if goal is None else f" (goal {goal:g}x{'' if ratio >= goal else ': MISSED'})"
    print(
        f"{title}: {ours_s:,.3f} s; {rival_name}: {rival_s:,.3f} s; {ratio:,.2f}x{verdict}",
        flush=True,
    )


def compare(
    title: str,
    ours: Callable[[], Any],
    rival_name: str,
    rival: Callable[[], Any],
    check: Callable[[Any, Any], None],
    *,
    goal: float | None = None,
    repeats: int = 3,
) -> None:
    """`report` the best wall time of each side.

    The two take turns, so that other load falls on both. `check` gets their answers and raises if
    they disagree.
    """
    best, answers = [float("inf")] * 2, [None, None]
    for _ in range(repeats):
        for side, function in enumerate((ours, rival)):
            answers[side], seconds = clock(function)
            best[side] = min(best[side], seconds)
    check(*answers)
    report(title, best[0], rival_name, best[1], goal=goal)


def clock(function: Callable[[], Any]) -> tuple[Any, float]:
    """A function's answer and its wall time in seconds."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def at_most(title: str, figure: float, goal: float, unit: str) -> None:
    """Print a figure beside the most that it should be."""
    verdict = "" if figure <= goal else ": MISSED"
    print(f"{title}: {figure:,.3g}{unit} (goal {goal:g} at most{verdict})", flush=True)
