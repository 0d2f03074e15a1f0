"""Which of a study's work goes to a GPU, and whether its models can run at all."""

import logging
from importlib.util import find_spec

from ogfcloud.config.study import Config
from ogfcloud.core.series import Series
from ogfcloud.engine.cluster import declare_gpu, workers_have_gpu
from ogfcloud.engine.runner import Runner
from ogfcloud.errors import InputError
from ogfcloud.models.devices import ADD_TORCH, NO_GPU, GpuLibrary, gpu_obstacle
from ogfcloud.models.registry import MODELS

log = logging.getLogger(__name__)


def check_models(config: Config) -> None:
    """Refuse a study that needs a library which is missing, or a map that its model cannot make."""
    for name in config.models:
        config.kind_of(name).check_installed()
    if config.device == "cuda" and not find_spec("torch"):
        raise InputError(f"device: with `cuda`, the AOA is searched by PyTorch. {ADD_TORCH}")
    mappable = [config.map.model] if config.map.model else config.models
    if config.aoa.map and any(config.kind_of(name).halo for name in mappable):
        raise InputError(
            "aoa.map: a CNN cannot map the region. Name another model in map.model, or leave "
            "aoa.map out."
        )


def check_own_gpu(config: Config) -> None:
    """Refuse `device: cuda` for a run on this machine, unless it has a GPU that works."""
    if config.device != "cuda":
        return
    for library in ("torch", *(config.kind_of(name).gpu_library for name in config.models)):
        if library and (obstacle := gpu_obstacle(library)):
            raise InputError(
                f"device is `cuda`, but on this machine {obstacle}. Set `device: auto`, or run "
                "with --cluster on workers that have a GPU."
            )


class Devices:
    """Says which libraries' tasks go to a GPU. An answer holds for the whole run."""

    def __init__(self, config: Config, runner: Runner, *, local: bool) -> None:
        self._config = config
        self._runner = runner
        self._local = local
        self._answers: dict[GpuLibrary, bool] = {}

    @property
    def summary(self) -> dict[str, object]:
        """What a result says of the answers so far."""
        libraries = sorted(library for library, gpu in self._answers.items() if gpu)
        return {"used_gpu": True, "gpu_libraries": libraries} if libraries else {}

    def fits_on_gpu(self, model: str) -> bool:
        """Whether one of the study's models is fitted on a GPU."""
        return self._on_gpu(self._config.kind_of(model).gpu_library)

    def scores_on_gpu(self, model: str) -> bool:
        """Whether a kind of model is applied on one. Trees never are."""
        return MODELS[model].gpu_library == "torch" and self._on_gpu("torch")

    def searches_on_gpu(self) -> bool:
        """Whether the AOA is searched on one. `auto` does not bring in PyTorch for that alone."""
        libraries = {self._config.kind_of(name).gpu_library for name in self._config.models}
        return (self._config.device == "cuda" or "torch" in libraries) and self._on_gpu("torch")

    def _on_gpu(self, library: GpuLibrary | None) -> bool:
        if library is None or self._config.device == "cpu":
            return False
        if library not in self._answers:
            earlier = self._earlier_libraries()
            self._answers[library] = self._find(library) if earlier is None else library in earlier
            if earlier and library in earlier:
                self._runner.before_gpu_work.append(lambda: self._require(library))
        return self._answers[library]

    def _earlier_libraries(self) -> list[str] | None:
        """What took a GPU in the latest result, if it has these settings and all so far was cached.

        Asking the workers would start a cluster, only to do nothing or to fit everything again.
        """
        config, runner = self._config, self._runner
        if runner.connected or not (latest := Series(config).latest()):
            return None
        summary = latest.summary
        applied_stored_model = "model_year" in summary  # so it does not say where fits would go
        if applied_stored_model or summary["settings"] != config.published:
            return None
        return summary.get("gpu_libraries") if "used_gpu" in summary else []

    def _find(self, library: GpuLibrary) -> bool:
        """Whether the workers have a GPU for a library. They are then ready to take its tasks."""
        if self._local:
            check_own_gpu(self._config)
            if obstacle := gpu_obstacle(library):
                if obstacle != NO_GPU:
                    log.warning("The CPU is used, since %s.", obstacle)
                return False
            declare_gpu(self._runner.client)
            return True
        client = self._runner.client
        try:
            found = workers_have_gpu(client, library)
        except InputError as error:
            if self._config.device == "cuda":
                raise
            log.warning("%s Until then the CPU is used.", error)
            return False
        if not found and self._config.device == "cuda":
            raise InputError(
                "device is `cuda`, but no worker declares a GPU. Start some with "
                "`--resources GPU=1` (in the Helm chart, worker.gpus), or set `device: auto`."
            )
        return found

    def _require(self, library: GpuLibrary) -> None:
        if not self._find(library):
            raise InputError(
                "The latest result was made on a GPU. Some of its work must be redone, and these "
                "workers have none. Use workers with a GPU, or set `device: cpu` to fit anew."
            )
