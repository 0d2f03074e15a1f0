"""The paper's convolutional networks. PyTorch is imported only to fit or apply one."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import NamedTuple, Self

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.distributions import FloatDistribution as Float
from optuna.distributions import IntDistribution as Int

from ogfcloud.errors import InputError
from ogfcloud.models.base import Model, Parameters, SearchName
from ogfcloud.models.devices import ADD_TORCH

Weights = dict[str, np.ndarray]

PAPER_EPOCHS = 40
FAST_EPOCHS = 16
_STOPS = tuple(eighth / 8 for eighth in range(1, 9))
# Without the build's tag, such as +cpu: a driver needs no CUDA libraries for its workers' sake.
_TORCH_VERSION = next((one.version.split("+")[0] for one in distributions(name="torch")), "none")


class CompactPixels(NamedTuple):
    """One layer's pixels, in the type in which the cube stores them."""

    values: np.ndarray
    """(pixel, band): float32, or int8 codes that stand for ``codebook[code + 128] * scale``."""
    scale: np.ndarray | None = None
    codebook: Sequence[float] | None = None


@dataclass(frozen=True)
class Windows:
    """Equal squares of an image. A model scores the cells that lie a halo inside their edges.

    A training patch is a window with one such cell, and a block of a map is one with thousands.
    """

    layers: Sequence[CompactPixels]
    """Pixels that have every band."""
    index: np.ndarray
    """(window, y, x) int32: each cell's pixel, or -1 where there is no data."""
    wanted: np.ndarray | None = None
    """A (window, y, x) mask of the inner cells whose scores are returned. Default: all."""


class Cnn(Model[Windows]):
    """One unpadded 3x3 convolution for each pixel of halo, then dropout and a linear head."""

    library = f"torch {_TORCH_VERSION}"
    suffix = ".safetensors"
    gpu_library = "torch"
    paper_stops = _STOPS

    def __init__(self, stages: dict[float, Weights], shares: np.ndarray, bands: list[str]) -> None:
        self.stages = stages
        """The network's weights after each share of its training."""
        self.bands = bands
        self._shares = shares

    @classmethod
    def check_installed(cls) -> None:
        """Name the extra, if it is missing."""
        if not (find_spec("torch") and find_spec("safetensors")):
            raise InputError(f"models: a CNN needs PyTorch and safetensors. {ADD_TORCH}")

    @classmethod
    def space(
        cls, search: SearchName, n_bands: int, max_trees: int | None
    ) -> dict[str, BaseDistribution]:
        """The paper's ranges, or for `fast` narrower networks that learn in fewer epochs.

        The learning rate falls to zero at epoch `horizon`, and training ends after `epochs`.
        """
        epochs = PAPER_EPOCHS if search == "paper" else FAST_EPOCHS
        space = {
            "channels": Int(16, 256),
            "learning_rate": Float(1e-5, 1e-2, log=True),
            "weight_decay": Float(1e-6, 0.1, log=True),
            "dropout": Float(0, 0.6),
            "batch_size": Int(2048, 16_384),
            "epochs": Int(epochs, epochs),
            "horizon": Int(epochs, epochs),
        }
        if search == "paper":
            return space
        return space | {
            "channels": Int(16, 64, step=16),
            "learning_rate": Float(1e-3, 2e-2, log=True),
            "batch_size": Int(1024, 1024),
        }

    @classmethod
    def first_guess(cls, n_bands: int, n_labels: int = 0) -> Parameters:
        """A narrow network with light regularisation."""
        return {"channels": 32, "learning_rate": 1e-2, "weight_decay": 0.01, "dropout": 0.1}

    @classmethod
    def shorten(cls, parameters: Parameters, share: float, *, rescale: bool) -> Parameters:
        """Stop early, or with `rescale` run the whole schedule in fewer epochs.

        >>> Cnn.shorten({"epochs": 16, "horizon": 16}, 0.25, rescale=False)
        {'epochs': 4, 'horizon': 16}
        """
        cut = ["epochs", "horizon"] if rescale else ["epochs"]
        return parameters | {name: math.ceil(parameters[name] * share) for name in cut}

    @classmethod
    def fit(
        cls,
        rows: Windows,
        labels: np.ndarray,
        weights: np.ndarray,
        *,
        bands: Sequence[str],
        parameters: Parameters,
        seed: int,
    ) -> Self:
        """Train on one patch for each label."""
        from ogfcloud.models.network import Trainer

        trainer = Trainer(rows, labels, weights, parameters, seed)
        stages = {}
        for share in _STOPS:
            trainer.train_until(math.ceil(parameters["epochs"] * share))
            stages[share] = trainer.snapshot()
        return cls(stages, trainer.sensitivity(), list(bands))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load safetensors."""
        from safetensors.numpy import load

        weights = load(content)
        bands = json.loads(weights.pop("bands").tobytes())
        return cls({1.0: weights}, weights.pop("importance"), bands)

    def to_bytes(self) -> bytes:
        """The final weights as safetensors, with the band names as the bytes of a JSON list."""
        from safetensors.numpy import save

        bands = np.frombuffer(json.dumps(self.bands).encode(), np.uint8)
        return save(self.stages[1.0] | {"bands": bands, "importance": self._shares})

    def score_stages(self, rows: Windows, shares: Sequence[float]) -> np.ndarray:
        """Scores from the weights that were kept at each eighth of training."""
        from ogfcloud.models.network import score_windows

        return score_windows(rows, [self.stages[share] for share in shares])

    def importance(self) -> np.ndarray:
        """How strongly the log-odds respond to each standardised band, over the whole patch."""
        return self._shares


class Cnn3(Cnn):
    """Sees 3 x 3 pixels."""

    halo = 1


class Cnn5(Cnn):
    """Sees 5 x 5 pixels."""

    halo = 2


class Cnn7(Cnn):
    """Sees 7 x 7 pixels."""

    halo = 3
