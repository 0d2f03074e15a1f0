import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ogfcloud.features.context import learn_context, most_columns, read_context
from tests.features.test_windows import slow_moments
from tests.marks import NO_WARNINGS

pytestmark = NO_WARNINGS

_rng = np.random.default_rng(0)
NARROW = _rng.normal(800, 50, (2, 24, 30))
CODES = _rng.choice([10, 20, 70], (1, 24, 30), p=[0.6, 0.3, 0.1])
WIDE = np.tensordot(_rng.normal(size=(40, 20)), _rng.normal(size=(20, 24, 30)), 1) + 5e3
GAPS = _rng.random((24, 30)) < 0.2
LAYERS = {
    "narrow": ("measures", NARROW),
    "codes": ("classes", CODES),
    "wide": ("measures", WIDE),
}


def learn(holds, values):
    bands = [f"b{band}" for band in range(len(values))]
    return learn_context(holds, bands, values[:, ~GAPS].T.astype(np.float32))


def with_gaps(values):
    return np.where(GAPS, np.nan, values).astype(np.float32)


def columns_of(context, values):
    planes = context.planes(values.reshape(len(values), -1))
    return context.around(planes.reshape(-1, *values.shape[1:]))


def by_name(holds, values):
    context = learn(holds, values)
    return dict(zip(context.columns, columns_of(context, with_gaps(values)), strict=True))


def test_each_band_of_a_narrow_layer_gets_its_mean_and_deviation_in_two_windows():
    columns = by_name("measures", NARROW)
    assert len(columns) == 8
    for band, width in [(0, 7), (1, 3)]:
        found = [columns[f"b{band}:{name}{width}x{width}"] for name in ("mean", "sd")]
        np.testing.assert_allclose(found, slow_moments(with_gaps(NARROW)[band], width), rtol=1e-6)


def test_class_codes_get_their_shares_of_the_pixels_with_data():
    columns = by_name("classes", CODES)
    assert len(columns) == 6
    expected = slow_moments(with_gaps(CODES == 70)[0], 7)[0]
    np.testing.assert_allclose(columns["b0=70:share7x7"], expected, rtol=1e-6)


def test_only_the_commonest_classes_get_columns():
    codes = np.sqrt(np.arange(GAPS.size).reshape(1, *GAPS.shape)).astype(int)
    kept = [code for _, code in learn("classes", codes).classes]
    counts = np.bincount(codes[:, ~GAPS].ravel())
    assert sorted(counts[np.int64(kept)]) == sorted(counts)[-16:]


def test_a_wide_layer_gets_those_of_its_leading_components():
    columns, values = by_name("measures", WIDE), with_gaps(WIDE).astype(float)
    rows = values[:, ~GAPS]
    standard = (values.T - rows.mean(axis=1)).T / rows.std(axis=1)[:, None, None]
    second = np.tensordot(np.linalg.eigh(np.corrcoef(rows))[1][:, -2], standard, 1)
    mean, deviation = slow_moments(second, 7)
    assert len(columns) == 32
    np.testing.assert_allclose(abs(columns["component_2:mean7x7"]), abs(mean), atol=1e-3)
    np.testing.assert_allclose(columns["component_2:sd7x7"], deviation, atol=1e-3)


def test_components_that_hold_only_rounding_are_dropped():
    assert len(learn("measures", np.tile(NARROW, (10, 1, 1))).axes) == 2


@pytest.mark.parametrize(
    ("holds", "values"), [("classes", 0 * CODES), ("measures", 0 * WIDE + 0.1)]
)
def test_classes_and_wide_layers_of_one_value_have_no_context(holds, values):
    assert learn(holds, values) is None


@pytest.mark.parametrize("layer", LAYERS)
@given(top=st.integers(0, 15), left=st.integers(0, 20))
def test_a_stored_context_gives_a_tile_the_whole_map_s_bits(layer, top, left):
    context, values = learn(*LAYERS[layer]), with_gaps(LAYERS[layer][1])
    stored = read_context(json.loads(context.model_dump_json()))
    tile, core = np.s_[:, top : top + 9, left : left + 10], np.s_[:, 3:-3, 3:-3]
    assert stored.halo == 3
    np.testing.assert_array_equal(
        columns_of(stored, values[tile])[core], columns_of(context, values)[tile][core]
    )


@pytest.mark.parametrize("layer", LAYERS)
def test_every_column_is_shared_out_among_the_bands_and_counted_beforehand(layer):
    holds, values = LAYERS[layer]
    context = learn(holds, values)
    assert context.shares.shape == (len(context.columns), len(values))
    np.testing.assert_allclose(context.shares.sum(axis=1), 1)
    assert len(context.columns) <= most_columns(holds, len(values))


def test_a_component_speaks_of_the_bands_that_make_it():
    values = np.random.default_rng(1).normal(size=(20, *GAPS.shape))
    values[5:10] = values[5] * np.arange(1, 6)[:, None, None]
    np.testing.assert_allclose(learn("measures", values).shares[0, 5:10], 0.2, atol=0.005)
