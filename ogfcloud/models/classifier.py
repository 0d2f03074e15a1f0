"""The user's own scikit-learn classifier as a model."""

import secrets
import sys
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, cast

import cloudpickle
import joblib
import numpy as np
import sklearn
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
    json_to_distribution,
)
from scipy.special import expit
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ogfcloud.errors import InputError, suggest
from ogfcloud.models.base import Model, Parameters, SearchName, as_shares
from ogfcloud.models.safe_files import LIBRARIES, from_skops, is_sealed, seal, to_skops, unseal
from ogfcloud.parts import version_of
from ogfcloud.threads import cores, limit_openmp

KIND = "classifier"
"""The name in `MODELS` by which a stored model of any classifier is loaded."""

_SESSION = secrets.token_bytes(32)
_SHUFFLED_ROWS = 512

Span = list[Any] | IntDistribution | FloatDistribution


@dataclass(frozen=True)
class Recipe:
    """A copy of an unfitted classifier, and the values to try for some of its parameters."""

    name: str
    estimator: Any
    search: dict[str, Span]
    cache_key: str
    reusable: bool
    """Whether it can be saved without pickle. If not, its fits serve only this Python session."""
    secret: bytes = field(repr=False)
    """Seals those fits. It travels with tasks, and is never stored."""

    @classmethod
    def of(cls, name: str, given: Any) -> Self:
        """Check a classifier, or ``{"estimator": ..., "search": ...}``."""
        block = dict(given) if isinstance(given, Mapping) else {"estimator": given}
        estimator, asked = block.pop("estimator", None), block.pop("search", None) or {}
        is_estimator = isinstance(estimator, BaseEstimator) and is_classifier(estimator)
        if block or not is_estimator or not isinstance(asked, Mapping):
            raise ValueError(
                f"models.{name}: give a scikit-learn classifier, such as RandomForestClassifier(), "
                'or {"estimator": CLASSIFIER, "search": {PARAMETER: VALUES}}'
            )
        if not any(hasattr(estimator, way) for way in ("predict_proba", "decision_function")):
            raise ValueError(f"models.{name}: it needs `predict_proba` or `decision_function`")
        known = estimator.get_params()
        for key in set(asked) - set(known):
            raise ValueError(f"models.{name}: it has no {key!r}. {suggest(str(key), known)}")
        estimator = clone(estimator)
        search = {key: _span(f"models.{name}: {key}", values) for key, values in asked.items()}
        choices = [span for span in search.values() if isinstance(span, list)]
        reusable = to_skops([estimator, choices]) is not None
        parts = [estimator, *known.values(), *(one for span in choices for one in span)]
        if reusable:
            key = joblib.hash([estimator, search, _versions(parts)], "sha1")
        else:
            # A notebook's classes and functions are pickled with their code and their globals.
            frozen = cloudpickle.dumps((estimator, search))
            code = [
                version_of(cast(type, type(part)))
                for part in parts
                if isinstance(part, BaseEstimator)
            ]
            key = joblib.hash([frozen, code, _SESSION], "sha1")
        return cls(name, estimator, search, key, reusable, _SESSION)

    @property
    def kind(self) -> "type[Classifier]":
        """The kind of model that follows it."""
        weighing = [v for k, v in self.estimator.get_params().items() if k.endswith("class_weight")]
        balanced = any(str(value).startswith("balanced") for value in weighing)
        return type("Classifier", (Classifier,), {"recipe": self, "balanced": balanced})

    @property
    def shown(self) -> dict[str, Any]:
        """What a result's settings say of it."""
        search = {key: repr(span) for key, span in self.search.items()}
        text = " ".join(repr(self.estimator).split())
        return {"estimator": text, "search": search, "key": self.cache_key}

    def to_text(self) -> str:
        """The classifier and its search, for a driver on another machine."""
        search = {
            key: span if isinstance(span, list) else distribution_to_json(span)
            for key, span in self.search.items()
        }
        if not (content := to_skops([self.estimator, search, self.cache_key])):
            raise InputError(
                f"models.{self.name} holds code of your own, which a job cannot be given. Use "
                "`run` with a cluster."
            )
        return b64encode(content).decode()

    @classmethod
    def from_text(cls, name: str, text: str) -> Self:
        """Load what `to_text` gave."""
        estimator, spans, key = from_skops(b64decode(text))
        search: dict[str, Any] = {
            k: v if isinstance(v, list) else json_to_distribution(v) for k, v in spans.items()
        }
        return cls(name, estimator, search, key, True, _SESSION)


