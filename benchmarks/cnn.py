"""Time the CNNs and the GPU's AOA search on simulated pixels: `python -m benchmarks.cnn [--quick]`.

Both sides use the GPU if PyTorch has one, and else one core of the CPU.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.utils.data import DataLoader, Dataset

from benchmarks import applicability
from benchmarks.timing import compare
from ogfcloud.cube.halo import dense_batches, make_windows
from ogfcloud.cube.tiles import Stack
from ogfcloud.mapping.device_search import DeviceRows
from ogfcloud.models.cnn import Cnn, Windows
from ogfcloud.models.devices import use_device
from ogfcloud.models.network import Trainer
from ogfcloud.sources.base import Layout, Patch
from ogfcloud.threads import limit_cores
from tests.models.plain_cnn import plain_network, with_weights

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
LOADERS = 8 if GPU else 0
BATCH = 8192 if GPU else 1024
LAYOUTS = [Layout(("",) * 6), Layout(("",) * 128, codebook=tuple(range(-128, 128)))]


class PatchFile(Dataset):
    """Patches in a memory map, read and standardised one at a time as in the paper."""

    def __init__(self, path: Path, labels: np.ndarray, weights: dict[str, np.ndarray]) -> None:
        self.patches, self.labels = np.load(path, mmap_mode="r"), labels
        self.mean, self.deviation = (weights[name][:, None, None] for name in ("mean", "deviation"))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, np.float32]:
        patch = (self.patches[row] - self.mean) / self.deviation
        patch[np.isnan(patch)] = 0
        return torch.from_numpy(patch), self.labels[row]

    def loader(self, *, shuffle: bool) -> DataLoader:
        """Batches of patches and labels."""
        size = min(BATCH, len(self) // 16)  # as in our trainer
        return DataLoader(self, size, shuffle, num_workers=LOADERS, pin_memory=GPU)


def simulate(side: int, halo: int, path: Path) -> tuple[Stack, Windows, np.ndarray]:
    """A square of TESSERA-like pixels, with its patches by index and in a file, and labels."""
    random, shape = np.random.default_rng(0), (side + 2 * halo,) * 2
    codes = random.integers(-128, 128, (128, *shape), np.int8)
    plain, scale = random.normal(size=(6, *shape)), random.uniform(1, 2, shape)
    stack = Stack(LAYOUTS, [Patch(plain.astype("f4")), Patch(codes, scale.astype("f4"))])
    cells = np.arange(scale.size)
    index = sliding_window_view(cells.reshape(shape), (2 * halo + 1,) * 2)
    index = index.reshape(-1, *index.shape[2:])
    np.save(path, np.ascontiguousarray(stack.rows(cells)[index].transpose(0, 3, 1, 2)))
    return (
        stack,
        make_windows([stack], index),
        (plain[0].take(index[:, halo, halo]) > 0).astype("f4"),
    )


def time_network(halo: int, channels: int, side: int, path: Path, *, mapping: bool) -> None:
    """An epoch, and if asked a map, against a DataLoader and PyTorch's own layers."""
    stack, patches, labels = simulate(side, halo, path)
    settings = Cnn.first_guess(134) | {"channels": channels, "batch_size": BATCH, "horizon": 40}
    trainer = Trainer(patches, labels, np.ones(len(labels)), settings, seed=0)
    file, epochs = PatchFile(path, labels, trainer.snapshot()), iter(range(1, 40))
    network = plain_network(134, channels, halo, settings["dropout"]).to(DEVICE)
    optimiser = torch.optim.AdamW(network.parameters())

    def our_epoch() -> np.ndarray:
        trainer.train_until(next(epochs))
        return trainer.snapshot()["head.weight"]

    def their_epoch() -> float:
        for batch, truth in file.loader(shuffle=True):
            optimiser.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=GPU):
                odds = network(batch.to(DEVICE, non_blocking=True))
                loss = torch.nn.BCEWithLogitsLoss()(odds, truth.to(DEVICE))
            loss.backward()
            optimiser.step()
        return loss.item()

    name = f"cnn_{2 * halo + 1}, {channels} channels, {len(labels):,} pixels"
    compare(f"{name}, epoch", our_epoch, "DataLoader", their_epoch, check_finite)
    if mapping:
        time_map(f"{name}, map", trainer.snapshot(), stack, side, file)


def time_map(
    title: str, weights: dict[str, np.ndarray], stack: Stack, side: int, file: PatchFile
) -> None:
    """Dense scoring from the cube's tile, against patches that are already written out."""
    model, network = Cnn({1.0: weights}, np.empty(0), []), with_weights(weights).to(DEVICE).eval()
    valid, wanted = stack.patches[0].valid(), np.ones((side, side), bool)

    def dense() -> np.ndarray:
        scores = np.empty(wanted.size, np.float32)
        for pixels, windows in dense_batches(stack, valid, wanted):
            scores[pixels] = model.score(windows)
        return scores

    @torch.no_grad()
    def by_patch() -> np.ndarray:
        parts = [network(batch.to(DEVICE)) for batch, _ in file.loader(shuffle=False)]
        return torch.cat(parts).sigmoid().numpy(force=True)

    compare(
        title,
        dense,
        "DataLoader",
        by_patch,
        lambda a, b: np.testing.assert_allclose(a, b, atol=5e-3),
    )


def time_search(n_rows: int, n_points: int, power: float) -> None:
    """The search that a GPU runs, against blocks of `torch.cdist` in float32."""
    rows, points = np.split(applicability.simulate(n_rows + n_points, 134, power), [n_rows])
    search, targets = DeviceRows(rows, np.ones(134), DEVICE), torch.tensor(rows, device=DEVICE)

    def by_cdist() -> np.ndarray:
        blocks = torch.tensor(points, device=DEVICE).split(16_384 if GPU else 1024)
        return torch.cat([torch.cdist(one, targets).min(1).values for one in blocks]).numpy(
            force=True
        )

    title = f"AOA search, {n_points:,} x {n_rows:,}, power {power}"
    compare(
        title,
        lambda: search.query(points)[0],
        "cdist",
        by_cdist,
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4),
    )


def check_finite(*answers: np.ndarray) -> None:
    """The two sides draw other batches, so only divergence can be told here. Tests match steps."""
    if not all(np.isfinite(answer).all() for answer in answers):
        raise AssertionError("training diverged")


def main(quick: bool) -> None:
    """Print each comparison."""
    print(f"On {torch.cuda.get_device_name() if GPU else 'one core of the CPU'}")
    with limit_cores(1), use_device(DEVICE), tempfile.TemporaryDirectory() as folder:
        side, path = 64 if quick else 512 if GPU else 128, Path(folder, "patches.npy")
        for halo, channels in product((1, 2, 3), (32,) if quick else (32, 64)):
            time_network(halo, channels, side, path, mapping=halo == 3)
        if not quick:
            time_network(3, 256, side, path, mapping=True)
        for power in (-1.8, 0.0):  # like real embeddings, and the worst case
            time_search(*((8192, 2048) if quick else (65_536, 262_144 if GPU else 2048)), power)


if __name__ == "__main__":
    main("--quick" in sys.argv)
