"""Input files, local or remote: where they are, and a fingerprint of what they hold."""

import hashlib
from functools import lru_cache
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from ogfcloud.errors import ReadError
from ogfcloud.io.remote import version

# Files that GDAL reads beside the one that is named.
_SIDECARS = ".aux.xml .cpg .dbf .msk .msk.ovr .ovr .prj .shx .tfw .wld .xml"


def is_local(location: str) -> bool:
    """Whether a location is a path on this machine, not a URL."""
    return "://" not in location


def file_name(location: str) -> PurePath:
    """The last part of a path or URL, without any query, which may be a signature."""
    return PurePath(PurePath(location if is_local(location) else urlsplit(location).path).name)


def with_sidecars(path: str) -> list[Path]:
    """Every local file that makes up a dataset: a folder's contents, or a file and its sidecars."""
    main = Path(path)
    if main.is_dir():
        return sorted(file for file in main.rglob("*") if file.is_file())
    # Names are tried, not listed: a mirror's folder can hold a million files.
    endings = (*_SIDECARS.split(), *_SIDECARS.upper().split())
    beside = {main.with_name(base + end) for base in (main.stem, main.name) for end in endings}
    return [main, *sorted(file for file in beside - {main} if file.is_file())]


def fingerprint(location: str) -> str:
    """A text that changes when a file's content does.

    A local dataset is hashed, so moving or touching it changes nothing. A remote file is known by
    the size and version tag that its server reports.
    """
    try:
        if is_local(location):
            parts = [_hash(file, version(str(file))) for file in with_sidecars(location)]
        else:
            parts = [version(location)]
    except OSError as error:
        raise ReadError(f"Cannot read {location}: {error}. Check the path.") from None
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


@lru_cache(maxsize=100_000)
def _hash(file: Path, stamp: str) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
