"""The networks against PyTorch's own layers, on simulated pixels."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from ogfcloud.cube.halo import dense_batches, make_windows
from ogfcloud.cube.tiles import Stack
from ogfcloud.models.cnn import Cnn, Cnn3, Cnn5, Cnn7
from ogfcloud.sources.base import Layout, Patch
from ogfcloud.threads import limit_cores

torch = pytest.importorskip("torch")

from ogfcloud.models.network import Trainer, convolve, rate_share  # noqa: E402
from tests.models.plain_cnn import plain_patches, plain_scores, with_weights  # noqa: E402

SHAPE = (70, 75)  # more than one block each way
BANDS = ["height", "flat", "e0", "e1", "e2"]
PARAMETERS = Cnn.first_guess(5) | {"channels": 8, "batch_size": 1024, "epochs": 4, "horizon": 4}


@pytest.fixture(autouse=True)
def one_core():
    with limit_cores(1):
        yield


def landscape():
    """A float layer and a coded one, with holes; and the same as a (band, y, x) image."""
    random = np.random.default_rng(0)
    plain = np.float32([random.normal(500, 20, SHAPE), np.full(SHAPE, 0.1)])
    codes = random.integers(-128, 128, (3, *SHAPE), np.int8)
    scale = random.uniform(1, 2, SHAPE).astype("float32")
    scale[random.random(SHAPE) < 0.05] = plain[0, 30:34, 60:70] = np.nan
    codebook = np.arange(-128, 128) * np.abs(np.arange(-128, 128)) / 127.5**2
    image = np.vstack([plain, np.float32(codebook)[codes.astype(int) + 128] * scale])
    layouts = [Layout(tuple(BANDS[:2])), Layout(tuple(BANDS[2:]), codebook=tuple(codebook))]
    return Stack(layouts, [Patch(plain), Patch(codes, scale)]), image


def sample(halo, count=1500):
    """Patches of pixels with data, their flat positions, and labels that follow `height`."""
    stack, image = landscape()
    valid = ~np.isnan(image).any(0)
    positions = np.where(valid, np.arange(valid.size).reshape(SHAPE), -1)
    index = sliding_window_view(np.pad(positions, halo, constant_values=-1), (2 * halo + 1,) * 2)
    chosen = np.flatnonzero(valid)[:count]
    windows = make_windows([stack], index[np.unravel_index(chosen, SHAPE)])
    return windows, chosen, image[0].take(chosen) > 500


def fit(kind, seed=1, **changes):
    windows, _, labels = sample(kind.halo)
    settings = {"bands": BANDS, "parameters": PARAMETERS | changes, "seed": seed}
    return kind.fit(windows, labels, np.ones(len(labels)), **settings)


@pytest.mark.parametrize("side", [3, 5, 7])
def test_winograd_gives_the_plain_convolution(side):
    random = np.random.default_rng(0)
    patches, kernel = (
        torch.tensor(random.normal(size=(n, 134, k, k))) for n, k in [(9, side), (8, 3)]
    )
    ours = convolve(patches.permute(2, 0, 3, 1).float(), kernel.float()).permute(1, 3, 0, 2)
    exact = torch.nn.functional.conv2d(patches, kernel)
    assert (ours - exact).abs().max() < 2e-5 * exact.std()


@pytest.mark.parametrize("halo", [1, 2, 3])
def test_training_takes_the_steps_that_pytorchs_own_layers_take(halo):
    windows, chosen, labels = sample(halo, count=60)  # one batch, so order has no say
    weights = np.linspace(1, 3, 60)
    trainer = Trainer(windows, labels, weights, PARAMETERS | {"dropout": 0, "horizon": 8}, seed=1)
    start = trainer.snapshot()
    batch = torch.tensor(
        plain_patches(landscape()[1], halo, start)[np.unravel_index(chosen, SHAPE)]
    )
    network = with_weights(start)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.01)
    loss = torch.nn.BCEWithLogitsLoss(torch.tensor(weights / 2).float())
    for step in range(1, 5):
        optimiser.param_groups[0]["lr"] = 0.01 * rate_share(step / 8)
        optimiser.zero_grad()
        loss(network(batch), torch.tensor(labels).float()).backward()
        optimiser.step()
    trainer.train_until(4)
    ours = with_weights(trainer.snapshot())
    torch.testing.assert_close(ours(batch), network(batch), atol=2e-3, rtol=0)


def test_bands_are_scaled_by_the_centre_pixels_and_a_constant_one_by_1():
    weights = fit(Cnn5, epochs=1).stages[1.0]
    centres = landscape()[1].reshape(5, -1)[:, sample(2)[1]].astype(float)
    np.testing.assert_allclose(weights["mean"], centres.mean(1), rtol=1e-5)
    np.testing.assert_allclose(weights["deviation"], centres.std(1) + np.eye(5)[1], rtol=1e-5)


@pytest.mark.parametrize("kind", [Cnn3, Cnn5, Cnn7])
def test_dense_scores_are_those_of_single_patches_beside_holes_and_edges(kind):
    model, (stack, image), halo = fit(kind), landscape(), kind.halo
    expected, valid = plain_scores(model.stages[1.0], image, halo), ~np.isnan(image).any(0)
    windows, chosen, _ = sample(halo, count=None)
    np.testing.assert_allclose(model.score(windows), expected.take(chosen), atol=1e-5)
    inner = np.s_[halo:-halo, halo:-halo]
    dense = np.full(valid[inner].shape, np.nan)
    for pixels, blocks in dense_batches(stack, valid, valid[inner]):
        dense.flat[pixels] = model.score(blocks)
    np.testing.assert_allclose(dense, np.where(valid, expected, np.nan)[inner], atol=1e-5)
    assert expected.std() > 0.1


def test_patches_hold_each_pixel_once_in_its_stored_type():
    windows, chosen, _ = sample(3, count=None)
    assert [(len(one.values), one.values.dtype) for one in windows.layers] == [
        (len(chosen), np.float32),
        (len(chosen), np.int8),
    ]


def test_an_early_stage_is_the_model_that_a_shortened_fit_gives():
    windows = sample(1)[0]
    short = fit(Cnn3, **Cnn3.shorten(PARAMETERS, 0.5, rescale=False))
    half, whole = fit(Cnn3).score_stages(windows, [0.5, 1.0])
    assert np.array_equal(half, short.score(windows))
    assert not np.array_equal(half, whole)


def test_fits_in_neighbouring_threads_do_not_disturb_each_other():
    def saved(seed):
        with limit_cores(1):
            return fit(Cnn5, seed, epochs=2).to_bytes()

    with ThreadPoolExecutor(3) as pool:
        first, other, again = pool.map(saved, [1, 2, 1])
    assert saved(1) == first == again != other


def test_a_saved_model_scores_the_same():
    model, windows = fit(Cnn5), sample(2)[0]
    loaded = Cnn5.from_bytes(model.to_bytes())
    assert np.array_equal(loaded.score(windows), model.score(windows))
    assert (loaded.bands, loaded.to_bytes()) == (BANDS, model.to_bytes())


def test_importance_goes_to_the_band_that_decides_and_none_to_a_constant_one():
    shares = fit(Cnn3).importance()
    assert shares.sum() == pytest.approx(1)
    assert shares[0] > 2 * shares[2:].max()
    assert shares[1] == 0
