"""Where models compute: on the CPU, unless the task that calls them was given a GPU."""

import ctypes
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Literal

import numpy as np
import xgboost

GpuLibrary = Literal["torch", "xgboost"]

NO_GPU = "there is no NVIDIA GPU with a driver"
ADD_TORCH = "Add the `cnn` extra: pip install '.[cnn]' in ogfcloud's folder."

_device: ContextVar[str] = ContextVar("device", default="cpu")


def device() -> str:
    """The device that the calling code should use, by the name that PyTorch and XGBoost know."""
    return _device.get()


@contextmanager
def use_device(name: str) -> Iterator[None]:
    """Send the models that are called inside the block to a device."""
    token = _device.set(name)
    try:
        yield
    finally:
        _device.reset(token)


def gpu_obstacle(library: GpuLibrary) -> str | None:
    """What keeps a library from using a GPU on this machine, if anything."""
    if not _count_gpus():
        return NO_GPU
    if library == "xgboost":
        return _fit_one_tree()
    if not find_spec("torch"):
        return "PyTorch is not installed"
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError):  # the first, if it was built without CUDA
        return f"PyTorch {torch.__version__} cannot use the GPU"
    return None


def device_of(booster: xgboost.Booster) -> str:
    """Where trees were really fitted. Asked for a GPU, XGBoost may only warn and take the CPU."""
    return json.loads(booster.save_config())["learner"]["generic_param"]["device"]


def _fit_one_tree() -> str | None:
    """Only a fit shows whether the driver and the card suit the CUDA that XGBoost was built for."""
    if not (built := xgboost.build_info())["USE_CUDA"]:
        return "XGBoost was built without CUDA"
    rows = xgboost.DMatrix(np.array([[0.0], [1.0]]), [0, 1], nthread=1)
    with suppress(xgboost.core.XGBoostError), xgboost.config_context(verbosity=0):
        if device_of(xgboost.train({"device": "cuda"}, rows, 1)).startswith("cuda"):
            return None
    cuda = built["CUDA_VERSION"][0]
    return (
        f"XGBoost {xgboost.__version__} cannot use the GPU, whose driver must support CUDA {cuda}"
    )


def _count_gpus() -> int:
    """Ask the driver, since PyTorch is optional and XGBoost has no call for this."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
