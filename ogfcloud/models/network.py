"""Train and apply the CNNs, on patches that are gathered by index. This module needs PyTorch.

Weights are plain tensors and every draw comes from the fit's own generator. PyTorch's layers draw
from one for the whole process, so fits in neighbouring threads would change each other's results.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import batch_norm, binary_cross_entropy_with_logits, conv2d
from torch.optim.adamw import adamw

from ogfcloud.models.base import Parameters, as_shares
from ogfcloud.models.cnn import CompactPixels, Windows
from ogfcloud.models.devices import device
from ogfcloud.threads import cores

_CPU_CELLS, _GPU_CELLS = 2**13, 2**19
_WARM_UP = 5 / 40
_FEWEST_STEPS = 16  # in an epoch. A small study would otherwise be one batch, and learn nothing
_SMALLEST_BATCH = 32
_PROBED_PATCHES = 1024


def on_device(array: np.ndarray) -> Tensor:
    """An array as a tensor on the caller's device. On the CPU they share their memory."""
    return torch.from_numpy(array).to(device())


def limit_threads() -> None:
    """Hold PyTorch to the calling thread's share of the cores."""
    # Asking comes first, because a thread's first call takes over the count last set by any.
    if torch.get_num_threads() != cores():
        torch.set_num_threads(cores())


