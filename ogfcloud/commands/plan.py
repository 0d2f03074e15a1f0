"""What a run will read, fit and hold, and whether a sample of each layer can be right."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import shapely
from dask.system import CPU_COUNT

from ogfcloud.commands.cost import Cost, WatchCost, cost_of, pixel_bytes
from ogfcloud.core.devices import check_own_gpu
from ogfcloud.core.inputs import Inputs
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.presence_inputs import PresenceInputs
from ogfcloud.cube.items import LayerItems
from ogfcloud.cube.probe import Probe, probe
from ogfcloud.engine.cluster import LOCAL_MEMORY_BYTES
from ogfcloud.errors import InputError, under_key
from ogfcloud.grid import Grid
from ogfcloud.io.files import is_local
from ogfcloud.io.remote import map_requests
from ogfcloud.pipeline import StudyInputs, check
from ogfcloud.report.notebook import facts_html
from ogfcloud.stages.cube import layer_notes
from ogfcloud.stages.parcels import buffer_advice
from ogfcloud.stages.watch import Watch
from ogfcloud.validation.buffers import fold_distances, widest_buffer_m
from ogfcloud.validation.folds import assign_folds


@dataclass(frozen=True)
class Plan:
    """The size of a study. Counts of fits are upper limits, and bytes are estimates."""

    shape: tuple[int, int]
    """The grid's rows and columns."""
    tiles: int
    parcels: int
    positives: int
    negatives: int
    sites: int
    """Known sites, which a presence-only study has in place of parcels."""
    layers: pd.DataFrame
    """Per layer: its source, bands, most columns of context, items, coverage and raw bytes."""
    values: pd.DataFrame
    """Per layer and band: the low, median and high value in a small window that was read."""
    fits: dict[str, int]
    """By stage. A study that only watches has none."""
    read_bytes: float
    stored_bytes: float
    memory_bytes: float
    """The peak of a worker with one thread."""
    local_memory_bytes: float
    """The peak of a run on all cores of this machine."""
    scratch_bytes: float
    """The most that a worker with one thread keeps in the temporary folder."""
    notes: list[str]

    def __repr__(self) -> str:
        facts = (f"{name:<9}{text}" for name, text in self._facts().items())
        notes = (f"\n{note}" for note in self.notes)
        tables = (f"\n{one.to_string(index=False)}" for one in (self._layers(), self._values()))
        return "\n".join([*facts, *tables, *notes])

    def _repr_html_(self) -> str:
        sample = facts_html("Values in a sample", {}, table=self._values(), notes=self.notes)
        return facts_html("Plan", self._facts(), table=self._layers()) + sample

    def _facts(self) -> dict[str, str]:
        fits = ", ".join(f"{stage} {count:,}" for stage, count in self.fits.items())
        classes = f"{self.positives:,} positive, {self.negatives:,} negative"
        labels = (
            {"Parcels": f"{self.parcels:,}: {classes}"} if self.parcels else {"Labels": classes}
        )
        learning = {
            **({"Sites": f"{self.sites:,} known"} if self.sites else labels),
            "Fits": f"at most {sum(self.fits.values()):,} ({fits})",
        }
        return {
            "Grid": f"{self.shape[1]:,} x {self.shape[0]:,} pixels, {self.tiles:,} tiles",
            **(learning if self.fits else {}),
            "Bytes": f"reads {_size(self.read_bytes)} and stores {_size(self.stored_bytes)}, "
            "before compression",
            "Memory": f"about {_size(self.memory_bytes)} a worker, or "
            f"{_size(self.local_memory_bytes)} on this machine's {CPU_COUNT} cores",
            "Scratch": f"up to {_size(self.scratch_bytes)} a worker, in the temporary folder",
        }

    def _layers(self) -> pd.DataFrame:
        coverage = self.layers["coverage"].map("{:.1%}".format)
        return self.layers.assign(coverage=coverage, bytes=self.layers["bytes"].map(_size))

    def _values(self) -> pd.DataFrame:
        return self.values.map(
            lambda cell: cell if isinstance(cell, str) else f"{float(f'{cell:.4g}'):,.10g}"
        )


@dataclass(frozen=True)
class _Work:
    """What a run, or else a watch, reads and needs."""

    cost: Cost
    grid: Grid
    found: dict[str, LayerItems]
    context: dict[str, int]
    """The most columns of context, for the layers that can get any."""
    notes: list[str]


def make_plan(inputs: StudyInputs, *, worker_gb: float | None) -> Plan:
    """Check a study's inputs and size it up. An output on S3 is taken to be meant for a cluster."""
    config = inputs.config
    work = _watching(inputs) if config.watch and not config.makes_map else _mapping(inputs)
    cost, grid, found = work.cost, work.grid, work.found
    if worker_gb or is_local(inputs.store.root):
        check_room(inputs, memory_gb=worker_gb, cost=cost)
    if isinstance(inputs, PresenceInputs):
        sites, parcels, labels, notes = len(inputs.sites), 0, pd.Series(), []
    else:
        sites, labels = 0, pd.Series(inputs.labelled_shapes[1])
        read = [inputs.parcels, inputs.labels if config.labels else None]
        notes = [note for one in read if one for note in one.notes]
        notes += _buffers_too_wide(inputs) if config.label_file and not config.from_result else []
        parcels = len(inputs.parcels.frame) if inputs.parcels else 0
    probes = _probe_layers(inputs, found)
    notes += [f"Layer {name}: {note}" for name, one in probes.items() for note in one.notes]
    values = pd.concat({name: one.ranges for name, one in probes.items()}, names=["layer"])
    cells = grid.area.area / grid.resolution_m**2
    layers = pd.DataFrame(
        {
            "layer": name,
            "source": one.source.source,
            "bands": len(one.layout.bands),
            "context": work.context.get(name, 0),
            "items": len(one.items),
            "coverage": one.coverage,
            "bytes": cells * one.coverage * pixel_bytes(one.layout),
        }
        for name, one in found.items()
    )
    return Plan(
        shape=(grid.geobox.height, grid.geobox.width),
        tiles=len(grid.tiles),
        parcels=parcels,
        positives=int((labels == 1).sum()),
        negatives=int((labels == 0).sum()),
        sites=sites,
        layers=layers,
        values=values.reset_index("layer").reset_index(drop=True),
        fits=cost.fits,
        read_bytes=cost.read_bytes,
        stored_bytes=cost.stored_bytes,
        memory_bytes=cost.memory_bytes(1),
        local_memory_bytes=cost.memory_bytes(CPU_COUNT),
        scratch_bytes=cost.scratch_bytes(1),
        notes=notes + work.notes,
    )


