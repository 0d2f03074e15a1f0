"""Input files, local or remote: where they are, and a fingerprint of what they hold."""

import hashlib
from functools import lru_cache
from glob import escape
from pathlib import Path

import fsspec

from ogfcloud.errors import ReadError

# Files that GDAL reads beside the one that is named.
_SIDECARS = {".cpg", ".dbf", ".msk", ".ovr", ".prj", ".shx", ".tfw", ".wld", ".xml"}


def is_local(location: str) -> bool:
    """Whether a location is a path on this machine, not a URL."""
    return "://" not in location


def with_sidecars(path: str) -> list[Path]:
    """Every local file that makes up a dataset: a folder's contents, or a file and its sidecars."""
    main = Path(path)
    if main.is_dir():
        return sorted(file for file in main.rglob("*") if file.is_file())
    beside = main.parent.glob(f"{escape(main.stem)}.*")
    return [main, *sorted(file for file in beside if file.suffix.lower() in _SIDECARS)]


def fingerprint(location: str) -> str:
    """A text that changes when a file's content does.

    A local dataset is hashed, so moving or touching it changes nothing. A remote file is known by
    the size and version tag that its server reports.
    """
    try:
        if is_local(location):
            parts = [_hash(file, *_stamp(file)) for file in with_sidecars(location)]
        else:
            filesystem, path = fsspec.url_to_fs(location)
            info = filesystem.info(path)
            parts = [str(info.get(name)) for name in ("size", "ETag", "Last-Modified")]
    except OSError as error:
        raise ReadError(f"Cannot read {location}: {error}. Check the path.") from None
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def _stamp(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=100_000)
def _hash(file: Path, *stamp: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
