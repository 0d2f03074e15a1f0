"""Gradient-boosted trees: XGBoost grows them and `TreeScorer` applies them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import xgboost
from optuna.distributions import BaseDistribution
from optuna.distributions import FloatDistribution as Float
from optuna.distributions import IntDistribution as Int

from ogfcloud.errors import InputError
from ogfcloud.models.base import Model, Parameters, SearchName, as_shares
from ogfcloud.models.devices import device, device_of
from ogfcloud.models.scorer import TreeScorer
from ogfcloud.threads import cores

FAST_TREES = 400
PAPER_TREES = 3000
_LARGEST_RATE = 0.4
_ROWS_PER_BIN = 48
_NAME_SAFE = str.maketrans("[]<", "()_")  # XGBoost refuses these in a feature's name


class BoostedTrees(Model[np.ndarray]):
    """XGBoost with histogram trees and a logistic loss."""

    library = f"xgboost {xgboost.__version__}"
    suffix = ".ubj"
    gpu_library = "xgboost"

    def __init__(self, booster: xgboost.Booster) -> None:
        self.booster = booster

    @classmethod
    def space(
        cls, search: SearchName, n_bands: int, max_trees: int | None
    ) -> dict[str, BaseDistribution]:
        """The paper's ranges, or for `fast` one long schedule whose every prefix is a model too."""
        trees = max_trees or (PAPER_TREES if search == "paper" else FAST_TREES)
        step = max(trees // 30, 1)
        space = {
            "n_estimators": Int(3 * step, max(trees // step, 3) * step, step=step),
            "learning_rate": Float(0.002, 0.1, log=True),
            "max_depth": Int(3, 12),
            "min_child_weight": Float(0.5, 30, log=True),
            "subsample": Float(0.6, 1.0),
            "colsample_bytree": Float(0.01, 1.0, log=True),
            "reg_lambda": Float(0.5, 15, log=True),
            "reg_alpha": Float(0.01, 2, log=True),
            "gamma": Float(0, 0.6),
            "max_delta_step": Int(0, 5),
        }
        if search == "paper":
            return space
        rate, bins = min(20 / trees, _LARGEST_RATE), 64 if n_bands > 16 else 256
        return space | {
            "n_estimators": Int(trees, trees),
            "learning_rate": Float(rate, rate),
            "max_depth": Int(3, 9),
            "colsample_bytree": Float(_fewest_columns(n_bands), 1.0, log=True),
            "max_bin": Int(bins, bins),
        }

    @classmethod
    def first_guess(cls, n_bands: int, n_labels: int = 0) -> Parameters:
        """Middling regularisation, and depth for about a leaf to every hundred labels."""
        return {
            "max_depth": int(np.clip(round(math.log2(max(n_labels, 1) / 100)), 6, 9)),
            "min_child_weight": 5.0,
            "subsample": 0.8,
            "colsample_bytree": math.sqrt(_fewest_columns(n_bands)),
            "reg_lambda": 5.0,
            "reg_alpha": 0.1,
            "gamma": 0.1,
            "max_delta_step": 0,
        }

    @classmethod
    def shorten(cls, parameters: Parameters, share: float, *, rescale: bool) -> Parameters:
        """Fewer trees, and with `rescale` a higher learning rate and fewer bins.

        On few rows, most of a tree's time goes on searching the bins.

        >>> BoostedTrees.shorten({"n_estimators": 400, "learning_rate": 0.05}, 0.25, rescale=True)
        {'n_estimators': 100, 'learning_rate': 0.2}
        """
        rate = parameters["learning_rate"]
        if rescale and "max_bin" in parameters:
            parameters = parameters | {"max_bin": math.ceil(parameters["max_bin"] * share)}
        return parameters | {
            "n_estimators": math.ceil(parameters["n_estimators"] * share),
            "learning_rate": min(rate / share, _LARGEST_RATE) if rescale else rate,
        }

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
        settings = {"objective": "binary:logistic", "seed": seed, "nthread": cores(), **parameters}
        trees = settings.pop("n_estimators")
        binning = {"max_bin": settings.get("max_bin"), "nthread": cores()}
        if bins := binning["max_bin"]:
            # Finding the cuts costs more than applying them, and a sample places them as well.
            step = max(len(rows) // (_ROWS_PER_BIN * bins), 1)
            binning["ref"] = xgboost.QuantileDMatrix(rows[::step], **binning) if step > 1 else None
        matrix = xgboost.QuantileDMatrix(rows, labels, weight=weights, **binning)
        booster = xgboost.train(settings | {"device": device()}, matrix, trees)
        _check_device(booster)
        booster.feature_names = [band.translate(_NAME_SAFE) for band in bands]
        return cls(booster)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load UBJSON."""
        return cls(xgboost.Booster(model_file=bytearray(content)))

    def to_bytes(self) -> bytes:
        """UBJSON, which XGBoost opens by itself."""
        return bytes(self.booster.save_raw("ubj"))

    def score_stages(self, rows: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """Scores from the first trees only."""
        counts = [math.ceil(self.booster.num_boosted_rounds() * share) for share in shares]
        distinct, stage = np.unique(counts, return_inverse=True)
        return self._scorer.predict_stages(rows, distinct)[stage]

    def importance(self) -> np.ndarray:
        """Mean gain per split, as in the paper. A model with no split weighs all bands alike."""
        gains = self.booster.get_score(importance_type="gain")
        return as_shares(np.array([gains.get(b, 0.0) for b in self.booster.feature_names or ()]))

    @cached_property
    def _scorer(self) -> TreeScorer:
        return TreeScorer(self.booster)


def _check_device(booster: xgboost.Booster) -> None:
    """XGBoost falls back on the CPU, whose other trees would be kept under the GPU's key."""
    if not device_of(booster).startswith(device()):
        raise InputError("XGBoost cannot use the GPU. Update its driver, or set `device: cpu`.")


def _fewest_columns(n_bands: int) -> float:
    """Trees that see under three bands cannot learn how bands act together."""
    return min(max(3 / n_bands, 0.05), 1.0)
