"""Where models compute: on the CPU, unless the task that calls them was given a GPU."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Literal

import xgboost

GpuLibrary = Literal["torch", "xgboost"]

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
        return "there is no NVIDIA GPU with a driver"
    if library == "xgboost":
        return None if xgboost.build_info()["USE_CUDA"] else "XGBoost was built without CUDA"
    if not find_spec("torch"):
        return "PyTorch is not installed"
    import torch

    return None if torch.cuda.is_available() else f"PyTorch {torch.__version__} cannot use the GPU"


def _count_gpus() -> int:
    """Ask the driver, since PyTorch is optional and XGBoost has no call for this."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
