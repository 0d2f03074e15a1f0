"""Start or join a Dask cluster, and make sure that its workers can do the job."""

import logging
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

from ogfcloud.errors import InputError
from ogfcloud.runtime.records import free_memory
from ogfcloud.runtime.store import Store

__all__ = ["Client", "connect"]

WORKER_WAIT_S = 600
# A worker with other versions of these would give other numbers under the same cache keys.
_MUST_MATCH = ("ogfcloud", "xgboost")


@contextmanager
def connect(cluster: Client | str, workers: int | None, store: Store) -> Iterator[Client]:
    """A client for "local", a scheduler's address, or a client of the user's, which stays open."""
    with ExitStack() as stack:
        if cluster == "local":
            yield stack.enter_context(_local(workers or CPU_COUNT))
            return
        client = stack.enter_context(_join(cluster)) if isinstance(cluster, str) else cluster
        _check_workers(client, store)
        yield client


@contextmanager
def _local(workers: int) -> Iterator[Client]:
    """Workers as threads of this process.

    The heavy code releases the GIL, so threads lose nothing, and they share one copy of the pixel
    table, need no ``__main__`` guard, accept no work from outside, and end with the driver.
    """
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # when offline
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=workers,
            processes=False,
            memory_limit=0,
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        )
    try:
        with cluster, Client(cluster, set_as_default=False) as client, threadpool_limits(1, "blas"):
            yield client
    finally:
        free_memory()


def _join(address: str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {error}. "
            "Give `local` or an address such as tcp://host:8786."
        ) from None


def _check_workers(client: Client, store: Store) -> None:
    try:
        client.wait_for_workers(1, timeout=WORKER_WAIT_S)
    except TimeoutError:
        raise InputError(f"The cluster has had no worker for {WORKER_WAIT_S} s. Add one.") from None
    for package in _MUST_MATCH:
        # `version` is in the standard library, so this also runs where ogfcloud is missing.
        for worker, theirs in client.run(version, package, on_error="return").items():
            if theirs != version(package):
                found = theirs if isinstance(theirs, str) else "none"
                raise InputError(
                    f"Worker {worker} needs {package} {version(package)}, and has {found}. "
                    "Use one environment for the driver and the workers."
                )
    probe = f"cache/probe/{uuid.uuid4().hex}"
    store.write(probe, b"")
    answers = client.run(store.exists, probe, on_error="return")
    store.remove(probe)
    for worker, answer in answers.items():
        if answer is not True:
            raise InputError(
                f"Worker {worker} cannot see {store.root}. Set `output` to storage that the "
                "workers share, such as s3://..., and give them its AWS_* variables."
            )