class DevicePixels:
    """Holds each pixel once, and decodes only what a batch needs."""

    def __init__(self, layers: Sequence[CompactPixels]) -> None:
        self._layers = [_upload(layer) for layer in layers]
        self._widths = [layer.values.shape[1] for layer in layers]
        # A CPU is fastest on what stays in its cache, and a GPU on few large calls.
        self._at_once = 2**18 // sum(self._widths) + 1 if device() == "cpu" else 2**31

    def decode(self, pixels: Tensor) -> Tensor:
        """Some pixels as (pixel, band) float32 in physical units."""
        out = torch.empty(len(pixels), sum(self._widths), device=pixels.device)
        for part, rows in zip(pixels.split(self._at_once), out.split(self._at_once), strict=True):
            self._decode(part, rows)
        return out

    def gather(self, index: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        """The standardised bands of cells, along a new last axis. A cell with no data is all 0."""
        cells, factor = index.reshape(-1), 1 / deviation
        out = torch.empty(len(cells), len(mean), device=cells.device)
        for part, rows in zip(cells.split(self._at_once), out.split(self._at_once), strict=True):
            self._decode(part.clamp(min=0), rows)
            rows.sub_(mean).mul_(factor).mul_((part >= 0).float()[:, None])
        return out.view(*index.shape, -1)

    def _decode(self, pixels: Tensor, out: Tensor) -> None:
        for (values, coding), bands in zip(self._layers, out.split(self._widths, 1), strict=True):
            stored = values.index_select(0, pixels)
            if coding is None:
                bands.copy_(stored)
            else:
                scale, by_byte = coding
                units = by_byte.index_select(0, stored.int().view(-1)).view(stored.shape)
                torch.mul(units, scale.index_select(0, pixels)[:, None], out=bands)


def _upload(layer: CompactPixels) -> tuple[Tensor, tuple[Tensor, Tensor] | None]:
    if layer.scale is None:
        return on_device(layer.values), None
    by_byte = np.roll(np.asarray(layer.codebook, np.float32), 128)
    return on_device(layer.values.view(np.uint8)), (on_device(layer.scale), on_device(by_byte))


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


class Trainer:
    """AdamW on weighted binary cross-entropy. The patches' size sets the network's depth."""

    def __init__(
        self,
        patches: Windows,
        labels: np.ndarray,
        weights: np.ndarray,
        parameters: Parameters,
        seed: int,
    ) -> None:
        limit_threads()
        self._parameters, self._random = parameters, np.random.default_rng(seed)
        self._pixels, self._index = DevicePixels(patches.layers), on_device(patches.index)
        self._labels = on_device(labels.astype(np.float32))
        self._weights = on_device((weights / weights.mean()).astype(np.float32))
        self._halo = patches.index.shape[1] // 2
        self._steps = max(
            math.ceil(len(labels) / parameters["batch_size"]),
            min(_FEWEST_STEPS, len(labels) // _SMALLEST_BATCH),
        )
        self._step = 0
        # On a CPU the wide first layer takes a batch in parts, which stay in its cache.
        self._at_once = _CPU_CELLS // patches.index[0].size if device() == "cpu" else len(labels)
        self.network = self._first_network()
        self._learnt = [tensor for tensor in self.network.values() if tensor.requires_grad]
        self._moments = [[torch.zeros_like(tensor) for tensor in self._learnt] for _ in range(2)]
        self._counts = [self._labels.new_zeros(()) for _ in self._learnt]
        self._dropout = torch.Generator(self._labels.device).manual_seed(seed)

    def train_until(self, epoch: int) -> None:
        """Go on to the end of an epoch, counted from 1."""
        while self._step < epoch * self._steps:
            order = on_device(self._random.permutation(len(self._labels)))
            for batch in order.tensor_split(self._steps):
                self._step += 1
                loss = binary_cross_entropy_with_logits(
                    self._forward(batch), self._labels[batch], self._weights[batch]
                )
                self._update(torch.autograd.grad(loss, self._learnt))

    def snapshot(self) -> dict[str, np.ndarray]:
        """A copy of the network as it stands."""
        return {name: tensor.numpy(force=True).copy() for name, tensor in self.network.items()}

    def sensitivity(self) -> np.ndarray:
        """Each band's share of the absolute gradient of the log-odds, over a sample of patches."""
        sample = self._index[:: math.ceil(len(self._index) / _PROBED_PATCHES)]
        images = self._gather(sample).requires_grad_()
        (gradient,) = torch.autograd.grad(log_odds(self.network, images).sum(), images)
        # A band that never varies has taught nothing, whatever weights it was born with.
        varies = images.flatten(0, 2).any(0) | ~images.any()
        return as_shares((gradient.abs().sum((0, 1, 2)) * varies).double().numpy(force=True))

    def _first_network(self) -> dict[str, Tensor]:
        centres = self._pixels.decode(self._index[:, self._halo, self._halo])
        deviation, mean = torch.std_mean(centres, dim=0, correction=0)
        network = {"mean": mean, "deviation": deviation.where(deviation >= 1e-12, 1)}
        channels = self._parameters["channels"]
        for block in range(self._halo):
            inputs = channels if block else len(mean)
            network |= {
                f"{block}.kernel": self._draw((channels, inputs, 3, 3), fan_in=9 * inputs),
                f"{block}.mean": mean.new_zeros(channels),
                f"{block}.variance": mean.new_ones(channels),
                f"{block}.gain": mean.new_ones(channels, requires_grad=True),
                f"{block}.bias": mean.new_zeros(channels, requires_grad=True),
            }
        return network | {
            "head.weight": self._draw((channels,), fan_in=channels),
            "head.bias": self._draw((1,), fan_in=channels),
        }

    def _draw(self, shape: tuple[int, ...], fan_in: int) -> Tensor:
        """Starting weights, spread as in PyTorch's own layers."""
        values = self._random.uniform(-1, 1, shape) / math.sqrt(fan_in)
        return on_device(values.astype(np.float32)).requires_grad_()

    def _gather(self, index: Tensor) -> Tensor:
        return self._pixels.gather(index, self.network["mean"], self.network["deviation"])

    def _forward(self, batch: Tensor) -> Tensor:
        network, kept = self.network, 1 - self._parameters["dropout"]
        parts = self._index[batch].transpose(0, 1).split(self._at_once, dim=1)
        cells = torch.cat([convolve(self._gather(p), network["0.kernel"]) for p in parts], dim=1)
        momentum = max(0.1, 1 / self._step)  # so that a short fit forgets the starting statistics
        for block in range(self._halo):
            if block:
                cells = convolve(cells, network[f"{block}.kernel"])
            rows = batch_norm(
                cells.flatten(0, 2), *normalisation(network, block), True, momentum=momentum
            )
            cells = rows.relu_().view(cells.shape)
        mask = torch.rand(rows.shape, generator=self._dropout, device=rows.device) < kept
        return (rows * mask) @ network["head.weight"] / kept + network["head.bias"]

    @torch.no_grad()
    def _update(self, gradients: tuple[Tensor, ...]) -> None:
        steps = self._parameters["horizon"] * self._steps
        adamw(
            self._learnt,
            [gradient.contiguous() for gradient in gradients],
            *self._moments,
            [],
            self._counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._parameters["learning_rate"] * rate_share(self._step / steps),
            weight_decay=self._parameters["weight_decay"],
            eps=1e-8,
            maximize=False,
        )


def rate_share(progress: float) -> float:
    """The share of the learning rate: a straight rise, then a cosine that falls to zero.

    >>> [round(rate_share(epoch / 40), 6) for epoch in (1, 5, 22.5, 40)]
    [0.2, 1.0, 0.5, 0.0]
    """
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def convolve(patches: Tensor, kernel: Tensor) -> Tensor:
    """What ``conv2d`` gives, for patches of shape (y, patch, x, channel) and in that same order.

    It takes about half of the multiplications. Convolving is multiplying polynomials, which takes
    one product per point once they are evaluated at enough points. That is Winograd's minimal
    filtering. Here it runs down a whole patch: 7 rows take 7 convolutions along a row, where the
    plain way takes 5 x 3.

    >>> convolve(torch.ones(5, 1, 5, 2), torch.ones(1, 2, 3, 3)).round()[0, 0, :, 0].tolist()
    [18.0, 18.0, 18.0]
    """
    side, count, _, channels = patches.shape
    taps = kernel.permute(2, 0, 3, 1).flatten(2)
    if side == 3:  # with one output there is nothing to save
        return (patches.flatten(2) @ taps.mT).sum(0)[None, :, None]
    of_patch, of_kernel, to_output = _transforms(side, patches.device)
    points = (of_patch @ patches.flatten(1)).view(side, 1, count, side, channels)
    factors = (of_kernel @ taps.flatten(1)).view(side, -1, 1, 3, channels)
    products = [
        conv2d(point.movedim(3, 1), factor.movedim(3, 1)).movedim(1, 3).flatten()
        for point, factor in zip(points, factors, strict=True)
    ]
    return (to_output @ torch.stack(products)).view(side - 2, count, side - 2, -1)


@cache
def _transforms(side: int, device: torch.device) -> tuple[Tensor, ...]:
    # Points spread evenly round the projective line keep float32's error near that of plain sums.
    angles = np.pi * np.arange(side)[:, None] / side

    def evaluation(terms: int) -> np.ndarray:
        return np.cos(angles) ** np.arange(terms)[::-1] * np.sin(angles) ** np.arange(terms)

    matrices = np.linalg.inv(evaluation(side)).T, evaluation(3), evaluation(side - 2).T
    return tuple(torch.tensor(one, dtype=torch.float32, device=device) for one in matrices)
