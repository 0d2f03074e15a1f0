"""Exact nearest-row search on a PyTorch device, which is meant to be a GPU.

It uses the sketches of `ogfcloud.mapping.nearest`, and no blocks. One narrow float32 matrix product
bounds every distance from below. The row with the least bound is measured, and then every row whose
bound is within that distance, in float64 and from the values as given.
"""

import numpy as np
import torch
from torch import Tensor

from ogfcloud.mapping.nearest import NearestRows

_RUN_ROWS = 128  # bounds are read once in full, for each run's least, and then only in a few runs
_GPU_VALUES = 2**27
_CPU_VALUES = 2**22


class DeviceRows(NearestRows):
    """Gives the answers of `NearestRows`, from a named device."""

    def __init__(self, rows: np.ndarray, scale: np.ndarray, device: str) -> None:
        super().__init__(rows, scale)
        self._device = torch.device(device)
        self._at_once = _CPU_VALUES if self._device.type == "cpu" else _GPU_VALUES
        self._frame = [self._upload(one) for one in (self._centre, self._unit_scale, self._axes)]
        # The last run is filled up with copies of the last row.
        self._members = np.pad(np.arange(len(rows)), (0, -len(rows) % _RUN_ROWS), "edge")
        self._given = self._upload(self.rows[self._members])
        parts = self._given.split(self._at_once // (8 * rows.shape[1]) + 1)
        self._sketches = torch.cat([self._sketch_on_device(part) for part in parts])

    def query(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As in `NearestRows`."""
        return self._search(points, None)

    def distance_to_other_groups(self, groups: np.ndarray) -> np.ndarray:
        """As in `NearestRows`."""
        return self._search(self.rows, self._upload(groups[self._members]))[0]

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _sketch_on_device(self, points: Tensor) -> Tensor:
        centre, scale, axes = self._frame
        centred = (points - centre).mul_(scale).clamp_(-1e12, 1e12)
        leading, whole = centred @ axes, centred.square().sum(1)
        rest = (whole - leading.square().sum(1)).clamp_(min=0).sqrt_()
        return torch.column_stack([leading, rest, whole]).float()

    def _search(self, points: np.ndarray, groups: Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        """With `groups`, the points are the rows, and none may match a row of its own group."""
        squares, index = np.empty(len(points)), np.empty(len(points), np.int64)
        step = self._at_once // max(len(self._members), 8 * points.shape[1]) + 1
        for start in range(0, len(points), step):
            part = slice(start, min(start + step, len(points)))
            barred = None if groups is None else (groups[part, None] == groups) & (groups >= 0)
            found = self._nearest(self._upload(points[part]).double(), barred)
            squares[part], index[part] = (one.numpy(force=True) for one in found)
        return np.sqrt(squares) * (self.scale.max() / self._unit_scale.max()), index

    def _nearest(self, points: Tensor, barred: Tensor | None) -> tuple[Tensor, Tensor]:
        """The squared distance to each point's nearest row, and the first row at that distance."""
        point, row = self._contenders(points, barred)
        squares = self._measure(points, point, row)
        best = points.new_full([len(points)], torch.inf).scatter_reduce_(0, point, squares, "amin")
        winners = row.where(squares == best[point], len(self.rows))
        first = row.new_full([len(points)], len(self.rows))
        return best, first.scatter_reduce_(0, point, winners, "amin")

    def _contenders(self, points: Tensor, barred: Tensor | None) -> tuple[Tensor, Tensor]:
        """The pairs of a point and a row that their bound cannot rule out."""
        probes = self._sketch_on_device(points)
        lengths = probes[:, -1].double()
        # |p - r|^2 - |p|^2 is the product of (-2p, 1) and (r, |r|^2).
        probes *= -2
        probes[:, -1] = 1
        # TF32, which a user's script may have turned on, rounds more than the slack allows.
        exact = (
            torch.float64 if torch.backends.cuda.matmul.fp32_precision == "tf32" else probes.dtype
        )
        bounds = probes.to(exact) @ self._sketches.to(exact).T
        if barred is not None:
            bounds.masked_fill_(barred, torch.inf)
        runs = bounds.view(len(points), -1, _RUN_ROWS)
        least, each = runs.amin(2), torch.arange(len(points), device=self._device)
        run = least.argmin(1)
        guess = self._measure(points, each, run * _RUN_ROWS + runs[each, run].argmin(1))
        slack = 4 * (probes.shape[1] + 8) * torch.finfo(torch.float32).eps  # as in `search_batch`
        limits = (guess + slack * (lengths + guess) + 1e-30 - lengths)[:, None].to(exact)
        point, run = (least <= limits).nonzero(as_tuple=True)
        pair, member = (runs[point, run] <= limits[point]).nonzero(as_tuple=True)
        # A GPU's sums depend on where their terms lie in memory, so a copy might beat the last row.
        return point[pair], (run[pair] * _RUN_ROWS + member).clamp_(max=len(self.rows) - 1)

    def _measure(self, points: Tensor, point: Tensor, row: Tensor) -> Tensor:
        """The squared distances of some pairs, in the unit scale."""
        step, scale = self._at_once // (8 * points.shape[1]) + 1, self._frame[1]
        pairs = zip(point.split(step), row.split(step), strict=True)
        return torch.cat(
            [(points[p] - self._given[r]).mul_(scale).square_().sum(1) for p, r in pairs]
        )
