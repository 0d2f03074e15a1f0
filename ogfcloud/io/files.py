"""Datasets, local or remote: the files that make them up, and a fingerprint of what they hold."""

import hashlib
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePath
from urllib.parse import quote, urljoin, urlsplit
from xml.etree import ElementTree

from ogfcloud.errors import InputError, ReadError
from ogfcloud.io.remote import (
    WEB,
    RefusedError,
    attempt,
    exists,
    file_system,
    map_requests,
    read_bytes,
    version,
)

# The endings of files that GDAL reads beside one, by that one's own ending, for which * stands.
_SIDECARS = {
    ".csv": ".csvt .prj",
    ".gml": ".gfs .xsd",
    ".gpkg": "*-wal",
    ".mif": ".mid",
    ".shp": ".cpg .dbf .prj .shx",
    ".tab": ".dat .dbf .id .ind .map",
} | dict.fromkeys((".tif", ".tiff"), "*.aux.xml *.msk .tfw")
_SIDECARS |= dict.fromkeys((".asc", ".bil", ".img", ".jp2", ".nc"), "*.aux.xml .hdr .prj")
# On disk, where a look costs nothing, these are tried too, after any file's name or its stem.
_LOCAL_SIDECARS = ".aux .aux.xml .cpg .dbf .hdr .msk .msk.ovr .ovr .prj .shx .tfw .wld .xml"
_MEMBER_TAGS = {"SourceFilename", "SourceDataset", "SrcDataSource"}
_ARCHIVES = (".zip", ".kmz", ".tar", ".tgz", ".gz")


def is_local(location: str) -> bool:
    """Whether a location is a path on this machine, not a URL."""
    return "://" not in location


def file_name(location: str) -> PurePath:
    """The last part of a path or URL, without any query, which may be a signature."""
    return PurePath(PurePath(location if is_local(location) else urlsplit(location).path).name)


def is_tiff(location: str) -> bool:
    """Whether a file is named as a TIFF is."""
    return file_name(location).suffix.lower() in (".tif", ".tiff")


def is_zarr(location: str) -> bool:
    """Whether a location is named as a Zarr store is, or is a local folder that holds one."""
    marks = (Path(location, name) for name in ("zarr.json", ".zgroup") if is_local(location))
    return file_name(location).suffix.lower() == ".zarr" or any(map(os.path.exists, marks))


def is_array_file(location: str) -> bool:
    """Whether it is Zarr or NetCDF, which xarray reads in place of GDAL."""
    return file_name(location).suffix.lower() in (".nc", ".nc4") or is_zarr(location)


def normalise(location: str, folder: Path) -> str:
    """A path made absolute from a folder, or a URL whose query and user part hold no spaces.

    A link is kept, since GDAL looks for sidecars beside it, unless only its target has any.
    """
    if not is_local(location):
        if " " not in location or not location.startswith(WEB):
            return location
        parts = urlsplit(location)
        netloc, query = (part.replace(" ", "%20") for part in (parts.netloc, parts.query))
        return parts._replace(netloc=netloc, query=query).geturl()
    path = folder / Path(location.replace("\\", "/")).expanduser()
    link, target = str(path.parent.resolve() / path.name), str(path.resolve())
    linked_file = path.is_symlink() and path.is_file() and path.suffix.lower() != ".vrt"
    return link if linked_file and (sidecars(link) or not sidecars(target)) else target


def sidecars(location: str) -> list[str]:
    """The files beside one that GDAL reads with it. Names are tried, for a folder can be huge."""
    name = file_name(location)
    endings = _SIDECARS.get(name.suffix.lower(), "").replace("*", name.suffix).split()
    if not is_local(location):
        path, mark, query = location.partition("?")
        stem, upper = path.removesuffix(name.suffix), name.suffix.isupper()
        cased = {*endings, *(ending.upper() for ending in endings if upper)}
        names = [stem + ending + mark + query for ending in sorted(cased)]
        return [
            one for one, found in zip(names, map_requests(_offered, names), strict=True) if found
        ]
    main, endings = Path(location), [*endings, *_LOCAL_SIDECARS.split()]
    cased = {*endings, *map(str.upper, endings)}
    beside = {main.with_name(base + ending) for base in (main.stem, main.name) for ending in cased}
    # SQLite keeps an open GeoPackage's edits in a log, which is empty while it is only read.
    log = main.with_name(f"{main.name}-wal")
    beside = beside | {log} if log.is_file() and log.stat().st_size else beside - {log}
    return [str(file) for file in sorted(beside - {main}) if file.is_file()]


def with_sidecars(path: str) -> list[Path]:
    """Every local file that makes up a dataset: a folder's contents, or a file and its sidecars."""
    if Path(path).is_dir():
        return sorted(file for file in Path(path).rglob("*") if file.is_file())
    return [Path(file) for file in (path, *sidecars(path))]


