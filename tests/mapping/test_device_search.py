"""The GPU's search, run by PyTorch on the CPU, against float64 brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ogfcloud import Applicability

torch = pytest.importorskip("torch")

from ogfcloud.mapping import device_search  # noqa: E402
from ogfcloud.mapping.device_search import DeviceRows  # noqa: E402

DEVICE = "cpu:0"  # any name but "cpu" takes the GPU's path
CASES = {
    "spread": lambda random, n: random.normal(size=(n, 20)),
    "ties": lambda random, n: random.integers(3, size=(n, 6)).astype(float),
    "too close for float32": lambda random, n: (
        random.choice([-1.0, 1.0], (n, 1)) + 1e-7 * random.normal(size=(n, 9))
    ),
    "outliers": lambda random, n: random.standard_cauchy((n, 7)) ** 3,
    "one band": lambda random, n: random.normal(5e6, 1, (n, 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_nearest_row_is_exact_and_the_first_on_a_tie(case, monkeypatch):
    monkeypatch.setattr(device_search, "_CPU_VALUES", 50_000)
    random = np.random.default_rng(0)
    rows, points = CASES[case](random, 1001), CASES[case](random, 300)
    search, exact = DeviceRows(rows, np.ones(rows.shape[1]), DEVICE), cdist(points, rows)
    distance, index = search.query(points)
    assert np.array_equal(index, exact.argmin(1))
    np.testing.assert_allclose(distance, exact.min(1), rtol=1e-12)
    groups = random.integers(-1, 3, len(rows))
    apart = np.where((groups[:, None] == groups) & (groups >= 0), np.inf, cdist(rows, rows))
    np.testing.assert_allclose(search.distance_to_other_groups(groups), apart.min(1), rtol=1e-12)


def test_no_padding_is_returned_when_equal_sums_round_differently(monkeypatch):
    def by_place(self, points, point, row):
        return measure(self, points, point, row) * (1 - 1e-15 * torch.arange(len(row)).double())

    measure = DeviceRows._measure
    monkeypatch.setattr(DeviceRows, "_measure", by_place)
    search = DeviceRows(np.eye(5), np.ones(5), DEVICE)
    assert search.query(2 * np.eye(5))[1].tolist() == [0, 1, 2, 3, 4]


def test_the_search_stays_exact_when_a_script_allows_tf32(monkeypatch, request):
    def in_tf32(*pair):
        if pair[0].dtype == torch.float32:  # 10 bits of the 23 are kept
            pair = [(one.view(torch.int32) & -(2**13)).view(torch.float32) for one in pair]
        return torch.matmul(*pair)

    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    monkeypatch.setattr(torch.Tensor, "__matmul__", in_tf32)
    random = np.random.default_rng(0)
    rows, points = random.choice([-1.0, 1.0], (2, 300, 1)) + 1e-3 * random.normal(size=(2, 300, 9))
    index = DeviceRows(rows, np.ones(9), DEVICE).query(points)[1]
    assert np.array_equal(index, cdist(points, rows).argmin(1))


def test_the_device_changes_no_result():
    random = np.random.default_rng(1)
    train, query = random.normal(size=(2, 500, 12)).astype("float32")
    query[3], query[4, 0] = 1e30, np.nan
    folds, weights = random.integers(3, size=500), np.arange(12)
    here, there = (
        Applicability(weights, device=d).fit(train, folds=folds) for d in ("cpu", DEVICE)
    )
    np.testing.assert_allclose(here.train_di_, there.train_di_, rtol=1e-12)
    restored = Applicability.from_arrays(there.to_arrays(), device=DEVICE)
    np.testing.assert_allclose(restored.nearest(query), here.nearest(query), rtol=1e-12)
    assert np.isnan(restored.dissimilarity(query[4:5])).all()
