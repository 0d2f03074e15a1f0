"""The paper's way to fit and score, written competently and given all cores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xgboost

from ogfcloud.core.run import Run
from ogfcloud.core.stage import Values
from ogfcloud.stages.parcels import ParcelLabels

PIXELS = 500


@dataclass(frozen=True)
class Plain:
    """A float32 pixel table in memory, from which every fit draws and bins its rows anew."""

    rows: np.ndarray
    parcels: np.ndarray
    """Each row's parcel."""
    labels: np.ndarray

    @classmethod
    def of(cls, found: Values) -> "Plain":
        training, store = found.of(ParcelLabels).training, found.of(Run).store
        index, stack = training.any_table.index(store), training.any_table.stack(store)
        parcels = np.repeat(np.arange(len(index.counts)), index.counts)
        rows = np.empty((len(parcels), len(training.tables["all"].bands)), np.float32)
        for positions, values in stack.batches(np.arange(len(parcels))):
            rows[positions] = values
        return cls(rows, parcels, training.labels)

    def fit(
        self, parcels: np.ndarray, parameters: dict, seed: int, parcel_weight: float | None = None
    ) -> xgboost.XGBClassifier:
        """Fit on a list of parcels, which may repeat.

        `parcel_weight` scales all weights alike, so that hyper-parameters which were tuned at that
        mean weight keep their meaning.
        """
        generator = np.random.default_rng(seed)
        starts = np.searchsorted(self.parcels, np.arange(len(self.labels) + 1))
        samples = [generator.permutation(np.arange(*starts[p : p + 2]))[:PIXELS] for p in parcels]
        rows = np.sort(np.concatenate(samples))
        weights = parcel_weight and np.full(
            len(rows), parcel_weight * len(set(parcels)) / self._size(parcels)
        )
        model = xgboost.XGBClassifier(**parameters | {"max_bin": 256}, random_state=42)
        return model.fit(self.rows[rows], self.labels[self.parcels[rows]], sample_weight=weights)

    def score(self, model: xgboost.XGBClassifier, test: np.ndarray) -> np.ndarray:
        """The mean scores of a mask of parcels."""
        rows = test[self.parcels]
        return parcel_means(model, self.rows[rows], self.parcels[rows]).to_numpy()

    def _size(self, parcels: np.ndarray) -> int:
        return np.minimum(np.bincount(self.parcels), PIXELS)[np.unique(parcels)].sum()


def parcel_means(model: xgboost.XGBClassifier, rows: np.ndarray, parcels: np.ndarray) -> pd.Series:
    """Score rows and average them by parcel."""
    return pd.Series(model.predict_proba(rows)[:, 1]).groupby(parcels).mean()
