"""Libraries that only some users install."""

from importlib import import_module
from types import ModuleType

from ogfcloud.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module, or name the extra that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. Add the `{extra}` extra: "
            f"pip install '.[{extra}]' in ogfcloud's folder."
        ) from None
