"""Decision trees as flat arrays, read out of XGBoost's boosters and scikit-learn's forests."""

import io
import json
import re
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from xgboost import Booster, XGBModel
from xgboost.core import XGBoostError

from ogfcloud.errors import InputError

_OBJECTIVES = ("binary:logistic", "reg:logistic")
_UBJSON_TYPES = {b"U": "u1", b"l": ">i4", b"L": ">i8", b"d": ">f4"}
ForestClassifier: TypeAlias = RandomForestClassifier | ExtraTreesClassifier
"""imbalanced-learn's balanced forest is a kind of the first."""


@dataclass(frozen=True)
class Trees:
    """Binary trees whose leaves add up to a score, stored node by node, one tree after another.

    Attributes
    ----------
    sizes
        The number of nodes in each tree. A tree's first node is its root.
    left, right
        Each node's children, counted from its tree's root; negative at a leaf.
    band, cut
        A pixel goes left where its value in `band` is below `cut`, and otherwise right.
    missing_left
        Whether NaN goes left.
    value
        What a leaf adds to the score.
    weight
        How much of the training data reached the node. It guides speed and changes no score.
    base
        The score before the first tree.
    n_bands
        The number of bands in the training table, used or not.
    """

    sizes: NDArray[np.int64]
    left: NDArray[np.int32]
    right: NDArray[np.int32]
    band: NDArray[np.int32]
    cut: NDArray[np.float32]
    missing_left: NDArray[np.bool_]
    value: NDArray[np.float32]
    weight: NDArray[np.float32]
    base: float
    n_bands: int


def fitted_booster(model: Booster | XGBModel) -> Booster:
    """The booster that a model predicts with: an estimator that stopped early drops later trees."""
    if isinstance(model, Booster):
        return model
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


@dataclass(frozen=True)
class BaggedTrees:
    """Trees whose leaves hold the share of the second class, to be averaged.

    References
    ----------
    Breiman (2001), Random forests. Machine Learning 45, 5-32.

    Examples
    --------
    >>> fitted = RandomForestClassifier(3, bootstrap=False).fit([[1, 7], [2, 7]], [0, 1])
    >>> BaggedTrees.from_bytes(BaggedTrees.from_estimator(fitted).to_bytes()).importance
    array([1., 0.])
    """

    trees: Trees
    importance: NDArray[np.float64]
    """Each band's share of the fall in impurity."""
    band_names: list[str] | None = None

    @classmethod
    def from_estimator(cls, estimator: ForestClassifier) -> Self:
        """Copy a fitted two-class forest of scikit-learn or imbalanced-learn."""
        name = type(estimator).__name__
        if not hasattr(estimator, "estimators_"):
            raise InputError(f"This {name} has no trees yet. Call its fit() first.")
        if estimator.n_outputs_ != 1 or estimator.n_classes_ != 2:
            raise InputError(
                f"TreeScorer cannot score a {name} with {estimator.n_classes_} classes. "
                "Train it on one column of labels with two classes."
            )
        names = getattr(estimator, "feature_names_in_", None)
        return cls(
            _flatten([tree.tree_ for tree in estimator.estimators_], estimator.n_features_in_),
            estimator.feature_importances_,
            None if names is None else list(names),
        )

    def to_bytes(self) -> bytes:
        """The forest as a NumPy ``.npz`` file."""
        file, names = io.BytesIO(), np.array(self.band_names or [], str)
        np.savez_compressed(file, importance=self.importance, band_names=names, **vars(self.trees))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load what `to_bytes` gave."""
        with np.load(io.BytesIO(content), allow_pickle=False) as saved:
            arrays = {field.name: saved[field.name] for field in fields(Trees)}
            trees = Trees(**{key: a if a.ndim else a.item() for key, a in arrays.items()})
            return cls(trees, saved["importance"], saved["band_names"].tolist() or None)


def _flatten(trees: list[Any], n_bands: int) -> Trees:
    def joined(attribute: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.concatenate([getattr(tree, attribute) for tree in trees]).astype(dtype)

    return Trees(
        sizes=np.array([tree.node_count for tree in trees], np.int64),
        left=joined("children_left", np.int32),
        right=joined("children_right", np.int32),
        band=joined("feature", np.int32),
        cut=_first_above(joined("threshold", np.float64)),
        missing_left=joined("missing_go_to_left", bool),
        value=joined("value", np.float32)[:, 0, 1].copy(),
        weight=joined("weighted_n_node_samples", np.float32),
        base=0.0,
        n_bands=n_bands,
    )


def _first_above(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """The least float32 that goes right, as scikit-learn sends left all up to a float64."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, rounded, np.nextafter(rounded, np.float32(np.inf)))
