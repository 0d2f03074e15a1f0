"""The Python API."""

from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import xarray as xr

from ogfcloud.commands.alerts import Alerts, AlertSeries
from ogfcloud.commands.job import Job
from ogfcloud.commands.package import unpack
from ogfcloud.commands.plan import Plan, check_room, make_plan
from ogfcloud.commands.prune import prune
from ogfcloud.commands.status import status_of
from ogfcloud.commands.update import each_despite_failures, find_news, publish_update
from ogfcloud.commands.watch import Outlook, publish_alerts, watched_inputs
from ogfcloud.commands.webhook import announce, webhook_address
from ogfcloud.config.study import Config, config_from_dict, read_config
from ogfcloud.core.finished import Finished
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.run import open_run
from ogfcloud.core.series import Series
from ogfcloud.engine.cluster import ClusterLike
from ogfcloud.engine.lease import require_free
from ogfcloud.engine.storage_errors import explained
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.pipeline import check, read_inputs, run_pipeline, schedule
from ogfcloud.report.notebook import study_html
from ogfcloud.result import Result
from ogfcloud.stages.cube import build_layers


class Study:
    """Parcels, imagery and settings, from which maps are made.

    Every method reads the input files anew, and reuses whatever work they leave unchanged.
    A mistake in the inputs raises `InputError`.
    """

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise InputError("Make a study with `Study.from_file` or `Study.from_dict`.")
        self.config = config

    @classmethod
    def from_file(cls, path: str | Path) -> "Study":
        """Read a study file, or the study.yaml in a folder."""
        return cls(read_config(path))

    @classmethod
    def from_dict(cls, settings: dict[str, Any], folder: str | Path = ".") -> "Study":
        """Take the keys of a study file, with relative paths that start at `folder`.

        In place of any path, it takes a GeoDataFrame, a DataFrame, a DataArray or a Dataset. Each
        is copied now, so a later change to it needs a new study.
        """
        return cls(config_from_dict(settings, Path(folder).resolve()))

    @classmethod
    def from_submission(cls, output: str, path: str, folder: Path) -> "Study":
        """The study that `submit` left at `path` in a store, with its files copied to `folder`."""
        with explained(store := Store(output)):
            return cls(unpack(store, path, folder))

    def labels(self) -> gpd.GeoDataFrame:
        """The parcels or plots in the grid's CRS, with their ids and `label` (1, 0 or missing)."""
        if self.config.presences:
            raise InputError(
                "A study with `presences` draws its samples as it runs. Run it, then read the "
                'result\'s `table("samples")`.'
            )
        return ParcelInputs(self.config).labels.frame

    def plan(self, *, worker_gb: float | None = None) -> Plan:
        """Check the inputs, read a sample of each layer, and estimate the work. Writes nothing.

        A run that cannot fit on this machine, or in workers of `worker_gb`, is refused.
        """
        with explained(self._store):
            return make_plan(watched_inputs(self.config), worker_gb=worker_gb)

    def cube(
        self,
        client: ClusterLike | None = None,
        *,
        workers: int | None = None,
        progress: bool = True,
    ) -> xr.Dataset:
        """Build what is missing of the layers, and open them lazily.

        Each layer is a variable with dimensions (its bands, y, x), in physical units, with NaN
        where it is missing. The parameters are those of `run`.
        """
        inputs = read_inputs(self.config)
        with explained(self._store):
            inputs.check_layers(self.config.layers, inputs.grid)
            with open_run(inputs, client, workers=workers, progress=progress) as run:
                run.progress.begin("cube")
                layers = inputs.grid, self.config.layers
                cube = run.mending(lambda: build_layers(run, *layers)[0].to_xarray(run.store))
        return cube.assign_attrs(year=self.config.year) if self.config.year else cube

    def run(
        self,
        client: ClusterLike | None = None,
        *,
        until: str = "report",
        workers: int | None = None,
        progress: bool = True,
    ) -> Result | None:
        """Validate, map and publish. Finished work is reused, so a stopped run resumes.

        Parameters
        ----------
        client
            A Dask client or cluster, a scheduler's address, or "gateway" or "kubernetes" to start a
            cluster there for this run. Default: a cluster on this machine.
        until
            The last stage to run. If it is not the report, nothing is published or returned.
        workers
            The size of a cluster that is started for this run. Default: one per core on this
            machine, 4 on a Gateway, and the chart's `worker.replicas` on Kubernetes.
        progress
            Whether to show progress bars.
        """
        inputs = read_inputs(self.config)
        schedule(inputs, until=until)
        with explained(self._store):
            require_free(self._store)
            finished = Finished(inputs) if until == "report" else None
            if finished and (earlier := finished.recall()):
                with open_run(inputs, client, workers=workers, progress=False) as run:
                    run.progress.reuse_stages(earlier[1])
                return earlier[0]
            if until == "cube":
                inputs.check_layers(self.config.predictors, inputs.grid)
            else:
                check(inputs)
                if client in (None, "local"):
                    check_room(inputs, threads=workers)
            with open_run(inputs, client, workers=workers, progress=progress) as run:
                if (result := run_pipeline(run, until=until)) and finished:
                    finished.keep(run, result)
                return result

    def update(
        self,
        client: ClusterLike | None = None,
        *,
        workers: int | None = None,
        progress: bool = True,
    ) -> Result | None:
        """Look for new imagery and for edits, and publish a new version if there are any.

        The stored model is kept, unless the study says ``update: {retrain: true}``. With nothing
        new, this logs why, writes nothing and returns None. With no result yet, it is `run`,
        whose parameters it shares. If the study has `watch`, it does that too: see `alerts`.
        """
        watch = partial(self.watch, client, workers=workers, progress=progress)
        update = partial(self._update_map, client, workers, progress)
        if not self.config.watch:
            return update()
        if self.config.presences or not self.config.makes_map:
            watch()
            return None
        if self.results():
            return each_despite_failures(watch, update)[1]
        return each_despite_failures(update, watch)[0]  # the first map ranks the alerts

    def watch(
        self,
        client: ClusterLike | None = None,
        *,
        workers: int | None = None,
        progress: bool = True,
    ) -> Alerts:
        """Look for canopy loss in each scene after `year`, and publish the alerts. Needs no labels.

        Only new scenes are read. With none, it writes nothing and returns the alerts as they
        were. The parameters are those of `run`.
        """
        inputs = watched_inputs(self.config)
        webhook_address(self.config)
        with explained(self._store):
            outlook, alerts = Outlook.of(inputs), self.alerts()
            if alerts is None or alerts.summary["key"] != outlook.key:
                with open_run(inputs, client, workers=workers, progress=progress) as run:
                    alerts = run.mending(lambda: publish_alerts(run, outlook))
            announce(self.config, alerts)
        return alerts

    def alerts(self) -> Alerts | None:
        """The newest alerts that this study has published, if any. Computes nothing."""
        with explained(self._store):
            return AlertSeries(self.config).latest()

    def _update_map(
        self, client: ClusterLike | None, workers: int | None, progress: bool
    ) -> Result | None:
        with explained(self._store):
            # Beside the results of another name, this may be a study that was renamed mid-series.
            previous = self.latest() if Result.latest(self._store) else None
            if self.config.presences or (previous and previous.presence_only):
                raise InputError(
                    "`update` follows parcels through time, and does not apply to a presence-only "
                    "study or result. Use `run`, which redoes only what has changed."
                )
            if previous is None:
                return self.run(client, workers=workers, progress=progress)
            if (news := find_news(self.config, previous)) is None:
                return None
            if self.config.update.retrain and client in (None, "local"):
                check_room(news.inputs, threads=workers)
            with open_run(news.inputs, client, workers=workers, progress=progress) as run:
                return publish_update(run, news)

    def submit(self, *, workers: int | None = None) -> Job:
        """Start `run` as a job on Kubernetes, which outlives this process.

        Local input files are copied to the output first. The job can be followed and cancelled,
        and `job` finds it again later.
        """
        job = self.job()
        with explained(self._store):
            job.start(read_inputs(self.config), workers)
        return job

    def job(self) -> Job:
        """The job that `submit` started for this study, in any session."""
        return Job(self._series)

    def results(self) -> list[Result]:
        """Every result that this study has published, oldest first."""
        with explained(self._store):
            return self._series.all()

    def prune(self, keep: int, *, cache: bool = False) -> list[str]:
        """Delete this study's results but the newest `keep`, and if asked the cache.

        The newest year's result stays, and so does the earlier year's with which it is compared.
        Returns what went.
        """
        with explained(self._store):
            return prune(self._series, keep, cache=cache)

    def latest(self) -> Result:
        """The newest result that this study has published. Computes nothing."""
        with explained(self._store):
            return self._series.require_latest()

    def status(self) -> dict[str, Any]:
        """The state of the current or last run, and each stage's tasks done and in total."""
        return status_of(self.config)

    def __repr__(self) -> str:
        return f"Study({self.config.name!r}, output={self.config.output!r})"

    def _repr_html_(self) -> str:
        return study_html(self.config)

    @property
    def _series(self) -> Series:
        return Series(self.config)

    @property
    def _store(self) -> Store:
        return Store(self.config.output)
