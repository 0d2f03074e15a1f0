"""Train a network on patches that are gathered by index.

Weights are plain tensors and every draw comes from the fit's own generator. PyTorch's layers draw
from one for the whole process, so fits in neighbouring threads would change each other's results.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import batch_norm, binary_cross_entropy_with_logits
from torch.optim.adamw import adamw

from ogfcloud.models.base import Parameters
from ogfcloud.models.devices import device
from ogfcloud.models.network.pixels import DevicePixels, limit_threads, on_device
from ogfcloud.models.network.scoring import log_odds, normalisation
from ogfcloud.models.network.winograd import convolve
from ogfcloud.models.windows import Windows

_WARM_UP = 5 / 40
_FEWEST_STEPS = 16  # in an epoch. A small study would otherwise be one batch, and learn nothing
_SMALLEST_BATCH = 32
_PROBED_PATCHES = 1024
_CPU_CELLS = 2**13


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
        totals = (gradient.abs().sum((0, 1, 2)) * varies).double().numpy(force=True)
        return totals / totals.sum() if totals.any() else np.full(len(totals), 1 / len(totals))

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
            lr=self._parameters["learning_rate"] * schedule(self._step / steps),
            weight_decay=self._parameters["weight_decay"],
            eps=1e-8,
            maximize=False,
        )


def schedule(progress: float) -> float:
    """The share of the learning rate: a straight rise, then a cosine that falls to zero.

    >>> [round(schedule(epoch / 40), 6) for epoch in (1, 5, 22.5, 40)]
    [0.2, 1.0, 0.5, 0.0]
    """
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
