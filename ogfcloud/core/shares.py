"""Layers and maps whose values must lie between 0 and 1."""

import numpy as np

from ogfcloud.errors import InputError, some

_ROUNDING = 1e-6
_FOREST_SHARE = 0.5


def from_0_to_1(values: np.ndarray, what: str, remedy: str) -> np.ndarray:
    """Refuse values that cannot be shares or scores. NaN passes."""
    if len(strays := np.unique(values[np.abs(values - 0.5) > 0.5 + _ROUNDING])):
        held = some((f"{value:g}" for value in strays), most=4)
        raise InputError(f"{what} holds values outside 0 to 1: {held}. {remedy}.")
    return np.clip(values, 0, 1)


def in_forest_mask(shares: np.ndarray, layer: str) -> np.ndarray:
    """A mask of the cells that a layer of shares counts as forest."""
    remedy = "Give 1 for forest and 0 for other ground, or shares between them"
    return from_0_to_1(shares, f"The forest mask in layer {layer}", remedy) >= _FOREST_SHARE
