from threadpoolctl import threadpool_info, threadpool_limits

from ogfcloud.core.run import open_run
from ogfcloud.pipeline import read_inputs
from tests import tiny


def blas_threads():
    return {one["num_threads"] for one in threadpool_info() if "scipy_openblas" in one["prefix"]}


def test_the_driver_rounds_alike_before_and_after_it_needs_a_cluster(tmp_path):
    inputs = read_inputs(tiny.write_study(tmp_path).config)
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with open_run(inputs, None, workers=1, progress=False) as run:
            assert not run.connected
            assert blas_threads() <= {1}
        assert blas_threads() == before
