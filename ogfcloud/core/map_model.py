"""The model of a map: all that it takes to score pixels, whether fitted now or loaded."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from ogfcloud.core.fitting import StoredModel, load_model
from ogfcloud.cube.halo import Surroundings
from ogfcloud.engine.records import Ref, kept_in_memory
from ogfcloud.engine.store import Store
from ogfcloud.mapping.applicability import Applicability
from ogfcloud.mapping.calibration import Platt, all_or_none, intercept_for, log_odds, threshold_for
from ogfcloud.models.base import Model
from ogfcloud.models.classifier import Recipe
from ogfcloud.sources.base import Layout, Source
from ogfcloud.threads import PARSING_NPY
from ogfcloud.validation.metrics import midway_threshold

Batches = Iterable[tuple[np.ndarray, Any]]
"""Pixels' flat positions in a tile, with their rows as a model takes them."""


@dataclass(frozen=True)
class Calibration:
    """How raw scores become probabilities and classes, for pixels or for parcels."""

    slope: float
    intercept: float
    threshold: float
    """A raw score at or above it is old-growth."""
    ends: tuple[float, float] | None = None
    """The intercepts at which the probabilities add up to each end of the range of hectares."""

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self:
        """Learn from held-out scores."""
        return cls(**asdict(Platt.fit(scores, labels)), threshold=midway_threshold(labels, scores))

    def for_ground(
        self, scores: np.ndarray, weights: np.ndarray, shares: np.ndarray, rule: str | float
    ) -> Self:
        """Move the curve, so that some scores' mean probability is each of (low, best, high).

        The threshold follows `rule`, which is the setting `map.threshold`.
        """
        values = self.slope * log_odds(scores)
        low, intercept, high = (intercept_for(values, weights, share) for share in shares)
        threshold = self.threshold
        if rule == "estimate":
            threshold = threshold_for(scores, weights, shares[1])
        elif rule != "f1":
            threshold = float(expit((logit(rule) - intercept) / self.slope))
        threshold = threshold if rule == "f1" else all_or_none(threshold)
        return replace(self, intercept=intercept, threshold=threshold, ends=(low, high))

    def widened(self, margin: float) -> Self:
        """The same, with a further error of its log-odds added to its range."""
        if self.ends is None:
            return self
        below, above = np.hypot(np.subtract(self.ends, self.intercept), margin).tolist()
        return replace(self, ends=(self.intercept - below, self.intercept + above))

    def shares(self, scores: np.ndarray) -> np.ndarray:
        """The (low, best, high) share of old-growth in ground of each score; NaN if unknown."""
        intercepts = [self.ends[0], self.intercept, self.ends[1]] if self.ends else [np.nan] * 3
        return expit(self.slope * log_odds(scores) + np.array(intercepts)[:, None])

    @property
    def probability_threshold(self) -> float:
        """The threshold as a probability."""
        return 1.0 if self.threshold > 1 else float(self.probability(np.array([self.threshold]))[0])

    def probability(self, scores: np.ndarray) -> np.ndarray:
        """Calibrate scores."""
        return Platt(self.slope, self.intercept)(scores)


@dataclass(frozen=True)
class MapCalibration:
    """How a model's scores become probabilities, classes and hectares on the mapped ground."""

    pixel: Calibration
    parcel: Calibration
    threshold_rule: str | float
    labelling: str | None
    """As in `Hectares`. None for an old model, whose curves are for its labels' own mix."""
    by_parcel: bool
    """Whether the labels were the parcels' own, so that the hectares follow from their scores."""
    regional_margin: float
    """The 95% margin of the log-odds in a region that is like one more fold."""

    learnt_here: ClassVar[bool] = False
    """Whether it was learnt in this run, from this ground's imagery and labels."""

    @classmethod
    def from_card(cls, card: dict[str, Any]) -> "MapCalibration":
        """Read the entries that `asdict` gave."""
        pixel, parcel, *others = (card[field.name] for field in fields(cls))
        return cls(Calibration(**pixel), Calibration(**parcel), *others)

    def elsewhere(self) -> "MapCalibration":
        """The same curves for other ground, where a score may not mean quite the same."""
        plain, margin = _Widened.from_card(asdict(self)), self.regional_margin
        return replace(
            plain, pixel=plain.pixel.widened(margin), parcel=plain.parcel.widened(margin)
        )

    @property
    def unlabelled(self) -> Calibration | None:
        """If labelled pixels count as labelled, the curve of all others."""
        return None

    def parcel_shares(self, scores: np.ndarray) -> np.ndarray:
        """The parcels' `Calibration.shares`. It has no rows if their pixels have their own."""
        return self.parcel.shares(scores)[: 3 * self.by_parcel]


