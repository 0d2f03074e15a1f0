"""An example of a model: a pixel belongs to the class whose mean it is nearer to."""

import json
from dataclasses import asdict, dataclass

import numpy as np
from optuna.distributions import FloatDistribution
from scipy.special import expit

from ogfcloud.models.base import Model, as_shares


@dataclass(frozen=True)
class Centroids(Model[np.ndarray]):
    """Bands are standardised, and `sharpness` says how fast the score rises past the midpoint."""

    library = "centroids 1"
    suffix = ".centroids.json"

    midpoint: list[float]
    slopes: list[float]
    shares: list[float]

    @classmethod
    def space(cls, search, n_bands, max_trees):
        return {"sharpness": FloatDistribution(0.1, 10, log=True)}

    @classmethod
    def first_guess(cls, n_bands, n_labels=0):
        return {"sharpness": 1.0}

    @classmethod
    def shorten(cls, parameters, share, *, rescale):
        return parameters

    @classmethod
    def fit(cls, rows, labels, weights, *, bands, parameters, seed):
        young, old = (np.average(rows, 0, weights * (labels == label)) for label in (0, 1))
        spread = np.where(rows.std(0) > 0, rows.std(0), 1)
        gap = (old - young) / spread
        slopes = parameters["sharpness"] * gap / spread
        return cls(((old + young) / 2).tolist(), slopes.tolist(), as_shares(abs(gap)).tolist())

    @classmethod
    def from_bytes(cls, content):
        return cls(**json.loads(content))

    def to_bytes(self):
        return json.dumps(asdict(self)).encode()

    def score_stages(self, rows, shares):
        return np.tile(expit((rows - self.midpoint) @ self.slopes), (len(shares), 1))

    def importance(self):
        return np.array(self.shares)
