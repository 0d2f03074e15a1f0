"""What the stages of one run share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pandas as pd

from ogfcloud.engine.cluster import ClusterLike, connect
from ogfcloud.engine.lease import Lease
from ogfcloud.engine.progress import Progress
from ogfcloud.engine.records import Record, load
from ogfcloud.engine.runner import Runner
from ogfcloud.engine.tasks import Task
from ogfcloud.grid import Grid, Tile
from ogfcloud.result import LATEST, read_versioned
from ogfcloud.stages.inputs import Inputs
from ogfcloud.stages.items import Found, Item, copy_to_store

T = TypeVar("T")


@dataclass(frozen=True)
class Raster:
    """A map whose tiles lie in task records."""

    grid: Grid
    tiles: list[tuple[Tile, str]]
    plane: str
    """The name of the (y, x) array in each record."""
    dtype: str
    description: str
    tags: dict[str, Any] = field(default_factory=dict)


@dataclass
class Findings:
    """What stages leave for the result. A run that finds the same again publishes nothing new."""

    summary: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Sentences that a reader of the map should know."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    parcels: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Columns for the GeoPackage, with a row per parcel."""
    rasters: dict[str, Raster] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    items: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The STAC items behind each layer."""


class Run:
    """A study being computed, under the lease of its store."""

    def __init__(self, inputs: Inputs, runner: Runner, lease: Lease, *, local: bool) -> None:
        self.inputs = inputs
        self.config = inputs.config
        self.store = inputs.store
        self.runner = runner
        self.lease = lease
        self.local = local
        """Whether workers share this process, and so its files."""
        self.findings = Findings()
        self._copies: dict[int, Item] = {}
        self._outputs: dict[Callable[..., Any], Any] = {}

    def get(self, stage: Callable[["Run"], T]) -> T:
        """A stage's output. The stage runs the first time that it is asked for."""
        if stage not in self._outputs:
            self.lease.check()
            self._outputs[stage] = stage(self)
        return self._outputs[stage]

    def gather(self, stage: str, tasks: Sequence[Task], *names: str) -> list[Record]:
        """Finish tasks, and load their records or the named values of them."""
        return [load(self.store, address, *names) for address in self.runner.compute(stage, tasks)]

    def use_items(self, layer: str, grid: Grid) -> Found:
        """A layer's items, which from now on are kept, and are listed in the result."""
        found = self.inputs.found(layer, grid)
        found.freeze(self.store)
        self.findings.items[self.inputs.listing(layer, grid)] = found.published
        return found

    def items_for_workers(self, found: Found, tile: Tile) -> list[Item]:
        """The items that affect a tile, with addresses at which the workers can read them."""
        items = [found.items[position] for position in found.by_tile[tile]]
        if self.local:
            return items
        for item in items:
            if id(item) not in self._copies:
                self._copies[id(item)] = copy_to_store(self.store, item)
        return [self._copies[id(item)] for item in items]


@contextmanager
def open_run(
    inputs: Inputs, cluster: ClusterLike, *, workers: int | None, progress: bool
) -> Iterator[Run]:
    """Take the lease, and clean up whatever the run starts."""
    read_versioned(inputs.store, LATEST)  # nothing is written to an output of a newer format
    with ExitStack() as stack:
        lease = stack.enter_context(Lease(inputs.store))
        runner = Runner(
            inputs.store,
            stack.enter_context(Progress(inputs.store, show=progress)),
            lambda: stack.enter_context(connect(cluster, workers, inputs.store)),
        )
        yield Run(inputs, runner, lease, local=cluster == "local")
