import numpy as np
import pytest

from ogfcloud.features.series import quantiles


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("dates", [*range(1, 10), 31, 32, 33, 60, 147])
def test_quantiles_equal_numpys(dates):
    rng = np.random.default_rng(dates)
    stack = rng.normal(size=(dates, 2, 150)).round(1).astype("float32")
    stack[rng.random(stack.shape) < np.linspace(0, 1, 150)] = np.nan
    levels = [0, 0.1, 0.5, 0.9, 1]
    expected = np.nanquantile(stack, levels, axis=0)
    np.testing.assert_allclose(quantiles(stack, levels), expected, atol=1e-6)


def test_a_percentage_is_refused():
    with pytest.raises(ValueError, match="between 0 and 1"):
        quantiles(np.ones((3, 1)), [50])