def _mapping(inputs: StudyInputs) -> _Work:
    check(inputs)
    cost, grid = cost_of(inputs), inputs.grid
    found = {name: inputs.items(name, grid) for name in inputs.config.predictors}
    notes = [*layer_notes(inputs, found, grid), *_ended(inputs)]
    notes += _watching(inputs).notes[-1:] if inputs.config.watch else []
    return _Work(cost, grid, found, {name: cost.context_columns([name]) for name in found}, notes)


def _watching(inputs: StudyInputs) -> _Work:
    """The last of its notes gives its size."""
    assert inputs.config.watch
    scenes = Watch.of(inputs, inputs.config.watch.layer).scenes
    cost = WatchCost(inputs, scenes)
    size = (
        f"`watch` learns from {len(scenes.baseline_days):,} days of {scenes.year} and follows "
        f"{len(scenes.later_days):,} later ones, for which it reads {_size(cost.read_bytes)} and "
        f"stores {_size(cost.stored_bytes)}. After that it reads only new scenes."
    )
    return _Work(cost, scenes.grid, {scenes.layer: scenes.found}, {}, [*scenes.notes, size])


def _probe_layers(inputs: StudyInputs, layers: dict[str, LayerItems]) -> dict[str, Probe]:
    """Sample every layer that a run reads, where there are labels and so should be forest."""
    shapes = inputs.sites if isinstance(inputs, PresenceInputs) else inputs.labelled_shapes[0]
    places, layers = shapely.point_on_surface(shapes), layers | inputs.first_items

    def sample(name: str) -> Probe:
        with under_key(f"layers.{name}"):
            return probe(layers[name], places)

    # Not `Store.at_once`: the providers are far away even when the output is on this disk.
    return dict(zip(layers, map_requests(sample, layers), strict=True))


def _buffers_too_wide(inputs: ParcelInputs) -> list[str]:
    """A run's folds may differ a little, as it also leaves out parcels that have no pixels."""
    settings, frame = inputs.config.validation, inputs.labels.frame.iloc[inputs.imaged]
    shapes, labels = inputs.labels.training_shapes[inputs.imaged], frame["label"].to_numpy(int)
    asked_km = [km for km in settings.buffers_km if km != "auto" and km > 0]
    if not asked_km:
        return []
    if "fold" in frame:
        folds = pd.factorize(frame["fold"])[0] + 1
    else:
        folds = assign_folds(shapes, labels, settings.folds, seed=inputs.config.seed).ids
    widest_m = widest_buffer_m(fold_distances(shapes, folds), folds, labels)
    return [
        f"Expect no skill to be given for a {km:g} km buffer. {buffer_advice(widest_m)}"
        for km in asked_km
        if km * 1000 > widest_m
    ]


def _ended(inputs: Inputs) -> list[str]:
    spans = {name: inputs.config.layers[name].years for name in inputs.config.predictors}
    return [
        f"The source of layer {name} ends in {span[1]}, so a model that uses it cannot be "
        "updated past that year."
        for name, span in spans.items()
        if span and span[1]
    ]


def check_room(
    inputs: StudyInputs,
    *,
    threads: int | None = None,
    memory_gb: float | None = None,
    cost: Cost | None = None,
) -> None:
    """Refuse a run that cannot fit on this machine, or in a worker with `memory_gb`."""
    if not memory_gb:
        check_own_gpu(inputs.config)
    cost, root = cost or cost_of(inputs), inputs.store.root
    threads = threads or (1 if memory_gb else CPU_COUNT)
    needed, limit = cost.memory_bytes(threads), memory_gb * 1e9 if memory_gb else LOCAL_MEMORY_BYTES
    if needed > limit:
        fewer = "Use fewer --workers" if cost.memory_bytes(1) <= limit else "Use more memory"
        raise InputError(
            f"The run needs about {_size(needed)} of memory, and has {_size(limit)}. {fewer}, "
            "fewer layers, a lower validation.pixels_per_parcel, or a higher grid.resolution_m."
        )
    scratch, folder = cost.scratch_bytes(threads), tempfile.gettempdir()
    if not memory_gb and scratch > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The run keeps up to {_size(scratch)} in {folder}, which has {_size(free)} free. "
            "Set TMPDIR to a folder with more space, or use fewer --workers."
        )
    # A run that has begun has used some of the space already. Compression rarely halves a cube.
    if is_local(root) and not Path(root, "cache").exists():
        free = shutil.disk_usage(
            next(p for p in [Path(root), *Path(root).parents] if p.exists())
        ).free
        if cost.stored_bytes / 2 > free:
            raise InputError(
                f"output: the run stores about {_size(cost.stored_bytes)}, and {root} has "
                f"{_size(free)} free. Make space, or choose another output or a coarser grid."
            )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
