import numpy as np

from ogfcloud.features import resample
from ogfcloud.features.embeddings import to_values


def test_the_average_of_codes_is_the_average_of_their_values():
    rng = np.random.default_rng(0)
    codes, scale = rng.integers(-128, 128, (5, 40, 40), "int8"), rng.random((40, 40), "float32")
    scale[:15, :15] = np.nan
    codebook = rng.normal(size=256).astype("float32")
    cells = rng.uniform(-5, 50, (2, 20, 20)), rng.uniform(1, 9, (2, 20, 20))
    expected = np.full((5, 20, 20), np.nan, "float32")
    resample.average(to_values(codes, scale, codebook), 2, 3, *cells, expected)
    found = resample.average_codes(codes, scale, codebook, (2, 3), *cells)
    np.testing.assert_allclose(found, expected, atol=1e-6)
