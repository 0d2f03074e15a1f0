"""Compact pixels on the device, from which batches are gathered by index."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ogfcloud.models.devices import device
from ogfcloud.models.windows import Compact
from ogfcloud.threads import cores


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

    def __init__(self, layers: Sequence[Compact]) -> None:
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


def _upload(layer: Compact) -> tuple[Tensor, tuple[Tensor, Tensor] | None]:
    if layer.scale is None:
        return on_device(layer.values), None
    by_byte = np.roll(np.asarray(layer.codebook, np.float32), 128)
    return on_device(layer.values.view(np.uint8)), (on_device(layer.scale), on_device(by_byte))
