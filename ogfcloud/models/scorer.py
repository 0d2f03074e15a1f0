"""Score pixels with boosted trees or a random forest, several times as fast as their makers do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from xgboost import Booster, XGBModel

from ogfcloud.errors import InputError, some
from ogfcloud.models.kernels import BLOCK, TreeSum
from ogfcloud.models.trees import BaggedTrees, ForestClassifier, Trees, fitted_booster, read_trees
from ogfcloud.threads import map_slices

_ROWS_PER_CALL = 8 * BLOCK


class TreeScorer:
    """The probabilities of a two-class model of trees, as its own library gives them, in float32.

    A scorer copies the trees, so it does not follow further training. Threads may share it.

    Parameters
    ----------
    booster
        A ``Booster``, or a fitted ``XGBClassifier``, of trees with numeric splits and a logistic
        objective. A classifier that stopped early is scored at its best round, as it predicts.
        Or a fitted random forest of scikit-learn or imbalanced-learn, or a stored `BaggedTrees`.

    Attributes
    ----------
    n_trees, n_bands
        The size of the model, and of the rows that it takes.
    band_names
        The model's feature names, or None.

    Raises
    ------
    InputError
        For any other kind of model.

    Examples
    --------
    One split, with leaves of -2 and 2 in log-odds:

    >>> import xgboost
    >>> data = xgboost.DMatrix([[10.0], [30.0]], label=[0, 1])
    >>> settings = {"objective": "binary:logistic", "eta": 1, "lambda": 0, "min_child_weight": 0}
    >>> scorer = TreeScorer(xgboost.train(settings, data, num_boost_round=1))
    >>> scorer.predict([[5.0], [40.0]]).round(3)
    array([0.119, 0.881], dtype=float32)
    """

    def __init__(self, booster: Booster | XGBModel | ForestClassifier | BaggedTrees) -> None:
        trees, self.band_names = _trees_and_names(booster)
        self._boosted = isinstance(booster, Booster | XGBModel)
        self.n_trees = len(trees.sizes)
        self.n_bands = trees.n_bands
        self._sum = TreeSum(trees)

    def predict(self, X: ArrayLike | pd.DataFrame) -> NDArray[np.float32]:
        """The probability of the positive class for each row.

        Parameters
        ----------
        X
            Numbers of shape (pixel, band), NaN where missing, in any memory order. If the model
            has band names, a DataFrame's columns are picked by them.
        """
        return self.predict_stages(X, [self.n_trees])[0]

    def predict_stages(
        self, X: ArrayLike | pd.DataFrame, tree_counts: Sequence[int] | NDArray[np.integer]
    ) -> NDArray[np.float32]:
        """The probabilities that the first trees alone give, for several counts in one pass.

        Parameters
        ----------
        X
            As for `predict`.
        tree_counts
            Increasing numbers of trees, from 1 up to `n_trees`.

        Returns
        -------
        ndarray of shape (count, pixel)
        """
        counts = self._checked_counts(tree_counts)
        pixels = self._checked_pixels(X)
        probabilities = np.empty((len(counts), len(pixels)), np.float32)

        def score(rows: slice) -> None:
            sums = self._sum(_as_float32(pixels[rows]), counts)
            probabilities[:, rows] = expit(sums) if self._boosted else sums / counts[:, None]

        map_slices(score, len(pixels), _ROWS_PER_CALL)
        return probabilities

    def _checked_counts(self, tree_counts: ArrayLike) -> NDArray[np.int64]:
        given = np.asarray(tree_counts)
        if given.ndim == 1 and given.size and given.dtype.kind in "iu":
            counts = given.astype(np.int64)
            if (np.diff(counts, prepend=0) > 0).all() and counts[-1] <= self.n_trees:
                return counts
        raise InputError(
            f"tree_counts must be a list of increasing whole numbers from 1 to the model's "
            f"{self.n_trees} trees, not [{some(given.ravel())}]."
        )

    def _checked_pixels(self, X: ArrayLike | pd.DataFrame) -> NDArray[Any]:
        pixels = _frame_values(X, self.band_names) if isinstance(X, pd.DataFrame) else X
        pixels = np.asanyarray(pixels)
        if pixels.ndim != 2 or pixels.shape[1] != self.n_bands:
            raise InputError(
                f"X has shape {pixels.shape}, but the model takes (pixels, {self.n_bands}). "
                "Give one row for each pixel and one column for each band."
            )
        if pixels.dtype.kind not in "biuf":
            raise InputError(f"X holds {pixels.dtype} values. Give numbers, with NaN if missing.")
        return pixels


def _trees_and_names(model: Any) -> tuple[Trees, Sequence[str] | None]:
    if isinstance(model, Booster | XGBModel):
        booster = fitted_booster(model)
        return read_trees(booster), booster.feature_names
    if isinstance(model, ForestClassifier):
        model = BaggedTrees.from_estimator(model)
    if not isinstance(model, BaggedTrees):
        raise InputError(
            f"TreeScorer cannot score a {type(model).__name__}. Give it an xgboost Booster or "
            "XGBClassifier, or a RandomForestClassifier."
        )
    return model.trees, model.band_names


def _frame_values(frame: pd.DataFrame, band_names: Sequence[str] | None) -> NDArray[np.float32]:
    if band_names is not None:
        frame = frame.rename(columns=str)
        if absent := [name for name in band_names if name not in frame.columns]:
            raise InputError(
                f"X lacks the model's bands {some(absent)}. Its columns are {some(frame.columns)}. "
                "Name them as in training."
            )
        frame = frame[list(band_names)]
        if repeated := list(frame.columns[frame.columns.duplicated()].unique()):
            raise InputError(f"X has several columns named {some(repeated)}. Keep one of each.")
    if other := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise InputError(f"X has columns that are not numbers: {some(other)}. Convert them.")
    with np.errstate(over="ignore"):
        return frame.to_numpy(np.float32, na_value=np.nan)


def _as_float32(pixels: NDArray[Any]) -> NDArray[np.float32]:
    """Round as the libraries do before comparing; masked values become NaN. Copies if needed."""
    with np.errstate(over="ignore"):
        return np.ma.filled(np.require(pixels, np.float32, "A"), np.nan)
