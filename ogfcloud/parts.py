"""Sources, models and analyses by name: our own, and those that other packages add."""

import hashlib
import sys
from collections.abc import Container, Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points, version
from pathlib import Path
from typing import Any, TypeVar

from ogfcloud.errors import InputError, suggest

T = TypeVar("T")

_GROUPS = ("sources", "models", "analyses")


class Registry(Mapping[str, type[T]]):
    """The classes of the entry-point group ``ogfcloud.GROUP``. Each is imported when first used.

    Parameters
    ----------
    own
        Our own parts as ``module:Class`` within ``ogfcloud.GROUP``. No package can replace one.
    """

    def __init__(self, group: str, **own: str) -> None:
        self._group = group
        self._own = {
            name: EntryPoint(name, f"ogfcloud.{group}.{place}", f"ogfcloud.{group}")
            for name, place in own.items()
        }

    def __getitem__(self, name: str) -> type[T]:
        if name in self._own:
            return self._own[name].load()
        points = [point for point in _installed(self._group) if point.name == name]
        if not points:
            raise InputError(
                f"No installed package adds {name!r} to ogfcloud's {self._group}. "
                f"{suggest(name, self)}"
            )
        if len(points) > 1:
            rivals = " and ".join(point.value for point in points)
            raise InputError(f"Both {rivals} are called {name!r}. Uninstall one of their packages.")
        try:
            part = points[0].load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"Cannot load {name!r} from {points[0].value}: {error}.") from error
        version_of(part)  # now, while its files are still those that were imported
        return part

    def used(self, names: Container[str]) -> dict[str, type[T]]:
        """Our own parts, and those others that are named. Installing a package changes no study."""
        return {name: self[name] for name in self if name in self._own or name in names}

    def __contains__(self, name: object) -> bool:
        return name in self._own or name in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._own | {point.name: point for point in _installed(self._group)})

    def __len__(self) -> int:
        return len(list(iter(self)))


def package_of(part: Any) -> str | None:
    """The name of the installed package that added a class or function. None for our own."""
    top = part.__module__.partition(".")[0]
    points = (point for group in _GROUPS for point in _installed(group))
    return next((p.dist.name for p in points if p.dist and p.module.partition(".")[0] == top), None)


@cache
def version_of(part: Any) -> str:
    """A text that changes with another package's version, and with edits to a part's folder.

    It is empty for our own classes and functions, which `CACHE_FORMAT` covers.
    """
    if part.__module__.partition(".")[0] == "ogfcloud":
        return ""
    module, code = sys.modules[part.__module__], hashlib.sha256()
    if file := getattr(module, "__file__", None):
        for path in sorted(Path(file).parent.rglob("*.py")) if module.__package__ else [Path(file)]:
            code.update(path.read_bytes())
    package = package_of(part)
    return f"{package} {package and version(package)} {code.hexdigest()[:12]}"


@cache
def _installed(group: str) -> list[EntryPoint]:
    return sorted(entry_points(group=f"ogfcloud.{group}"), key=lambda point: point.name)