class _Widened(MapCalibration):
    """One whose range already allows for other ground."""

    def elsewhere(self) -> MapCalibration:
        return self


@dataclass(frozen=True)
class AoaReference:
    """The training pixels that the area of applicability compares with."""

    content: bytes
    """The file model/applicability.npz."""
    threshold: float
    rule: str
    samples: np.ndarray | None = None
    """The sample that each pixel came from, if it was fitted in this output."""


@dataclass(frozen=True)
class Scorer:
    """One stored model, and what it is applied to."""

    model: Ref[StoredModel]
    columns: tuple[int, ...] | None = None
    """The positions of the bands that it reads, if not all."""
    regions: tuple[int, ...] | None = None
    """The units of the ground that it maps, if not all."""
    recipe: Recipe | None = None
    """That of its fit."""

    def covers(self, owners: np.ndarray) -> np.ndarray:
        """A mask of its pixels, given each pixel's unit or -1."""
        return owners >= 0 if self.regions is None else np.isin(owners, self.regions)


@dataclass(frozen=True)
class MapModel:
    """The models of a map, with their bands and AOA."""

    kind: str
    layers: tuple[str, ...]
    surroundings: Surroundings
    scorers: tuple[Scorer, ...]
    """One, or one for each scope."""
    references: tuple[Ref[AoaReference], ...]
    """For each scorer."""


@dataclass(frozen=True)
class Replicates:
    """What redrawn blocks of labels lead to: for each draw, a model and a parcel threshold."""

    models: list[Ref[StoredModel]]
    """If there are draws, the first is one more: a like fit on all labels, to compare them with."""
    thresholds: list[float]


def score_batches(
    store: Store, batches: Batches, scorers: Sequence[Scorer]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each batch's positions, and its (scorer, pixel) raw scores."""
    models: list[Model] = []
    for pixels, rows in batches:
        models = models or store.at_once(
            lambda one: load_model(store, one.model, one.recipe), scorers
        )
        scores = [
            model.score(rows if one.columns is None else rows[:, one.columns])
            for model, one in zip(models, scorers, strict=True)
        ]
        yield pixels, np.array(scores)


def score_plane(
    store: Store, shape: tuple[int, ...], parts: Iterable[tuple[Scorer, Batches]]
) -> np.ndarray:
    """A tile of raw scores from each scorer's own pixels, with NaN elsewhere."""
    plane = np.full(shape, np.nan, np.float32)
    for scorer, batches in parts:
        for pixels, scores in score_batches(store, batches, [scorer]):
            plane.flat[pixels] = scores[0]
    return plane


@kept_in_memory(1)
def load_reference(
    store: Store, reference: Ref[AoaReference], device: str
) -> tuple[Applicability, np.ndarray]:
    """A reference's search, and the label of each of its training pixels."""
    content = reference.load_field(store, "content")
    with PARSING_NPY:
        arrays = dict(np.load(io.BytesIO(content)))
    return Applicability.from_arrays(arrays, device=device), arrays["labels"]


def describe_layer(source: Source, layout: Layout) -> dict[str, object]:
    """What must be the same in any layer that a saved model is applied to."""
    settings = source.model_dump(mode="json", exclude_defaults=True)
    return {"bands": list(layout.bands), "space": layout.space, "settings": settings}
