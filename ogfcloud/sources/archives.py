"""The rasters inside a zip archive, listed without downloading it."""

from zipfile import BadZipFile, ZipFile

import fsspec

from ogfcloud.errors import InputError, ReadError
from ogfcloud.io.files import file_name
from ogfcloud.io.remote import retrying, version


def zipped_rasters(location: str) -> list[str]:
    """The names of the GeoTIFFs in a zip archive, of which there is one at least; else none."""
    if file_name(location).suffix.lower() != ".zip":
        return []
    version(location)  # names a missing file at once, which fsspec cannot tell from a busy server
    try:
        names = retrying(lambda error: "://" in location)(_members, location)
    except Exception as error:  # each of fsspec's clients has errors of its own
        fault = (
            "it is not a whole zip file" if isinstance(error, BadZipFile) else "no usable answer"
        )
        raise ReadError(f"Cannot read {location}: {fault}. Download it again.") from None
    rasters = [name for name in names if name.lower().endswith((".tif", ".tiff"))]
    if rasters := sorted(name for name in rasters if not name.startswith("__MACOSX/")):
        return rasters
    raise InputError(f"{location} holds no GeoTIFF. Unzip it and name the raster file.")


def _members(location: str) -> list[str]:
    filesystem, path = fsspec.url_to_fs(location)
    with filesystem.open(path, block_size=2**16) as stream, ZipFile(stream) as archive:
        return archive.namelist()
