"""Logistic regression, which scikit-learn fits and which is stored as its coefficients."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import sklearn
from optuna.distributions import BaseDistribution, FloatDistribution
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ogfcloud.models.base import Model, Parameters, SearchName, as_shares


@dataclass(frozen=True)
class Logistic(Model[np.ndarray]):
    """A ridge-penalised linear model of standardised bands, with both classes weighted equally."""

    library = f"scikit-learn {sklearn.__version__}"
    suffix = ".coefficients.json"
    balanced = True

    bands: list[str]
    slopes: list[float]
    """In log-odds per unit of each band."""
    deviations: list[float]
    """Each band's standard deviation in the training rows."""
    intercept: float

    @classmethod
    def space(
        cls, search: SearchName, n_bands: int, max_trees: int | None
    ) -> dict[str, BaseDistribution]:
        """The inverse of the penalty."""
        return {"C": FloatDistribution(1e-4, 100, log=True)}

    @classmethod
    def first_guess(cls, n_bands: int, n_labels: int = 0) -> Parameters:
        """The library's default."""
        return {"C": 1.0}

    @classmethod
    def shorten(cls, parameters: Parameters, share: float, *, rescale: bool) -> Parameters:
        """It is always fitted in full."""
        return parameters

    @classmethod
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
        """Fit by Newton's method, which bands that resemble each other do not slow."""
        scaler = StandardScaler()
        standard = scaler.fit_transform(rows.astype(np.float64))
        balanced = weights / np.bincount(labels, weights)[labels] * len(labels) / 2
        fitted = LogisticRegression(**parameters, solver="newton-cholesky")
        slopes = fitted.fit(standard, labels, balanced).coef_[0] / scaler.scale_
        intercept = float(fitted.intercept_[0] - slopes @ scaler.mean_)
        return cls(list(bands), slopes.tolist(), scaler.scale_.tolist(), intercept)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load JSON."""
        return cls(**json.loads(content))

    def to_bytes(self) -> bytes:
        """The coefficients as JSON."""
        return json.dumps(asdict(self), indent=2).encode()

    def score_stages(self, rows: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """The same scores for every share."""
        # Unlike `@`, this sums in float64 without a float64 copy of the rows.
        scores = expit(np.einsum("ij,j->i", rows, self.slopes) + self.intercept)
        return np.tile(scores.astype(np.float32), (len(shares), 1))

    def importance(self) -> np.ndarray:
        """The sizes of the standardised coefficients."""
        return as_shares(np.abs(self.slopes) * self.deviations)
