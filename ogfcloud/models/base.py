"""What tuning, validation and mapping need from any kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
from optuna.distributions import BaseDistribution

from ogfcloud.models.devices import GpuLibrary

Parameters = dict[str, Any]
SearchName = Literal["fast", "paper"]
Rows = TypeVar("Rows")


class Model(ABC, Generic[Rows]):
    """A fitted classifier of pixels. The class itself describes how to tune and fit one.

    Its `rows` are a (pixel, band) array, in which columns of context count as bands, or `Windows`
    if it has a halo.
    """

    library: ClassVar[str]
    """The name and version of the code that trains it, which is part of each fit's cache key."""
    suffix: ClassVar[str]
    """The ending of its saved file, which is in a data format."""
    halo: ClassVar[int] = 0
    """How many pixels it sees on each side of the one that it scores: 3 at most."""
    balanced: ClassVar[bool] = False
    """Whether it weighs both classes equally, so that its scores ignore how common each is."""
    gpu_library: ClassVar[GpuLibrary | None] = None
    """What trains it on a GPU when `devices.device` names one. None if nothing can."""
    paper_stops: ClassVar[tuple[float, ...]] = (1.0,)
    """The shares of training at which the paper's search may stop it."""

    @classmethod
    def check_installed(cls) -> None:
        """Raise `InputError` if it needs an extra that is missing."""

    @classmethod
    @abstractmethod
    def space(
        cls, search: SearchName, n_bands: int, max_trees: int | None
    ) -> dict[str, BaseDistribution]:
        """The hyper-parameters to search, in the order in which they are drawn."""

    @classmethod
    @abstractmethod
    def first_guess(cls, n_bands: int, n_labels: int = 0) -> Parameters:
        """Sound values for the `fast` space, which that search always tries."""

    @classmethod
    @abstractmethod
    def shorten(cls, parameters: Parameters, share: float, *, rescale: bool) -> Parameters:
        """Cut training to a share of its steps. With `rescale`, larger steps make up for that."""

    @classmethod
    @abstractmethod
    def fit(
        cls,
        rows: Rows,
        labels: np.ndarray,
        weights: np.ndarray,
        *,
        bands: Sequence[str],
        parameters: Parameters,
        seed: int,
    ) -> Self:
        """Train, with a label and a weight for each row."""

    @classmethod
    @abstractmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load what `to_bytes` gave."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The model with its band names."""

    @abstractmethod
    def score_stages(self, rows: Rows, shares: Sequence[float]) -> np.ndarray:
        """(share, pixel) scores from 0 to 1, as if training had stopped after each share of it."""

    @abstractmethod
    def importance(self) -> np.ndarray:
        """Each band's weight, summing to 1, with 0 for an unused band."""

    def score(self, rows: Rows) -> np.ndarray:
        """Each pixel's score from 0 to 1."""
        return self.score_stages(rows, [1.0])[0]


def as_shares(weights: np.ndarray) -> np.ndarray:
    """Scale bands' weights to a sum of 1. A model that uses no band weighs them all alike."""
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))
