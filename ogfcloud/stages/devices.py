"""Which of a study's work goes to a GPU, and whether its models can run at all."""

from importlib.util import find_spec

from ogfcloud.config import Config
from ogfcloud.errors import InputError
from ogfcloud.models.devices import ADD_TORCH, GpuLibrary, gpu_obstacle
from ogfcloud.models.registry import MODELS
from ogfcloud.result import Result
from ogfcloud.runtime.gpus import declare_gpu, workers_have_gpu
from ogfcloud.stages.run import Run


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
    config = run.config
    if config.device == "cpu" or (config.device == "auto" and _repeats_cpu_result(run)):
        return False
    if run.local:
        check_own_gpu(config)
        if gpu_obstacle(library):
            return False
        declare_gpu(run.runner.client)
    elif not workers_have_gpu(run.runner.client, library):
        if config.device == "auto":
            return False
        raise InputError(
            "device is `cuda`, but no worker declares a GPU. Start some with `--resources GPU=1` "
            "(in the Helm chart, worker.gpus), or set `device: auto`."
        )
    run.findings.summary["used_gpu"] = True
    return True


def _repeats_cpu_result(run: Run) -> bool:
    """Whether the latest result has these settings and took no GPU, and all so far was cached.

    Asking the workers would then start a cluster, only to do nothing or to fit everything again.
    """
    if "client" in vars(run.runner) or not (latest := Result.latest(run.store)):
        return False
    return latest.summary["settings"] == run.config.published and "used_gpu" not in latest.summary


_ASK = {"torch": lambda run: _ask(run, "torch"), "xgboost": lambda run: _ask(run, "xgboost")}
