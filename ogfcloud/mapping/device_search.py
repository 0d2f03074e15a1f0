"""Exact nearest-row search on a PyTorch device, which is meant to be a GPU.

One float32 matrix product ranks all rows, and only the least value of each short run of rows is
kept. The runs that rounding leaves in doubt, usually one, are then measured in float64 and from the
values as given.
"""

import numpy as np
import torch
from torch import Tensor

from ogfcloud.mapping.nearest import NearestRows, distances

_RUN_ROWS = 32
_VALUES_AT_ONCE = 2**26


class DeviceRows(NearestRows):
    """Gives the answers of `NearestRows`, from a named device."""

    def __init__(self, rows: np.ndarray, scale: np.ndarray, device: str) -> None:
        super().__init__(rows, scale)
        self._device = device
        # TF32, which a user's script may have turned on, rounds more than the slack allows.
        rough = torch.backends.cuda.matmul.fp32_precision == "tf32"
        self._dtype = torch.float64 if rough else torch.float32
        # The last run is filled up with copies of the last row.
        self._members = np.pad(np.arange(len(rows)), (0, -len(rows) % _RUN_ROWS), "edge")
        self._given = self._upload(self.rows[self._members])
        centred = self._centre_on_device(self._given)
        # |p - r|^2 - |p|^2 is the product of (-2p, 1) and (r, |r|^2).
        self._targets = torch.column_stack([centred, centred.square().sum(1)]).to(self._dtype)

    def query(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As in `NearestRows`."""
        index = self._nearest(points, None)
        return distances(points, self.rows[index], self.scale), index

    def distance_to_other_groups(self, groups: np.ndarray) -> np.ndarray:
        """As in `NearestRows`."""
        index = self._nearest(self.rows, groups)
        return np.where(groups < 0, 0, distances(self.rows, self.rows[index], self.scale))

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _centre_on_device(self, points: Tensor) -> Tensor:
        centred = (points - self._upload(self._centre)) * self._upload(self._unit_scale)
        return centred.clamp_(-1e12, 1e12)

    def _nearest(self, points: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """With `groups`, the points are the rows, and none may match a row of its own group."""
        index = np.empty(len(points), np.int64)
        row_groups = None if groups is None else self._upload(groups[self._members])
        step = max(_VALUES_AT_ONCE // len(self._members), 1)
        for start in range(0, len(points), step):
            part = slice(start, min(start + step, len(points)))
            barred = None
            if row_groups is not None:
                barred = (row_groups[part, None] == row_groups) & (row_groups >= 0)
            batch = self._upload(points[part]).double()
            index[part] = self._measure(batch, self._doubtful_runs(batch, barred), barred)
        return index

    def _doubtful_runs(self, points: Tensor, barred: Tensor | None) -> Tensor:
        """The (pair, 2) numbers of each point and each run that may hold its nearest row."""
        centred = self._centre_on_device(points)
        squares = centred.square().sum(1, keepdim=True)
        probes = torch.column_stack([-2 * centred, torch.ones_like(squares)]).to(self._dtype)
        ranks = probes @ self._targets.T
        if barred is not None:
            ranks.masked_fill_(barred, torch.inf)
        least = ranks.view(len(points), -1, _RUN_ROWS).amin(2)
        best = least.amin(1, keepdim=True)
        # Rounding moves a row that could win by under half of this, as in `block_search`.
        slack = 8 * (probes.shape[1] + 8) * torch.finfo(torch.float32).eps
        limit = best + slack * (squares + (best + squares).abs()) + 1e-30
        return (least <= limit.to(self._dtype)).nonzero()

    def _measure(self, points: Tensor, pairs: Tensor, barred: Tensor | None) -> np.ndarray:
        """Each point's nearest row in its runs, and the first of them on a tie."""
        runs, scale = (
            self._given.view(-1, _RUN_ROWS, points.shape[1]),
            self._upload(self._unit_scale),
        )
        found = []
        for some in pairs.split(max(_VALUES_AT_ONCE // (8 * runs[0].numel()), 1)):
            point, run = some.T
            squares = (points[point, None] - runs[run]).mul_(scale).square_().sum(2)
            if barred is not None:
                squares.masked_fill_(barred.view(len(points), -1, _RUN_ROWS)[point, run], torch.inf)
            found.append(squares.min(1))
        least, member = (torch.cat(parts).numpy(force=True) for parts in zip(*found, strict=True))
        owners, numbers = pairs.numpy(force=True).T
        order = np.lexsort((numbers, least, owners))
        winners = order[np.unique(owners[order], return_index=True)[1]]
        return self._members[numbers[winners] * _RUN_ROWS + member[winners]]
