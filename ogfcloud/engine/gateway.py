"""A cluster from the Dask Gateway that Dask's configuration names, as it does on a JupyterHub."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import aiohttp
import dask.config
from distributed import Client, Scheduler

from ogfcloud.engine.extras import import_extra
from ogfcloud.errors import InputError

WORKERS = 4
IDLE_TIMEOUT_S = 1800


@contextmanager
def gateway_cluster(workers: int | None) -> Iterator[Client]:
    """Start a cluster that ends with the block, or by itself if this process is lost."""
    library = import_extra("dask_gateway", "gateway")
    if not (address := dask.config.get("gateway.address", None)):
        raise InputError(
            "No Dask Gateway is configured. Run this on a JupyterHub that has one, or set "
            "DASK_GATEWAY__ADDRESS."
        )
    refusals = (library.GatewayClusterError, library.GatewayServerError, aiohttp.ClientError)
    with ExitStack() as stack:
        try:
            gateway = stack.enter_context(library.Gateway())
            cluster = stack.enter_context(gateway.new_cluster(shutdown_on_close=True))
            client = stack.enter_context(cluster.get_client(set_as_default=False))
            _end_when_idle(client, IDLE_TIMEOUT_S)
            cluster.scale(workers or WORKERS)
        except (*refusals, OSError, ValueError) as error:
            raise InputError(
                f"The Dask Gateway at {address} started no cluster: {error}. "
                "Check the DASK_GATEWAY__* variables, or ask its administrator."
            ) from None
        yield client


def _end_when_idle(client: Client, seconds: float) -> None:
    """Turn on the Gateway's idle timeout, which is off by default and is no client option."""

    # Nested, so that it is sent whole to a scheduler that may lack ogfcloud.
    async def set_timeout(dask_scheduler: Scheduler) -> None:
        service = dask_scheduler.services["gateway"]
        if not service.idle_timeout:
            service.idle_timeout = seconds
            service.check_idle_task = asyncio.create_task(service.check_idle())

    client.run_on_scheduler(set_timeout)
