"""An unpadded 3x3 convolution of small patches, in about half of the multiplications.

Convolving is multiplying polynomials, which takes one product per point once they are evaluated at
enough points. That is Winograd's minimal filtering. Here it runs down a whole patch: 7 rows take 7
convolutions along a row, where the plain way takes 5 x 3.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d


def convolve(patches: Tensor, kernel: Tensor) -> Tensor:
    """What ``conv2d`` gives, for patches of shape (y, patch, x, channel) and in that same order.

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