class Classifier(Model[np.ndarray]):
    """Any classifier that keeps to scikit-learn's interface. Only a `Recipe.kind` can be fitted."""

    library = f"scikit-learn {sklearn.__version__}"
    suffix = ".skops"
    recipe: ClassVar[Recipe]

    def __init__(self, fitted: Any, sample: np.ndarray | None = None) -> None:
        self.fitted = fitted
        self._sample = sample

    @classmethod
    def space(
        cls, search: SearchName, n_bands: int, max_trees: int | None
    ) -> dict[str, BaseDistribution]:
        """The recipe's. Listed values go by their texts, so that any of them fits in a table."""
        return {
            f"{cls.recipe.name}__{key}": (
                CategoricalDistribution(list(_by_text(span))) if isinstance(span, list) else span
            )
            for key, span in cls.recipe.search.items()
        }

    @classmethod
    def first_guess(cls, n_bands: int, n_labels: int = 0) -> Parameters:
        """The classifier's own values, where the search has room for them."""
        own, guess = cls.recipe.estimator.get_params(), dict[str, Any]()
        for key, span in cls.recipe.search.items():
            if isinstance(span, list):
                guess |= {key: repr(own[key])} if repr(own[key]) in _by_text(span) else {}
            elif type(own[key]) is type(span.low) and span.low <= own[key] <= span.high:
                guess |= {key: own[key]} if span.step in (None, 1) else {}
        return {f"{cls.recipe.name}__{key}": value for key, value in guess.items()}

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
        """Fit a clone. Weights get a mean of 1, so that its penalties keep their meaning."""
        estimator, weights = cls._configured(parameters, seed), weights / weights.mean(dtype=float)
        sample = rows[:: -(-len(rows) // _SHUFFLED_ROWS)].copy()
        with limit_openmp():
            if np.allclose(weights, 1):
                estimator.fit(rows, labels)
            elif key := _weight_key(estimator):
                estimator.fit(rows, labels, **{key: weights})
            else:
                copies = np.diff(np.round(np.cumsum(weights)), prepend=0).astype(int)
                estimator.fit(rows.repeat(copies, axis=0), labels.repeat(copies))
        return cls(estimator, sample)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load it. Only the recipe's own session opens one that is not reusable."""
        if is_sealed(content):
            return cls(unseal(content, cls.recipe.secret if hasattr(cls, "recipe") else None))
        return cls(from_skops(content))

    def to_bytes(self) -> bytes:
        """The fitted classifier, which `skops.io.load` opens by itself."""
        saved = self.recipe.reusable and to_skops(self.fitted)
        return saved or seal(self.fitted, self.recipe.secret)

    def score_stages(self, rows: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """The same scores for every share."""
        with limit_openmp():
            if hasattr(self.fitted, "predict_proba"):
                scores = self.fitted.predict_proba(rows)[:, 1]
            else:
                scores = expit(self.fitted.decision_function(rows))
        return np.tile(scores.astype(np.float32), (len(shares), 1))

    def importance(self) -> np.ndarray:
        """Its `feature_importances_`, or else how far scores move when each band is shuffled."""
        assert self._sample is not None, "a loaded model's importance is in its card"
        n_rows, n_bands = self._sample.shape
        if len(own := getattr(self.fitted, "feature_importances_", ())) == n_bands:
            return as_shares(np.nan_to_num(np.abs(own, dtype=float)))
        shuffled = self._sample[np.random.default_rng(0).permutation(n_rows)]
        before, moves = self.score(self._sample), []
        for swapped in np.array_split(np.eye(n_bands, dtype=bool), -(-n_bands // 32)):
            rows = np.where(swapped[:, None], shuffled, self._sample).reshape(-1, n_bands)
            moves += list(np.abs(self.score(rows).reshape(-1, n_rows) - before).mean(axis=1))
        return as_shares(np.array(moves, float))

    @classmethod
    def _configured(cls, parameters: Parameters, seed: int) -> Any:
        recipe, chosen = cls.recipe, {}
        for name, value in parameters.items():
            span = recipe.search[key := name.removeprefix(f"{recipe.name}__")]
            chosen[key] = _by_text(span)[value] if isinstance(span, list) else value
        estimator = clone(recipe.estimator).set_params(**clone(chosen, safe=False))
        for key, value in estimator.get_params().items():
            if key.endswith("random_state") and value is None:
                estimator.set_params(**{key: seed})
            elif key.endswith("n_jobs") and value is not None:
                estimator.set_params(**{key: cores()})
        return estimator


def _span(key: str, values: Any) -> Span:
    """From a list, one of Optuna's distributions, or one of SciPy's that is even."""
    family = getattr(getattr(values, "dist", None), "name", None)
    if family in ("loguniform", "reciprocal", "uniform"):
        low, high = values.support()
        return FloatDistribution(float(low), float(high), log=family != "uniform")
    if family == "randint":
        low, high = values.support()
        return IntDistribution(int(low), int(high))
    if isinstance(values, IntDistribution | FloatDistribution):
        return values
    values = getattr(values, "choices", values)
    if isinstance(values, list | tuple | range | np.ndarray) and len(values):
        return [one.item() if isinstance(one, np.generic) else one for one in values]
    raise ValueError(
        f"{key}: give a list of values, one of Optuna's distributions, or SciPy's uniform, "
        "loguniform or randint"
    )


def _by_text(values: list[Any]) -> dict[str, Any]:
    """The text of a function holds its address in this process, so its place stands for it."""
    texts = [repr(value) for value in values]
    plain = [text if " at 0x" not in text and texts.count(text) == 1 else "" for text in texts]
    return {text or f"choice {k + 1}": values[k] for k, text in enumerate(plain)}


def _versions(parts: list[Any]) -> list[str]:
    used = {type(part).__module__.partition(".")[0] for part in parts}
    return [sys.modules[name].__version__ for name in LIBRARIES if name in used]


def _weight_key(estimator: Any) -> str | None:
    """The keyword by which `fit` takes weights, if it does."""
    if type(estimator) is Pipeline and not sklearn.get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return (inner := _weight_key(last)) and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
