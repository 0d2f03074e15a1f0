"""What tuning, validation and mapping need from any kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from optuna.distributions import BaseDistribution

Parameters = dict[str, Any]
SearchName = Literal["fast", "paper"]


class Model(ABC):
    """A fitted classifier of pixels. The class itself describes how to tune and fit one."""

    library: ClassVar[str]
    """The name and version of the code that trains it, which is part of each fit's cache key."""
    suffix: ClassVar[str]
    """The ending of its saved file, which is in a data format."""

    @classmethod
    @abstractmethod
    def space(
        cls, search: SearchName, n_bands: int, max_trees: int | None
    ) -> dict[str, BaseDistribution]:
        """The hyper-parameters to search, in the order in which they are drawn."""

    @classmethod
    @abstractmethod
    def first_guess(cls, n_bands: int) -> Parameters:
        """Sound values for the `fast` space, which that search always tries."""

    @classmethod
    @abstractmethod
    def shorten(cls, parameters: Parameters, share: float, *, hurry: bool) -> Parameters:
        """Cut training to a share of its steps. With `hurry`, larger steps make up for that."""

    @classmethod
    @abstractmethod
    def fit(
        cls,
        rows: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        *,
        bands: Sequence[str],
        parameters: Parameters,
        seed: int,
    ) -> Self:
        """Train on (pixel, band) rows."""

    @classmethod
    @abstractmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load what `to_bytes` gave."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The model with its band names."""

    @abstractmethod
    def score_stages(self, rows: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """(share, pixel) scores from 0 to 1, as if training had stopped after each share of it."""

    @abstractmethod
    def importance(self) -> np.ndarray:
        """Each band's weight, summing to 1, with 0 for an unused band."""

    def score(self, rows: np.ndarray) -> np.ndarray:
        """Each pixel's score from 0 to 1."""
        return self.score_stages(rows, [1.0])[0]
