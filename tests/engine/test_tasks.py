from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import execute, task
from ogfcloud.models.boosting import BoostedTrees


@task
def fit_and_count_new_threads(store):
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before, rows = threads(), np.random.default_rng(0).random((5000, 4), np.float32)
    labels, parameters = rows[:, 0] > 0.5, {"n_estimators": 3}
    model = BoostedTrees.fit(rows, labels, rows[:, 1], bands="abcd", parameters=parameters, seed=0)
    BoostedTrees.from_bytes(model.to_bytes()).score(rows)
    return len(threads() - before)


def test_a_fit_in_a_task_starts_no_threads_to_compete_with_other_tasks(tmp_path):
    store, work = Store(str(tmp_path)), fit_and_count_new_threads()
    with ThreadPoolExecutor(1) as fresh_thread:  # OpenMP keeps a team for each calling thread
        assert fresh_thread.submit(execute, store, work.pack()).result() is None
    assert work.ref.load(store) == 0


@task
def long_product(store):
    left, right = np.random.default_rng(0).normal(size=(2, 200_000))
    return left @ right


def test_a_record_is_the_same_to_the_last_bit_whatever_threads_a_workers_blas_has(tmp_path):
    store, answers = Store(str(tmp_path)), set()
    for threads in 1, 2, 3:
        with threadpool_limits(threads, "blas"):
            answers.add(execute(store, long_product().pack(), answer=True))
    (answer,) = answers
    assert isinstance(answer, bytes)
