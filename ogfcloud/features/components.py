"""The leading principal components of an embedding."""

import dask.array as da
import numpy as np

_ROWS_PER_CHUNK = 32_768


def leading_components(rows: da.Array, count: int = 5) -> tuple[np.ndarray, np.ndarray]:
    """Standardise each band, and project the pixels on their first principal axes.

    Parameters
    ----------
    rows : (pixel, band) Dask array
        With nothing missing, and more pixels than bands. It is held in the workers' memory.
    count : int
        At most the number of bands.

    Returns
    -------
    scores : (pixel, count) array
    explained : (count,) array
        Each component's share of the variance.

    References
    ----------
    Jolliffe (2002), Principal Component Analysis, second edition.

    Examples
    --------
    Two bands that say the same thing have one component.

    >>> rows = da.from_array(np.array([[1.0, 10], [2, 20], [3, 30]]))
    >>> leading_components(rows, 2)[1].round(6).tolist()
    [1.0, 0.0]
    """
    # Imported here, since it takes half a second that most runs need not spend.
    from dask_ml.decomposition import PCA
    from dask_ml.preprocessing import StandardScaler

    held = rows.astype(float).rechunk((_ROWS_PER_CHUNK, -1)).persist()
    standard = StandardScaler().fit_transform(held)
    pca = PCA(count, svd_solver="full").fit(standard)
    return pca.transform(standard).compute().astype(np.float32), pca.explained_variance_ratio_
