"""Time rivals side by side, and print how they compare."""

import time
from collections.abc import Callable
from typing import Any


def compare(
    title: str,
    ours: Callable[[], Any],
    rival_name: str,
    rival: Callable[[], Any],
    check: Callable[[Any, Any], None],
    *,
    repeats: int = 3,
) -> float:
    """Print and return how many times faster `ours` is, by the best wall time of each.

    The two take turns, so that other load falls on both. `check` gets their answers and raises if
    they disagree.
    """
    best, answers = [float("inf")] * 2, [None, None]
    for _ in range(repeats):
        for side, function in enumerate((ours, rival)):
            start = time.perf_counter()
            answers[side] = function()
            best[side] = min(best[side], time.perf_counter() - start)
    check(*answers)
    ratio = best[1] / best[0]
    print(f"{title}: {best[0]:.3f} s; {rival_name}: {best[1]:.3f} s; {ratio:.1f}x", flush=True)
    return ratio
