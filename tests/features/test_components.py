import dask
import dask.array as da
import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from ogfcloud.features.components import leading_components


def test_components_match_scikit_learn_with_ragged_chunks_and_a_constant_band():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 12)) @ rng.normal(size=(12, 12)) * np.arange(12)
    with dask.config.set(scheduler="sync"):
        scores, explained = leading_components(da.from_array(rows, chunks=((3, 400, 97), 12)))
    pca = PCA(5)
    np.testing.assert_allclose(abs(scores), abs(pca.fit_transform(scale(rows))), atol=1e-5)
    np.testing.assert_allclose(explained, pca.explained_variance_ratio_)
