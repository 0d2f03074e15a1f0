"""An unpadded 3x3 convolution of small patches, with one product per cell in place of nine.

Convolving is multiplying polynomials, which takes one product per point once they are evaluated at
enough points. That is Winograd's minimal filtering, here with a whole patch as its one tile: a
7 x 7 patch takes 49 products for each pair of channels, where the plain way takes 225.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor


def convolve(patches: Tensor, kernel: Tensor) -> Tensor:
    """What ``conv2d`` gives, for patches of shape (y, x, patch, channel) and in that same order.

    >>> convolve(torch.ones(5, 5, 1, 2), torch.ones(1, 2, 3, 3)).round()[0, :, 0, 0].tolist()
    [18.0, 18.0, 18.0]
    """
    side, _, count, channels = patches.shape
    taps = kernel.flatten(2).permute(2, 1, 0)
    if side == 3:  # with one output there is nothing to save
        return (patches.flatten(0, 1) @ taps.contiguous()).sum(0)[None, None]
    of_patch, of_kernel, to_output = _transforms(side, patches.device)
    points = (of_patch @ patches.reshape(side**2, -1)).view(-1, count, channels)
    factors = (of_kernel @ taps.reshape(9, -1)).view(side**2, channels, -1)
    return (to_output @ (points @ factors).flatten(1)).view(side - 2, side - 2, count, -1)


@cache
def _transforms(side: int, device: torch.device) -> tuple[Tensor, ...]:
    # Points spread evenly round the projective line keep float32's error near that of plain sums.
    angles = np.pi * np.arange(side)[:, None] / side

    def evaluation(terms: int) -> np.ndarray:
        return np.cos(angles) ** np.arange(terms)[::-1] * np.sin(angles) ** np.arange(terms)

    lines = np.linalg.inv(evaluation(side)).T, evaluation(3), evaluation(side - 2).T
    return tuple(torch.tensor(np.kron(m, m), dtype=torch.float32, device=device) for m in lines)
