"""Estimators as files that run no code of their own when they are loaded."""

import hmac
import pickle
import pkgutil
from threading import Lock
from typing import Any

import cloudpickle

from ogfcloud.errors import InputError, some

LIBRARIES = ("imblearn", "lightgbm", "sklearn", "xgboost")
"""Those whose classes a saved estimator may be made of."""

_SEALED = b"sealed pickle\n"
_PLAIN = {
    "builtins.bytearray",
    "builtins.slice",
    "collections.OrderedDict",
    "collections.defaultdict",
    "numpy.dtype",
}
_HARMLESS_FUNCTIONS = ("sklearn.feature_selection.", "sklearn.utils.validation.")
_loading = Lock()  # NPY headers are parsed by `ast`, which Python 3.11 cannot run in two threads


def to_skops(value: Any) -> bytes | None:
    """An estimator in the format of skops, or None if `from_skops` could not load it."""
    import skops.io  # slow to import

    try:
        content = skops.io.dumps(value)
    except (TypeError, AttributeError, pickle.PicklingError, RecursionError):
        return None
    with _loading:
        return (
            content if all(map(_is_trusted, skops.io.get_untrusted_types(data=content))) else None
        )


def from_skops(content: bytes) -> Any:
    """Load what `to_skops` gave. A file that names any other code is refused."""
    import skops.io

    with _loading:
        named = skops.io.get_untrusted_types(data=content)
        if strange := [name for name in named if not _is_trusted(name)]:
            raise InputError(
                f"The saved model needs {some(strange)}, which is not installed or is no class of "
                f"{some(LIBRARIES)}. Install its library, or fit the model again."
            )
        return skops.io.loads(content, trusted=named)


def seal(value: Any, secret: bytes) -> bytes:
    """A pickle that only a holder of the secret will open, for passing between tasks."""
    content = cloudpickle.dumps(value)
    return _SEALED + hmac.digest(secret, content, "sha256") + content


def is_sealed(content: bytes) -> bool:
    """Whether `seal` gave it."""
    return content.startswith(_SEALED)


def unseal(content: bytes, secret: bytes | None) -> Any:
    """Open what `seal` gave. Whoever else can write to the store cannot forge it."""
    signature, body = content[len(_SEALED) :][:32], content[len(_SEALED) + 32 :]
    if not (secret and hmac.compare_digest(signature, hmac.digest(secret, body, "sha256"))):
        raise InputError(
            "A cached model is a pickle that this Python session did not write, so it is not "
            "opened. Delete the cache with `ogfcloud prune --cache`, and run again."
        )
    return cloudpickle.loads(body)


def _is_trusted(name: str) -> bool:
    if name in _PLAIN or name.partition(".")[0] not in LIBRARIES:
        return name in _PLAIN
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        return False
    home = f"{getattr(found, '__module__', '')}."  # a library's module also holds what it imports
    if isinstance(found, type):
        return home.partition(".")[0] in (*LIBRARIES, "_loss")
    return home.startswith(_HARMLESS_FUNCTIONS)
