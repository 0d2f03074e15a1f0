"""Find out whether the workers have a GPU. Those that do declare the Dask resource `GPU`."""

from distributed import Client, Worker

from ogfcloud.errors import InputError
from ogfcloud.models.devices import GpuLibrary, gpu_obstacle

RESOURCE = {"GPU": 1}
"""What a task that needs a GPU claims, so that a worker with one runs them one at a time."""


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


async def _declare(dask_worker: Worker) -> None:
    await dask_worker.set_resources(**RESOURCE)
