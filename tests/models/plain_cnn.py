"""The paper's network in PyTorch's own layers, applied patch by patch: the slow reference."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn


def plain_network(bands, channels, halo, dropout=0.0):
    layers = []
    for block in range(halo):
        convolution = nn.Conv2d(channels if block else bands, channels, 3, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU()]
    return nn.Sequential(*layers, nn.Dropout2d(dropout), nn.Conv2d(channels, 1, 1), nn.Flatten(0))


def with_weights(weights):
    """A plain network that holds one of our snapshots."""
    channels, bands = weights["0.kernel"].shape[:2]
    halo = sum(name.endswith("kernel") for name in weights)
    network = plain_network(bands, channels, halo)
    places = {"head.weight": network[-2].weight, "head.bias": network[-2].bias}
    for block in range(halo):
        convolution, norm = network[3 * block], network[3 * block + 1]
        places |= {
            f"{block}.kernel": convolution.weight,
            f"{block}.mean": norm.running_mean,
            f"{block}.variance": norm.running_var,
            f"{block}.gain": norm.weight,
            f"{block}.bias": norm.bias,
        }
    for name, tensor in places.items():
        tensor.data = torch.tensor(weights[name]).reshape(tensor.shape)
    return network


def plain_patches(image, halo, weights):
    """(y, x, band, side, side): the standardised patch of each pixel of a (band, y, x) image."""
    scaled = (image - weights["mean"][:, None, None]) / weights["deviation"][:, None, None]
    filled = np.pad(np.where(np.isnan(scaled).any(0), 0, scaled), [(0, 0), *[(halo, halo)] * 2])
    return sliding_window_view(filled, (2 * halo + 1,) * 2, (1, 2)).transpose(1, 2, 0, 3, 4)


def plain_scores(weights, image, halo):
    patches = plain_patches(image, halo, weights)
    with torch.no_grad():
        batch = torch.tensor(patches.reshape(-1, *patches.shape[2:]))
        return with_weights(weights).eval()(batch).sigmoid().numpy().reshape(image.shape[1:])
