"""Carry a study and its local files through the store, to a driver on another machine.

That driver downloads the files, so it reads and keys them exactly as this machine would.
"""

import json
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from ogfcloud.config.study import Config, parse_config
from ogfcloud.core.inputs import Inputs
from ogfcloud.cube.items import copy_to_store
from ogfcloud.engine.keys import digest
from ogfcloud.engine.store import Store
from ogfcloud.errors import InputError
from ogfcloud.io.assets import EXTRA_FILES
from ogfcloud.io.files import is_array_file, is_local, with_sidecars
from ogfcloud.models.classifier import Recipe

MOST_BYTES = 10e9
"""More than this might not fit on a pod's disk."""

_REMEDY = "Put the files on S3 or HTTPS and give their address, or use `run --cluster`."


def pack(inputs: Inputs) -> str:
    """Copy a study to its store, and return its path there."""
    config, store = inputs.config, inputs.store
    recipes = {name: recipe.to_text() for name, recipe in config.recipes.items()}
    settings = config.model_dump(exclude={"recipes"}, exclude_unset=True)
    shown = config.model_dump(mode="json", exclude={"recipes"}, exclude_unset=True)
    places = [place for place in _locations(settings, shown, ()) if place[0] != ("output",)]
    datasets = _local_datasets(inputs, places)
    assets = {
        keys: {"href": path, EXTRA_FILES: others} for keys, (path, *others) in datasets.items()
    }
    (copied,) = copy_to_store(store, [{"assets": assets}], {})
    files = [
        {"keys": keys, "path": asset["href"].removeprefix(store.url(""))}
        for keys, asset in copied["assets"].items()
    ]
    for keys, location in places:
        if is_local(location):  # the store may be public, and folders are private
            _replace(settings, keys, Path(location).name)
    settings["name"] = config.name  # the job has no file to take a name from
    package = {
        "version": version("ogfcloud"),
        "settings": settings,
        "files": files,
        "recipes": recipes,
    }
    content = json.dumps(package, default=to_jsonable_python).encode()
    path = f"cache/submitted/{digest(content)}.json"
    store.write(path, content)
    return path


def unpack(store: Store, path: str, folder: Path) -> Config:
    """Download a packed study's files into a folder, and return settings that name them."""
    package = json.loads(store.read(path))
    if package["version"] != version("ogfcloud"):
        raise InputError(
            f"The study was submitted by ogfcloud {package['version']}, and the image has "
            f"{version('ogfcloud')}. Set the chart's image.tag to match."
        )
    datasets = list({"/".join(file["path"].split("/")[:3]) for file in package["files"]})
    listed = zip(datasets, store.at_once(store.files, datasets), strict=True)
    paths = [f"{dataset}/{name}" for dataset, names in listed for name in names]
    store.at_once(lambda one: store.download(one, folder / one), paths)
    for file in package["files"]:
        _replace(package["settings"], file["keys"], file["path"])
    recipes = {name: Recipe.from_text(name, text) for name, text in package["recipes"].items()}
    return parse_config(package["settings"] | {"recipes": recipes}, folder, origin=store.url(path))


def _locations(value: Any, shown: Any, keys: tuple) -> Iterator[tuple[tuple, str]]:
    """Settings that are local paths or hold credentials: those that a JSON dump shortens."""
    if isinstance(value, dict):
        for (key, part), short in zip(value.items(), shown.values(), strict=True):
            yield from _locations(part, short, (*keys, key))
    elif isinstance(value, tuple | list):
        for position, (part, short) in enumerate(zip(value, shown, strict=True)):
            yield from _locations(part, short, (*keys, position))
    elif isinstance(value, str) and value != shown:
        yield keys, value


def _local_datasets(inputs: Inputs, places: list[tuple[tuple, str]]) -> dict[tuple, list[str]]:
    """Each local input, followed by the other files that it needs. Refuses what cannot travel."""
    for keys, location in places:
        if not is_local(location):
            raise InputError(
                f"{_dotted(keys)}: this address holds a password or signature, which a job would "
                "have to store. Download the file and give its path, or use `run --cluster`."
            )
        if keys[-1] in ("catalog", "from_result") and not is_array_file(location):
            raise _cannot_follow(keys, location)
    rasters, datasets = _local_rasters(inputs), {}
    read = {*inputs.config.predictors, *inputs.config.masks}
    for keys, location in places:
        if keys[0] == "layers" and keys[1] not in read:
            continue
        if location.lower().endswith(".vrt") and location not in rasters:
            raise _cannot_follow(keys, location)
        datasets[keys] = [location, *rasters.get(location, [])]
    named = {file for parts in datasets.values() for part in parts for file in with_sidecars(part)}
    for raster in rasters:
        if not named.issuperset(with_sidecars(raster)):
            raise InputError(f"layers: a job cannot see {raster}. {_REMEDY}")
    if (size := sum(file.stat().st_size for file in named)) > MOST_BYTES:
        raise InputError(
            f"The study's local files hold {size / 1e9:,.1f} GB, and a job takes at most "
            f"{MOST_BYTES / 1e9:g} GB. {_REMEDY}"
        )
    return datasets


def _local_rasters(inputs: Inputs) -> dict[str, list[str]]:
    """The local files that the layers' items name, each with those that GDAL reads beside it."""
    config = inputs.config
    wanted = [(layer, inputs.grid) for layer in config.predictors]
    wanted += [(one, inputs.aoa_grid) for name in config.mappable_sets for one in config.sets[name]]
    wanted += [(config.forest_layer, inputs.grid)] if config.forest_layer else []
    wanted += [(config.region_forest, inputs.aoa_grid)] if config.region_forest else []
    return {
        asset["href"]: list(filter(is_local, asset.get(EXTRA_FILES, [])))
        for layer, grid in wanted
        for item in inputs.items(layer, grid).items
        for asset in item["assets"].values()
        if is_local(asset["href"])
    }


def _dotted(keys: tuple) -> str:
    return ".".join(map(str, keys))


def _cannot_follow(keys: tuple, location: str) -> InputError:
    return InputError(f"{_dotted(keys)}: a job cannot follow the links in {location}. {_REMEDY}")


def _replace(settings: Any, keys: tuple | list, value: str) -> None:
    for key in keys[:-1]:
        if isinstance(settings[key], tuple):
            settings[key] = list(settings[key])
        settings = settings[key]
    settings[keys[-1]] = value
