"""From a path or URL to one layer of a vector file on this machine, with all the file's parts."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import pyogrio

from ogfcloud.errors import InputError, some, suggest
from ogfcloud.io.files import file_name, is_local, sidecars
from ogfcloud.io.names import plain_text
from ogfcloud.io.remote import download, map_requests

_PARQUET = (".parquet", ".geoparquet")
_ARCHIVES = (".zip", ".kmz", ".shz")
_IN_PARTS = (".shp", ".tab", ".mif", ".gml")
_MEMBER = re.compile(
    r"(?!__MACOSX/|(?:.*/)?\._).*?\.(?:(?:shp|gpkg|geojson|fgb|kml|gml|gpx|tab|mif)$|gdb(?=/|$))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Dataset:
    """A local file or folder, and the layer of it that is meant."""

    path: Path
    layer: str | None
    """None for GeoParquet, which GDAL does not read."""

    @property
    def suffix(self) -> str:
        """The ending that tells the format, in lower case."""
        return self.path.suffix.lower()

    def part(self, suffix: str) -> Path | None:
        """The file beside this one with another ending, if there is one."""
        names = map(self.path.with_suffix, (suffix, suffix.upper()))
        return next((name for name in names if name.exists()), None)


@contextmanager
def on_disk(location: str) -> Iterator[Path]:
    """The local path of a file, which is downloaded for the while if it is remote."""
    with TemporaryDirectory(prefix="ogfcloud-") as folder:
        yield _fetch(location, Path(folder))


def find_dataset(
    location: str, scratch: Path, *, layer: str | None = None, usual: tuple[str, ...] = ()
) -> Dataset:
    """Find the layer asked for, else a `usual` one, else the only one that holds shapes.

    Whatever has to be downloaded, unzipped or copied for that goes into the folder `scratch`.
    """
    path = _fetch(location, scratch)
    if path.suffix.lower() in _PARQUET:
        return Dataset(path, None)
    if path.suffix in (".dbf", ".shx") and path.with_suffix(".shp").exists():
        path = path.with_suffix(".shp")
    if "!" in str(path.parent):  # pyogrio would take the folder for an archive
        (scratch / "folder").symlink_to(path.parent.absolute(), target_is_directory=True)
        path = scratch / "folder" / path.name
    if is_local(location) and Path(f"{path}-wal").exists():
        # The file is open in a GIS. GDAL would move the log's edits into it and delete the log.
        shutil.copyfile(f"{path}-wal", scratch / f"{path.name}-wal")
        path = shutil.copyfile(path, scratch / path.name)
    zipped = path.suffix.lower() in _ARCHIVES
    root = f"/vsizip/{{{path}}}/" if zipped else f"{path}/"
    sources = [root + member for member in _members(path, zipped=zipped)] or [str(path)]
    source, name = _choose_layer(_layers(sources, root), location, layer, usual)
    if zipped and source.startswith(root):
        return Dataset(_unzip(path, source.removeprefix(root), scratch / "unzipped"), name)
    return Dataset(Path(source), name)


def _fetch(location: str, scratch: Path) -> Path:
    if is_local(location):
        if not Path(location).exists():
            raise FileNotFoundError("there is no such file")
        return Path(location)
    path = scratch / (file_name(location).name or "download")
    download(location, path)
    map_requests(lambda part: download(part, scratch / file_name(part)), sidecars(location))
    return path


def _members(path: Path, *, zipped: bool) -> list[str]:
    """The datasets in a folder or archive. GDAL misses those in subfolders, and a KMZ's columns."""
    if zipped:
        with ZipFile(path) as archive:
            names = archive.namelist()
        if len(names) == 1:
            return names
    elif path.is_dir() and path.suffix.lower() != ".gdb":
        names = [file.name for file in path.iterdir() if file.suffix.lower() in _IN_PARTS]
    else:
        return []
    return sorted({match[0] for name in names if (match := _MEMBER.match(name))})


def _unzip(path: Path, member: str, folder: Path) -> Path:
    stem = member.removesuffix(PurePath(member).suffix) + "."
    with ZipFile(path) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(stem)])
    return folder / member


def _layers(sources: list[str], root: str) -> dict[str, tuple[str, str]]:
    """The source and name of each layer with shapes. Namesakes go by their paths in the archive."""
    found = [
        (source, str(name))
        for source in sources
        for name, geometry_type in pyogrio.list_layers(source)
        if geometry_type is not None
    ]
    counts = Counter(plain_text(name) for _, name in found)
    layers = {}
    for source, name in found:
        shared = counts[plain_text(name)] > 1 and len(sources) > 1
        layers[f"{source.removeprefix(root)}:{name}" if shared else name] = source, name
    return layers


def _choose_layer(
    layers: dict[str, tuple[str, str]], location: str, wanted: str | None, usual: tuple[str, ...]
) -> tuple[str, str]:
    if not layers:
        raise InputError(f"{location} holds a table but no shapes. Give a vector file.")
    names = list(layers)
    if wanted := wanted or next((name for name in usual if name in layers), None):
        alike = [name for name in names if plain_text(name) == plain_text(wanted)]
        names = [wanted] if wanted in layers else alike
        if not names:
            raise InputError(f"{location} has no layer {wanted!r}. {suggest(wanted, layers)}")
    elif len(names) > 1:
        # A GPX file always has five layers, and a KML file has one for each folder.
        names = [name for name in names if _has_rows(*layers[name])] or names
    if len(names) > 1:
        raise InputError(
            f"{location} holds several layers: {some(names)}. Name one with `layer`, as in "
            f"{{path: {file_name(location)}, layer: {names[0]}}}."
        )
    return layers[names[0]]


def _has_rows(source: str, layer: str) -> bool:
    return len(pyogrio.read_bounds(source, layer=layer, max_features=1)[0]) > 0
