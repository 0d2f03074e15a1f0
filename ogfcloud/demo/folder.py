"""Put the demo in a folder, without harm to anything that is there."""

import json
import math
import shutil
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from ogfcloud.demo.forestry import write_forestry
from ogfcloud.demo.landscape import CRS, NOTICE, YEAR, Landscape
from ogfcloud.demo.rasters import write_rasters
from ogfcloud.errors import InputError, some, suggest

_SMALLEST, _LARGEST = 0.1, 50
_DATA, _RECORD, _STUDY = "simulated", "simulation.json", "study.yaml"
_PRESETS = ("paper",)
_DRAFT = ".ogfcloud-demo-"
_LEFT_BY_BROWSERS = (".DS_Store", ".ipynb_checkpoints", "Thumbs.db", "desktop.ini")


def write_demo(folder: Path, *, size: float = 1, preset: str | None = None) -> Path:
    """Simulate the demo's landscape in a folder, and return the path of its study file.

    Parameters
    ----------
    folder
        As for `write_landscape`.
    size
        Scales the number of pixels, from 0.1 to 50. The extent stays the same, and with it the
        meaning of a buffer. Above 1, parcels grow both in number and in pixels.
    preset
        ``paper`` labels the parcels from raw records, and switches on every analysis.
    """
    if preset is not None and preset not in _PRESETS:
        raise InputError(f"The demo has no preset {preset!r}. {suggest(preset, _PRESETS)}")
    if not _SMALLEST <= size <= _LARGEST:
        raise InputError(f"size is {size}. Give a number from {_SMALLEST} to {_LARGEST}.")
    usual, more = Landscape(), min(size, math.sqrt(size))
    landscape = Landscape(
        n_parcels=round(usual.n_parcels * more),
        n_labelled=round(usual.n_labelled * more),
        resolution_m=round(usual.resolution_m / math.sqrt(size)),
    )
    return write_landscape(landscape, folder, preset=preset)


def write_landscape(landscape: Landscape, folder: Path, *, preset: str | None = None) -> Path:
    """Write a landscape's files and a study of them, and return the study file's path.

    Parameters
    ----------
    landscape
        What to simulate.
    folder
        A new or empty folder, or one that holds this same landscape. Nothing in it is replaced.
    preset
        As for `write_demo`.
    """
    folder = Path(folder).expanduser()
    chosen = {"preset": preset} if preset else {}
    record = json.dumps({"notice": NOTICE, **asdict(landscape), **chosen}, indent=2)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        simulated = _holds(folder, record)
        # Each part appears whole or not at all, so an interrupted call can be repeated.
        with TemporaryDirectory(prefix=_DRAFT, dir=folder) as scratch:
            if not simulated:
                _simulate(landscape, Path(scratch, _DATA), record)
                Path(scratch, _DATA).rename(folder / _DATA)
            if not (folder / _STUDY).exists():
                Path(scratch, _STUDY).write_text(_study(landscape, preset), encoding="utf-8")
                Path(scratch, _STUDY).rename(folder / _STUDY)
        for abandoned in folder.glob(f"{_DRAFT}*"):
            shutil.rmtree(abandoned)
    except OSError as error:
        raise InputError(
            f"Cannot write the demo in {folder}: {error.strerror or error}. Choose another folder."
        ) from None
    return folder / _STUDY


def _holds(folder: Path, record: str) -> bool:
    """Whether the simulation is already there. Refuse a folder with anything else instead."""
    if (found := folder / _DATA / _RECORD).is_file():
        if json.loads(found.read_bytes()) != json.loads(record):
            raise InputError(
                f"{folder} holds a simulation of another size or seed, or another preset, which "
                f"{found} describes. Ask for the same one, or choose a new folder."
            )
        return True
    names = sorted(path.name for path in folder.iterdir())
    if others := [name for name in names if not name.startswith((_DRAFT, *_LEFT_BY_BROWSERS))]:
        raise InputError(
            f"{folder} already holds {some(others)}. Choose a new or empty folder for the demo."
        )
    return False


def _simulate(landscape: Landscape, folder: Path, record: str) -> None:
    folder.mkdir()
    write_forestry(landscape, folder)
    write_rasters(landscape, folder)
    (folder / _RECORD).write_text(record, encoding="utf-8")


def _study(landscape: Landscape, preset: str | None) -> str:
    file = f"{preset}.yaml" if preset else _STUDY
    template = Template(files(__package__).joinpath(file).read_text(encoding="utf-8"))
    return template.substitute(year=YEAR, crs=CRS, resolution_m=landscape.resolution_m)
