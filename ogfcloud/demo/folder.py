"""Put the demo in a folder, without harm to anything that is there."""

import json
import math
import shutil
from collections.abc import Callable
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

import pandas as pd

from ogfcloud.demo.country import CELL_M, Country
from ogfcloud.demo.forestry import TRUTH, write_forestry
from ogfcloud.demo.imagery import write_rasters
from ogfcloud.demo.landscape import CRS, NOTICE, YEAR, Landscape
from ogfcloud.errors import InputError, some, suggest

_SMALLEST, _LARGEST = 0.1, 50
_DATA, _RECORD, _STUDY = "simulated", "simulation.json", "study.yaml"
_COUNTRY = "sweden-hcvf"
_PRESETS = ("paper", _COUNTRY)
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
        ``sweden-hcvf`` is a country of four regions with known sites only, which `size` enlarges.
    """
    if preset is not None and preset not in _PRESETS:
        raise InputError(f"The demo has no preset {preset!r}. {suggest(preset, _PRESETS)}")
    if not _SMALLEST <= size <= _LARGEST:
        raise InputError(f"size is {size}. Give a number from {_SMALLEST} to {_LARGEST}.")
    if preset == _COUNTRY:
        width_km = round(Country().extent_km[0] * math.sqrt(size))
        if size < 0.5:
            raise InputError(f"size is {size}. Four regions need 0.5 or more.")
        return write_country(Country(extent_km=(width_km, 2 * width_km)), folder)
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

    def simulate(data: Path) -> None:
        write_forestry(landscape, data)
        write_rasters(landscape, data)

    about = asdict(landscape) | ({"preset": preset} if preset else {})
    return _write(folder, about, simulate, _study(preset, landscape.resolution_m))


def write_country(country: Country, folder: Path) -> Path:
    """As `write_landscape`, for a country and its presence-only study."""
    about = asdict(country) | {"preset": _COUNTRY}
    return _write(folder, about, country.write, _study(_COUNTRY, CELL_M))


def true_old_growth_ha(study: Path) -> float | None:
    """The hectares of old-growth that were simulated for a demo's study. A country has none."""
    if not (file := study.parent / _DATA / TRUTH).exists():
        return None
    return float(pd.read_csv(file).query("old_growth == 1")["area_ha"].sum())


def _write(folder: Path, about: dict, simulate: Callable[[Path], None], study: str) -> Path:
    folder = Path(folder).expanduser()
    record = json.dumps({"notice": NOTICE, **about}, indent=2)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        simulated = _holds(folder, record)
        # Each part appears whole or not at all, so an interrupted call can be repeated.
        with TemporaryDirectory(prefix=_DRAFT, dir=folder) as scratch:
            if not simulated:
                (data := Path(scratch, _DATA)).mkdir()
                simulate(data)
                (data / _RECORD).write_text(record, encoding="utf-8")
                data.rename(folder / _DATA)
            if not (folder / _STUDY).exists():
                Path(scratch, _STUDY).write_text(study, encoding="utf-8")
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


def _study(preset: str | None, resolution_m: float) -> str:
    file = f"{preset}.yaml" if preset else _STUDY
    template = Template(files(__package__).joinpath(file).read_text(encoding="utf-8"))
    return template.substitute(year=YEAR, crs=CRS, resolution_m=resolution_m)
