"""A fitted random forest as plain arrays, which can be stored without pickle."""

import io
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from ogfcloud.errors import InputError
from ogfcloud.models.trees import Trees

ForestClassifier: TypeAlias = RandomForestClassifier | ExtraTreesClassifier
"""imbalanced-learn's balanced forest is a kind of the first."""


@dataclass(frozen=True)
class Forest:
    """Trees whose leaves hold the share of the second class, to be averaged.

    References
    ----------
    Breiman (2001), Random forests. Machine Learning 45, 5-32.

    Examples
    --------
    >>> fitted = RandomForestClassifier(3, bootstrap=False).fit([[1, 7], [2, 7]], [0, 1])
    >>> Forest.from_bytes(Forest.from_estimator(fitted).to_bytes()).importance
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