def members(location: str, window: tuple[slice, slice] | None = None) -> list[str]:
    """The datasets that a VRT draws on, at any depth; or those for some of its rows and columns."""
    found = [location]
    for dataset in found:  # which grows meanwhile
        if file_name(dataset).suffix.lower() == ".vrt":
            named = _named_in(dataset, window if dataset == location else None)
            found += [member for member in dict.fromkeys(named) if member not in found]
    return found[1:]


def fingerprint(location: str, *, with_members: bool = True) -> str:
    """A text that changes when the content of a dataset, its sidecars or its `members` does.

    A local file is hashed, so moving or touching it changes nothing. A remote file is known by
    the size and version tag that its server reports.
    """
    try:
        if is_zarr(location):
            parts = _chunk_marks(location)
        elif is_local(location):
            parts = [_hash(file, version(str(file))) for file in with_sidecars(location)]
        else:
            parts = map_requests(version, [location, *sidecars(location)])
    except OSError as error:
        raise ReadError(f"Cannot read {location}: {error}. Check the path.") from None
    for member in members(location) if with_members else ():
        parts.append(fingerprint(member, with_members=False))
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def location_of(gdal_name: str) -> str:
    """The file that holds what GDAL opens under a name.

    >>> location_of("/vsizip//vsicurl/https://example.org/a.zip/b.tif")
    'https://example.org/a.zip'
    >>> location_of('NETCDF:"/data/a.nc":height')
    '/data/a.nc'
    """
    if gdal_name.count('"') == 2:
        return location_of(gdal_name.split('"')[1])
    if gdal_name.startswith("vrt://"):
        return location_of(gdal_name.removeprefix("vrt://").partition("?")[0])
    if not gdal_name.startswith("/vsi"):
        return gdal_name
    handler, _, inner = gdal_name[1:].partition("/")
    if handler.removesuffix("_streaming") in ("vsicurl", "vsis3"):
        return inner if "curl" in handler else f"s3://{inner}"
    if handler not in ("vsizip", "vsitar", "vsigzip"):
        raise InputError(f"Changes to {gdal_name} cannot be seen. Give a path, https:// or s3://.")
    if inner.startswith("{"):
        return location_of(inner[1:].rpartition("}")[0])
    parts = (f"/{inner}" if inner.startswith("vsi") else inner).split("/")
    ends = (k for k, part in enumerate(parts, 1) if part.lower().endswith(_ARCHIVES))
    return location_of("/".join(parts[: next(ends, None)]))


def _named_in(vrt: str, window: tuple[slice, slice] | None) -> Iterator[str]:
    try:
        root = ElementTree.fromstring(read_bytes(vrt))
    except ElementTree.ParseError as error:
        raise ReadError(f"Cannot read {vrt} as a VRT: {error}. Build it again.") from None
    for source in root.iter():
        if window and (place := source.find("DstRect")) is not None and _is_off(place, window):
            continue
        for tag in (tag for tag in source if tag.tag in _MEMBER_TAGS and tag.text):
            name = location_of(str(tag.text).strip())
            relative = ("relativetovrt", "1") in ((k.lower(), value) for k, value in tag.items())
            if not is_local(name):
                yield name
            elif relative and not is_local(vrt):  # urljoin knows only the web's schemes
                scheme, _, rest = vrt.partition("://")
                name = quote(name) if vrt.startswith(WEB) else name
                yield scheme + urljoin(f"http://{rest}", name).removeprefix("http")
            else:
                folder = Path(vrt).resolve().parent if relative else Path.cwd()
                yield os.path.normpath(folder / name)


def _is_off(place: ElementTree.Element, window: tuple[slice, slice]) -> bool:
    """Whether a VRT puts a member wholly outside some rows and columns."""
    starts, sizes = ([float(place.get(axis + k, 0)) for axis in "yx"] for k in ("Off", "Size"))
    edges = zip(starts, sizes, window, strict=True)
    return any(start > span.stop or start + size < span.start for start, size, span in edges)


def _chunk_marks(store: str) -> list[str]:
    """With their names, which alone say where the chunks lie."""
    if store.startswith(WEB):
        raise InputError(f"Changes to {store} cannot be seen. Download it, or give it as s3://.")
    if is_local(store):
        files = {file.relative_to(store).as_posix(): file for file in with_sidecars(store)}
        return [name + _hash(file, version(str(file))) for name, file in files.items()]
    system, root = file_system(store)
    found = attempt(store, lambda: system.find(root, detail=True))
    return [name.removeprefix(root) + found[name]["ETag"] for name in sorted(found)]


def _offered(location: str) -> bool:
    try:
        return exists(location)
    except RefusedError:  # GDAL cannot read it either
        return False


@lru_cache(maxsize=100_000)
def _hash(file: Path, stamp: str) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
