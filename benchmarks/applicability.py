"""The nearest-row search of the area of applicability, against FAISS's exact flat index.

    python -m benchmarks.applicability [--quick]

Most rows are simulated: distinct, Gaussian and turned at random, with eigenvalues that fall as a
power of their rank. Real AlphaEarth embeddings have a power near -1.8. A power of 0 is the worst
case, since nothing can be skipped. Real rows are searched too, if the shared data are there. Both
sides build their index and search it, on all cores.
If FAISS's BLAS does not know a processor with AVX-512, set OPENBLAS_CORETYPE=SkylakeX.
"""

import argparse
from collections.abc import Iterator

import faiss
import numpy as np
import pandas as pd
import rasterio
from threadpoolctl import threadpool_info

from benchmarks import DATA
from benchmarks.timing import compare
from ogfcloud.mapping.applicability import Applicability
from ogfcloud.threads import cores

BANDS_AND_POWERS = [(28, -1.8), (64, -1.8), (134, -1.8), (134, -1.4), (134, -1.0), (134, 0.0)]


def simulate(rows: int, bands: int, power: float) -> np.ndarray:
    """Float32 rows whose covariance has the eigenvalues rank ** power."""
    random = np.random.default_rng(0)
    turn = np.linalg.qr(random.normal(size=(bands, bands)))[0]
    spread = np.arange(1, bands + 1) ** (power / 2)
    return (random.normal(size=(rows, bands)) * spread @ turn).astype(np.float32)


def real_rows() -> Iterator[tuple[str, np.ndarray]]:
    """All the distinct, complete rows of each real set."""
    with rasterio.open(DATA / "alphaearth/aef_wisconsin_10m.tif") as raster:
        pixels = pd.DataFrame(raster.read().reshape(raster.count, -1).T)
    plots = pd.read_csv(DATA / "denmark/plots.csv.gz").loc[:, "amplitude_mean":]
    for name, table in {
        "real AlphaEarth": pixels,
        "Denmark's lidar and soil": plots,
    }.items():
        yield name, table.dropna().drop_duplicates().to_numpy(np.float32)


def race(title: str, train: np.ndarray, query: np.ndarray, repeats: int, goal: float) -> None:
    """Time both searches. Ours also standardises the query and checks it for missing values."""
    stored = Applicability().fit(train).to_arrays()
    centre, deviation = train.mean(axis=0, dtype=float), train.std(axis=0, dtype=float)
    scaled_train, scaled_query = (np.float32((one - centre) / deviation) for one in (train, query))
    band_major = np.ascontiguousarray(query.T)

    def ours() -> np.ndarray:
        return Applicability.from_arrays(stored).dissimilarity(band_major.T)

    def flat_index() -> np.ndarray:
        index = faiss.IndexFlatL2(train.shape[1])
        index.add(scaled_train)
        return np.sqrt(index.search(scaled_query, 1)[0][:, 0]) / stored["mean_distance"]

    def check(di: np.ndarray, rival_di: np.ndarray) -> None:
        np.testing.assert_allclose(di, rival_di, atol=1e-3)  # FAISS works in float32

    compare(title, ours, "FAISS IndexFlatL2", flat_index, check, goal=goal, repeats=repeats)


def main(quick: bool = False) -> None:
    """Print one line for each band count and spectrum."""
    train_rows, query_rows = (20_000, 4_000) if quick else (60_000, 32_768)
    faiss.omp_set_num_threads(cores())
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    print(f"{train_rows:,} rows, {query_rows:,} queries, {cores()} cores, BLAS {sorted(kernels)}")
    for bands, power in BANDS_AND_POWERS[:3] if quick else BANDS_AND_POWERS:
        train, query = np.split(simulate(train_rows + query_rows, bands, power), [train_rows])
        title, goal = f"AOA search, {bands} bands, power {power}", 6.2 if power == -1.8 else 3
        race(title, train, query, 1 if quick else 3, goal)
    if not DATA.exists():
        print(f"Real rows are left out: {DATA} is absent.")
        return
    for name, rows in real_rows():
        mixed = np.random.default_rng(0).permutation(rows)
        train, query = np.split(mixed, [2 * len(rows) // 3])
        title = f"AOA search, {name}, {len(train):,} rows of {rows.shape[1]} bands"
        race(f"{title}, {len(query):,} queries", train, query, 1 if quick else 5, 6.2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small trial of a few seconds")
    main(parser.parse_args().quick)
