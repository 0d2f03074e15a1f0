from threadpoolctl import threadpool_limits

from ogfcloud import threads


def thread_counts():
    return {library["num_threads"] for library in threads._blas().info()}


def test_overlapping_holds_restore_the_setting_when_the_last_ends():
    with threadpool_limits(2, "blas"):
        before = thread_counts()
        first, second = threads.single_threaded_blas(), threads.single_threaded_blas()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert thread_counts() <= {1}
        assert thread_counts() == before
