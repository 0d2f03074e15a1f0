"""Apply networks to windows of any size. They are fully convolutional, so a map takes one pass."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import batch_norm, conv2d

from ogfcloud.models.devices import device
from ogfcloud.models.network.pixels import DevicePixels, limit_threads, on_device
from ogfcloud.models.windows import Windows

_CPU_CELLS = 2**13
_GPU_CELLS = 2**19


def score_windows(windows: Windows, stages: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
    """The (stage, cell) scores of the wanted cells, by several stages of one network."""
    limit_threads()
    networks = [{name: on_device(array) for name, array in one.items()} for one in stages]
    pixels, index = DevicePixels(windows.layers), on_device(windows.index)
    at_once = (_CPU_CELLS if device() == "cpu" else _GPU_CELLS) // index[0].numel()
    parts = []
    for part in index.split(max(at_once, 1)):
        images = pixels.gather(part, networks[0]["mean"], networks[0]["deviation"])
        parts.append(torch.stack([log_odds(one, images).flatten() for one in networks]))
    scores = expit(torch.cat(parts, dim=1).numpy(force=True))
    return scores if windows.wanted is None else scores[:, windows.wanted.ravel()]


def log_odds(network: Mapping[str, Tensor], images: Tensor) -> Tensor:
    """The (image, y, x) log-odds of the inner cells of standardised (image, y, x, band) images."""
    planes = images.permute(0, 3, 1, 2)
    for block in range(sum(name.endswith(".kernel") for name in network)):
        planes = conv2d(planes, network[f"{block}.kernel"])
        planes = batch_norm(planes, *normalisation(network, block)).relu_()
    return planes.permute(0, 2, 3, 1) @ network["head.weight"] + network["head.bias"]


def normalisation(network: Mapping[str, Tensor], block: int) -> list[Tensor]:
    """A block's arguments to ``batch_norm``."""
    return [network[f"{block}.{name}"] for name in ("mean", "variance", "gain", "bias")]
