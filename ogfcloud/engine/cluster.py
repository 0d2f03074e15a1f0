"""Start or join a Dask cluster, and make sure that its workers can do the job."""

import asyncio
import logging
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

import dask
import xgboost
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Worker, fire_and_forget
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError
from distributed.deploy import Cluster
from distributed.system import MEMORY_LIMIT

from ogfcloud.engine.behind import repeated
from ogfcloud.engine.gateway import gateway_cluster
from ogfcloud.engine.kubernetes import kubernetes_cluster
from ogfcloud.engine.records import free_memory
from ogfcloud.engine.storage_errors import explain
from ogfcloud.engine.store import STORE_ERRORS, Store
from ogfcloud.errors import InputError
from ogfcloud.models.devices import GpuLibrary, gpu_obstacle

ClusterLike = Client | Cluster | str

LOCAL_MEMORY_BYTES = MEMORY_LIMIT
"""What this process may use, within a container's limit if it has one."""
WORKER_WAIT_S = 600
NUDGE_S = 30
# Dask's profiler samples all threads' frames. Python 3.11 can deadlock if it collects garbage then.
_NO_PROFILER = {"distributed.worker.profile.enabled": False}
GPU_RESOURCE = {"GPU": 1}
"""What a task that needs a GPU claims, so that a worker with one runs them one at a time."""
_log = logging.getLogger(__name__)


@contextmanager
def connect(
    cluster: ClusterLike, workers: int | None, store: Store, packages: Iterable[str] = ()
) -> Iterator[Client]:
    """A client for "local", "gateway", "kubernetes", a scheduler's address or a Dask cluster.

    A cluster that is started here ends with the block. One of the user's stays open. Its
    workers must have the driver's versions of `packages`, as of ogfcloud itself.
    """
    if workers and cluster not in ("local", "gateway", "kubernetes"):
        _log.warning("`workers` has no effect on a cluster that is already running.")
    with ExitStack() as stack:
        match cluster:
            case "local":
                yield stack.enter_context(_local(workers or CPU_COUNT))
                return
            case "gateway":
                client = stack.enter_context(gateway_cluster(workers))
            case "kubernetes":
                client = stack.enter_context(kubernetes_cluster(workers, store))
            case Client():
                client = cluster
            case _:  # an address, or a cluster object that has one
                client = stack.enter_context(_join(cluster))
        try:
            _check_workers(client, store, packages)
            with _kept_awake(client):
                yield client
        except (CancelledError, ClosedClientError, OSError) as error:
            if client.status == "running" and not isinstance(error, CommClosedError):
                raise
            raise InputError(
                "The connection to the Dask scheduler was lost. Check that the cluster is up, "
                "and run again to resume."
            ) from None


def declare_gpu(client: Client) -> None:
    """Give the resource to the worker of a local cluster."""
    client.run(_declare)


def workers_have_gpu(client: Client, library: GpuLibrary) -> bool:
    """Whether any worker declares a GPU. One that declares it and cannot use it is refused."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    declared = [name for name, one in workers.items() if one["resources"].get("GPU", 0) >= 1]
    if not declared:
        return False
    for worker, obstacle in client.run(gpu_obstacle, library, workers=declared).items():
        if obstacle:
            raise InputError(
                f"Worker {worker} declares a GPU, but {obstacle}. "
                "Put that right, or set `device: cpu`."
            )
    return True


def check_workers_read(client: Client, what: str, read: Callable[[], object]) -> None:
    """Refuse workers that cannot make a read which the driver can."""
    for worker, problem in client.run(_try_read, read, on_error="return").items():
        if problem:
            raise InputError(
                f"Worker {worker} cannot read {what}. {problem} Workers use their own keys and "
                "network, not the driver's."
            )


async def _declare(dask_worker: Worker) -> None:
    await dask_worker.set_resources(**GPU_RESOURCE)


@contextmanager
def _local(workers: int) -> Iterator[Client]:
    """Workers as threads of this process.

    The heavy code releases the GIL, so threads lose nothing, and they share one copy of the pixel
    table, need no ``__main__`` guard, accept no work from outside, and end with the driver.
    """
    with (
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),  # when offline
        dask.config.set(_NO_PROFILER),
    ):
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
        with cluster, Client(cluster, set_as_default=False) as client:
            yield client
    finally:
        free_memory()


def _join(address: Cluster | str) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {error}. "
            "Give `local`, `gateway`, `kubernetes` or an address such as tcp://host:8786."
        ) from None


@contextmanager
def _kept_awake(client: Client) -> Iterator[None]:
    """Send a trivial task now and then, so that a cluster is idle only when its driver is gone."""

    def nudge() -> None:
        if client.status == "running":
            fire_and_forget(client.submit(int, pure=False))

    with repeated(nudge, NUDGE_S):
        yield


def _check_workers(client: Client, store: Store, packages: Iterable[str]) -> None:
    # A task and not a plain wait, because an adaptive cluster starts no worker without one.
    first = client.submit(int, pure=False)
    if not client.nthreads():
        _log.warning("Waiting up to %d s for the cluster's first worker.", WORKER_WAIT_S)
    try:
        first.result(timeout=WORKER_WAIT_S)
    except TimeoutError:
        raise InputError(
            f"The cluster has had no worker for {WORKER_WAIT_S} s. Add one, or find why none "
            "starts: on Kubernetes, `ogfcloud follow` and `kubectl describe pod` say so."
        ) from None
    _check_versions(client, ["ogfcloud", "xgboost", *packages])
    probe = f"cache/probe/{uuid.uuid4().hex}"
    store.write(f"{probe}/driver", b"")
    try:
        answers = client.run(_try_store, store, probe, on_error="return")
    finally:
        store.remove(probe)
    for worker, problem in answers.items():
        if problem:
            raise InputError(f"Worker {worker} cannot use {store.root}: {problem}")


def _check_versions(client: Client, packages: list[str]) -> None:
    """A worker with other versions would give other numbers under the same cache keys."""
    for package in packages:
        # `version` is in the standard library, so this also runs where ogfcloud is missing.
        ask = _xgboost_version if package == "xgboost" else version
        for worker, theirs in client.run(ask, package, on_error="return").items():
            if theirs != ask(package):
                found = theirs if isinstance(theirs, str) else "none"
                raise InputError(
                    f"Worker {worker} needs {package} {ask(package)}, and has {found}. "
                    "Use one environment for the driver and the workers."
                )


def _xgboost_version(_: str) -> str:
    """The same release is also installed as xgboost-cpu and xgboost-cu12."""
    return xgboost.__version__


async def _try_read(read: Callable[[], object]) -> str | None:
    try:
        await asyncio.to_thread(read)
    except Exception as error:  # raised here, Dask would log the read's addresses with it
        return str(error) or type(error).__name__
    return None


async def _try_store(store: Store, probe: str) -> str | None:
    """On a worker: what keeps it from reading and writing the driver's store, if anything."""

    def attempt() -> str | None:
        try:
            store.check()
            if not store.exists(f"{probe}/driver"):
                return (
                    "it sees other files there than the driver does. Set `output` to storage "
                    "that they share, such as s3://..., and give both the same AWS_* variables."
                )
            store.write(f"{probe}/{uuid.uuid4().hex}", b"")
        except STORE_ERRORS as error:
            return explain(error)
        return None

    return await asyncio.to_thread(attempt)  # retries must not hold up the worker's heartbeat
