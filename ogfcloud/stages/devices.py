"""Which of a study's work goes to a GPU, and whether its models can run at all."""

from importlib.util import find_spec

from ogfcloud.config.study import Config
from ogfcloud.engine.gpus import declare_gpu, workers_have_gpu
from ogfcloud.errors import InputError
from ogfcloud.models.devices import ADD_TORCH, GpuLibrary, gpu_obstacle
from ogfcloud.models.registry import MODELS
from ogfcloud.stages.run import Run
from ogfcloud.stages.series import latest_of


def check_models(config: Config) -> None:
    """Refuse a study that needs a library which is missing, or a map that its model cannot make."""
    for name in config.models:
        MODELS[name].check_installed()
    if config.device == "cuda" and not find_spec("torch"):
        raise InputError(f"device: with `cuda`, the AOA is searched by PyTorch. {ADD_TORCH}")
    mappable = [config.map.model] if config.map.model else config.models
    if config.aoa.map and any(MODELS[name].halo for name in mappable):
        raise InputError(
            "aoa.map: a CNN cannot map the region. Name another model in map.model, or leave "
            "aoa.map out."
        )


def check_own_gpu(config: Config) -> None:
    """Refuse `device: cuda` for a run on this machine, unless it has a GPU that works."""
    if config.device != "cuda":
        return
    for library in ("torch", *(MODELS[name].gpu_library for name in config.models)):
        if library and (obstacle := gpu_obstacle(library)):
            raise InputError(
                f"device is `cuda`, but on this machine {obstacle}. Set `device: auto`, or run "
                "with --cluster on workers that have a GPU."
            )


def on_gpu(run: Run, library: GpuLibrary | None) -> bool:
    """Whether a library's tasks go to a GPU. The answer holds for the whole run."""
    return library is not None and run.get(_ASK[library])


def search_on_gpu(run: Run) -> bool:
    """Whether the AOA is searched on a GPU. `auto` does not bring in PyTorch for that alone."""
    libraries = {MODELS[name].gpu_library for name in run.config.models}
    return (run.config.device == "cuda" or "torch" in libraries) and on_gpu(run, "torch")


def _ask(run: Run, library: GpuLibrary) -> bool:
    if run.config.device == "cpu":
        return False
    if (earlier := _earlier_gpu_libraries(run)) is None:
        gpu = _find_gpu(run, library)
    elif gpu := library in earlier:
        run.runner.before_gpu_work.append(lambda: _require_gpu(run, library))
    if gpu:
        summary = run.findings.summary
        summary["used_gpu"] = True
        summary["gpu_libraries"] = sorted([*summary.get("gpu_libraries", ()), library])
    return gpu


def _earlier_gpu_libraries(run: Run) -> list[str] | None:
    """What took a GPU in the latest result, if it has these settings and all so far was cached.

    Asking the workers would then start a cluster, only to do nothing or to fit everything again.
    """
    if run.runner.connected or not (latest := latest_of(run.store, run.config.series)):
        return None
    summary = latest.summary
    applied_stored_model = "model_year" in summary  # so it does not say where fits would go
    if applied_stored_model or summary["settings"] != run.config.published:
        return None
    return summary.get("gpu_libraries") if "used_gpu" in summary else []


def _find_gpu(run: Run, library: GpuLibrary) -> bool:
    """Whether the workers have a GPU for a library. They are then ready to take its tasks."""
    if run.local:
        check_own_gpu(run.config)
        if gpu_obstacle(library):
            return False
        declare_gpu(run.runner.client)
        return True
    found = workers_have_gpu(run.runner.client, library)
    if not found and run.config.device == "cuda":
        raise InputError(
            "device is `cuda`, but no worker declares a GPU. Start some with `--resources GPU=1` "
            "(in the Helm chart, worker.gpus), or set `device: auto`."
        )
    return found


def _require_gpu(run: Run, library: GpuLibrary) -> None:
    if not _find_gpu(run, library):
        raise InputError(
            "The latest result was made on a GPU. Some of its work must be redone, and these "
            "workers have none. Use workers with a GPU, or set `device: cpu` to fit anew."
        )


_ASK = {"torch": lambda run: _ask(run, "torch"), "xgboost": lambda run: _ask(run, "xgboost")}
