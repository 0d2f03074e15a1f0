"""A balanced random forest: imbalanced-learn grows it and `TreeScorer` applies it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Self

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.distributions import IntDistribution as Int

from ogfcloud.models.base import Model, Parameters, SearchName, as_shares
from ogfcloud.models.scorer import TreeScorer
from ogfcloud.models.trees import BaggedTrees
from ogfcloud.threads import cores

TREES = 500


class RandomForest(Model[np.ndarray]):
    """Trees that each draw as many rows of one class as of the other.

    References
    ----------
    Chen, Liaw and Breiman (2004), Using random forest to learn imbalanced data. Technical report
    666, Department of Statistics, UC Berkeley.
    """

    library = ", ".join(f"{name} {version(name)}" for name in ("imbalanced-learn", "scikit-learn"))
    suffix = ".npz"
    balanced = True

    def __init__(self, forest: BaggedTrees) -> None:
        self.forest = forest

    @classmethod
    def space(
        cls, search: SearchName, n_bands: int, max_trees: int | None
    ) -> dict[str, BaseDistribution]:
        """The size of a leaf, and the number of bands that a split chooses from."""
        trees = max_trees or TREES
        return {
            "n_estimators": Int(trees, trees),
            "min_samples_leaf": Int(1, 64, log=True),
            "max_features": Int(1, min(3 * math.isqrt(n_bands), n_bands), log=True),
        }

    @classmethod
    def first_guess(cls, n_bands: int, n_labels: int = 0) -> Parameters:
        """The library's defaults."""
        return {"min_samples_leaf": 1, "max_features": math.isqrt(n_bands)}

    @classmethod
    def shorten(cls, parameters: Parameters, share: float, *, rescale: bool) -> Parameters:
        """Fewer trees."""
        return parameters | {"n_estimators": math.ceil(parameters["n_estimators"] * share)}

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
        """Grow the trees."""
        from imblearn.ensemble import BalancedRandomForestClassifier  # slow to import

        estimator = BalancedRandomForestClassifier(**parameters, random_state=seed, n_jobs=cores())
        estimator.fit(rows, labels, sample_weight=weights)
        return cls(replace(BaggedTrees.from_estimator(estimator), band_names=list(bands)))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load the trees' arrays."""
        return cls(BaggedTrees.from_bytes(content))

    def to_bytes(self) -> bytes:
        """The trees as NumPy arrays."""
        return self.forest.to_bytes()

    def score_stages(self, rows: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """The votes of the first trees only."""
        counts = [math.ceil(self._scorer.n_trees * share) for share in shares]
        distinct, stage = np.unique(counts, return_inverse=True)
        return self._scorer.predict_stages(rows, distinct)[stage]

    def importance(self) -> np.ndarray:
        """Each band's share of the fall in impurity."""
        return as_shares(self.forest.importance)

    @cached_property
    def _scorer(self) -> TreeScorer:
        return TreeScorer(self.forest)
