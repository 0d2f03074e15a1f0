"""A run: the means by which stages compute. It holds nothing that they have found."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from ogfcloud.core.devices import Devices
from ogfcloud.core.inputs import Inputs
from ogfcloud.cube.items import Item, LayerItems, TileItems, copy_to_store
from ogfcloud.cube.probe import remote_window
from ogfcloud.engine.bundles import forget_bundles
from ogfcloud.engine.cluster import ClusterLike, check_workers_read, connect
from ogfcloud.engine.formats import LATEST, read_versioned
from ogfcloud.engine.keys import digest
from ogfcloud.engine.lease import Lease
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.runner import Runner
from ogfcloud.errors import InputError
from ogfcloud.grid import Tile
from ogfcloud.threads import single_threaded_blas

if TYPE_CHECKING:
    from distributed import Client


class Run(Runner):
    """A study being computed, under the lease of its store."""

    def __init__(
        self,
        inputs: Inputs,
        lease: Lease,
        progress: Progress,
        stack: ExitStack,
        cluster: ClusterLike,
        workers: int | None,
    ) -> None:
        config, store = inputs.config, inputs.store
        super().__init__(
            store,
            progress,
            lambda: self._checked(
                stack.enter_context(connect(cluster, workers, store, config.packages))
            ),
        )
        self.inputs = inputs
        self.config = config
        self.lease = lease
        self._local = cluster == "local"
        self.devices = Devices(config, self, local=self._local)
        self._copies: dict[str, Item] = {}
        self._copied: dict[tuple, str] = {}

    @contextmanager
    def reading(self, inputs: Inputs) -> Iterator[None]:
        """Compute on other inputs for the length of a block, such as those of another year."""
        own, self.inputs, self.config = self.inputs, inputs, inputs.config
        try:
            yield
        finally:
            self.inputs, self.config = own, own.config

    def tile_items(self, found: LayerItems, tile: Tile) -> TileItems:
        """The items that affect a tile, with addresses at which the workers can read them."""
        items = self.for_workers(found, found.by_tile[tile])
        key = digest(found.source, found.layout, found.key_of(tile))
        return TileItems(found.source, found.layout, items, key)

    def for_workers(self, found: LayerItems, positions: Sequence[int]) -> list[Item]:
        """Some of a layer's items, with addresses at which the workers can read them."""
        items = {found.keys[position]: found.items[position] for position in positions}
        if new := [] if self._local else [key for key in items if key not in self._copies]:
            copies = copy_to_store(self.store, [items[key] for key in new], self._copied)
            self._copies |= zip(new, copies, strict=True)
        return [self._copies.get(found.keys[at], found.items[at]) for at in positions]

    def _checked(self, client: "Client") -> "Client":
        """A cluster whose workers can read every layer, some of which are needed only hours on."""
        for name, found in () if self._local else self.inputs.first_items.items():
            if sample := remote_window(found):
                check_workers_read(client, f"layers.{name}", partial(sample[0].read, sample[1]))
        return client


@contextmanager
def open_run(
    inputs: Inputs, cluster: ClusterLike | None, *, workers: int | None, progress: bool
) -> Iterator[Run]:
    """Take the lease, and clean up whatever the run starts."""
    if isinstance(cluster, int):
        raise InputError(
            f"client is {cluster!r}. Give a Dask client or cluster, an address, `gateway` or "
            "`kubernetes`. The size of a cluster goes in `workers`."
        )
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}. Give 1 or more, or leave it out.")
    read_versioned(inputs.store, LATEST)  # nothing is written to an output of a newer format
    # More threads round sums differently, and the driver's figures are in the keys of later tasks.
    with single_threaded_blas(), ExitStack() as stack:
        lease = stack.enter_context(Lease(inputs.store, inputs.config.name))
        shown = stack.enter_context(Progress(inputs.store, inputs.config.name, show=progress))
        run = Run(inputs, lease, shown, stack, cluster or "local", workers)
        stack.callback(forget_bundles)
        stack.enter_context(run.answers.saving(lease.check))
        yield run
