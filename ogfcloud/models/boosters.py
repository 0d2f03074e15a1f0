"""Read the trees out of an XGBoost model, refusing one that is not a plain sum of them."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xgboost import Booster, XGBModel
from xgboost.core import XGBoostError

from ogfcloud.errors import InputError
from ogfcloud.models.trees import Trees

_OBJECTIVES = ("binary:logistic", "reg:logistic")
_UBJSON_TYPES = {b"U": "u1", b"l": ">i4", b"L": ">i8", b"d": ">f4"}


def fitted_booster(model: Booster | XGBModel) -> Booster:
    """The booster that a model predicts with: an estimator that stopped early drops later trees."""
    if isinstance(model, Booster):
        return model
    if not isinstance(model, XGBModel):
        raise InputError(
            f"TreeScorer cannot score a {type(model).__name__}. "
            "Give it an xgboost Booster or XGBClassifier."
        )
    if not model.__sklearn_is_fitted__():
        raise InputError(f"This {type(model).__name__} has no trees yet. Call its fit() first.")
    if model.missing is not None and not np.isnan(model.missing):
        raise _unsupported(f"missing={model.missing}", "NaN for missing values")
    booster = model.get_booster()
    best = booster.attr("best_iteration")
    return booster if best is None or model.booster == "gblinear" else booster[: int(best) + 1]


def read_trees(booster: Booster) -> Trees:
    """The trees of a two-class booster, whose leaves add up to the log-odds."""
    if not _rounds(booster):
        raise InputError("This Booster has no trees yet. Train it, or load a saved model into it.")
    learner = json.loads(booster.save_config())["learner"]
    _check_learner(learner)
    raw = booster.save_raw("ubj")
    # The user's own text, such as feature names, comes before the trees.
    saved = memoryview(raw)[raw.index(b"\x00\x05trees[") :]
    # In newer XGBoost a model with dropout calls itself gbtree, and only tree weights tell.
    if b"\x00\x0bweight_drop[" in raw:
        raise _unsupported("dropout (dart)", "booster='gbtree' and no rate_drop or one_drop")
    if _joined(saved, "split_type", bool).any():
        raise _unsupported("categorical splits", "numeric features")
    left = _arrays(saved, "left_children")
    # One array holds both the cuts of the splits and the values of the leaves.
    numbers = _joined(saved, "split_conditions", np.float32)
    return Trees(
        sizes=np.array([len(tree) for tree in left], np.int64),
        left=np.concatenate(left, dtype=np.int32),
        right=_joined(saved, "right_children", np.int32),
        band=_joined(saved, "split_indices", np.int32),
        cut=numbers,
        missing_left=_joined(saved, "default_left", bool),
        value=numbers,
        weight=_joined(saved, "sum_hessian", np.float32),
        base=_base_log_odds(learner["learner_model_param"]["base_score"]),
        n_bands=booster.num_features(),
    )


def _rounds(booster: Booster) -> int:
    try:
        return booster.num_boosted_rounds()
    except XGBoostError:  # A booster that has seen no data cannot even count.
        return 0


def _check_learner(learner: dict[str, Any]) -> None:
    if (kind := learner["gradient_booster"]["name"]) != "gbtree":
        raise _unsupported(f"booster={kind!r}", "booster='gbtree'")
    if (objective := learner["objective"]["name"]) not in _OBJECTIVES:
        raise _unsupported(f"objective={objective!r}", "two classes and 'binary:logistic'")
    if (targets := int(learner["learner_model_param"]["num_target"])) > 1:
        raise _unsupported(f"{targets} targets", "one column of labels")


def _unsupported(found: str, wanted: str) -> InputError:
    return InputError(f"TreeScorer cannot score a model with {found}. Train it with {wanted}.")


def _base_log_odds(base_score: str) -> float:
    # XGBoost's own limits and float32 steps: near 0 and 1, exact arithmetic gives other scores.
    probability = np.clip(np.float32(base_score.strip("[]")), 1e-6, 1 - 1e-6)
    return float(-np.log(1 / probability - 1))


def _arrays(saved: memoryview, key: str) -> list[NDArray[Any]]:
    """Every typed array under `key` in a UBJSON model: one for each tree.

    Viewing them in place is several times as fast as parsing JSON, which holds the GIL too.
    """
    header = key.encode() + rb"\[\$(.)#L(.{8})"
    return [
        np.frombuffer(saved, _UBJSON_TYPES[found[1]], int.from_bytes(found[2]), found.end())
        for found in re.finditer(header, saved, re.DOTALL)
    ]


def _joined(saved: memoryview, key: str, dtype: DTypeLike) -> NDArray[Any]:
    return np.concatenate(_arrays(saved, key)).astype(dtype)
